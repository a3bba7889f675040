"""A read-only copy of a running model, kept in step with Redis."""

from contextlib import AbstractContextManager
from typing import Any

import msgspec

from bayestream.engine import Engine
from bayestream.errors import RecordError, StaleError, UnavailableError
from bayestream.formats.encoder import ProducerRecord
from bayestream.models.kind import Mode, Role
from bayestream.records.messages import Messages
from bayestream.store.feed import FeedReader
from bayestream.store.model_store import FeedEnd, ModelStore
from bayestream.tables.informative import most_informative

LOAD_TRIES = 5


class ReadReplica:
    """It uses the config that the workers run with, so it answers as they would."""

    def __init__(self, store: ModelStore) -> None:
        self.store = store
        self._load()

    def catch_up(self, lock: AbstractContextManager[object]) -> bool:
        """Returns whether the model has changed. It holds the lock only while it changes the copy in place."""
        meta, before = self.store.existing_head().meta, self.feed.end
        try:
            if (meta.config, meta.epoch) != (self.feed.head.meta.config, self.feed.head.meta.epoch):
                raise StaleError("the config has changed, or the model was replaced")
            try:
                changes = self.feed.follow(FeedEnd(meta.feed_end, meta.feed_stamp), own_worker="")
            except UnavailableError:
                # What was read before the failure is lost with it.
                self.feed.end = before
                raise
            if changes:
                with lock:
                    self.engine.kind.merge(*changes)
        except StaleError:
            self._load()
        return self.feed.end != before

    def explain(self, message: ProducerRecord) -> dict[str, Any]:
        """The prediction that the service would publish, with its `steps`. Learns nothing."""
        messages = Messages([message.value], [message.headers], [0])
        (outcome,) = self.engine.process(messages, Mode(learn=False, explain=True))
        if outcome.rejects:
            raise RecordError(f"the service would reject this record: {outcome.rejects[0].reason}")
        explained: dict[str, Any] = msgspec.json.decode(outcome.predictions[0])
        del explained["source"]
        return explained | {"id": message.id or None}

    def informative_tokens(self, most: int) -> dict[str, list[dict[str, Any]]]:
        """For each class, the tokens of any field that say most for it."""
        found: dict[str, list[dict[str, Any]]] = {}
        by_class = {f"counts:{field}": field for field in self.engine.config.count_tables[0]}
        for table in self.engine.kind.count_tables:
            for label, tokens in most_informative(table, most).items() if table.name in by_class else ():
                found.setdefault(label, []).extend(token | {"field": by_class[table.name]} for token in tokens)
        return {label: sorted(tokens, key=lambda token: -token["lift"])[:most] for label, tokens in found.items()}

    def _load(self) -> None:
        for tries_left in reversed(range(LOAD_TRIES)):
            feed = FeedReader(self.store, self.store.existing_head())
            engine = Engine(feed.head.meta.stored_config().without_ledger(), Role(keeps_score=False))
            try:
                for change in feed.load(engine.kind.find_table):
                    engine.kind.merge(change)
            except StaleError:
                if not tries_left:
                    raise
            else:
                self.feed, self.engine = feed, engine
                return
