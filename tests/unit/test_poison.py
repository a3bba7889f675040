"""No record can stop a reader: made-up bombs, and fuzzing. tests/faults/poison.py also measures each bomb."""

import io
import json
import random
import unicodedata
import warnings
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayestream import RecordError
from bayestream.config.names import composed
from bayestream.files.mailboxes import split_mbox
from bayestream.formats.json.lenient import decode_object
from bayestream.records.messages import Messages
from bayestream.service.late_labels import LabelLearner
from faults import poison
from support.configs import textbook
from support.offline import SAVING, Stream


@pytest.mark.parametrize("name", poison.POISONS)
def test_a_bomb_has_one_outcome_and_so_has_the_next_record(name):
    (stream, record), reason = poison.model_and_record(name), poison.POISONS[name][2]
    first, following = stream.outcomes([record, b'{"x": 1, "word": "a"}'])
    assert first["reason"].startswith(reason) if reason else "reason" not in first
    assert "reason" not in following


def body_of(mail):
    stream = Stream("news")
    return stream.engine.decode(stream.messages([mail])).columns["body"][0]


def test_text_beside_a_bomb_is_still_read():
    assert body_of(poison.multipart(b"X-A: %b\n\nfree cash" % (b"=?a " * 240_000))) == "free cash"
    assert body_of(poison.attached(poison.nested(60, b"free cash"))) == "free cash"
    assert body_of(poison.html(b"".join(b"<b a=%d>" % at for at in range(1500)) + b"<p>x" * 9)) == "x " * 8 + "x"


@given(
    st.lists(
        st.sampled_from(["e\u0301", "\u304b\u3099", "\u1100\u1161\u11a8", "a\u0301\u0316", " ", "天"]), min_size=150
    )
)
def test_composing_in_pieces_is_composing(pieces):
    assert composed("".join(pieces)) == unicodedata.normalize("NFC", "".join(pieces))


SPLINTERS = [
    b"\xff",
    b"\xe9",
    b"\xed\xa0\x80",
    b"\\ud800",
    b"\\u0000",
    b"\0",
    b"9" * 5000,
    b"NaN",
    b"1e999",
    b"null",
    b"[",
    b"{",
]
SPLINTERS += [
    b'"',
    b"\\",
    b"\n",
    b"\r",
    b"--",
    b"=?",
    b"?=",
    b"=\n",
    b";",
    b"*",
    b"'",
    b"<",
    b"\x1b$B",
    b"\x1b.J\x1bNa",
    b"+AAA",
]


def damaged(chance, original):
    """Most changes fall inside strings, and so leave the JSON valid but for its bytes."""
    data = bytearray(original)
    for _ in range(chance.randint(1, 3)):
        at, other = chance.randrange(len(data) + 1), chance.randrange(len(data) + 1)
        data[at : at + chance.choice([0, 0, 1, 8])] = chance.choice(
            [*SPLINTERS, chance.randbytes(2), data[other : other + 30]]
        )
    return bytes(data)


FIELDS = {
    "text": {"likelihood": "multinomial", "ngrams": 2},
    "order": {"column": "text", "likelihood": "ngram"},
    "bag": {"likelihood": "bernoulli"},
    "size": {"likelihood": "gaussian"},
    "cell": {"column": "size", "cell": 0.1, "likelihood": "categorical"},
    "hour": {"column": "at", "part": "hour", "likelihood": "categorical"},
    "city": {"column": "place.city", "likelihood": "categorical", "given": ["hour"]},
}
RECORD = {
    "id": "r",
    "text": "a b",
    "bag": {"a": 2},
    "size": 1.5,
    "at": "Mar 15, 2014 1:05 PM",
    "place": {"city": "X"},
    "label": "a",
}
TABLE_SEEDS = [RECORD, {"text": None, "unused": "some words that no field reads", "more": 12}]
MAIL_SEEDS = [
    b"Subject: =?gb2312?B?xOO6ww==?= hi\n"
    + poison.multipart(b"\nplain", poison.html(b"<p>a <a href='http://u:p@x/'>b</a>"), poison.attached(b"To: a\n\nb")),
    b"Content-Type: multipart/digest; boundary*=utf-8''b\n\n--b\n\nTo: a\n\nb\n--b--\n",
    *(
        b"Content-Type: text/plain; charset=%b\nContent-Transfer-Encoding: quoted-printable\n\nf=C3=BCr a long line"
        % name
        for name in (b"iso-2022-jp-2", b"utf-7", b"utf-16", b"hz")
    ),
]
FUZZED = {
    "table": (textbook(FIELDS, input={"tenant": "place.city", "sequence": "id"}), TABLE_SEEDS),
    "whole record": (
        textbook({"all": {"column": "*", "likelihood": "multinomial"}}),
        [{"a": 1, "some word": 2.5, "label": "a"}],
    ),
    "text": (
        textbook({"text": {"likelihood": "multinomial"}}, input={"format": "text"}),
        ["für 天 4111 1111 1111 1111".encode()],
    ),
    "mail": ("news", MAIL_SEEDS),
    "urn": ("urn", [{"ball": "red", "trial": "the first"}]),
    "tagger": ("tagger", [{"words": ["I", "run", "fast"], "label": ["PRON", "VERB", "ADV"]}]),
    "segmenter": ("segmenter", [{"text": "ab 12", "label": ["ab", " ", "12"]}]),
    "speller": ("speller", [{"word": "speling", "label": "spelling", "count": 2}, {"text": "some running text"}]),
}


@pytest.mark.parametrize("rounds", [40, pytest.param(2000, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", FUZZED)
def test_each_damaged_record_has_one_outcome(name, rounds):
    (config, seeds), chance = FUZZED[name], random.Random(rounds)
    stream, seeds = (
        Stream(config, SAVING),
        [json.dumps(own).encode() if isinstance(own, dict) else own for own in seeds],
    )
    with warnings.catch_warnings(action="error"):
        for _ in range(rounds):
            values = [damaged(chance, chance.choice(seeds)) for _ in range(chance.choice([1, 50]))]
            json.dumps(stream.outcomes(values), allow_nan=False)
            stream.drained()
    assert stream.metrics["records"] + len(stream.rejects) == stream.offset
    assert stream.metrics["records"] > 0


def test_each_damaged_label_waits_or_is_rejected():
    chance, stream = random.Random(0), Stream(textbook(FIELDS), SAVING)
    learner = LabelLearner(stream.engine, None, lambda _, keys, __: [(slice(0, len(keys)), None)], {0})
    values = [damaged(chance, b'{"id": "r1", "label": "a", "note": "unused words"}') for _ in range(3000)]
    values += [None, b" " * 100_000]
    received = learner.receive(Messages(values, [None] * len(values), range(len(values)), 0, [0.0] * len(values)), {})
    rejects = [reject for _, own in received for reject in own]
    assert (len(rejects) + len(learner.waiting.due), rejects[-1].reason[:9]) == (len(values), "too large")
    assert len(stream.drained()) == 2


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from([*SPLINTERS, b"From a Mon Jan  1 00:00:00 2001\n", b">From ", b'{"a":', b"}"])).map(
        b"".join
    )
)
def test_any_bytes_are_an_object_or_a_clear_error_and_any_mbox_is_split(data):
    with suppress(RecordError):
        json.dumps(decode_object(data), allow_nan=False, ensure_ascii=False).encode()
    assert sum(map(len, split_mbox(io.BytesIO(data), b""))) <= len(data)
