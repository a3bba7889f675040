"""Whether a partition still holds what was read from it. A power cut or an unclean election can cut a log's tail."""

from bayestream.records.messages import LastRead
from bayestream.service.broker import Broker, Span, Topic


def surviving(
    broker: Broker, topic: Topic, number: int, span: Span, position: int, last: LastRead | None
) -> int | None:
    """`position` if all before it is still there, else where the log was cut, or None if Kafka does not say where.

    Each new leader has a higher epoch, so the cut is found even after the log has grown back.
    """
    if last and last.position == position and 0 <= last.leader_epoch < topic.leaders[number].epoch:
        end = broker.end_of_epoch(topic, number, last.leader_epoch)
        if 0 <= end < position:
            return end
    return position if position <= span.end else None
