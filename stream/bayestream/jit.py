"""The one way to declare a numba kernel."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core import event
from numba.core.dispatcher import Dispatcher
from numpy.typing import NDArray
from platformdirs import user_cache_path

COMPILE_SECONDS = 120
Array = NDArray[Any]
# A call with its arguments, to be made later.
Step = partial[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _cache_folder() -> str:
    """A folder for each state of the library's source.

    numba misses a change to a kernel that another file calls, and the install folder may be read-only.
    """
    digest = hashlib.sha256(f"{numba.__version__} {numba.config.BOUNDSCHECK} {numba.config.OPT} {__file__}".encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return str(user_cache_path("bayestream") / "kernels" / digest.hexdigest()[:16])


class _Notice(event.Listener):  # type: ignore[misc]
    """Explains the wait, once a process, when a kernel is not in the cache."""

    is_given = False

    def on_start(self, compiling: Any) -> None:
        if not self.is_given and compiling.data["dispatcher"].py_func.__module__.startswith("bayestream."):
            self.is_given = True
            logging.getLogger(__name__).info("compiling kernels for this kind of model; later starts are quick")

    def on_end(self, compiling: Any) -> None:
        pass


event.register("numba:compile", _Notice())


@contextmanager
def compiling_in_turn(purpose: str) -> Iterator[None]:
    """Workers that start together would each compile the same kernels. This lets one do it for all."""
    done = Path(_cache_folder(), f"{purpose}.done")
    with ExitStack() as turn:
        with suppress(OSError):
            if not done.exists():
                turn.enter_context(FileLock(Path(_cache_folder(), "lock"), COMPILE_SECONDS))
        yield
        with suppress(OSError):
            done.touch()


def _compile(function: Function, **options: Any) -> Function:
    theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _cache_folder()
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))
    finally:
        numba.config.CACHE_DIR = theirs


def kernel(function: Function) -> Function:
    """Compiles a function that allocates nothing, so that it can skip numba's reference counting."""
    return _compile(function, _nrt=False)


def vector_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered, which lets them use vector instructions."""
    return _compile(function, _nrt=False, fastmath={"reassoc", "contract"})


def kernel_step(function: Function) -> Function:
    """A small kernel that is called for each token, and so is inlined into its callers."""
    return _compile(function, _nrt=False, forceinline=True)


def vector_step(function: Function) -> Function:
    return _compile(function, _nrt=False, forceinline=True, fastmath={"reassoc", "contract"})


def kernel_view(function: Function) -> Function:
    """A step that returns a slice, which without reference counting must be inlined before it is typed."""
    return _compile(function, _nrt=False, inline="always")


def kernel_with_heap(function: Function) -> Function:
    return _compile(function)


def call_and_bind(step: Step) -> Step:
    """Makes the call, and returns it without numba's check of the types, which can take longer than the kernel."""
    step()
    if not isinstance(step.func, Dispatcher):
        return step
    if len(step.func.overloads) == 1:
        return partial(next(iter(step.func.overloads.values())).entry_point, *step.args)
    return partial(step.func.compile(tuple(map(numba.typeof, step.args))), *step.args)


@kernel_step
def fill(array: Array, value: float) -> None:
    """Several times quicker than numba's own `array[:] = value`."""
    for index in range(len(array)):
        array[index] = value
