"""What Redis says about a model apart from its tables: what it is, and how far it has read."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from bayestream.config import Config
from bayestream.errors import BayestreamError
from bayestream.records.messages import LastRead, Stream

FORMAT = 1
OFFSET_HASHES: dict[Stream, str] = {"events": "offsets", "labels": "label-offsets"}


class Meta(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    kind: str
    config: str
    meaning: str
    fingerprint: str
    # New at each reset and import.
    epoch: str
    # Outlives them. The consumer group's offsets carry it, to show whose they are.
    identity: str
    cluster_id: str
    events_topic_id: str
    labels_topic_id: str = ""
    # Where each partition of the labels topic ended when the epoch began, with spaces between.
    label_ends: str = ""
    feed_end: int = 0
    feed_stamp: str = ""
    saved_at: int = 0
    swapping: str = ""

    def topic_id(self, stream: Stream) -> str:
        return self.events_topic_id if stream == "events" else self.labels_topic_id

    def stored_config(self) -> Config:
        return msgspec.json.decode(self.config, type=Config)

    def differences(self, config: Config) -> list[str]:
        """The settings in which `config` gives the counts another meaning."""
        # From the stored config, since the stored `meaning` has only the settings that its release knew to matter.
        stored, now = (msgspec.json.decode(describe_config(own)["meaning"]) for own in (self.stored_config(), config))
        return sorted(key for key in stored | now if stored.get(key) != now.get(key))


class Head(msgspec.Struct):
    meta: Meta
    # These are keyed by str(Partition). The next offset that the tables do not include:
    offsets: dict[str, int]
    # The same when the epoch began.
    starts: dict[str, int] = {}
    # In the rejected topic: the partition's rejects that the tables do not include lie at or after this.
    marks: dict[str, int] = {}
    last_read: dict[str, LastRead] = {}
    # What earlier epochs had published, at the least.
    published: dict[str, int] = {}

    def known_published(self) -> dict[str, int]:
        """The best that Redis can say of G, for when Kafka has forgotten it."""
        moved = {at: offset for at, offset in self.offsets.items() if offset != self.starts.get(at)}
        return (
            self.offsets | self.published | {at: max(offset, self.published.get(at, 0)) for at, offset in moved.items()}
        )


def describe_config(config: Config) -> dict[str, Any]:
    meaning = msgspec.json.encode(config.meaning(), order="sorted")
    return {
        "kind": config.kind,
        "config": msgspec.json.encode(config).decode(),
        "meaning": meaning.decode(),
        "fingerprint": hashlib.sha256(meaning).hexdigest()[:16],
    }


def require_known_format(version: object, what: str) -> None:
    if str(version) != str(FORMAT):
        raise BayestreamError(
            f"{what} has format {version}, and this release reads format {FORMAT}. Upgrade bayestream."
        )


def read_meta(stored: Mapping[str, str], name: str) -> Meta:
    require_known_format(stored.get("format"), f"the model {name} in Redis")
    try:
        return msgspec.convert(stored, Meta, strict=False)
    except msgspec.ValidationError as error:
        raise BayestreamError(
            f"the meta of {name} in Redis is damaged ({error}). Delete it, then import or reset."
        ) from None
