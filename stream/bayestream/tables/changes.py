"""What a model and its store say to each other."""

from typing import Literal

from msgspec import Raw, Struct

from bayestream.kernels.framing import STRING, STRING_HEADER, framed

# How a change's values meet the stored ones:
#   add      the sum; a cell that reaches zero is removed
#   sum      the sum, which may be zero, negative or minus infinity
#   set      the latest writer wins
#   swap     as set, with a second value for each cell: unless it holds one of the two, the checkpoint is refused
#   moments  each three cells are an n, a mean and an m2, and are merged by Chan's formula with their next six values
#   softmax  values are log priors, added to the result of the change before and normalised
#   remove   the cells go
#   drop     the whole table goes
#   patch    the table is a page of bytes, and `patches` overwrite parts of it
Merge = Literal["add", "sum", "set", "swap", "moments", "softmax", "remove", "drop", "patch"]
PAGE_BYTES = 65_500


class Patch(Struct, array_like=True, gc=False):
    """Redis's Lua knows no MessagePack binary type, so the bytes travel as strings."""

    start: int
    packed_new: Raw
    packed_expected: Raw

    @classmethod
    def of(cls, start: int, new: bytes, expected: bytes = b"") -> "Patch":
        """If `expected` is given, the checkpoint is refused unless that is still what the page holds."""
        return cls(start, *(Raw(framed(STRING, len(data), data)) for data in (new, expected)))

    @property
    def new(self) -> bytes:
        return bytes(self.packed_new)[STRING_HEADER:]


class Change(Struct, array_like=True, gc=False):
    """Some cells of one table, which is one key in Redis."""

    table: str
    merge: Merge
    cells: list[str] = []
    values: list[float] = []
    # For a model that forgets: when the values held. One time for all, or one for each (NaN if timeless).
    as_of: list[float] = []
    patches: list[Patch] = []

    @property
    def overwrites(self) -> bool:
        """A removal comes with a zero for each cell."""
        return self.merge in ("set", "remove")
