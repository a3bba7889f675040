"""Runs the engine with no servers."""

import json
from collections import defaultdict

import msgspec

from bayestream.changes import Change
from bayestream.config_file import load_config
from bayestream.engine import Engine
from bayestream.formats import Messages
from bayestream.models.kind import Mode
from service import merged

TEXTBOOK = {"train": "always", "weights": "fixed"}


def textbook(fields, **sections):
    return merged({"name": "test", "learning": TEXTBOOK, "output": {"top": 0}, "fields": fields}, sections)


class Stream:
    def __init__(self, config, **changes):
        self.engine = Engine(load_config(merged(config, changes)))
        self.kind, self.offset, self.rejects = self.engine.kind, 0, []

    def messages(self, records):
        pairs = [record if isinstance(record, tuple) else (record, {}) for record in records]
        values = [json.dumps(value).encode() if isinstance(value, dict) else value for value, _ in pairs]
        headers = [[(name, text.encode()) for name, text in own.items()] or None for _, own in pairs]
        self.offset += len(values)
        return Messages(values, headers, range(self.offset - len(values), self.offset))

    def feed(self, records, **mode):
        predictions = []
        for outcome in self.engine.process(self.messages(records), Mode(**mode)):
            predictions += map(json.loads, outcome.predictions)
            self.rejects += [reject.reason for reject in outcome.rejects.values()]
        return predictions

    def posterior(self, record):
        (prediction,) = self.feed([record], learn=False)
        return prediction["posterior"]

    def reason(self, record):
        assert self.feed([record]) == []
        return self.rejects[-1]

    def tables(self, *prefixes):
        tables = defaultdict(dict)
        for change in self.kind.dump():
            if change.table.startswith(prefixes or ("counts:", "classes")):
                tables[change.table].update(zip(change.cells, change.values, strict=True))
        return dict(tables)

    @property
    def metrics(self):
        return self.kind.scorecard.metrics.totals

    def drained(self):
        """As another worker would read them from the feed."""
        return msgspec.msgpack.decode(msgspec.msgpack.encode(self.kind.drain()), type=list[Change])
