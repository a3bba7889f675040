"""The laws that every language kind must keep."""

import pytest

from bayestream import limits
from bayestream.engine import load_kernels
from bayestream.tables.changes import Change
from support.offline import SAVING, stream_of


def check_batching(kind, records, **settings):
    whole = stream_of(kind, **settings)
    expected = whole.outcomes(records)
    assert expected[-1]["prediction"]
    for size in (1, 7):
        stream = stream_of(kind, **settings)
        batches = (records[start : start + size] for start in range(0, len(records), size))
        assert [own for batch in batches for own in stream.outcomes(batch)] == expected
        assert stream.counts() == whole.counts()


def check_copies(kind, records, **settings):
    """A copy that follows the checkpoints, and one loaded in another order, go on as the original does."""
    half, original = len(records) // 2, stream_of(kind, SAVING, **settings)
    saved = [change for changes in original.checkpoints(records[:half]) for change in changes]
    backwards = [Change(own.table, own.merge, own.cells[::-1], own.values[::-1]) for own in original.kind.dump()[::-1]]
    follower, loaded = stream_of(kind, **settings), stream_of(kind, **settings)
    for copy, changes in ((follower, saved), (loaded, backwards)):
        copy.offset = original.offset
        for change in changes:
            copy.kind.merge(change)
    assert follower.counts() == loaded.counts() == original.counts() != {}
    expected = [own | {"posterior": pytest.approx(own["posterior"])} for own in original.outcomes(records[half:])]
    assert follower.outcomes(records[half:]) == expected
    assert loaded.outcomes(records[half:]) == expected
    assert all(table.cells <= table.max_cells for table in original.kind.count_tables)


def check_checkpoints_fit(kind, records):
    saved = stream_of(kind, SAVING).checkpoints(records)
    sizes = [sum(len(change.cells) for change in changes if "counts:" in change.table) for changes in saved]
    assert sum(sizes) > limits.CHECKPOINT_CELLS >= max(sizes)


def check_rejected(kind, good, bad, reason):
    """The bad record teaches nothing, and its neighbours are answered as if it were not there."""
    stream, clean = stream_of(kind), stream_of(kind)
    _, rejected, last = stream.outcomes([good, bad, good])
    assert reason in rejected["reason"]
    assert last["prediction"] == clean.outcomes([good, good])[1]["prediction"]
    assert stream.counts() == clean.counts()


def check_modes(kind, record):
    stream = stream_of(kind)
    assert stream.predict(record) is None
    assert stream.counts() == {}
    stream = stream_of(kind)
    assert stream.outcomes([(record, {"learn-only": "1"})]) == []
    assert "scored" not in stream.metrics
    assert stream.outcomes([record], learn=False, explain=True)[0]["prediction"] == record["label"]
    load_kernels(stream.engine.config)
