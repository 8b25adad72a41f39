"""The kernel cache outlives damage, and a release that moves files."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNEL = """
from solvers.core.kernels import kernel

@kernel()
def total(pair):
    return pair[0] + pair[1]
"""
PAIR = "from collections import namedtuple\nPair = namedtuple('Pair', 'first second')\n"


@pytest.fixture
def total(tmp_path):
    def total(kernels, pairs):
        code = f"from {kernels} import total; from {pairs} import Pair; print(total(Pair(1, 2)))"
        settings = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(Path(__file__).parents[3])}
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=os.environ | settings)

    return total


def test_a_damaged_cache_is_a_miss(tmp_path, total):
    def flip(file):
        data = bytearray(file.read_bytes())
        data[len(data) // 4 : len(data) // 4 + 64] = b"\xff" * 64
        file.write_bytes(data)

    def block(file):
        file.unlink()
        file.mkdir()

    (tmp_path / "sums.py").write_text(KERNEL)
    (tmp_path / "pairs.py").write_text(PAIR)
    assert int(total("sums", "pairs")) == 3
    for damage, ending in [(flip, "nbc"), (lambda file: file.write_bytes(b""), "nbi"), (block, "nbi")]:
        damage(next((tmp_path / "cache").rglob(f"*.{ending}")))
        assert int(total("sums", "pairs")) == 3


def test_a_kernel_runs_after_it_or_its_arguments_type_has_moved(tmp_path, total):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "sums.py").write_text(KERNEL)
    (tmp_path / "pairs.py").write_text(PAIR)
    assert int(total("old.sums", "pairs")) == 3
    (tmp_path / "pairs.py").rename(tmp_path / "couples.py")
    assert int(total("old.sums", "couples")) == 3
    (tmp_path / "old").rename(tmp_path / "new")
    assert int(total("new.sums", "couples")) == 3
