"""Judges a finished run from outside."""

import json
from collections import Counter


def check(service, workload, lost=()):
    """Returns how many records and labels there were. `lost` are records that Kafka lost after they were read."""
    events, labels = [*lost, *service.messages("events")], list(service.messages("labels"))
    accepted = [event for event in events if not workload.is_bad(event.value)]
    valid_labels = [label for message in labels if (label := json.loads(message.value))["id"] != "never sent"]

    def places(messages):
        return Counter((message.topic, message.partition, message.offset) for message in messages)

    def sources(suffix):
        outcomes = (json.loads(message.value) for message in service.messages(suffix))
        return Counter((own.get("topic", service.topic("events")), *own["source"].values()) for own in outcomes)

    published = places(event for event in accepted if "learn-only" not in dict(event.headers))
    refused = places(event for event in events if workload.is_bad(event.value))
    refused += places(message for message in labels if b"never sent" in message.value)
    for suffix, expected in (("predictions", published), ("rejected", refused)):
        found = sources(suffix)
        missing, doubled = expected - found, found - expected
        assert not missing, f"{missing.total()} lost from {suffix}"
        assert not doubled, f"{doubled.total()} doubled in {suffix}, from {min(doubled)} to {max(doubled)}"
    assert service.metric("records") == len(accepted), "records miscounted"
    assert service.metric("rejected") == refused.total(), "rejects miscounted"
    assert service.metric("late_labels") == len(valid_labels), "late labels miscounted"
    workload.check(service, accepted, valid_labels)
    return len(events), len(labels)
