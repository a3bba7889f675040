"""The latest of what a running model has published, and of the labels that it was sent."""

from collections.abc import Iterator
from contextlib import closing, suppress

from bayestream.config import Config
from bayestream.errors import RecordError
from bayestream.service.broker import Broker
from bayestream.service.clients import client_failures
from bayestream.service.late_labels import read_label
from bayestream.service.log_reader import LogReader


def latest_values(broker: Broker, config: Config, name: str, most: int) -> Iterator[bytes]:
    """Of about the last `most` offsets, shared among the topic's partitions. A topic that is missing has none."""
    topic = broker.optional_topic(name)
    spans = broker.spans({"events": topic}) if topic else {}
    with closing(LogReader(broker.servers, config.group)) as reader, client_failures():
        for partition, span in spans.items():
            for message in reader.messages(
                (name, partition.number), max(span.first, span.end - most // len(spans)), span.end
            ):
                yield message.value() or b""


def latest_labels(broker: Broker, config: Config, most: int) -> dict[str, str]:
    """Each id's last label, which is empty if it was taken back."""
    labels = {}
    for value in latest_values(broker, config, config.labels_topic, most) if config.has_ledger else ():
        with suppress(RecordError):
            id_, label = read_label(config, value)
            labels[id_] = label
    return labels
