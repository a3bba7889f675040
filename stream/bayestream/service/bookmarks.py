"""A lasting copy of the group's offsets, which Kafka forgets a week after the workers stop.

Each transaction writes its offsets to a compacted topic as well. It is read only for a partition that has none.
"""

from collections.abc import Callable, Iterable
from contextlib import closing

import msgspec

from bayestream.config import Config
from bayestream.records.messages import Partition
from bayestream.service.broker import Broker, Committed, Note, Settings, Span, Topic, Topics
from bayestream.service.clients import client_failures
from bayestream.service.log_reader import LogReader

# Only a closed segment is compacted.
BOOKMARK_SETTINGS: Settings = {"cleanup.policy": ["compact"], "segment.ms": [600_000, 14_400_000]}
FIRST_WINDOW = 1000


class Bookmark(msgspec.Struct):
    offset: int
    note: Note


def bookmark_key(config: Config, topic: Topic, number: int) -> bytes:
    """With the topic's id, so that a topic made again starts with none."""
    return f"{config.group} {topic.name} {topic.id} {number}".encode()


def bookmarks_topic(broker: Broker, config: Config) -> Topic | None:
    topic = broker.optional_topic(config.bookmarks_topic)
    return topic if topic and topic.may_read_and_write else None


def await_settled(broker: Broker, topic: Topic, keep_alive: Callable[[], None]) -> Span:
    """The topic's span, once each transaction that has written to it until now has ended."""
    return broker.await_span(topic, broker.span(topic, committed_only=False).end, keep_alive)


def read_bookmarks(
    broker: Broker, config: Config, topics: Topics, wanted: Iterable[Partition], keep_alive: Callable[[], None]
) -> dict[Partition, Committed]:
    """Reads back from the end, in ever larger windows, until it has the latest of each."""
    missing = {bookmark_key(config, topics[at.stream], at.number): at for at in wanted}
    topic, found = bookmarks_topic(broker, config) if missing else None, dict[Partition, Committed]()
    if topic is None:
        return found
    (first, end), window = await_settled(broker, topic, keep_alive), FIRST_WINDOW
    with closing(LogReader(broker.servers, config.group)) as reader, client_failures():
        while missing and end > first:
            start = max(end - window, first)
            latest = {message.key(): message.value() for message in reader.messages((topic.name, 0), start, end)}
            for key in missing.keys() & latest.keys():
                partition, value = missing.pop(key or b""), latest[key]
                if value:
                    bookmark = msgspec.json.decode(value, type=Bookmark)
                    found[partition] = Committed(bookmark.offset, bookmark.note)
            end, window = start, 8 * window
    return found
