"""Tells a labelled mail that a user hands over from a new one.

Such a report teaches nothing itself. Its label goes to the record of the mail as it first came, as a late label.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayestream.formats.encoder import id_of_document
from bayestream.kernels.jit import Array
from bayestream.models.ledger.pages import Ledger
from bayestream.records.batch import COPY_BITS, Records
from bayestream.tables.labels import code_of

# In place of an identity: the record is to be found by its id, since its entry was made before mails had identities.
BY_ID = 0


class Report(NamedTuple):
    # Where the report itself is.
    partition: int
    offset: int
    id: str
    label: str
    identity: int


def position_of(ledger: Ledger, id_: str, identity: int) -> int:
    found = ledger.find([id_]) if identity == BY_ID else ledger.find_mails(np.array([identity], np.uint64))
    return int(found[0])


def with_tenant(identity: int, tenant: str) -> int:
    return identity ^ code_of(tenant) << 32 if tenant else identity


def find_reports(records: Records, ledger: Ledger, fresh: Array, is_learned: Array) -> Iterator[tuple[int, int]]:
    """Each record that is a report, with the identity of each mail that it is about. `fresh` are their entries."""
    mails, entries, tenant = (
        fresh["features"] >> np.uint64(COPY_BITS),
        ledger.index.entries,
        records.config.input.tenant,
    )
    positions, earlier = ledger.find_mails(fresh["features"]).tolist(), dict[int, np.void]()
    has_id_of_old = ledger.find(records.ids()) >= 0 if not tenant else np.zeros(records.size, bool)
    # The rows of a table each count, whatever they hold.
    may_report = (is_learned & (records.origins[:, 0] == 0)).tolist()
    for index, (mail, position) in enumerate(zip(mails.tolist(), positions, strict=True)):
        if not records.identities[index] or index in records.problems:
            continue
        first = entries[position] if position >= 0 else earlier.get(mail)
        about = list[int]()
        if may_report[index] and first is not None:
            about = [int(first["features"])] * _is_copy_to_report(records, index, fresh[index], first)
        elif (
            may_report[index]
            and (has_id_of_old[index] or index in records.attached)
            and _is_handed_over(records, index)
        ):
            own = records.names(tenant)[index] if tenant else ""
            attached = [with_tenant(identity, own) for identity in records.attached.get(index, ())]
            known = [at for at in attached if at >> COPY_BITS in earlier or position_of(ledger, "", at) >= 0]
            about = [BY_ID] if has_id_of_old[index] else known
        yield from ((index, identity) for identity in about)
        if not about:
            earlier.setdefault(mail, fresh[index])


def _is_handed_over(records: Records, index: int) -> bool:
    """A producer that gives its mails ids of its own says by them which are the same."""
    id_ = records.ids()[index]
    return not id_ or id_ == id_of_document(records.documents[index])


def _is_copy_to_report(records: Records, index: int, own: np.void, first: np.void) -> bool:
    """An exact repeat needs no report, and with no id it counts again unless it has another label."""
    if own["features"] == first["features"] and own["id"] == first["id"]:
        return not own["id"] and bool(own["label"] != first["label"])
    return bool(own["id"] == first["id"]) or _is_handed_over(records, index)
