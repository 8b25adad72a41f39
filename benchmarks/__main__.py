"""`python -m benchmarks [NAME ...]` runs every benchmark, or those named, each in a process of its own."""

import subprocess
import sys

NAMES = [
    "mdp",
    "storm",
    "limits",
    "approximation",
    "learning",
    "simulation",
    "vanilla",
    "two_factor",
    "contracts",
    "formulas",
    "control",
    "service",
    "sweeps",
    "files",
    "pages",
    "product",
]

failures = 0
for name in sys.argv[1:] or NAMES:
    print(f"\n{name}", flush=True)
    failures += subprocess.run([sys.executable, "-m", f"benchmarks.{name}"]).returncode != 0
sys.exit(failures)
