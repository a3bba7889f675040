"""Runs the engine with no servers."""

import json
from collections import defaultdict

import msgspec

from bayestream.engine import Engine
from bayestream.files.configs import load_config
from bayestream.files.reader import FileReader
from bayestream.files.sources import Options
from bayestream.models.kind import Mode, Role
from bayestream.offline.evaluation import Evaluation
from bayestream.records.messages import Messages
from bayestream.tables.changes import Change
from support.configs import merged

PLAIN, SAVING = Role(), Role(saves=True)


class Stream:
    """A model and the partition that it reads. A record is a dict or bytes, or a tuple of that and its headers."""

    def __init__(self, config, role=PLAIN, **changes):
        self.engine = Engine(load_config(merged(config, changes)), role)
        self.kind, self.offset, self.rejects = self.engine.kind, 0, []

    def messages(self, records):
        pairs = [record if isinstance(record, tuple) else (record, {}) for record in records]
        values = [json.dumps(value).encode() if isinstance(value, dict) else value for value, _ in pairs]
        headers = [[(name, text.encode()) for name, text in own.items()] or None for _, own in pairs]
        self.offset += len(values)
        return Messages(values, headers, range(self.offset - len(values), self.offset))

    def outcomes(self, records, **mode):
        """In the order of the records: predictions, and {"reason": ...} for rejects."""
        found = {}
        for outcome in self.engine.process(self.messages(records), Mode(**mode)):
            found |= zip(outcome.predicted, map(json.loads, outcome.predictions), strict=True)
            found |= {at: {"reason": reject.reason} for at, reject in outcome.rejects.items()}
            self.rejects += [reject.reason for reject in outcome.rejects.values()]
        return [found[at] for at in sorted(found)]

    def feed(self, records, **mode):
        return [own for own in self.outcomes(records, **mode) if "reason" not in own]

    def ask(self, record):
        (prediction,) = self.feed([record], learn=False)
        return prediction

    def predict(self, record):
        return self.ask(record)["prediction"]

    def posterior(self, record):
        return self.ask(record)["posterior"]

    def reason(self, record):
        assert self.feed([record]) == []
        return self.rejects[-1]

    def tables(self, *prefixes):
        tables = defaultdict(dict)
        for change in self.kind.dump():
            if change.table.startswith(prefixes or ("counts:", "classes")):
                tables[change.table].update(zip(change.cells, change.values, strict=True))
        return dict(tables)

    def counts(self):
        return self.tables("counts:", "given-counts:", "tenant-counts:")

    @property
    def metrics(self):
        return self.kind.scorecard.metrics.totals

    def drained(self):
        """As another worker would read them from the feed."""
        return msgspec.msgpack.decode(msgspec.msgpack.encode(self.kind.drain()), type=list[Change])

    def checkpoints(self, records):
        """Learns the records, and saves wherever a worker might."""
        return [self.drained() for _ in self.engine.process(self.messages(records), Mode())]


def stream_of(kind, role=PLAIN, **settings):
    return Stream({"name": "test", "kind": kind, **settings}, role)


def held_out(model, training, test):
    def refuse(reason):
        raise AssertionError(reason)

    config = load_config(model)
    reader, evaluation = FileReader(config, Options(), refuse), Evaluation(config, None, lambda _: None)
    evaluation.hold_out(reader.read(training), reader.read([test]))
    return evaluation.report()
