"""Does to Kafka what a power cut, or a week with no workers, would do."""

import struct
from contextlib import suppress

from kafka.errors import KafkaError

from support.service import wait_for


def cut_log(kafka, topic, partition, end):
    """Of a broker that has been killed. A batch of records must start at `end`."""
    folder = kafka.folder / "data" / f"{topic}-{partition}"
    segment, position = max(folder.glob("*.log")), 0
    data = segment.read_bytes()
    while (head := struct.unpack_from(">qi", data, position))[0] != end:
        position += 12 + head[1]
    segment.write_bytes(data[:position])
    for index in folder.glob(f"{segment.stem}.*index"):
        index.unlink()


def expire_group(model):
    """Deleting an empty group is what Kafka itself does after `offsets.retention.minutes`."""
    group = f"bayestream.{model.name}"

    def is_gone():
        with suppress(KafkaError):
            model.admin.delete_groups([group])
            return group not in {own["group_id"] for own in model.admin.list_groups()}

    wait_for(is_gone)
