"""Runs records through an engine, and states the laws that every language kind must keep."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgspec
import pytest

from bayestream import limits
from bayestream.changes import Change
from bayestream.config_file import load_config
from bayestream.engine import Engine, load_kernels
from bayestream.evaluation import Evaluation
from bayestream.files import FileReader, Options
from bayestream.formats import Messages
from bayestream.models.kind import Mode

Record = dict[str, Any]
LEARN, ASK = Mode(), Mode(learn=False)


def engine_of(kind: str, **settings: Any) -> Engine:
    return Engine(load_config({"name": "test", "kind": kind, **settings}))


def messages_of(records: Sequence[Record], start: int = 0, headers: Any = None) -> Messages:
    values = [msgspec.json.encode(record) for record in records]
    return Messages(values, [headers] * len(values), range(start, start + len(values)))


def run(engine: Engine, records: Sequence[Record], mode: Mode = LEARN, batch: int = 1000) -> list[Record]:
    """What would be published: predictions, and {"reason": ...} for rejects, in the order of the records."""
    published = {}
    for start in range(0, len(records), batch):
        for outcome in engine.process(messages_of(records[start : start + batch], start), mode):
            for at, value in zip(outcome.predicted, outcome.predictions, strict=True):
                published[start + at] = msgspec.json.decode(value)
            published |= {start + at: {"reason": reject.reason} for at, reject in outcome.rejects.items()}
    return [published[at] for at in sorted(published)]


def predict(engine: Engine, record: Record) -> Any:
    return run(engine, [record], ASK)[0]["prediction"]


def counts(engine: Engine) -> dict[str, dict[str, float]]:
    changes = (change for change in engine.kind.dump() if "counts:" in change.table)
    return {change.table: dict(zip(change.cells, change.values, strict=True)) for change in changes}


def checkpoints(engine: Engine, records: Sequence[Record]) -> list[list[Change]]:
    """Learns the records, saving wherever a worker might."""
    engine.kind.saving = True
    return [
        msgspec.msgpack.decode(msgspec.msgpack.encode(engine.kind.drain()), type=list[Change])
        for _ in engine.process(messages_of(records), LEARN)
    ]


def merged(engine: Engine, changes: Iterable[Change]) -> Engine:
    for change in changes:
        engine.kind.merge(change)
    return engine


def check_batching(kind: str, records: Sequence[Record], **settings: Any) -> None:
    whole = engine_of(kind, **settings)
    expected = run(whole, records)
    assert expected[-1]["prediction"]
    for batch in (1, 7):
        engine = engine_of(kind, **settings)
        assert run(engine, records, batch=batch) == expected
        assert counts(engine) == counts(whole)


def check_copies(kind: str, records: Sequence[Record], **settings: Any) -> None:
    """A copy that follows the checkpoints, and one loaded in another order, go on as the original does."""
    half, engine = len(records) // 2, engine_of(kind, **settings)
    saved = checkpoints(engine, records[:half])
    follower = merged(engine_of(kind, **settings), (change for changes in saved for change in changes))
    backwards = [Change(own.table, own.merge, own.cells[::-1], own.values[::-1]) for own in engine.kind.dump()[::-1]]
    loaded = merged(engine_of(kind, **settings), backwards)
    assert counts(follower) == counts(loaded) == counts(engine) != {}
    engine.kind.saving = False
    expected = [own | {"posterior": pytest.approx(own["posterior"])} for own in run(engine, records[half:])]
    assert run(follower, records[half:]) == expected
    assert run(loaded, records[half:]) == expected
    assert all(table.cells <= table.max_cells for table in engine.kind.count_tables)


def check_checkpoints_fit(kind: str, records: Sequence[Record]) -> None:
    saved = checkpoints(engine_of(kind), records)
    sizes = [sum(len(change.cells) for change in changes if "counts:" in change.table) for changes in saved]
    assert sum(sizes) > limits.CHECKPOINT_CELLS >= max(sizes)


def check_rejected(kind: str, good: Record, bad: Record, reason: str) -> None:
    """The bad record teaches nothing, and its neighbours are answered as if it were not there."""
    engine, clean = engine_of(kind), engine_of(kind)
    _, rejected, last = run(engine, [good, bad, good])
    assert reason in rejected["reason"]
    assert last["prediction"] == run(clean, [good, good])[1]["prediction"]
    assert counts(engine) == counts(clean)


def check_modes(kind: str, record: Record) -> None:
    engine = engine_of(kind)
    assert predict(engine, record) is None
    assert counts(engine) == {}
    engine = engine_of(kind)
    outcomes = list(engine.process(messages_of([record], headers=[("learn-only", b"1")]), LEARN))
    assert not any(outcome.predictions for outcome in outcomes)
    assert "scored" not in engine.kind.scorecard.metrics.totals
    assert run(engine, [record], Mode(learn=False, explain=True))[0]["prediction"] == record["label"]
    load_kernels(engine.config)


def data_path(name: str) -> Path:
    path = Path(os.environ.get("BAYESTREAM_DATA", "data"), name)
    if not path.exists():
        pytest.skip(f"{name} is not in the folder that BAYESTREAM_DATA names")
    return path


def held_out(model: str, training: Sequence[Path], test: Path) -> dict[str, Any]:
    config = load_config(model)
    reader, evaluation = FileReader(config, Options(), pytest.fail), Evaluation(config, None, lambda _: None)
    evaluation.hold_out(reader.read(training), reader.read([test]))
    return evaluation.report()
