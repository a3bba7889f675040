"""Primitives that numba does not offer. They can be called from kernels only, and check bounds only where it does."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    assert array_type.layout == "C"
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), cgutils.voidptr_t)


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(_: Any, target: Any, at: Any, source: Any, start: Any, size: Any) -> Any:
    """target[at : at + size] = source[start : start + size]. `crime` takes 1.13 times as long with a loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, origin = (_address(context, builder, signature.args[own], *values[own : own + 2]) for own in (0, 2))
        for own in (0, 2) if context.enable_boundscheck else ():
            length = context.make_array(signature.args[own])(context, builder, values[own]).nitems
            for place in (values[own + 1], builder.add(values[own + 1], values[4])):
                cgutils.do_boundscheck(context, builder, place, builder.add(length, length.type(1)))
        cgutils.raw_memcpy(builder, to, origin, values[4], 1)

    return types.void(target, types.intp, source, types.intp, types.intp), generate


@intrinsic  # type: ignore[untyped-decorator]
def find_byte(_: Any, data: Any, start: Any, byte: Any) -> Any:
    """Where the byte next comes from `start` on, or len(data) if it does not. A loop costs `spam` 5 % more."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array, first, wanted = values
        size = context.make_array(signature.args[0])(context, builder, array).nitems
        shape = ir.FunctionType(cgutils.intp_t, [cgutils.voidptr_t, cgutils.int32_t, cgutils.intp_t])
        address = _address(context, builder, signature.args[0], array, first)
        memchr = cgutils.get_or_insert_function(builder.module, shape, "memchr")
        found = builder.call(memchr, [address, wanted, builder.sub(size, first)])
        distance = builder.sub(found, builder.ptrtoint(address, cgutils.intp_t))
        return builder.select(cgutils.is_null(builder, found), size, builder.add(first, distance))

    return types.intp(data, types.intp, types.int32), generate


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Starts to load array[index] into the cache, and does not wait. Any index is harmless.

    `spam` takes 1.12 times as long without it.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading_data = map(cgutils.int32_t, (0, 3, 1))
        function = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], shape)
        builder.call(function, [_address(context, builder, signature.args[0], *values), *for_reading_data])

    return types.void(array, types.intp), generate
