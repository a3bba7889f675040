"""The ledger's entries, and the kernels that find and write them."""

from typing import Any, NamedTuple

import numpy as np

from bayestream.kernels.intrinsics import prefetch
from bayestream.kernels.jit import Array, kernel, kernel_step
from bayestream.kernels.tokens import first_slot, mix
from bayestream.models.posteriors import LEAST_PROBABILITY, TOP
from bayestream.records.batch import COPY_BITS

# Part of the stored format. An id of 0 means that the record had none; a label of 0, that it has none.
ENTRY = np.dtype(
    [
        ("id", "<u8"),
        ("features", "<u8"),
        # Two bits for each near-error field, and in the top bits that are left a mark of the tenant.
        ("counted", "<u8"),
        # The record's time on the half-life's clock, and the wall clock when it was last seen.
        ("dated", "<f8"),
        ("seen", "<u4"),
        ("label", "<u4"),
        ("loss", "<f4"),
        # What was published: the likeliest class's code, the low bits of the next ones, and their log odds.
        ("likeliest", "<u4"),
        ("runners_up", "<u2", TOP - 1),
        ("log_chances", "<f4", TOP),
        ("flags", "u1"),
    ]
)
LIVE, PUBLISHED, PREDICTED = 1, 2, 4
# Above those flags is the predicted class's place among the likeliest.
PLACE_SHIFT = 3
# What is wanted of a record's label, beside a class's code.
KEEP, FORGET = 0, -1
# In place of a position: no entry has the id, or several tenants' entries do.
UNKNOWN, AMBIGUOUS = -1, -2
AHEAD = 4
ANY_TENANT = np.uint64(0)


class LedgerIndex(NamedTuple):
    """Open-addressed positions in `entries`. A slot may be stale, so each hit is checked against its entry."""

    entries: Array
    # Every live entry with an id, by id and features.
    by_record: Array
    # The newest entry for each id.
    by_id: Array
    # These are empty without tenants. The newest for each id and tenant, and whether a slot of `by_id` has several.
    by_tenant: Array
    is_shared: Array
    tenant_mask: np.uint64
    # Empty but for mail, whose `features` are its identity: the oldest entry among the copies of each mail.
    by_mail: Array
    # For each page, a number that rises with its partition's offsets.
    page_numbers: Array
    page_size: int


class LedgerPlan(NamedTuple):
    """A batch on its way into the ledger."""

    # The entries to write. Those of rejected records have no flags.
    fresh: Array
    # The entry that each record is about, or -1 to find it by id and features.
    given: Array
    wanted: Array
    # The label's code before each record, 0 for none, or -1 for a record not seen before.
    before: Array
    # Where the entry of a record that was seen before is by then, and where each is to go.
    origins: Array
    targets: Array


@kernel_step
def record_key(id_: np.uint64, features: np.uint64) -> np.uint64:
    return mix(id_) + features


@kernel_step
def _look_ahead(index: LedgerIndex, coming: Array, at: int) -> None:
    """Fetches the slots of entries soon to come, and then the entries that a search would meet there."""
    if at + 2 * AHEAD < len(coming) and coming[at].id:
        far, near = coming[at + 2 * AHEAD], coming[at + AHEAD]
        for slots, far_key, near_key in (
            (index.by_record, record_key(far.id, far.features), record_key(near.id, near.features)),
            (index.by_id, far.id, near.id),
        ):
            prefetch(slots, first_slot(far_key, len(slots)))
            slot = first_slot(near_key, len(slots))
            for step in range(3):
                prefetch(index.entries, slots[(slot + step) & (len(slots) - 1)])


@kernel
def find_record(index: LedgerIndex, id_: np.uint64, features: np.uint64, other_than: int) -> int:
    slot = first_slot(record_key(id_, features), len(index.by_record))
    while index.by_record[slot] >= 0:
        position = index.by_record[slot]
        entry = index.entries[position]
        if entry.id == id_ and entry.features == features and entry.flags & LIVE and position != other_than:
            return int(position)
        slot = (slot + 1) & (len(index.by_record) - 1)
    return -1


@kernel_step
def _id_slot(index: LedgerIndex, slots: Array, id_: np.uint64, tenant: np.uint64) -> int:
    slot = first_slot(id_ + (tenant >> np.uint64(32)), len(slots))
    while slots[slot] >= 0:
        entry = index.entries[slots[slot]]
        if entry.id == id_ and (tenant == ANY_TENANT or entry.counted & index.tenant_mask == tenant):
            break
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def find_ids(index: LedgerIndex, ids: Array, tenants: Array, positions: Array) -> None:
    for number, id_ in enumerate(ids):
        slot = _id_slot(index, index.by_id, id_, ANY_TENANT)
        position = index.by_id[slot]
        if position >= 0 and tenants[number]:
            own = index.by_tenant[_id_slot(index, index.by_tenant, id_, tenants[number])]
            # An entry with no mark may be anyone's, and its record will tell.
            position = own if own >= 0 or index.entries[position].counted & index.tenant_mask else position
        elif position >= 0 and len(index.is_shared) and index.is_shared[slot]:
            position = AMBIGUOUS
        if position >= 0 and not index.entries[position].flags & LIVE:
            position = find_record(index, id_, index.entries[position].features, -1)
        positions[number] = position


@kernel_step
def _mail_slot(index: LedgerIndex, identity: np.uint64) -> int:
    slots, mail = index.by_mail, identity >> np.uint64(COPY_BITS)
    slot = first_slot(mail, len(slots))
    while slots[slot] >= 0 and index.entries[slots[slot]].features >> np.uint64(COPY_BITS) != mail:
        slot = (slot + 1) & (len(slots) - 1)
    return slot


@kernel
def find_mails(index: LedgerIndex, identities: Array, positions: Array) -> None:
    for number, identity in enumerate(identities):
        position = index.by_mail[_mail_slot(index, identity)]
        positions[number] = position if position >= 0 and index.entries[position].flags & LIVE else UNKNOWN


@kernel_step
def _age_order(index: LedgerIndex, position: int) -> tuple[int, int, int]:
    return index.entries[position].seen, index.page_numbers[position // index.page_size], position


@kernel
def _insert(index: LedgerIndex, position: int) -> None:
    entry = index.entries[position]
    if len(index.by_mail) and entry.features:
        slot = _mail_slot(index, entry.features)
        other = index.by_mail[slot]
        if other < 0 or not index.entries[other].flags & LIVE or _age_order(index, position) < _age_order(index, other):
            index.by_mail[slot] = position
    if not entry.id:
        return
    slot = first_slot(record_key(entry.id, entry.features), len(index.by_record))
    while index.by_record[slot] >= 0 and index.by_record[slot] != position:
        if not index.entries[index.by_record[slot]].flags & LIVE:
            break
        slot = (slot + 1) & (len(index.by_record) - 1)
    index.by_record[slot] = position
    slot, tenant = _id_slot(index, index.by_id, entry.id, ANY_TENANT), entry.counted & index.tenant_mask
    if tenant:
        if index.by_id[slot] >= 0:
            others = index.entries[index.by_id[slot]].counted & index.tenant_mask
            index.is_shared[slot] |= others != ANY_TENANT and others != tenant
        _keep_newest(index, index.by_tenant, _id_slot(index, index.by_tenant, entry.id, tenant), position)
    _keep_newest(index, index.by_id, slot, position)


@kernel_step
def _keep_newest(index: LedgerIndex, slots: Array, slot: int, position: int) -> None:
    other = slots[slot]
    if other < 0 or not index.entries[other].flags & LIVE or _age_order(index, position) > _age_order(index, other):
        slots[slot] = position


@kernel
def insert_range(index: LedgerIndex, start: int, stop: int, twins: Array) -> int:
    """Indexes these entries. Lists in `twins`, as far as it goes, those that another live entry repeats."""
    found = 0
    for position in range(start, stop):
        _look_ahead(index, index.entries, position)
        entry = index.entries[position]
        if entry.features and entry.flags & LIVE:
            if entry.id and found < len(twins) and find_record(index, entry.id, entry.features, position) >= 0:
                twins[found] = position
                found += 1
            _insert(index, position)
    return found


@kernel
def earlier_labels(index: LedgerIndex, plan: LedgerPlan, slots: Array, after: Array) -> None:
    """Fills in the plan's `before` and `origins`. `slots` and `after` are scratch."""
    fresh, given, wanted, before, origins, targets = plan
    for record, entry in enumerate(fresh):
        _look_ahead(index, fresh, record)
        before[record] = -1
        if not entry.flags or not (entry.id or given[record] >= 0):
            continue
        key = np.uint64(given[record]) if given[record] >= 0 else record_key(entry.id, entry.features)
        slot = first_slot(key, len(slots))
        while slots[slot] >= 0:
            other = slots[slot]
            if given[other] == given[record] and (fresh[other].id, fresh[other].features) == (entry.id, entry.features):
                before[record], origins[record] = after[other], targets[other]
                break
            slot = (slot + 1) & (len(slots) - 1)
        else:
            origins[record] = position = locate(index, entry, given[record])
            before[record] = index.entries[position].label if position >= 0 else -1
        slots[slot] = record
        after[record] = max(before[record] if wanted[record] == KEEP else wanted[record], 0)


@kernel
def locate(index: LedgerIndex, entry: Any, given: int) -> int:
    if given >= 0 or not entry.id:
        return given
    return find_record(index, entry.id, entry.features, -1)


@kernel
def write_entries(
    index: LedgerIndex,
    fresh: Array,
    given: Array,
    wanted: Array,
    targets: Array,
    classes: int,
    origins: Array,
    old: Array,
) -> None:
    """Enters records in order. A repeat moves its entry to the new offset, and keeps what was published.

    Leaves in `fresh` each entry as written, and in `origins` and `old` the one that it replaced.
    """
    for record, entry in enumerate(fresh):
        _look_ahead(index, fresh, record)
        origins[record] = position = locate(index, entry, given[record]) if entry.flags else -1
        if position >= 0:
            old[record] = index.entries[position]
            counted, dated, seen = entry.counted, entry.dated, entry.seen
            fresh[record] = old[record]
            entry.seen = seen if given[record] < 0 else entry.seen
            if wanted[record] != KEEP and max(wanted[record], 0) != entry.label:
                entry.label, entry.counted, entry.dated = max(wanted[record], 0), counted, dated
                entry.loss = _published_loss(entry, classes)
            index.entries[position].flags = 0
        if entry.flags:
            index.entries[targets[record]] = entry
            if entry.features:
                _insert(index, targets[record])


@kernel
def _published_loss(entry: Any, classes: int) -> float:
    """Classes outside the top few share the rest of the probability evenly."""
    if not entry.likeliest:
        return float(np.log(2))
    rest, listed = 1.0, 0
    for place in range(TOP):
        is_label = entry.runners_up[place - 1] == entry.label & 0xFFFF if place else entry.likeliest == entry.label
        if not np.isnan(entry.log_chances[place]):
            if is_label:
                return float(-max(entry.log_chances[place], np.log(LEAST_PROBABILITY)))
            rest, listed = rest - np.exp(np.float64(entry.log_chances[place])), listed + 1
    chance = rest / max(classes - listed, 1) if listed == TOP else 0.0
    return float(-np.log(max(chance, LEAST_PROBABILITY)))


@kernel
def note_predictions(
    fresh: Array, codes: Array, columns: Array, log_chances: Array, predicted: Array, places: Array
) -> None:
    for record, entry in enumerate(fresh):
        entry.likeliest = codes[columns[record, 0]]
        for place in range(TOP):
            entry.log_chances[place] = log_chances[record, place]
            if place:
                entry.runners_up[place - 1] = codes[columns[record, place]] & 0xFFFF
        if entry.flags and predicted[record] >= 0:
            entry.flags |= PREDICTED | places[record] << PLACE_SHIFT
