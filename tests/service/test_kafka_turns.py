"""What a cluster may do over the years: lose a log's tail, forget a group, refuse settings, or be old or slow."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from kafka import TopicPartition

from bayestream.service.log_reader import LogReader
from bayestream_workers.local import fetch
from bayestream_workers.local.servers import HOST, Kafka, Redis, free_port
from faults.chaos import RIGGED
from support.configs import textbook
from support.logs import cut_log, expire_group
from support.servers import OLDEST_KAFKA, new_kafka, started
from support.service import ROOT, wait_for

COLOURS = textbook({"colour": {"likelihood": "categorical"}}, labels={"wait_seconds": 0})
DRAWS = [{"ball": "red"}] * 3
POLICY = """
public class Policy implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void configure(java.util.Map<String, ?> settings) {}
    public void close() {}
    public void validate(RequestMetadata topic) {
        boolean isLarge = Long.parseLong(topic.configs().getOrDefault("max.message.bytes", "0")) > 8 << 20;
        if (isLarge || topic.configs().containsKey("segment.ms"))
            throw new org.apache.kafka.common.errors.PolicyViolationException("not allowed here");
    }
}
"""


def records(start, stop, label="a"):
    return [{"id": f"r{number}", "colour": "red", "label": label} for number in range(start, stop)]


def ids(model):
    return [own["id"] for own in model.predictions()]


@pytest.fixture
def own_kafka(tmp_path):
    with ExitStack() as stack:
        yield started(stack, new_kafka(tmp_path))


@pytest.mark.long
def test_a_log_that_lost_its_tail_is_read_on_from_the_cut(service, servers, own_kafka, tmp_path):
    """One log has grown past its old end, one has not, one is cut under a running worker, and one after a reset."""
    on = replace(servers, kafka=f"{HOST}:{own_kafka.port}")
    models = grown, short, running, afresh = [service(COLOURS, on=on) for _ in range(4)]
    for model in models:
        model.produce(records(0, 100))
        model.produce([*records(100, 149), b"{bad"])
    grown.drain(short.path, afresh.path)
    afresh.cli("reset", "--yes")
    before_the_cut = grown.snapshot()
    running.start()
    running.await_metric("records", 149)
    own_kafka.stop(0)
    for model in models:
        cut_log(own_kafka, model.topic("events"), 0, 100)
        model.disconnect()
    own_kafka.start()
    for model, stop in zip(models, (300, 220, 300, 300), strict=True):
        model.produce(records(200, stop, "b"))
    assert [model.state()["lag"]["events:0"] for model in (grown, short)] == [100, 20]

    grown.produce([{"id": "r120", "label": "c"}, {"id": "r220", "label": "c"}], "labels")
    log = grown.drain(short.path, afresh.path).stderr
    assert ("lost offsets 100 to 149" in log, "taken over" in log) == (True, False)
    running.await_metric("records", 249)
    for model, stop in zip(models, (300, 220, 300, 300), strict=True):
        assert ids(model) == [f"r{number}" for number in (*range(149), *range(200, stop))]
    assert (short.hash("classes"), afresh.hash("classes")) == ({"a": 149, "b": 20}, {"b": 100})
    assert (grown.hash("classes"), "expired id 'r120'" in grown.rejects()[-1]["reason"]) == (
        {"a": 149, "b": 99, "c": 1},
        True,
    )

    grown.go_back_to(before_the_cut)
    grown.drain()
    assert (grown.hash("classes"), len(ids(grown))) == ({"a": 149, "b": 99, "c": 1}, 249)


def test_an_offset_beyond_the_end_of_the_log_is_known_to_be_missing(service):
    model = service(COLOURS)
    model.produce(records(0, 100))
    with closing(LogReader(model.servers, "tests")) as reader:
        found = [reader.fetch_from((model.topic("events"), 0), offset) for offset in (140, 98, 100)]
    assert [(len(fetched), end) for fetched, end in found] == [(0, 140), (2, 100), (0, 100)]


@pytest.mark.long
def test_a_broker_restored_from_a_backup_stops_the_model_and_the_remedy_works(service, servers, own_kafka, tmp_path):
    """Its leaders then have the same epochs as those whose records were lost."""

    def restart(between):
        own_kafka.stop()
        between()
        own_kafka.start()
        model.disconnect()

    model, data = service(COLOURS, on=replace(servers, kafka=f"{HOST}:{own_kafka.port}")), own_kafka.folder / "data"
    model.produce(records(0, 100))
    model.drain()
    restart(lambda: shutil.copytree(data, tmp_path / "backup"))
    model.produce(records(100, 150))
    model.drain()
    restart(lambda: (shutil.rmtree(data), shutil.move(tmp_path / "backup", data)))
    model.produce(records(200, 300))
    assert "has lost records before offset 150" in model.drain(code=1).stderr
    model.cli("reset", "--relearn", "--yes")
    model.drain()
    assert (ids(model), model.hash("classes")) == (
        [f"r{number}" for number in (*range(100), *range(200, 300))],
        {"a": 200},
    )


@pytest.mark.parametrize("keeps_bookmarks", [True, False])
@pytest.mark.long
def test_after_the_group_expires_nothing_is_published_twice_or_dropped(service, tmp_path, keeps_bookmarks):
    """A model that 0.2.0 left, or whose user may not create topics, has no bookmarks."""

    def a_week_passes():
        expire_group(urn)
        if not keeps_bookmarks:
            urn.admin.delete_topics([urn.topic("bookmarks")])

    urn = service("urn")
    urn.produce(DRAWS)
    urn.drain()
    urn.cli("export", tmp_path / "backup")
    steps = [(["reset", "--relearn", "--yes"], 6), (["import", tmp_path / "backup"], 9), (["reset", "--yes"], 0)]
    for command, learned in steps:
        a_week_passes()
        urn.produce(DRAWS)
        urn.cli(*command)
        urn.drain()
        assert urn.metric("records") == learned
    assert ids(urn) == [f"0-{offset}" for offset in range(12)]


def test_after_the_group_expires_an_empty_redis_is_refused_and_an_old_one_publishes_nothing_again(service, tmp_path):
    urn = service("urn")
    urn.produce(DRAWS)
    urn.drain()
    old = urn.snapshot()
    urn.produce([*DRAWS, b"{bad"])
    urn.drain()
    expire_group(urn)
    with ExitStack() as stack:
        empty = started(stack, Redis(tmp_path / "redis", free_port()))
        assert "Redis has no model" in urn.drain("--redis", f"redis://{HOST}:{empty.port}", code=1).stderr
    urn.go_back_to(old)
    urn.drain()
    assert (urn.metric("records"), len(urn.predictions()), len(urn.rejects())) == (6, 6, 1)


def test_a_replay_goes_on_when_the_rejected_topic_has_been_emptied(service):
    urn = service("urn")
    urn.produce(DRAWS)
    urn.drain()
    old = urn.snapshot()
    urn.produce([b"{bad", *DRAWS])
    urn.drain()
    urn.admin.delete_records({TopicPartition(urn.topic("rejected"), 0): -1})
    urn.go_back_to(old)
    urn.drain()
    assert (urn.metric("records"), urn.metric("rejected"), len(urn.predictions()), urn.rejects()) == (6, 1, 6, [])


@pytest.mark.long
def test_topics_are_created_as_a_brokers_policy_allows(service, servers, tmp_path):
    javac = shutil.which("javac") or pytest.skip("needs javac, to build a policy for the broker")
    (tmp_path / "Policy.java").write_text(POLICY)
    subprocess.run([javac, "-proc:none", "-cp", fetch.kafka_classpath(), tmp_path / "Policy.java"], check=True)
    settings, classpath = {"create.topic.policy.class.name": "Policy"}, f"{fetch.kafka_classpath()}:{tmp_path}"
    with ExitStack() as stack:
        kafka = started(stack, Kafka(tmp_path / "kafka", free_port(), settings, classpath))
        spam = service("spam", on=replace(servers, kafka=f"{HOST}:{kafka.port}"))
        said = spam.cli("send", "-", stdin=b"word " * 1_500_000).stderr
        assert f"limits the topic {spam.topic('events')}: max.message.bytes is 8388608 and not 34603008" in said
        assert "segment.ms is its default" in spam.drain().stderr
        assert len(spam.predictions()) == 1


def test_a_late_label_waits_for_slow_storage_and_holds_up_no_record(service):
    model = service(COLOURS)
    model.produce([{"id": "old", "colour": "red"}, {"colour": "red"}])
    model.produce([{"id": "old", "label": "a"}], "labels")
    model.start("slow-storage", "rigged", command=RIGGED)
    model.await_metric("records", 2)
    model.produce([{"colour": "red"}])
    model.await_metric("records", 3)
    model.await_metric("late_labels", 1)
    assert "reloading" not in model.log.read_text()


def test_a_batch_that_outlasts_a_transaction_is_committed_in_parts(service):
    urn = service("urn")
    urn.produce(DRAWS * 200)
    urn.start("slow-work", "rigged", command=RIGGED)
    wait_for(lambda: urn.metric("records") == 600 or "reloading" in urn.log.read_text())
    assert ("reloading" in urn.log.read_text(), len(urn.predictions())) == (False, 600)


@pytest.mark.long
@pytest.mark.timeout(1200)
def test_the_main_tests_pass_on_the_oldest_broker():
    chosen = [f"tests/service/test_{name}.py" for name in ("service", "operations", "kafka_turns")]
    chosen += ["tests/faults/test_faults.py::test_nothing_is_lost_or_doubled[Everything-kill_at:claimed]"]
    # A lone broker of that age keeps its leader epoch when it restarts, so a lost tail is as a restored backup.
    left_out = "oldest_broker or spamassassin or policy or lost_its_tail"
    command = [sys.executable, "-m", "pytest", "-q", "-k", f"not ({left_out})", *chosen]
    done = subprocess.run(
        command, env={**os.environ, "BAYESTREAM_TEST_KAFKA": OLDEST_KAFKA}, cwd=ROOT, capture_output=True
    )
    assert done.returncode == 0, done.stdout[-5000:].decode(errors="replace")
