"""The latest of what a running model has published, and of the labels that it was sent."""

from collections.abc import Iterator
from contextlib import closing, suppress

from bayestream.errors import RecordError
from bayestream.service.clients import client_failures
from bayestream.service.deployment import Deployment
from bayestream.service.log_reader import LogReader
from bayestream.service.waiting_labels import read_label


def _latest_values(deployment: Deployment, name: str, most: int) -> Iterator[bytes]:
    """Of about the last `most` offsets, shared among the topic's partitions. A topic that is missing has none."""
    broker, config = deployment.broker, deployment.config
    topic = broker.optional_topic(name)
    spans = broker.spans({"events": topic}) if topic else {}
    with closing(LogReader(broker.servers, config.group)) as reader, client_failures():
        for partition, span in spans.items():
            for message in reader.messages(
                (name, partition.number), max(span.first, span.end - most // len(spans)), span.end
            ):
                yield message.value() or b""


def latest_predictions(deployment: Deployment, most: int) -> Iterator[bytes]:
    """From the model's own topic, and from the one that a promotion has given it."""
    own = deployment.config.predictions_topic
    deployment.follow_promotions(deployment.broker.input_topics(deployment.config))
    for name in dict.fromkeys([own, deployment.config.predictions_topic]):
        yield from _latest_values(deployment, name, most)


def latest_labels(deployment: Deployment, most: int) -> dict[tuple[str, str], str]:
    """The last label for each id and tenant, which is empty if it was taken back."""
    labels, config = {}, deployment.config
    for value in _latest_values(deployment, config.labels_topic, most) if config.has_ledger else ():
        with suppress(RecordError):
            id_, label, tenant = read_label(config, value)
            labels[id_, tenant] = label
    return labels
