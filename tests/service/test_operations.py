"""Export, import, reset, and each way that Kafka and Redis can stop agreeing."""

import gzip
import json
import os
import random
import subprocess
from itertools import islice

import pytest
from kafka import TopicPartition
from kafka.structs import OffsetAndMetadata

from bayestream import Model
from bayestream.store.export_file import Export
from bayestream_workers.cli.demo import streams
from support.service import BAYESTREAM, SAVED, wait_for

DRAWS = [{"ball": "red"}] * 3


def urn_with_three_draws(service):
    urn = service("urn")
    urn.produce(DRAWS)
    urn.drain()
    return urn


def refusal(model):
    """A stopped run must leave everything as it was."""
    before = model.snapshot()
    message = model.drain(code=1).stderr
    assert model.snapshot() == before
    return message


def test_export_import_and_reset_under_running_workers(service, tmp_path):
    crime, data = service("crime"), list(islice(streams.crime_reports(random.Random(0)), 3000))
    backup = tmp_path / "crime.bayes"
    with crime.running():
        crime.produce(data[:2000])
        crime.cli("export", backup)
        crime.produce(data[2000:])
        crime.await_metric("records", 3000)
        whole, weights = crime.counts(), crime.hash("weights")

        crime.cli("reset", stdin=b"n\n", code=1)
        assert crime.counts() == whole
        crime.cli("reset", stdin=b"y\n")
        crime.produce([data[0] | {"id": "after"}])
        crime.await_metric("records", 1)
        assert crime.hash("classes") == {data[0]["Category"]: 1}

        crime.cli("import", backup)
        crime.await_metric("records", 3001)
        restored = crime.counts()
        crime.cli("reset", "--relearn", "--yes")
        crime.await_metric("records", 3001)
        assert crime.counts() == restored != whole
        assert crime.hash("weights") == pytest.approx(weights, abs=0.02)
    assert len(crime.predictions()) == 3001

    crime.cli("export", backup)
    elsewhere = service("crime")
    assert "--start earliest" in elsewhere.cli("import", backup, code=1).stderr
    elsewhere.cli("import", backup, "--start", "earliest")
    probe = {key: value for key, value in data[5].items() if key != "Category"} | {"id": "probe"}
    for model in (crime, elsewhere):
        model.produce([probe])
    crime.drain(elsewhere.path)
    assert elsewhere.predictions()[-1]["posterior"] == pytest.approx(crime.predictions()[-1]["posterior"], abs=1e-12)


def test_a_model_of_many_keys_is_swapped_whole_and_a_bad_file_changes_nothing(service, tmp_path):
    urn, backup, bad = service("urn"), tmp_path / "urn.bayes", tmp_path / "bad"
    urn.produce({"ball": "red", "trial": number} for number in range(3000))
    urn.drain()
    urn.cli("export", backup)
    keys, content = urn.tables("posterior:*"), backup.read_bytes()
    newer = gzip.compress(gzip.decompress(content).replace(b"format 1", b"format 2", 1))
    for damaged, complaint in (
        (content[:-5], "cut short"),
        (gzip.compress(b"hello"), "not a bayestream export"),
        (newer, "Upgrade"),
    ):
        bad.write_bytes(damaged)
        assert complaint in urn.cli("import", bad, code=1).stderr
    assert urn.tables("posterior:*") == keys
    urn.cli("reset", "--yes")
    assert urn.tables() == ["meta", "offsets", "published", "starts"]
    urn.cli("import", backup)
    assert (urn.tables("posterior:*"), urn.tables("staged*")) == (keys, [])
    assert urn.hash("posterior:2999") == pytest.approx({"A": 0.7, "B": 0.3})


def test_format_1_still_opens(service):
    """Never make these files again: every later release must open them as they are."""
    expected = json.loads((SAVED / "format-1.json").read_text())
    stored = Model.from_export(SAVED / "format-1.bayes").predict_proba_one(expected["record"])
    # The counts are the same, and later releases score them a little differently.
    assert stored == pytest.approx(expected["posterior"], abs=0.03)
    model = service(expected["config"])
    model.cli("import", SAVED / "format-1.bayes", "--start", "earliest")
    for change in Export(SAVED / "format-1.bayes").changes():
        if "counts:" in change.table:
            cells = model.redis.hmget(model.key(change.table), change.cells)
            assert [float(own.split(b"@")[0]) for own in cells] == pytest.approx(change.values)
    model.produce([expected["record"]])
    model.drain()
    (published,) = model.predictions()
    assert published["posterior"] == pytest.approx(stored)
    assert published["running"] == pytest.approx(expected["running"], abs=0.03)


@pytest.mark.long
def test_a_wiped_or_foreign_or_newer_model(service):
    urn = urn_with_three_draws(service)
    urn.redis.hset(urn.key("meta"), "identity", "another deployment")
    assert "belongs to another model" in refusal(urn)
    urn.redis.hset(urn.key("meta"), "format", 2)
    assert "Upgrade bayestream" in refusal(urn)
    urn.redis.delete(*map(urn.key, urn.tables()))
    assert f"bayestream reset {urn.path}" in refusal(urn)
    urn.cli("reset", "--relearn", "--yes")
    urn.drain()
    assert (urn.metric("records"), len(urn.predictions())) == (3, 3)


def test_a_changed_config(service):
    urn = urn_with_three_draws(service)
    urn.configure(output={"top": 1})
    urn.produce(DRAWS)
    urn.drain()
    assert list(urn.predictions()[-1]["posterior"]) == ["A"]
    urn.configure(input={"date_format": "%d/%m/%Y", "charset": "cp1251"})
    assert "other settings: input.charset, input.date_format" in refusal(urn)
    urn.configure(hypotheses={"A": {"outcomes": {"red": 0.6, "green": 0.4}}})
    assert "other settings: hypotheses.A.outcomes" in refusal(urn)


@pytest.mark.long
def test_the_group_moved_back_and_then_records_deleted(service, tmp_path):
    urn = urn_with_three_draws(service)
    place, group = TopicPartition(urn.topic("events"), 0), f"bayestream.{urn.name}"
    urn.admin.alter_group_offsets(group, {place: OffsetAndMetadata(1, "", -1)})
    assert "--to-offset 3" in refusal(urn)
    urn.admin.alter_group_offsets(group, {place: OffsetAndMetadata(3, "", -1)})
    urn.produce(DRAWS)
    urn.admin.delete_records({place: 5})
    assert "--start earliest" in refusal(urn)
    urn.cli("export", tmp_path / "urn.bayes")
    urn.cli("import", tmp_path / "urn.bayes", "--start", "earliest")
    urn.drain()
    assert (urn.hash("outcomes"), len(urn.predictions())) == ({"red": 4}, 4)


def test_a_topic_made_again_under_a_running_worker(service):
    urn = service("urn")
    urn.produce(DRAWS)
    process = urn.start()
    urn.await_metric("records", 3)
    urn.admin.delete_topics([urn.topic("events")])
    wait_for(lambda: urn.topic("events") not in urn.admin.list_topics())
    urn.produce(DRAWS * 3)
    assert process.wait(60) == 1
    assert "re-created" in urn.log.read_text()
    assert urn.metric("records") == 3


@pytest.mark.long
def test_a_reset_still_scores_the_backlog_and_latest_skips_it(service):
    urn, late = urn_with_three_draws(service), service("urn", input={"start": "latest"})
    for model in (urn, late):
        model.produce(DRAWS)
    urn.cli("reset", "--yes")
    urn.drain(late.path)
    assert (len(urn.predictions()), urn.metric("records"), urn.tables("posterior:*")) == (6, 0, [])
    assert (late.predictions(), late.hash("offsets")) == ([], {"0": 3})


def test_export_and_import_through_a_pipe(service):
    urn, elsewhere = urn_with_three_draws(service), service("urn")
    backup = subprocess.check_output(
        [*BAYESTREAM, "export", urn.path, "-"], env={**os.environ, **urn.environment}, cwd=urn.folder
    )
    assert "standard input is cut short" in elsewhere.cli("import", "-", stdin=backup[:-9], code=1).stderr
    elsewhere.cli("import", "-", "--start", "earliest", stdin=backup)
    assert (elsewhere.hash("outcomes"), (urn.folder / "-").exists()) == ({"red": 3}, False)
