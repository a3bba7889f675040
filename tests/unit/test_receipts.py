"""A file that is sent again teaches nothing again."""

import json
import random

import pytest

from bayestream import limits
from bayestream.formats.encoder import ProducerRecord
from bayestream.service.origins import with_origins
from support.configs import textbook
from support.offline import SAVING, Stream

COLOURS = textbook({"colour": {"likelihood": "categorical"}}, input={"sequence": "who"})
RED, BLUE = {"colour": "red", "label": "a"}, {"colour": "blue", "label": "b"}
FILES = {
    "classifier": (COLOURS, [RED, BLUE] * 20),
    "no ledger": (COLOURS | {"labels": {"window_records": 0}}, [RED, BLUE] * 20),
    "urn": ("urn", [{"ball": "red"}] * 40),
    "tagger": ("tagger", [{"words": ["I", "run"], "label": ["PRON", "VERB"]}] * 40),
    "speller": ("speller", [{"word": "the", "count": 3}] * 40),
}


def as_sent(rows, file=b"one"):
    messages = with_origins([ProducerRecord(json.dumps(row).encode()) for row in rows], file, 1)
    return [(own.value, {name: value.decode() for name, value in own.headers}) for own in messages]


def learned(stream):
    return stream.tables("counts:", "classes", "evidence", "outcomes"), stream.metrics.get("scored")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", FILES)
def test_any_pieces_of_a_file_in_any_batches_teach_what_it_teaches_once(name, seed):
    (config, rows), chance = FILES[name], random.Random(seed)
    sent, once, stream = as_sent(rows), Stream(config), Stream(config, SAVING)
    once.feed(rows)
    pieces = [*sent[: chance.randrange(40)], *sent[: chance.randrange(40)], *sent, *sent[7:]]
    for start in range(0, len(pieces), size := chance.choice([3, 30, 300])):
        stream.feed(pieces[start : start + size])
        # As after a restart.
        dumped, offset, stream = stream.kind.dump(), stream.offset, Stream(config, SAVING)
        stream.kind.merge(*dumped)
        stream.offset = offset
    (tables, scored), (expected, expected_scored) = learned(stream), learned(once)
    assert (tables, scored) == ({name: pytest.approx(cells) for name, cells in expected.items()}, expected_scored)
    assert (stream.metrics["repeats"], len(stream.tables("receipts")["receipts"])) == (len(pieces) - 40, 1)


def test_another_file_with_the_same_rows_counts_and_so_does_a_row_that_never_came():
    stream, sent = Stream(COLOURS), as_sent([RED] * 10)
    stream.feed([*sent[:3], *sent[6:], *as_sent([RED] * 10, b"two")])
    stream.feed(sent)
    assert stream.tables()["classes"] == {"a": 20}


def test_a_rejected_row_is_learned_when_it_is_sent_again_under_a_mended_config():
    sent, strict, mended = as_sent([RED, BLUE, RED]), Stream(COLOURS, input={"labels": ["a", "c"]}), Stream(COLOURS)
    strict.feed(sent)
    mended.kind.merge(*strict.kind.dump())
    mended.feed(sent)
    assert mended.tables()["classes"] == {"a": 2, "b": 1}


def test_rows_with_ids_count_once_after_the_label_window_has_passed():
    stream, sent = Stream(COLOURS, labels={"window_records": 1000}), as_sent([RED | {"id": at} for at in range(9000)])
    stream.feed(sent)
    stream.feed(sent)
    assert (stream.tables()["classes"], stream.metrics["repeats"]) == ({"a": 9000}, 9000)


def test_receipts_are_bounded(monkeypatch):
    monkeypatch.setattr(limits, "RECEIPTS", 50)
    stream, copy = Stream("urn", SAVING), Stream("urn")
    for file in range(200):
        stream.feed(as_sent([{"ball": "red"}], b"%d" % file))
        copy.kind.merge(*stream.drained())
    assert copy.tables("receipts") == stream.tables("receipts")
    assert 40 < len(stream.tables("receipts")["receipts"]) <= 50
