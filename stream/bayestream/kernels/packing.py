"""Many strings in one buffer. MessagePack is the quickest way to get them in and out of one."""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from bayestream.kernels.framing import LIST, STRING, framed, write_header
from bayestream.kernels.intrinsics import copy_bytes
from bayestream.kernels.jit import Array, kernel_step

_encode_into = msgspec.msgpack.Encoder().encode_into
_decode = msgspec.msgpack.Decoder(list[str]).decode
put_header = kernel_step(write_header)


def pack_strings(strings: Sequence[str]) -> Array:
    """One after another, with no list around them. `string_at` walks them."""
    _encode_into(strings, packed := bytearray())
    return np.frombuffer(packed, np.uint8, offset=1 if len(strings) < 16 else 3 if len(strings) < 1 << 16 else 5)


def unpack_strings(packed: Array, count: int) -> list[str]:
    return _decode(framed(LIST, count, packed))


@kernel_step
def put_string(packed: Array, at: int, text: Array) -> int:
    """Returns where it ends."""
    start = put_header(packed, at, STRING, len(text))
    copy_bytes(packed, start, text, 0, len(text))
    return start + len(text)


@kernel_step
def string_at(packed: Array, position: int) -> tuple[Any, Any]:
    """The span of the string whose header is at `position`."""
    tag = np.int64(packed[position])
    length, length_bytes = (tag & 31, 0) if tag < 0xC0 else (np.int64(0), 1 << (tag - 0xD9))
    for offset in range(length_bytes):
        length = length << 8 | packed[position + 1 + offset]
    start = position + 1 + length_bytes
    return start, start + int(length)


@kernel_step
def read_code(source: Array, position: int) -> tuple[int, int]:
    """The UTF-8 character at `position`, and where the next starts.

    Here and in the tokeniser's writing, the branch for three bytes saves `spam` 7 % on mail that is mostly Chinese.
    """
    code = int(source[np.uint64(position)]) + 0
    position += 1
    if 0xE0 <= code < 0xF0:
        code = (code & 15) << 12 | (source[np.uint64(position)] & 0x3F) << 6 | source[np.uint64(position + 1)] & 0x3F
        position += 2
    elif code >= 0x80:
        extra = 1 + (code >= 0xE0) + (code >= 0xF0)
        code &= 0x3F >> extra
        for _ in range(extra):
            code = code << 6 | (source[position] & 0x3F)
            position += 1
    return code, position
