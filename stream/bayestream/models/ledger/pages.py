"""Where each recent record is in Kafka, what was predicted for it, its label and what was counted.

An entry's place is its record's partition and offset, so only the partition's owner adds to a page.
Every worker holds all the pages.
"""

import re
import time
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from bayestream.config import Config
from bayestream.errors import StaleError
from bayestream.formats import format_of
from bayestream.kernels.jit import Array
from bayestream.kernels.tokens import whole_values
from bayestream.models.ledger.index import (
    ENTRY,
    LIVE,
    UNKNOWN,
    LedgerIndex,
    LedgerPlan,
    earlier_labels,
    find_ids,
    find_mails,
    find_record,
    insert_range,
    locate,
    write_entries,
)
from bayestream.tables.changes import PAGE_BYTES, Change, Patch
from bayestream.tables.labels import code_of
from bayestream.tables.table import Table

PAGE = PAGE_BYTES // ENTRY.itemsize
MADE_UP_ID = re.compile(r"(0|[1-9]\d{0,8})-(0|[1-9]\d{0,17})", re.ASCII)
# What an entry costs a checkpoint, in cells.
NEW_CELLS, CHANGED_CELLS = 0.1, 4.0
RAW = np.dtype((np.void, ENTRY.itemsize))
Page = tuple[int, int]


def hash_ids(ids: list[str]) -> Array:
    hashes = np.zeros(len(ids), np.uint64)
    if any(ids):
        tokens = whole_values(ids)
        hashes[np.diff(tokens.bounds) > 0] = tokens.items["hash"]
    return hashes


def mark_of(tenant: str) -> int:
    """None is zero, not even that of no tenant."""
    return (code_of(f" {tenant}") | 1 << 31) << 32


class Ledger(Table):
    name = "ledger"

    def __init__(self, config: Config) -> None:
        # The window. It may be changed at any time.
        self.settings = config.labels
        self._has_tenants, self._has_mail = bool(config.input.tenant), format_of(config).is_mail
        near_error = sum(field.train == "near-error" for field in config.fields.values())
        mask = np.uint64((1 << 64) - (1 << max(32, 2 * near_error)) if config.input.tenant else 0)
        self.pages: dict[Page, int] = {}
        self._places: list[Page] = []
        self._newest: dict[Page, int] = {}
        self._free: list[int] = []
        self._heads: dict[int, int] = {}
        self.index = LedgerIndex(
            np.zeros(0, ENTRY),
            **self._empty_slots(1),
            tenant_mask=mask,
            page_numbers=np.zeros(0, np.int64),
            page_size=PAGE,
        )
        self._slots_used = 0
        # Entries that another repeats: two workers met the same record at once, in different partitions.
        self.twins: set[int] = set()
        self._written: list[Array] = []
        # What entries held at the last checkpoint, if they held anything.
        self._earlier: dict[int, bytes] = {}
        self._dropped: list[Page] = []
        self._unsaved = 0.0
        self._next_expiry = 0.0

    def plan(self, fresh: Array, wanted: Array, given: Array | None, partition: int, offsets: Array) -> LedgerPlan:
        size = len(fresh)
        if given is None:
            given = np.full(size, -1)
            pages = offsets // PAGE
            numbers = [int(pages[0]), *pages[1:][pages[1:] != pages[:-1]].tolist()]
            slots = np.array([self._slot((partition, number), int(time.time())) for number in numbers])
            targets = offsets + ((slots - numbers) * PAGE)[np.searchsorted(numbers, pages)]
            self._heads[partition] = int(offsets[-1])
        else:
            targets = given
        self._reserve_slots(int(np.count_nonzero(fresh["features"])))
        after, before, origins = np.empty((3, size), np.int64)
        plan = LedgerPlan(fresh, given, wanted, before, origins, targets)
        earlier_labels(self.index, plan, np.full(2 << size.bit_length(), -1), after)
        return plan

    @property
    def room_taken(self) -> int:
        """In records."""
        return len(self.pages) * PAGE

    def tenant_marks(self, tenants: list[str]) -> Array:
        marks = {name: mark_of(name) for name in set(tenants)}
        return np.array([marks[name] for name in tenants], np.uint64) & self.index.tenant_mask

    def entry_for(self, plan: LedgerPlan, record: int) -> np.void:
        position = locate(self.index, plan.fresh[record], plan.given[record])
        return self.index.entries[position]  # type: ignore[no-any-return]

    def write(self, plan: LedgerPlan, part: slice, classes: int, saving: bool) -> tuple[Array, Array]:
        """Returns, for the records seen before, their entries as they were and as they now are."""
        fresh, targets = plan.fresh[part], plan.targets[part]
        origins, old = np.empty(len(fresh), np.int64), np.empty(len(fresh), ENTRY)
        write_entries(self.index, fresh, plan.given[part], plan.wanted[part], targets, classes, origins, old)
        is_repeat = origins >= 0
        if saving:
            self._note(targets[(fresh["flags"] > 0) & (targets != origins)], None, NEW_CELLS)
        if not is_repeat.any():
            return old[:0], old[:0]
        if saving:
            self._note(origins[is_repeat], old[is_repeat], CHANGED_CELLS)
        return old[is_repeat], fresh[is_repeat]

    def find(self, ids: list[str], tenants: list[str] | None = None) -> Array:
        """The newest entry within the window for each id, and for its tenant if one is named. Else a negative."""
        positions, marks = np.empty(len(ids), np.int64), np.zeros(len(ids), np.uint64)
        if tenants and any(tenants):
            marks = self.tenant_marks(tenants) * np.array(list(map(bool, tenants)))
        find_ids(self.index, hash_ids(ids), marks, positions)
        entries, oldest = self.index.entries, time.time() - self.settings.window_days * 86_400
        flags, own_ids, seen = entries["flags"], entries["id"], entries["seen"]
        for number, position in enumerate(positions.tolist()):
            if position == UNKNOWN and (made_up := MADE_UP_ID.fullmatch(ids[number])):
                page, place = divmod(int(made_up[2]), PAGE)
                position = self.pages.get((int(made_up[1]), page), -1) * PAGE + place
                if position < 0 or own_ids[position] or not flags[position] & LIVE:
                    continue
            if position >= 0:
                partition, offset = self.source(position)
                is_recent = (
                    seen[position] + 1 > oldest and self._heads[partition] - offset < self.settings.window_records
                )
                positions[number] = position if is_recent else -1
        return positions

    def find_mails(self, identities: Array) -> Array:
        """The first entry for each mail, or UNKNOWN."""
        find_mails(self.index, identities, positions := np.empty(len(identities), np.int64))
        return positions

    def source(self, position: int) -> tuple[int, int]:
        partition, page = self._places[position // PAGE]
        return partition, page * PAGE + position % PAGE

    def sources(self, positions: Array) -> tuple[Array, Array]:
        """Their partitions and offsets."""
        slots, inverse = np.unique(positions // PAGE, return_inverse=True)
        partitions, pages = np.array([self._places[slot] for slot in slots.tolist()])[inverse].T
        return partitions, pages * PAGE + positions % PAGE

    def surplus_twins(self, most: int) -> list[int]:
        """Of each pair of entries for one record, the one to give up: the unlabelled, or else the older."""
        entries, surplus = self.index.entries, set[int]()
        for position in list(self.twins)[:most]:
            entry = entries[position]
            other = find_record(self.index, entry["id"], entry["features"], position)
            if other < 0 or not entry["flags"] & LIVE:
                self.twins.discard(position)
            else:
                surplus.add(
                    min(
                        position, other, key=lambda at: (entries[at]["label"] > 0, entries[at]["seen"], self.source(at))
                    )
                )
        return sorted(surplus)

    def retire(self, position: int) -> None:
        entry = self.index.entries[position : position + 1]
        self._note(np.array([position]), entry.copy(), CHANGED_CELLS)
        entry["flags"] = 0
        # With three of a kind, the two that are left are still twins.
        other = find_record(self.index, entry["id"][0], entry["features"][0], position)
        self.twins |= {other} if other >= 0 else set()

    def marked(self, mark: int) -> tuple[Array, Array]:
        """The entries that may be a tenant's, and which of them surely are. Those of older releases have no mark."""
        entries, mask = self.index.entries[: len(self._places) * PAGE], self.index.tenant_mask
        marks = entries["counted"] & mask
        positions = np.flatnonzero((entries["seen"] > 0) & ((marks == np.uint64(mark) & mask) | (marks == 0)))
        return positions, marks[positions] > 0

    def erase(self, positions: Array) -> None:
        self._note(positions, self.index.entries[positions], CHANGED_CELLS)
        self.index.entries.view(RAW)[positions] = np.zeros(1, RAW)

    def erase_from(self, partition: int, offset: int) -> None:
        for page in [page for page in self.pages if page[0] == partition and (page[1] + 1) * PAGE > offset]:
            if page[1] * PAGE >= offset:
                self._release(page)
                self._dropped.append(page)
            else:
                positions = np.arange(offset % PAGE, PAGE) + self.pages[page] * PAGE
                self._note(positions, None, NEW_CELLS)
                self.index.entries.view(RAW)[positions] = np.zeros(1, RAW)
        self._heads[partition] = offset - 1

    def expire(self, partitions: frozenset[int], saving: bool) -> None:
        """Drops those of these partitions' pages that lie outside the window."""
        now = time.time()
        most = self.settings.window_records // PAGE + 2 * len(self._heads)
        if len(self.pages) <= most * 1.01 and now < self._next_expiry:
            return
        lifetime = self.settings.window_days * 86_400
        self._next_expiry = now + min(60.0, lifetime)
        by_age = sorted(self.pages, key=lambda page: (self._newest[page], page[1]))
        unsaved = {slot for positions in self._written for slot in np.unique(positions // PAGE).tolist()}
        for rank, page in enumerate(by_age):
            if rank >= len(by_age) - most and self._newest[page] + 1 > now - lifetime:
                break
            if page[0] in partitions and self.pages[page] not in unsaved:
                self._release(page)
                self._dropped += [page] * saving

    @property
    def unsaved(self) -> int:
        return int(np.ceil(self._unsaved)) + len(self._dropped)

    def drain(self) -> Iterable[Change]:
        changes = [Change(self._table(page), "drop") for page in self._dropped]
        if self._written:
            changes += self._patches()
        self._written, self._earlier, self._dropped, self._unsaved = [], {}, [], 0.0
        return changes

    def merge(self, part: str, change: Change) -> None:
        partition, number = map(int, part.split(":"))
        if change.merge == "drop":
            self._release((partition, number))
        for patch in change.patches:
            entries = np.frombuffer(data := patch.new, ENTRY, len(data) // ENTRY.itemsize)
            place = patch.start // ENTRY.itemsize
            start = self._slot((partition, number), int(entries["seen"].max())) * PAGE + place
            self._reserve_slots(int(np.count_nonzero(entries["features"])))
            self.index.entries.view(RAW)[start : start + len(entries)] = entries.view(RAW)
            twins = np.empty(len(entries), np.int64)
            self.twins.update(twins[: insert_range(self.index, start, start + len(entries), twins)].tolist())
            last = number * PAGE + place + int(np.flatnonzero(entries["seen"]).max(initial=0))
            self._heads[partition] = max(last, self._heads.get(partition, 0))

    def dump(self) -> Iterable[Change]:
        return []

    def _note(self, positions: Array, earlier: Array | None, cells_each: float) -> None:
        if earlier is not None:
            is_first = ~np.isin(positions, np.concatenate([np.empty(0, np.int64), *self._written]))
            for position, held in zip(positions[is_first].tolist(), earlier.view(RAW)[is_first].tolist(), strict=True):
                self._earlier.setdefault(position, held)
        if len(positions):
            self._written.append(positions)
            self._unsaved += cells_each * len(positions)

    def _patches(self) -> Iterator[Change]:
        """Each stretch of written entries, with what it held before, so that no other worker's write is lost."""
        positions = np.sort(np.concatenate(self._written))
        positions = positions[np.diff(positions, prepend=-1) > 0]
        existed = np.isin(positions, [*self._earlier])
        is_break = (np.diff(positions) != 1) | (positions[1:] % PAGE == 0) | np.diff(existed)
        patches: dict[int, list[Patch]] = {}
        entries = self.index.entries.view(RAW)
        for start, stop in pairwise([0, *(np.flatnonzero(is_break) + 1).tolist(), len(positions)]):
            first = int(positions[start])
            stretch = range(first, first + stop - start)
            expected = b"".join(map(self._earlier.__getitem__, stretch)) if existed[start] else b""
            patch = Patch.of(first % PAGE * ENTRY.itemsize, entries[first : stretch.stop].tobytes(), expected)
            patches.setdefault(first // PAGE, []).append(patch)
        for slot, own in patches.items():
            yield Change(self._table(self._places[slot]), "patch", patches=own)

    def _table(self, page: Page) -> str:
        return f"{self.name}:{page[0]}:{page[1]}"

    def _slot(self, page: Page, seen: int) -> int:
        if page not in self.pages:
            if not self._free:
                self._free.append(len(self._places))
                self._places.append(page)
                self._grow()
            slot = self.pages[page] = self._free.pop()
            self._places[slot], self.index.page_numbers[slot] = page, page[1]
        self._newest[page] = max(seen, self._newest.get(page, 0))
        return self.pages[page]

    def _grow(self) -> None:
        index, slots = self.index, len(self.index.page_numbers)
        if len(self._places) > slots:
            # Memory that is never touched costs nothing, and taking it all at once saves a copy.
            room = max(2 * slots, self.settings.window_records // PAGE * 5 // 4 + 64)
            entries, numbers = np.zeros(room * PAGE, ENTRY), np.zeros(room, np.int64)
            entries.view(RAW)[: slots * PAGE], numbers[:slots] = index.entries.view(RAW), index.page_numbers
            self.index = index._replace(entries=entries, page_numbers=numbers)

    def _release(self, page: Page) -> None:
        if page in self.pages:
            slot = self.pages.pop(page)
            if any((positions // PAGE == slot).any() for positions in self._written):
                raise StaleError("a record left the window while its label was being learned")
            self.index.entries[slot * PAGE : (slot + 1) * PAGE].view(np.uint8).fill(0)
            self._free.append(slot)
            del self._newest[page]

    def _empty_slots(self, size: int) -> dict[str, Any]:
        sizes = {
            "by_record": size,
            "by_id": size,
            "by_tenant": size * self._has_tenants,
            "by_mail": size * self._has_mail,
        }
        slots = {name: np.full(own, -1, np.int32) for name, own in sizes.items()}
        return slots | {"is_shared": np.zeros(size * self._has_tenants, bool)}

    def _reserve_slots(self, more: int) -> None:
        """Rebuilding the index also clears its stale slots."""
        self._slots_used += more
        if self._slots_used > 0.7 * len(self.index.by_id):
            stop = len(self._places) * PAGE
            self._slots_used = int(np.count_nonzero(self.index.entries["features"][:stop])) + more
            size = 2 << max(self._slots_used, 1 << 16).bit_length()
            # The old index goes first, so that the two never take memory together.
            for slots in (1, size):
                self.index = self.index._replace(**self._empty_slots(slots))
            insert_range(self.index, 0, stop, np.empty(0, np.int64))
