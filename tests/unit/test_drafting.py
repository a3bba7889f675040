"""What `init --from` makes of other people's tables."""

import json
import random
import struct
import tomllib
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest

from bayestream.files.configs import load_config
from bayestream.files.reader import FileReader
from bayestream.files.sources import Options
from bayestream.offline.drafting import draft_config
from bayestream.offline.evaluation import Evaluation


class Drafted:
    def __init__(self, folder, rows, name="table.csv", **saving):
        path = folder / name
        if name.endswith(".jsonl"):
            path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        else:
            pd.DataFrame(rows, dtype=object).to_csv(path, index=False, **saving)
        self.text, self.remarks = draft_config(path, "kind", None, Options(), pytest.fail)
        self.config = load_config(tomllib.loads(self.text))
        evaluation = Evaluation(self.config, None, lambda _: None)
        evaluation.predict_then_learn(FileReader(self.config, Options(), pytest.fail).read([path]))
        self.report, self.fields = evaluation.report(), list(self.config.fields.values())
        assert (self.report["records"], self.report["rejected"]) == (len(rows), 0)

    def of(self, column):
        return [field for field in self.fields if column in field.columns]


def table(make, size=400):
    """`make` gives a row's columns, and whether its kind is the first. One label in twenty is wrong."""
    chance, rows = random.Random(0), []
    for number in range(size):
        columns, is_first = make(chance, number)
        kind = "theft" if is_first != (chance.random() < 0.05) else "fraud"
        rows.append({"kind": kind, "ward": chance.choice("ABC"), **columns})
    return rows


PLACES = {
    "degrees": lambda x, y: {"Longitude": x, "Latitude": y},
    "German": lambda x, y: {"Breitengrad": y, "Längengrad": x},
    "unnamed": lambda x, y: {"a": x, "b": y},
    "metres": lambda x, y: {"X": round(4e5 + (x - 13) * 7e4, 1), "Y": round(58e5 + (y - 52) * 1e5, 1)},
    "whole feet": lambda x, y: {"X_COORD_CD": f"{1e6 + (x - 13) * 2e5:,.0f}", "Y_COORD_CD": f"{(y - 52) * 4e5:,.0f}"},
    "WKT": lambda x, y: {"geom": f"POINT ({x} {y})"},
    "WKB": lambda x, y: {"the_geom": "0101000020E6100000" + struct.pack("<dd", x, y).hex().upper()},
    "pair": lambda x, y: {"where": f"({y}, {x})"},
    "bare pair": lambda x, y: {"geo_point_2d": f"{y}, {x}"},
    "after an address": lambda x, y: {"where": f"1 Main St\nBerlin\n({y}, {x})"},
    "GeoJSON": lambda x, y: {"geometry": {"type": "Point", "coordinates": [x, y]}},
    "object": lambda x, y: {"location": {"latitude": str(y), "longitude": str(x)}},
}


def spot(chance):
    x, y = round(chance.uniform(13.3, 13.5), 5), round(chance.uniform(52.4, 52.6), 5)
    return x, y, (x < 13.4) == (y < 52.5)


@pytest.mark.parametrize("form", PLACES)
def test_a_place_in_any_form_becomes_map_cells(form, tmp_path):
    def make(chance, _):
        x, y, is_first = spot(chance)
        return PLACES[form](x, y), is_first

    draft = Drafted(tmp_path, table(make, 800), "t.jsonl" if form in ("GeoJSON", "object") else "t.csv")
    assert all(field.cell for field in draft.fields[1:]) and draft.report["accuracy"] > 0.75


@pytest.mark.parametrize("placeholder", [(0, 0), (-1, -1), (-120.5, 90), ("NULL", "unknown")])
@pytest.mark.parametrize("form", ["degrees", "pair"])
def test_placeholders_are_missing_and_do_not_size_the_cells(form, placeholder, tmp_path):
    def make(chance, number):
        x, y, is_first = spot(chance)
        blank = {"where": "N/A"} if form == "pair" and "NULL" in placeholder else PLACES[form](*placeholder)
        return PLACES[form](x, y) if number % 5 < 2 else blank, is_first

    draft = Drafted(tmp_path, table(make))
    assert draft.config.fields["large_cell"].cell == 0.02
    assert draft.report["missing_rates"]["large_cell"] == 0.6


def test_two_measurements_are_no_place(tmp_path):
    rows = table(
        lambda c, _: ({"x": c.gauss(5, 1), "y": c.gauss(4, 1), "a": c.gauss(9e4, 3e4), "b": c.gauss(7e4, 3e4)}, True)
    )
    assert not any(field.cell for field in Drafted(tmp_path, rows).fields)


TIMES = {
    "HHMM": lambda at: {"DATE OCC": f"{at:%m/%d/%Y} 12:00:00 AM", "TIME OCC": int(f"{at:%H%M}")},
    "unnamed HHMM": lambda at: {"t": int(f"{at:%H%M}")},
    "HHMMSS": lambda at: {"Uhrzeit": int(f"{at:%H%M%S}")},
    "clock": lambda at: {"day": f"{at:%d.%m.%Y}", "when": f"{at:%H:%M:%S}"},
    "dotted": lambda at: {"Uhrzeit": f"{at:%H.%M}"},
    "mixed": lambda at: {"t": f"{at:%H:%M:%S}" if at.minute % 9 else f"{at:%H%M}"},
    "fraction": lambda at: {"Time": (at.hour * 60 + at.minute) / 1440},
    "twelve hours": lambda at: {"t": f"{at:%I:%M %p}".lstrip("0")},
    "parts": lambda at: {"YEAR": at.year, "MONTH": at.month, "DAY": at.day, "HOUR": at.hour, "MINUTE": at.minute},
    "digits": lambda at: {"t": f"{at:%Y%m%d%H%M}"},
    "serial": lambda at: {"t": (at.replace(tzinfo=None) - datetime(1899, 12, 30)) / timedelta(days=1)},
    "JavaScript": lambda at: {"t": f"{at:%a %b %d %Y %H:%M:%S} GMT+0300 (Moscow Standard Time)"},
    **{f"epoch, {unit}": lambda at, unit=unit: {"t": int(at.timestamp()) * unit} for unit in (1, 10**3, 10**6, 10**9)},
}


@pytest.mark.parametrize("form", TIMES)
def test_a_time_in_any_form_gives_the_hour(form, tmp_path):
    def make(chance, number):
        at = datetime(2022, 1, 1, tzinfo=UTC) + timedelta(seconds=chance.randrange(60_000_000))
        columns = TIMES[form](at)
        return columns if number % 40 else dict.fromkeys(columns, chance.choice(["NULL", "-"])), at.hour % 4 < 2

    assert Drafted(tmp_path, table(make)).report["accuracy"] > 0.83


def test_the_weekday_is_found_from_three_columns(tmp_path):
    def make(chance, _):
        at = datetime(2020, 1, 1) + timedelta(days=chance.randrange(1400))
        return TIMES["parts"](at), at.weekday() < 3

    assert Drafted(tmp_path, table(make)).report["accuracy"] > 0.85


@pytest.mark.parametrize(("name", "first"), [("precinct", 101), ("ZIP", 43_001), ("q", 1), ("w", 2101)])
def test_codes_are_categories(name, first, tmp_path):
    rows = table(lambda chance, _: ({name: first + (code := chance.randrange(30))}, code % 2 == 0))
    (field,) = Drafted(tmp_path, rows).of(name)
    assert (field.likelihood, field.bins, field.part) == ("categorical", None, None)


@pytest.mark.parametrize(("separator", "digits"), [(" ", 4), (" ", 3), (";", 4), (", ", 4)])
def test_a_list_of_codes_is_no_number(separator, digits, tmp_path):
    def make(chance, _):
        codes = chance.sample(range(8), chance.randint(1, 3))
        return {"modus": separator.join(str(100 + 37 * code).zfill(digits) for code in codes)}, 0 in codes

    draft = Drafted(tmp_path, table(make))
    assert (draft.of("modus")[0].likelihood, draft.report["accuracy"] > 0.85) == ("multinomial", True)


IDS = {
    "falling": lambda chance, number: 90_000 - 7 * number,
    "shuffled": lambda chance, number: number * 173 % 401 + 5000,
    "random": lambda chance, number: chance.randrange(10**9),
    "as floats": lambda chance, number: float(1000 + number),
    "hex": lambda chance, number: chance.randbytes(8).hex(),
    "with spaces": lambda chance, number: f"CASE 2023 {number:04}",
}


@pytest.mark.parametrize("form", IDS)
def test_an_id_is_no_feature_and_the_unique_one_is_the_id(form, tmp_path):
    def make(chance, number):
        return {"incident_id": number - (number % 10 == 1), "q": IDS[form](chance, number)}, number % 2

    draft = Drafted(tmp_path, table(make))
    assert (draft.config.feature_columns, draft.config.input.id) == (["ward"], "q")


def test_a_column_called_id_is_not_used_if_it_repeats(tmp_path):
    draft = Drafted(tmp_path, table(lambda _, number: ({"id": number // 3}, number % 2)))
    assert "repeats" not in draft.report and "not unique" in draft.text
    assert not draft.of("id")


def test_finer_and_coarser_forms_of_the_label_are_left_out_and_named(tmp_path):
    chance, rows = random.Random(0), []
    for _ in range(2000):
        kind, sort = chance.choices(range(12), range(12, 0, -1))[0], chance.randrange(4)
        description = "SIMPLE" if chance.random() < 0.15 else f"d{kind * 7 % 12}{sort}"
        row = {"kind": f"k{kind}", "IUCR": f"{kind * 40 + sort:04}", "Description": description, "Part": 1 + kind % 2}
        rows.append(row | {"FBI Code": f"{kind // 2:02}A", "Place": f"p{chance.choice([kind, *range(3)])}"})
    draft = Drafted(tmp_path, rows)
    assert draft.config.feature_columns == ["Place"]
    assert [remark.partition(":")[0] for remark in draft.remarks[:-1]] == ["IUCR", "Description", "Part", "FBI Code"]
    assert all(remark.partition(": ")[2][:60] in draft.text for remark in draft.remarks[:-1])


def test_an_honest_strong_column_is_kept(tmp_path):
    def make(chance, number):
        sizes = {"cm": chance.gauss(4 + 6 * (number % 2), 1), "mm": round(chance.gauss(40 + 25 * (number % 2), 6))}
        return sizes | {"smell": ["foul", "none"][number % 2]}, number % 2

    draft = Drafted(tmp_path, table(make))
    assert all(map(draft.of, ("cm", "mm", "smell")))
    assert draft.remarks[0].startswith("smell: In doubt")


def test_words_for_no_value_cost_no_record_and_namibia_is_a_country(tmp_path):
    def make(chance, number):
        size = chance.choice(["k.A.", "?", "n/a"]) if number % 9 == 0 else chance.gauss(0, 1)
        return {"size": size, "country": (country := chance.choice(["NA", "ZA", "BW"]))}, country == "NA"

    draft = Drafted(tmp_path, table(make))
    assert draft.report["missing_rates"] == {"ward": 0, "size": 45 / 400, "country": 0}
    assert draft.of("size")[0].likelihood == "gaussian"


def test_a_pair_of_fields_and_a_drift_earn_their_place_and_noise_does_not(tmp_path):
    def make(chance, number):
        a, b = chance.random(), chance.random()
        return {"a": a, "b": b, "noise": chance.random()}, (a < 0.5) == (b < 0.5)

    pairs = Drafted(tmp_path, table(make, 3000))
    assert pairs.report["accuracy"] > 0.88
    assert (len(pairs.of("noise")), [own for own in pairs.fields if own.likelihood == "recent"]) == (1, [])
    assert f"accuracy is {pairs.report['accuracy']:.3f}" in pairs.remarks[-1]
    drift = Drafted(tmp_path, table(lambda c, at: ({"a": (a := c.random())}, (a < 0.5) == (at % 600 < 300)), 3000))
    assert drift.report["accuracy"] > 0.83


def test_a_table_that_is_sorted_by_its_label_is_no_drift(tmp_path):
    rows = table(lambda chance, _: ({"a": (a := chance.random())}, a < 0.5), 2000)
    assert "recent" not in Drafted(tmp_path, sorted(rows, key=lambda row: row["kind"])).text


def test_a_european_export_with_text_and_awkward_names(tmp_path):
    def make(chance, number):
        notes = " ".join(f"w{chance.randrange(99) + 40 * (number % 2)}" for _ in range(12))
        loss = f"{chance.uniform(0, 9000):,.2f}".translate(str.maketrans(",.", ".,"))
        day = f"{chance.randint(1, 28):02}.03.2020"
        return {
            "Loss: $": f"{loss} €",
            "Tag": day,
            "Notes\n[x]": notes,
            "City": "same",
            "prior": chance.choice("xy"),
        }, number % 2

    draft = Drafted(tmp_path, table(make), "spam.csv", sep=";")
    assert (draft.config.name, draft.of("Loss: $")[0].likelihood, draft.of("City")) == ("my-spam", "gaussian", [])
    assert draft.report["accuracy"] > 0.85


def test_a_column_that_would_reject_records_is_left_out(tmp_path):
    draft = Drafted(tmp_path, table(lambda _, number: ({"items": [{"sku": number % 9}]}, number % 2)), "t.jsonl")
    assert (draft.of("items"), draft.remarks[0][:25]) == ([], "items: It rejects 400 of ")


def test_a_wide_table_gets_a_short_draft_that_names_every_column(tmp_path):
    rows = table(lambda c, at: ({f"c{own}": c.gauss(at % 2 * (own > 76), 0.5) for own in range(80)}, at % 2))
    draft = Drafted(tmp_path, rows)
    assert {"c77", "c78", "c79"} <= {*draft.config.feature_columns} and len(draft.fields) < 25
    assert all(f"c{own}" in draft.text for own in range(80))


def test_a_column_that_is_filled_in_for_one_class_only_is_a_leak(tmp_path):
    rows = table(lambda chance, number: ({"closed": f"2020-01-0{chance.randint(1, 9)}"}, number % 3))
    draft = Drafted(tmp_path, [row if row["kind"] == "fraud" else row | {"closed": ""} for row in rows])
    assert draft.remarks[0].startswith("closed: It gives the label away by being empty")


def test_large_quantities_are_neither_ids_nor_codes(tmp_path):
    def make(chance, _):
        return {"Loan": chance.randrange(100_000, 700_000), "District Population": chance.randrange(900, 1500)}, True

    draft = Drafted(tmp_path, table(make))
    assert [field.likelihood for field in draft.fields[1:]] == ["gaussian"] * 2


def test_a_few_malformed_numbers_do_not_hide_a_place(tmp_path):
    rows = table(lambda chance, _: (PLACES["degrees"](*(own := spot(chance))[:2]), own[2]))
    rows[7]["Latitude"] = "52.483.123"
    pd.DataFrame(rows).to_csv(tmp_path / "t.csv", index=False)
    text, remarks = draft_config(tmp_path / "t.csv", "kind", None, Options(), pytest.fail)
    assert tomllib.loads(text)["fields"]["large_cell"] and "It rejects 1 of the rows" in remarks[0]


def test_a_table_that_starts_with_one_class_is_sampled_from_all_over(tmp_path, monkeypatch):
    monkeypatch.setattr("bayestream.offline.drafting.sample.SAMPLE_ROWS", 200)
    rows = table(lambda chance, _: ({"a": (a := chance.random())}, a < 0.5), 2000)
    assert Drafted(tmp_path, sorted(rows, key=lambda row: row["kind"])).of("a")
