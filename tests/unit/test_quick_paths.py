"""Each quick path agrees with its general path, on generated input. conftest.py fixes the seed.

`Model`'s path for single records is in test_model.py, and the speller's distance in test_speller.py.
"""

import email.parser
import io
import json
import math
import random
from datetime import datetime
from itertools import islice
from unittest.mock import patch

import msgspec
import numpy as np
import pytest
from dateutil import parser as dateutil
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bayestream import Model
from bayestream.config import Field, Input, Output
from bayestream.config.names import name_of
from bayestream.errors import RecordError
from bayestream.features import bags
from bayestream.features.disguises import plain
from bayestream.features.names import joined
from bayestream.features.text import Tokeniser
from bayestream.files.rows import json_lines
from bayestream.formats.json.lenient import decode_object
from bayestream.formats.json.writer import write_objects
from bayestream.formats.mail import headers as mail_headers
from bayestream.kernels.framing import BYTES, LIST, STRING, framed
from bayestream.kernels.packing import pack_strings, unpack_strings
from bayestream.kernels.tokens import whole_values
from bayestream.models.posteriors import Ranking
from bayestream.records import quick
from bayestream.records.answers import Choices, values_of
from bayestream.records.columns import join_ids
from bayestream.records.moments import moment_of
from bayestream.records.numbers import number_of
from bayestream.tables.changes import Change
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import Labels
from bayestream.tables.sparse import find_known
from bayestream_workers.cli.demo import streams
from support.configs import merged, textbook
from support.offline import Stream

thoroughly = settings(max_examples=300)
TEXTS = st.text('aA1 .-_|%"\\\n\x00\x1c\x7f\x85é\u0301\u3000天', max_size=5) | st.sampled_from(["x" * 256, "x" * 257])
NUMBERS = (
    st.floats() | st.integers() | st.sampled_from(["1_0", " 2 ", "nan", "-inf", "1e100", "1e101", "n/a", "٣", 10**400])
)
VALUES = st.none() | st.booleans() | TEXTS | NUMBERS | st.just([])
PARTS = [["0000", "0001", "1969", "2000", "2015", "9999"], "-", ["00", "02", "12", "13"], "-", ["00", "01", "29", "31"]]
PARTS += [" T", ["00", "23", "24", " 1"], ":", ["00", "59", "60"], ":", ["00", "59", "60"], ["", "", "", "Z", "\n"]]
MOMENTS = st.tuples(*map(st.sampled_from, PARTS)).map("".join) | st.datetimes().map(lambda at: str(at)[:19])


def columns_of(*kinds):
    return st.one_of(st.lists(kind, min_size=1, max_size=3) for kind in (*kinds, VALUES))


def texts_of(tokens):
    """For each record, its tokens and their counts."""
    spans = zip(tokens.bounds, tokens.bounds[1:], strict=False)
    return [{tokens.text_at(at): tokens.items["times"][at] for at in range(*span)} for span in spans]


@thoroughly
@given(columns_of(TEXTS, st.none() | st.integers()))
def test_a_column_of_names(values):
    if (names := quick.names(values)) is not None:
        assert names == list(map(name_of, values))


@thoroughly
@given(columns_of(NUMBERS))
def test_a_column_of_numbers(values):
    if (numbers := quick.numbers(values)) is not None:
        np.testing.assert_array_equal(numbers, list(map(number_of, values)))


@thoroughly
@given(columns_of(MOMENTS))
@example(["0000-01-01 00:00:00"])
def test_a_column_of_moments(values):
    if (moments := quick.moments(values)) is not None:
        assert moments.tolist() == [moment_of(value, Input()) for value in values]


def test_plain_columns_do_take_the_quick_paths():
    found = (
        quick.names(["a", 1]),
        quick.numbers(["1"]),
        quick.moments(["2000-01-01 00:00:00"]),
    )
    assert [own is None for own in found] == [False] * 3


@thoroughly
@given(
    st.tuples(*(st.integers(0, most) for most in (13, 32, 25, 60))), st.sampled_from(["", " AM", "pm"]), st.booleans()
)
def test_a_date_with_slashes_is_read_as_dateutil_reads_it(numbers, half, day_first):
    month, day, hour, minute = numbers
    text = "{}/{}/2014".format(*((day, month) if day_first else (month, day))) + f" {hour}:{minute:02}{half}"
    try:
        # Exports do write "13:05 PM", which dateutil refuses.
        expected = dateutil.parse(text.removesuffix("pm") if hour > 12 else text, dayfirst=day_first)
    except ValueError:
        expected = None
    settings = Input(date_order="day-first" if day_first else "month-first")
    if expected and (expected.month, expected.day) == (month, day):
        assert moment_of(text, settings) == expected
    else:
        with pytest.raises(RecordError):
            moment_of(text, settings)


@given(
    st.datetimes(datetime(100, 1, 1)), st.sampled_from(["seconds", "minutes", "microseconds"]), st.sampled_from("T ")
)
def test_an_iso_date_is_read_as_dateutil_reads_it(moment, precision, between):
    text = moment.isoformat(between, precision)
    assert moment_of(text, Input()) == dateutil.parse(text)


def result_of(read, value):
    try:
        return read(value)
    except RecordError as error:
        return str(error)


@thoroughly
@given(st.dictionaries(TEXTS, NUMBERS | st.integers(0, 3), max_size=3))
def test_a_bag_that_needs_no_reading(bag):
    with patch.object(bags, "_needs_no_reading", lambda _: False):
        expected = result_of(bags.text_or_bag, bag)
    assert result_of(bags.text_or_bag, bag) == expected


FIELDS = {
    "text": {"likelihood": "multinomial"},
    "size": {"likelihood": "gaussian"},
    "name": {"likelihood": "categorical"},
    "hour": {"column": "at", "part": "hour", "likelihood": "categorical"},
    "city": {"column": "place.city", "likelihood": "categorical"},
}
RECORDS = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(["text", "size", "name", "place.city", "id", "unused"], VALUES),
        "at": MOMENTS,
        "place": st.fixed_dictionaries({"city": TEXTS}) | VALUES,
    },
).map(lambda record: record | {"label": "a"})


def learned(values, **changes):
    stream = Stream(textbook(FIELDS), **changes)
    return [{**own, "id": None} for own in stream.outcomes(values)], stream.tables()


@thoroughly
@given(RECORDS)
def test_a_record_reads_the_same_beside_one_that_spoils_every_quick_path(record):
    spoiler = {"text": ["a"], "size": "n/a", "name": 1.5, "at": 1_600_000_000, "place": {"city": True}, "label": 1.5}
    (alone,), tables = learned([record])
    (beside, _), together = learned([record, spoiler])
    assert beside == alone
    assert {name: cells for name, cells in together.items() if name.endswith(":a")} == {
        name: cells for name, cells in tables.items() if name != "classes"
    }


@thoroughly
@given(RECORDS)
def test_json_reads_the_same_as_a_struct_as_a_dict_and_leniently(record):
    # msgspec has no struct for a column with a quotation mark, and takes no byte order mark.
    as_dict = learned([record], input={"id": ["id", '"']})
    assert learned([record]) == as_dict == learned([b"\xef\xbb\xbf" + json.dumps(record).encode()])


@given(RECORDS)
def test_a_line_of_a_file_reads_as_the_service_reads_it(record):
    assert list(json_lines(io.StringIO(json.dumps(record)))) == [decode_object(json.dumps(record).encode())]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["To", "SUBJECT", "X-Mailer", "Content-Type"]),
            st.lists(st.sampled_from(["a", ":", " ", "\t", "\n b", "\n\tc"]), max_size=8).map("".join),
        ),
        max_size=5,
    ),
    st.sampled_from(["\n", "\r\n"]),
)
def test_headers_are_split_as_the_standard_library_splits_them(pairs, ending):
    text = "".join(f"{name}:{value}\n" for name, value in [("From", "a"), *pairs]) + "\nbody: text"
    mail = text.replace("\n", ending).encode()
    parsed, (split,) = email.parser.BytesHeaderParser().parsebytes(mail), mail_headers.split_mails([mail])
    assert split.lines.decode() == "".join(
        f"\n{name.lower()}:{' '.join(value.split())}" for name, value in parsed.items()
    )
    assert mail[split.body_start :].decode() == parsed.get_payload()


@given(st.text(st.characters(categories=["Ll", "Lo"], max_codepoint=0x32000), min_size=1, max_size=20))
def test_letters_of_every_length_in_utf_8_come_back_as_they_went(text):
    field = Field(likelihood="multinomial", split="characters", character_ngrams=1, lowercase=False)
    letters = [own for own in text if not "\uff00" <= own <= "\uff5f" and name_of(own) == own]
    letters = plain(" ".join(own for own in letters if len(plain(f"{own}\u200b")) == 1)).split()
    assert texts_of(Tokeniser(field)([" ".join(letters)])) == [{letter: letters.count(letter) for letter in letters}]


def labels_of(names):
    labels = Labels()
    for name in names:
        labels.column(name)
    return labels


@st.composite
def rankings(draw):
    names = draw(st.lists(TEXTS, min_size=1, max_size=6, unique=True))
    row = st.lists(st.sampled_from([-1.0, 0.0, 0.25, 1.0]) | st.floats(0, 1), min_size=len(names), max_size=len(names))
    output = Output(top=draw(st.integers(0, 4)), min_probability=draw(st.sampled_from([0.0, 0.25, 0.5])))
    return Ranking(np.array(draw(st.lists(row, min_size=1, max_size=5))), labels_of(names), output), output


@thoroughly
@given(rankings())
def test_ranking_is_sorting(drawn):
    ranking, output = drawn
    answers = zip(
        ranking.probabilities.tolist(), ranking.posteriors().tolist(), ranking.predictions().tolist(), strict=True
    )
    for row, posterior, prediction in answers:
        known = [pair for pair in zip(ranking.labels.names, row, strict=True) if pair[1] >= 0]
        best = sorted(known, key=lambda pair: (-pair[1], pair[0]))[: output.top or None]
        assert list(posterior.items()) == best
        assert prediction == (best[0][0] if best and best[0][1] >= output.min_probability else None)


@given(rankings(), st.data())
def test_objects_are_written_as_json_would_write_them(drawn, data):
    size = len(drawn[0].probabilities)
    texts = data.draw(st.lists(TEXTS | st.none() | st.lists(TEXTS, max_size=2), min_size=size, max_size=size))
    columns = [texts, drawn[0].posteriors(), drawn[0].predictions(), Choices([1, None], np.full(size, -1))]
    written = write_objects(['{"a":', ',"b":', ',"c":', ',"d":', "}"], columns, size)
    rows = zip(*map(values_of, columns), strict=True)
    assert list(map(json.loads, written)) == [dict(zip("abcd", row, strict=True)) for row in rows]


@pytest.mark.parametrize("length", [0, 15, 16, 31, 32, 255, 256, 65_535, 65_536])
def test_framing_is_message_pack(length):
    text, many = "x" * length, ["é"] * length
    assert msgspec.msgpack.decode(framed(BYTES, length, text.encode())) == text.encode()
    assert length > 65_535 or msgspec.msgpack.decode(framed(STRING, length, text.encode())) == text
    assert msgspec.msgpack.decode(framed(LIST, length, pack_strings(many))) == many
    assert unpack_strings(pack_strings([text, "y"]), 2) == [text, "y"]
    assert texts_of(whole_values([text, "y"])) == [{text: 1} if text else {}, {"y": 1}]


@given(st.lists(st.tuples(*[st.text("a|%é", min_size=1, max_size=4)] * 2), min_size=1, max_size=4))
def test_ids_and_names_are_joined_alike(pairs):
    """Producers join ids without numba, so the escaping is written twice."""
    columns = [list(column) for column in zip(*pairs, strict=True)]
    assert texts_of(joined(*map(whole_values, columns))) == [{name: 1} for name in join_ids(columns)]


@given(st.dictionaries(st.integers(0, 60).map(str), st.integers(0, 3)), st.lists(st.integers(0, 90).map(str)))
def test_a_batch_of_tokens_is_found_as_a_dict_finds_them(counts, wanted):
    table = CountTable("counts", labels_of("a"), 1000)
    table.merge("a", Change("counts:a", "set", [*counts], [*counts.values()]))
    found = np.empty((len(wanted), 3), np.int32)
    found = found[: find_known(table.arrays, whole_values(wanted).items, found)].tolist()
    assert [(at, math.fsum(table.arrays.cells["count"][start:end])) for at, start, end in found] == [
        (at, counts[token]) for at, token in enumerate(wanted) if counts.get(token)
    ]


@pytest.mark.parametrize("half_life", [None, "2d"])
def test_one_record_at_a_time_equals_a_batch_for_every_kind_of_category(half_life):
    fields = {part: {"column": "Dates", "part": part} for part in ("day", "month", "date")}
    fields |= {
        "band": {"column": "X", "bins": [4.01, 4.03], "given": ["weekday", "district"]},
        "incident": {"max_cells": 20},
    }
    changes = {"fields": {name: own | {"likelihood": "categorical"} for name, own in fields.items()}}
    changes |= {"input": {"time": "Dates"}, "learning": {"half_life": half_life}} if half_life else {}
    config, chance = merged("crime", changes | {"limits": {"cells": 400}}), random.Random(0)
    single, batched = Model(config), Model(config)
    for number, record in enumerate(islice(streams.crime_reports(chance), 400)):
        label = record.pop("Category")
        record |= chance.choice([{}, {}, {"X": None}, {"Address": "a|b % c / d"}, {"PdDistrict": "NULL"}, {"Y": "0.3"}])
        if number > 10:
            assert single.predict_proba_one(record) == pytest.approx(batched._posteriors([record])[0], rel=1e-9)
        single.learn_one(record, label)
        batched.learn_many([record], [label])
    assert len(single._one_by_one._held) == len(config["fields"])
