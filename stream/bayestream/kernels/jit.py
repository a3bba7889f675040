"""The one way to declare a numba kernel."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba
from numba.core.dispatcher import Dispatcher
from numpy.typing import NDArray

from bayestream.kernels.cache import Kernel

Array = NDArray[Any]
# A call with its arguments, to be made later.
Step = partial[Any]
Function = TypeVar("Function", bound=Callable[..., Any])


def _compile(function: Function, **options: Any) -> Function:
    return cast(Function, Kernel(function, options))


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
    """Makes the call, and returns it without numba's check of the types.

    With the check, `Model` takes 2.3 times as long over a single record.
    """
    step()
    if not isinstance(step.func, Dispatcher):
        return step
    if len(step.func.overloads) == 1:
        return partial(next(iter(step.func.overloads.values())).entry_point, *step.args)
    return partial(step.func.compile(tuple(map(numba.typeof, step.args))), *step.args)
