"""Keeps compiled kernels in the user's cache folder, each under a digest of all that went into it.

numba's own cache misses a change to a kernel or a constant in another file, lets each process compile for itself,
and is lost when the install moves. This one uses numba's private parts, so pyproject.toml bounds its version.
"""

import hashlib
import logging
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from filelock import FileLock
from numba.core import event, serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.types.containers import BaseNamedTuple, BaseTuple
from platformdirs import user_cache_path

# After this long a process stops waiting for another one's compiler, and compiles for itself.
COMPILE_SECONDS = 120


class Kernel(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Any, options: dict[str, Any]) -> None:
        super().__init__(function, targetoptions={"nopython": True, "nogil": True, "error_model": "numpy", **options})
        self._cache = _KernelFiles(self)

    def compile(self, signature: Any) -> Any:
        with global_compiler_lock, self._cache.turn:
            return super().compile(signature)


class _KernelFiles(NullCache):  # type: ignore[misc]
    """A file for each signature. Where the folder cannot be written, each start compiles."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        # Held while this process compiles, so that the others wait and then load its work.
        self.turn = ExitStack()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        path = self._path(signature)
        with suppress(OSError):
            if not path.exists():
                _announce_compiling()
                path.parent.mkdir(parents=True, exist_ok=True)
                self.turn.enter_context(FileLock(path.with_suffix(".lock"), COMPILE_SECONDS))
        try:
            compiled = pickle.loads(path.read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        return CompileResult._rebuild(context, *compiled)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Unoptimised code can hold addresses of this process.
        if compiled.library.has_dynamic_globals:
            return
        path = self._path(signature)
        with suppress(OSError), NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(serialize.dumps(compiled._reduce()))
            draft.flush()
            Path(draft.name).replace(path)

    def _path(self, signature: Any) -> Path:
        processor = self.kernel.targetctx.codegen().magic_tuple()
        return folder_of(self.kernel) / f"{_digest(processor, _layouts(signature))}.compiled"


def folder_of(kernel: Kernel) -> Path:
    settings = numba.__version__, np.__version__, sys.version_info[:2], numba.config.BOUNDSCHECK, numba.config.OPT
    name = f"{kernel.py_func.__module__}.{kernel.__name__}-{_digest(settings, _fingerprint(kernel))}"
    return user_cache_path("bayestream") / "kernels" / name


def when_compiling(tell: Callable[[int], None]) -> None:
    """From now on `tell` gets 1 when a kernel starts to load or compile, and -1 when it is done."""

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            tell(1)

        def on_end(self, _: Any) -> None:
            tell(-1)

    event.register("numba:compiler_lock", Listener())


@cache
def _announce_compiling() -> None:
    logging.getLogger(__name__).info("compiling kernels for this kind of model; later starts are quick")


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _fingerprint(kernel: Kernel) -> list[str]:
    """A digest for the kernel, and one for each kernel, intrinsic or plain function that it leads to."""
    reached = [kernel]
    for function in reached:
        reached += [callee for callee in _contents(function)[1] if callee not in reached]
    return [_contents(function)[0] for function in reached]


@cache
def _contents(function: Any) -> tuple[str, list[Any]]:
    """A digest of the function's code and the constants that it names, and the functions that it names."""
    plain = getattr(function, "__wrapped__", function)
    codes, callees = list(_codes(plain.__code__)), list[Any]()
    names = sorted({name for code in codes for name in code.co_names})

    def described(value: Any) -> Any:
        """Something whose repr is the same in every process, and changes when the value does."""
        if isinstance(value, ModuleType):
            return described(vars(value)) if value.__name__.startswith("bayestream.") else value.__name__
        if isinstance(value, dict):
            return [(name, described(value[name])) for name in names if name in value]
        if isinstance(value, list | tuple | set):
            return list(map(described, sorted(value) if isinstance(value, set) else value))
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(getattr(value, "__wrapped__", value), FunctionType):
            callees.append(value)
            return value.__module__, value.__name__
        return value.co_name if isinstance(value, CodeType) else (value, getattr(value, "_fields", None))

    options = sorted(getattr(function, "targetoptions", {}).items())
    own = [(code.co_code, code.co_names, code.co_consts) for code in codes]
    return _digest(described([own, options, plain.__defaults__, plain.__globals__])), callees


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes(inner) if isinstance(inner, CodeType) else ()


def _layouts(argument: Any) -> Any:
    """numba's name for a named tuple leaves out its module and the order of its fields."""
    if isinstance(argument, BaseNamedTuple):
        return argument.instance_class, argument.fields, _layouts(argument.types)
    return [_layouts(item) for item in argument] if isinstance(argument, tuple | list | BaseTuple) else argument
