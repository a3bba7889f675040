"""Tokenisers, record readers and configs, on any input."""

import json
import re
import unicodedata
from collections import Counter, defaultdict
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayestream import limits
from bayestream.config import Field
from bayestream.errors import ConfigError
from bayestream.features.disguises import plain
from bayestream.features.text import Tokeniser
from bayestream.files.configs import load_config, shipped_configs
from bayestream.kernels.tokens import whole_values
from support.configs import textbook
from support.offline import Stream

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=12),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def tokens(text, named_lines=False, **settings):
    found = Tokeniser(Field(likelihood="multinomial", **settings), named_lines)([text])
    return {found.text_at(at): int(found.items["times"][at]) for at in range(len(found.items))}


@given(st.text("abcXYZ09_éÜñЖ ,.!\n-"))
def test_words_are_those_of_a_regular_expression(text):
    assert tokens(text) == Counter(re.findall(r"\w+", plain(text).lower()))


@given(
    st.lists(st.text(max_size=80) | st.text("a:\n不İ𠀀\u200b!", max_size=200), min_size=1, max_size=5),
    st.fixed_dictionaries(
        {
            "split": st.sampled_from(["words", "characters"]),
            "ngrams": st.integers(1, 6),
            "character_ngrams": st.integers(1, 6),
            "symbols": st.booleans(),
            "first_bytes": st.integers(1, 500),
            "negation": st.sampled_from([[], ["不", "a"]]),
        }
    ),
    st.booleans(),
)
def test_any_text_gives_tokens_whose_hash_is_that_of_their_text(texts, settings, named_lines):
    """Else a model loaded from Redis would not know its own tokens."""
    found = Tokeniser(Field(likelihood="multinomial", **settings), named_lines)(texts)
    spelled = [found.text_at(at) for at in range(len(found.items))]
    assert found.items["hash"].tolist() == whole_values(spelled).items["hash"].tolist()
    for record in range(len(texts)):
        own = spelled[found.bounds[record] : found.bounds[record + 1]]
        assert len(own) == len(set(own))


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("打老虎 ok", {}, "打,打老,老,老虎,虎,ok"),
        ("한국 すし", {}, "한,한국,국,す,すし,し"),
        ("ＦＲＥＥ fr\u200bee", {}, "free"),
        (unicodedata.normalize("NFD", "Café"), {}, "café"),
        ("I don't like it, fine", {"negation": ["n't"], "min_length": 2}, "don,not:like,not:it,fine"),
        ("$5!", {"symbols": True}, "$,5,!"),
        ("a " + "x" * 65, {}, "a"),
    ],
)
def test_tokens(text, settings, expected):
    assert list(tokens(text, **settings)) == expected.split(",")


RECORD_CONFIG = textbook(
    {
        "text": {"likelihood": "multinomial"},
        "size": {"likelihood": "gaussian"},
        "hour": {"column": "at", "part": "hour", "likelihood": "categorical"},
        "city": {"column": "place.city", "likelihood": "categorical"},
    }
)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        (b"{oops", "not JSON"),
        (b'{"text": "\xff"}', "not valid UTF-8"),
        (b'{"text": "\\ud800"}', "not valid UTF-8"),
        (b'\x00\x00\x00\x00\x07{"text": "a"}', "Schema Registry framing"),
        (b"[1]", "not an object"),
        (None, "tombstone"),
        ({"other": 1, "label": "a"}, "none of the configured columns"),
        ({"size": "tall"}, "column size: wrong type"),
        ({"size": 1e200}, "too large"),
        ({"place": {"city": []}}, "column place.city: wrong type"),
        ({"text": "a", "label": {}}, "column label: wrong type"),
        ({"text": "a", "label": "x" * 257}, "too long"),
        ({"text": {"a": -1}}, "negative"),
        ({"at": "yesterday"}, "as a date"),
        ({"at": "2014-13-45 00:00:00"}, "as a date"),
        ({"at": "03/04/2014 10:00"}, "input.date_order"),
        (b'{"text": "a", "deep": ' + b"[" * 100_000, "too deep"),
        (b" " * (limits.RECORD_BYTES + 1), "too large"),
    ],
    ids=lambda value: ascii(value[:30] if isinstance(value, bytes) else value)[:30],
)
def test_bad_records_are_rejected_with_their_cause(value, reason):
    stream = Stream(RECORD_CONFIG)
    assert len(stream.feed([{"text": "a", "label": "a"}, value, {"text": "[" * 99}])) == 2
    assert reason in stream.rejects[0]
    assert stream.tables() == {"classes": {"a": 1}, "counts:text:a": {"a": 1}}


@given(
    st.lists(
        st.dictionaries(st.sampled_from(["text", "size", "at", "place", "place.city", "label", "id"]), json_values)
        | st.binary(max_size=20),
        min_size=1,
        max_size=8,
    )
)
def test_any_record_has_exactly_one_outcome(values):
    stream = Stream(RECORD_CONFIG)
    published = stream.feed(values)
    assert len(published) + len(stream.rejects) == len(values)
    json.dumps(published, allow_nan=False)


@pytest.mark.parametrize(
    ("written", "settings", "hour"),
    [
        ("2014-03-15T13:05:00.25", {}, "13"),
        ("03/15/2014 12:00:00 AM", {}, "0"),
        ("15.03.2014 13:05", {}, "13"),
        ("Mar 15, 2014 1:05 PM", {}, "13"),
        ("2014-03-15T13:05:00Z", {"time_zone": "America/Los_Angeles"}, "6"),
        (1394888700, {}, "13"),
        (1394888700000, {}, "13"),
        ("13h 2014", {"date_format": "%Hh %Y"}, "13"),
    ],
)
def test_dates(written, settings, hour):
    stream = Stream(RECORD_CONFIG, input=settings)
    stream.feed([{"at": written, "label": "a"}])
    assert stream.tables()["counts:hour:a"] == {hour: 1}


NAMES = st.none() | st.integers(-2, 2) | st.text("aAß /|%é\t\x1c\u3000", max_size=5)


@given(st.lists(st.tuples(NAMES, NAMES), min_size=1, max_size=6), st.text("aAß /|é", max_size=2))
def test_names_joined_or_searched_are_as_python_would_have_them(pairs, wanted):
    fields = {
        "one": {"column": "x", "likelihood": "categorical"},
        "both": {"column": ["x", "y"], "likelihood": "categorical"},
        "has": {"column": "x", "contains": wanted, "likelihood": "categorical"},
    }
    stream, expected = Stream(textbook(fields)), defaultdict(Counter)
    stream.feed([{"x": x, "y": y, "label": "a"} for x, y in pairs])
    for x, y in (["" if value is None else str(value).strip() for value in pair] for pair in pairs):
        if x:
            expected["counts:one:a"][x] += 1
            expected["counts:has:a"]["yes" if wanted.lower() in x.lower() else "no"] += 1
        if x and y:
            expected["counts:both:a"]["|".join(own.replace("%", "%25").replace("|", "%7C") for own in (x, y))] += 1
    assert stream.tables("counts:") == expected


def test_nested_and_dotted_columns():
    stream = Stream(RECORD_CONFIG)
    stream.feed([{"place": {"city": "X"}, "label": "a"}, {"place.city": "X", "label": "a"}])
    assert stream.tables()["counts:city:a"] == {"X": 2}


@pytest.mark.parametrize("name", shipped_configs())
def test_shipped_configs_load(name):
    assert load_config(name).name == name


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (
            '[fields.x]\nlikelihood = "gaussian"\ncolum = "y"',
            "unknown key fields.x.colum. The nearest valid one is fields.x.column.",
        ),
        ('[fields.x]\nlikelihood = "normal"', "Choose from multinomial"),
        ('[fields.x]\nlikelihood = "gaussian"\nalpha = 1', "a gaussian field has no alpha"),
        ('[fields.label]\nlikelihood = "categorical"', "is also a feature"),
        ('[fields.x]\nlikelihood = "categorical"\nalpha = nan', "fields.x.alpha"),
        (
            'kind = "hypotheses"\n[hypotheses.A]\noutcomes = {a = 0.7, b = 0.2}\n[hypotheses.B]\noutcomes = {a = 1}',
            "add up to 1",
        ),
        ("[input", "Expected ']'"),
    ],
)
def test_config_errors_name_the_file_and_the_cause(tmp_path, text, complaint):
    (tmp_path / "m.toml").write_text(f'name = "m"\n{text}')
    with pytest.raises(ConfigError, match=f"m.toml: .*{re.escape(complaint)}"):
        load_config(tmp_path / "m.toml")


@given(
    st.sampled_from(["input", "output", "learning", "labels", "limits", "fields", "hypotheses", "kind"]),
    st.sampled_from(Field.__struct_fields__),
    json_values,
)
def test_any_config_loads_or_is_refused_clearly(section, key, value):
    field = {"likelihood": "multinomial"}
    for config in ({"fields": {"x": field | {key: value}}}, {"fields": {"x": field}, section: value}):
        with suppress(ConfigError):
            assert load_config({"name": "m", **config}).fields["x"].column
