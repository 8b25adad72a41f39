"""The kernel cache outlives a release that moves files."""

import os
import subprocess
import sys
from pathlib import Path

KERNEL = """
from solvers.core.kernels import kernel

@kernel()
def total(pair):
    return pair[0] + pair[1]
"""
PAIR = "from collections import namedtuple\nPair = namedtuple('Pair', 'first second')\n"


def test_a_kernel_runs_after_it_or_its_arguments_type_has_moved(tmp_path):
    def total(kernels, pairs):
        code = f"from {kernels} import total; from {pairs} import Pair; print(total(Pair(1, 2)))"
        settings = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(Path(__file__).parents[3])}
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | settings)

    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "sums.py").write_text(KERNEL)
    (tmp_path / "pairs.py").write_text(PAIR)
    assert int(total("old.sums", "pairs")) == 3
    (tmp_path / "pairs.py").rename(tmp_path / "couples.py")
    assert int(total("old.sums", "couples")) == 3
    (tmp_path / "old").rename(tmp_path / "new")
    assert int(total("new.sums", "couples")) == 3
