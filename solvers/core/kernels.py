"""Compiled kernels, and the cache that keeps them between runs."""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core import caching
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

# Lets sums vectorise, while NaN and infinity keep their meaning.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}
INLINED = {"forceinline": True, "error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_IMPORT = re.compile(r"^from (solvers[\w.]*) import (?:\(([^)]*)\)|(.*))", re.MULTILINE)
_ROOT = Path(__file__).parents[2]


def kernel(*, reorder: bool = True, allocates: bool = False) -> Callable[[Function], Function]:
    """Compile a function that runs without the GIL; `threads.parallel_map` spreads calls over cores.

    `reorder=False` keeps floating-point operations as written. A kernel that creates arrays says
    `allocates=True`; the others skip reference counting, which can cost more than the arithmetic.
    """

    def compile_lazily(function: Function) -> Function:
        fastmath = _REORDERING if reorder else False
        compiled = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath, _nrt=allocates)(function)
        if not numba.config.DISABLE_JIT:
            compiled._cache = _KernelCache(function)
        return cast(Function, compiled)

    return compile_lazily


def inline(function: Function) -> Function:
    """Compile a helper into the kernels that call it, so that their loops can vectorise."""
    return cast(Function, numba.njit(**INLINED)(function))


@cache
def _imported_files(file: Path) -> list[Path]:
    modules = []
    for package, in_brackets, on_line in _IMPORT.findall(file.read_text(encoding="utf-8")):
        modules += [package, *(f"{package}.{name}" for name in re.findall(r"\w+", in_brackets or on_line))]
    paths = [_ROOT / module.replace(".", "/") for module in modules]
    files = (file for path in paths for file in (path.with_suffix(".py"), path / "__init__.py"))
    return [file for file in files if file.exists()]


@cache
def _cache_folder(file: Path) -> Path:
    """Name a folder after the place and text of a file and of all that it imports from this library."""
    sources = [file]
    for source in sources:
        sources += [found for found in dict.fromkeys(_imported_files(source)) if found not in sources]
    # Another numba would reuse the names of these files, and for a moment point to the old code in them.
    texts = [numba.__version__.encode(), *(source.read_bytes() for source in sources)]
    # Compiled code names its modules, so a file that has moved needs a new folder too.
    texts += [str(source).removeprefix(str(_ROOT)).encode() for source in sources]
    digest = hashlib.sha256(b"".join(texts)).hexdigest()[:16]
    return Path(numba.config.CACHE_DIR or user_cache_path("snell") / "kernels") / f"{file.stem}-{digest}"


class _Locator(caching.UserWideCacheLocator):  # type: ignore[misc]
    """numba's own cache would serve stale code after a change to a callee in another file."""

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(_cache_folder(Path(self._py_file)))


class _CacheRules(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _CheckedFiles(caching.IndexDataCacheFile):  # type: ignore[misc]
    """Ends each file in a checksum, which pickle passes over. Damaged code could run, and be wrong."""

    def _dump(self, content: object) -> bytes:
        data: bytes = super()._dump(content)
        return data + hashlib.sha256(data).digest()

    def _load_data(self, name: str) -> Any:
        data = Path(self._data_path(name)).read_bytes()
        return pickle.loads(data) if hashlib.sha256(data[:-32]).digest() == data[-32:] else None


class _KernelCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheRules

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _CheckedFiles(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # The files are damaged or unreadable, or name a type that has since moved.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Two workers that save at once could give one file name to two signatures. A cache that cannot be
        # written or mended costs a compilation next time, nothing more.
        with suppress(Exception), FileLock(Path(self.cache_path) / "lock"):
            super().save_overload(signature, compiled)
