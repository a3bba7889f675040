"""That a tenant was erased, which keeps its earlier records from being learned again."""

from collections.abc import Sequence
from functools import cache
from hashlib import sha256

import numpy as np
from msgspec import Struct

from bayestream.kernels.jit import Array
from bayestream.records.batch import Records


class Erasure(Struct, frozen=True):
    """It holds no name, since it is kept for good."""

    # Tells it from another of the same tenant.
    token: str
    tenant_digest: str
    # As in the ledger's entries.
    mark: int
    events_topic_id: str
    # By partition, the offset before which the tenant's records are erased.
    ends: list[int]

    def is_of(self, tenant: str) -> bool:
        return digest_of(tenant) == self.tenant_digest

    def end(self, partition: int) -> int:
        return self.ends[partition] if partition < len(self.ends) else 0


def digest_of(tenant: str) -> str:
    return sha256(tenant.encode()).hexdigest()


def erased_records(erasures: Sequence[Erasure], records: Records) -> Array:
    ends = {own.tenant_digest: end for own in erasures if (end := own.end(records.partition)) > records.offsets[0]}
    if not ends:
        return np.zeros(records.size, bool)
    end_for = cache(lambda tenant: ends.get(digest_of(tenant), 0))
    return np.less(records.offsets, list(map(end_for, records.names(records.config.input.tenant or ""))))
