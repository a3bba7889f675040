"""How the service reads times, places and words for "no value"."""

import time

import pytest

from bayestream import Model
from support.configs import textbook
from support.offline import Stream


def counted(value, input=None, **field):
    stream = Stream(textbook({"x": {"likelihood": "categorical"} | field}, input=input or {}))
    stream.feed([{"x": None, "label": "a"} | (value if "column" in field else {"x": value})])
    return stream.rejects[0] if stream.rejects else next(iter(stream.tables().get("counts:x:a", [None])))


@pytest.mark.parametrize(
    ("value", "expected"), [(130, "01:30"), ("0130", "01:30"), (30, "00:30"), (5.0, "00:05"), (2400, "00:00")]
)
def test_a_clock_that_is_stored_as_a_number(value, expected):
    assert counted(value, part="time", date_format="%H%M") == expected
    assert counted(value, {"date_format": "%H%M"}, part="time") == expected


@pytest.mark.parametrize(
    "value",
    [
        *(1683193680 * 10**power for power in (0, 3, 6, 9)),
        45050.408333333,
        "2023-05-04 12:48:00 GMT+0300",
        "Thu May 04 2023 04:48:00 GMT-0500 (Central Daylight Time)",
        "May 4, 2023 12:48 UTC+3",
    ],
)
def test_one_instant_in_many_forms(value):
    assert [counted(value, {"time_zone": "UTC"}, part=part) for part in ("date", "time")] == ["2023-05-04", "09:48"]


@pytest.mark.parametrize(("zone", "minute"), [("UTC", 1), ("EST5EDT", 2), ("Asia/Tokyo", 3)])
def test_no_answer_depends_on_the_hosts_zone(zone, minute, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        found = [
            counted(f"4 May 2023 09:0{minute} EDT", {"time_zone": "UTC"}, part="hour", **own)
            for own in ({}, {"date_format": "%d %b %Y %H:%M %Z"})
        ]
        found.append(counted(1683193680 + minute, part="hour"))
    time.tzset()
    assert found == ["9"] * 3


def test_a_time_of_day_has_an_hour_and_no_weekday():
    assert counted("9:48 PM", part="hour") == "21"
    assert "no date" in counted("9:48 PM", part="weekday")


def test_a_date_in_several_columns():
    settings = {"column": ["y", "m", "d"], "part": "weekday", "date_format": "%Y %m %d"}
    assert [counted({"y": 2023, "m": month, "d": 4.0}, **settings) for month in (5, "NA")] == ["Thursday", None]


@pytest.mark.parametrize(
    "value",
    [
        "POINT (-122.39 47.61)",
        "SRID=4326;POINT(-122.39 47.61)",
        "(47.61, -122.39)",
        "47.61,-122.39",
        [-122.39, 47.61, 12],
        {"type": "Point", "coordinates": [-122.39, 47.61]},
        '{"type": "Point", "coordinates": [-122.39, 47.61]}',
        {"x": -122.39, "y": 47.61},
        {"latitude": "47.61", "longitude": "-122.39"},
    ],
)
def test_a_point_in_one_column_is_in_the_cell_of_its_two_numbers(value):
    assert counted(value, cell=0.1) == "-122.4|47.6" == counted({"a": -122.39, "b": 47.61}, column=["a", "b"], cell=0.1)


def test_one_number_has_a_cell_and_a_placeholder_has_none():
    assert [counted(value, cell=10, placeholders=[0]) for value in (25, "POINT (0 0)", "POINT EMPTY")] == [
        "20",
        None,
        None,
    ]
    assert "expected" in counted("the park", cell=10)


@pytest.mark.parametrize("word", ["NA", "N/A", "NULL", "null", "NaN", "#N/A", "\\N", "?", "None"])
@pytest.mark.parametrize(
    "field",
    [{}, {"part": "hour"}, {"cell": 1}, {"bins": [1]}, {"likelihood": "gaussian"}, {"likelihood": "multinomial"}],
)
def test_a_word_for_no_value_is_missing_in_any_column(word, field):
    assert counted(word, **field) is None


def test_what_may_be_a_category_stays_one():
    assert [counted(word) for word in ("NONE", "-", "unknown")] == ["NONE", "-", "unknown"]
    assert [counted(word, part="hour") for word in ("NONE", "-", "unknown")] == [None] * 3
    assert [counted(word, {"missing": ["k.A."]}) for word in ("NA", "k.A.")] == ["NA", None]


def test_a_label_that_says_no_value_is_none_unless_it_is_listed():
    config, records = textbook({"x": {"likelihood": "categorical"}}), [{"x": 1, "label": own} for own in ("NA", "None")]
    for stream, expected in (
        (Stream(config), ["None"]),
        (Stream(config, input={"labels": ["NA", "None"]}), ["NA", "None"]),
    ):
        stream.feed(records)
        assert ([*stream.tables()["classes"]], stream.rejects) == (expected, [])


def test_true_is_one_value_however_it_is_spelled_and_a_model_agrees():
    assert {counted(value) for value in (True, "TRUE", "True", "true")} == {"true"}
    model = Model(textbook({"x": {"likelihood": "categorical"}}))
    for value, label in ((True, "a"), (False, "b"), ("TRUE", "a"), ("NULL", "b")):
        model.learn_one({"x": value}, label)
    assert model.predict_proba_one({"x": "True"}) == model.predict_proba_one({"x": True})
    assert model.predict_proba_one({"x": "NULL"}) == {"a": 0.5, "b": 0.5}
