"""MessagePack's headers, for buffers that are put together by hand. This needs no numba, so the store can use it."""

from typing import Any

# A header is one of these tags, and then the length: in two bytes for a string, and in four for the others.
STRING, BYTES, LIST = 0xDA, 0xC6, 0xDD
STRING_HEADER, LONG_HEADER = 3, 5


def write_header(buffer: Any, at: int, tag: int, length: int) -> int:
    """Returns where the content starts."""
    size = STRING_HEADER if tag == STRING else LONG_HEADER
    buffer[at] = tag
    for place in range(1, size):
        buffer[at + place] = length >> 8 * (size - 1 - place) & 0xFF
    return at + size


def framed(tag: int, length: int, content: Any) -> bytes:
    """`length` counts the items of a list, and otherwise bytes."""
    header = bytearray(LONG_HEADER)
    size = write_header(header, 0, tag, length)
    return b"".join([header[:size], content])
