"""A file saved another way gives the same records, or a message that names the cause."""

import gzip
import io
import json
import lzma
import tarfile
import tomllib
import zipfile
from unittest import TestCase

import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from bayestream.errors import BayestreamError
from bayestream.files.configs import load_config
from bayestream.files.reader import FileReader
from bayestream.files.sources import Options
from bayestream.offline.drafting import draft_config
from support.configs import textbook
from support.offline import Stream

CONFIG = textbook(
    {
        "weekday": {"column": "Seen At", "part": "weekday", "likelihood": "categorical"},
        "hour": {"column": "Seen At", "part": "hour", "likelihood": "categorical"},
        "size": {"likelihood": "gaussian"},
        "place": {"likelihood": "categorical"},
    }
)
CLEAN = 'Seen At,size,place,label\n2014-03-02 00:00:00,1234.5,"Café, north",a\n2014-03-15 13:05:00,-0.25,Quay,b\n'
FRAME = pd.read_csv(io.StringIO(CLEAN))


def read(path, config=CONFIG, skipped=None, **options):
    def on_skip(reason):
        assert skipped is not None, reason
        skipped.append(reason)

    return list(FileReader(load_config(config), Options(**options), on_skip).read([path]))


def learned(tmp_path, name, content, **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    stream = Stream(CONFIG)
    stream.feed([message.value for message in read(tmp_path / name, **options)])
    assert not stream.rejects
    return stream.tables()


def saved(method, frame=FRAME, **options):
    buffer = io.BytesIO()
    getattr(frame, method)(buffer, **options)
    return buffer.getvalue()


DATED = FRAME.assign(**{"Seen At": pd.to_datetime(FRAME["Seen At"])})
VARIANTS = {
    "bom-crlf.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "titled.csv": "Sightings, by size\n\n" + CLEAN + "\n,,,\n",
    "twice-headed.csv": CLEAN.replace(",a\n", ",a\nSeen At,size,place,label\n"),
    "headers.CSV": CLEAN.replace("Seen At,size,place,label", " seen_at , SIZE,Place ,Label").replace(",a\n", ", a \n"),
    "european.csv": "sep=;\nSeen At;size;place;label\n"
    "02.03.2014 00:00;1.234,5;Café, north;a\n15.03.2014 13:05;-0,25;Quay;b\n",
    "american.csv": CLEAN.replace("2014-03-02 00:00:00", "03/02/2014 12:00:00 AM")
    .replace("2014-03-15 13:05:00", "03/15/2014 01:05:00 PM")
    .replace("1234.5", '"1,234.5"'),
    "tabs.tsv": saved("to_csv", sep="\t", index=False),
    "indexed.txt": saved("to_csv"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "lines.jsonl.xz": lzma.compress(saved("to_json", orient="records", lines=True) + b"\n\n"),
    "array.json": b"\xef\xbb\xbf" + saved("to_json", orient="records", indent=2),
    "objects.json": "\n".join(json.dumps(row, indent=1) for row in FRAME.rename(columns=str.upper).to_dict("records")),
    "table.parquet": saved("to_parquet", DATED),
    "book.xlsx": saved("to_excel", DATED, index=False, startrow=2),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_the_same_as_the_clean_file(tmp_path, name):
    clean = learned(tmp_path, "clean.csv", CLEAN)
    assert (clean["counts:weekday:a"], clean["counts:size:a"]["mean"]) == ({"Sunday": 1}, 1234.5)
    assert learned(tmp_path, name, VARIANTS[name]) == clean


@pytest.mark.parametrize(
    ("content", "complaint", "remedy"),
    [
        (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (CLEAN.partition("\n")[2], "--columns", {"columns": ["Seen At", "size", "place", "label"]}),
        ('size,label\n"1,234",a\n', "--decimal", None),
        ("Seen At,label\n03/02/2014,a\n", "input.date_order", None),
        ("size,Size ,size,label\n1,2,3,a\n", "twice", None),
        ('place,label\n"open,a\nQuay,b\n', "quotation mark", None),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_what_is_ambiguous_names_its_setting(tmp_path, content, complaint, remedy):
    with pytest.raises(BayestreamError, match=f"odd.csv.*{complaint}"):
        learned(tmp_path, "odd.csv", content)
    if remedy:
        assert learned(tmp_path, "odd.csv", content, **remedy) == learned(tmp_path, "clean.csv", CLEAN)


def test_a_ragged_row_is_reported_and_not_misread(tmp_path):
    (tmp_path / "a.csv").write_text("place,label\nCafé, north,a\nQuay,b\n")
    skipped = []
    assert len(read(tmp_path / "a.csv", skipped=skipped)) == 1
    assert "row 2 has 3 values for 2 columns" in skipped[0]


MAILS = [b"Subject: one\n\nFrom here on\n", b"Subject: two\n\nsecond\n"]


def test_mail_in_folders_a_maildir_an_mbox_and_an_archive(tmp_path):
    for name, content in {
        "folders/spam/1.eml": MAILS[0],
        "folders/ham/2.eml": MAILS[1],
        "folders/ham/.DS_Store": b"x",
        "maildir/ham/.spam/cur/1:2,S": MAILS[0],
        "maildir/ham/.spam/new/.keep": b"",
        "maildir/ham/new/2": MAILS[1],
        "maildir/ham/cur/.keep": b"",
        "maildir/ham/tmp/3": b"half written",
        "maildir/ham/dovecot.index": b"x",
        "inbox": b"".join(
            b"From a@b Mon Jan  1 00:00:00 2001\n%b\n" % mail.replace(b"\nFrom", b"\n>From") for mail in MAILS
        ),
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    with tarfile.open(tmp_path / "mail.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "folders", "folders")
    expected = read(tmp_path / "folders", "spam", label_from_folder=True)
    assert [(own.value, dict(own.headers)["label"]) for own in expected] == [(MAILS[0], b"spam"), (MAILS[1], b"ham")]
    for name in ("maildir", "mail.tar.gz"):
        assert read(tmp_path / name, "spam", label_from_folder=True) == expected
    assert [(own.value, own.id) for own in read(tmp_path / "inbox", "spam")] == [
        (own.value, own.id) for own in expected
    ]


def test_labelled_lines_of_text_for_a_mail_model(tmp_path):
    (tmp_path / "sms.tsv").write_text('ham\t"Ok" she said, see you\nspam\t"Free cash\n')
    assert [own.value for own in read(tmp_path / "sms.tsv", "spam")] == [b'"Ok" she said, see you', b'"Free cash']


def test_a_draft_does_not_take_a_shipped_models_name(tmp_path):
    (tmp_path / "spam.csv").write_text("size,label\n" + "".join(f"{at % 7},{'ab'[at % 2]}\n" for at in range(99)))
    assert tomllib.loads(draft_config(tmp_path / "spam.csv", "label", None, Options(), print).text)["name"] == "my-spam"


ROWS = FRAME.to_dict("records")
WRAPPED = {
    "a.geojson": {"type": "FeatureCollection", "features": [{"geometry": None, "properties": row} for row in ROWS]},
    "arcgis.json": {"fields": [{"name": "size"}], "features": [{"attributes": row} for row in ROWS]},
    "rows.json": {
        "meta": {"view": {"columns": [{"id": -1, "name": "place"}, *({"id": 1, "name": name} for name in FRAME)]}},
        "data": [["row-1", *row.values()] for row in ROWS],
    },
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("name", WRAPPED)
def test_rows_inside_a_portals_json(name, indent, tmp_path):
    assert learned(tmp_path, name, json.dumps(WRAPPED[name], indent=indent)) == learned(tmp_path, "a.csv", CLEAN)


def test_notes_beside_a_table_are_passed_over_and_named(tmp_path):
    files = {
        "About.pdf": b"%PDF-1.4\n\xff\xfe",
        "columns.csv": b"name,meaning\nsize,how big\nplace,where\n",
        "licence.txt": b"\xa9 The city. The label may change.",
        "metadata.json": b'{"title": "Reports"}',
    }
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, content in {**files, "reports.csv": CLEAN}.items():
            archive.writestr(name, content)
    with TestCase().assertLogs("bayestream") as logs:
        found = read(tmp_path / "a.zip")
    (tmp_path / "a.csv").write_text(CLEAN)
    assert found == read(tmp_path / "a.csv")
    assert [name for name in files if any(name in line for line in logs.output)] == [*files]


def test_a_warehouses_parquet(tmp_path):
    for label, rows in DATED.groupby("label"):
        (folder := tmp_path / "table" / f"label={label}").mkdir(parents=True)
        columns = {
            "Seen At": pa.array(rows["Seen At"].astype("datetime64[ns]") + pd.Timedelta(1)),
            "size": pa.array(rows["size"]),
            "place": pa.array([own.encode() for own in rows["place"]]).dictionary_encode(),
        }
        parquet.write_table(pa.table(columns), folder / "part-0", store_schema=False)
    (tmp_path / "table/_SUCCESS").touch()
    stream = Stream(CONFIG)
    stream.feed([message.value for message in read(tmp_path / "table")])
    assert stream.tables() == learned(tmp_path, "a.csv", CLEAN)
    assert FileReader(load_config(CONFIG), Options(), print).is_by_class([tmp_path / "table"])


def test_a_spreadsheets_true_is_jsons(tmp_path):
    frame = FRAME.assign(place=[True, False])
    expected = learned(tmp_path, "a.json", saved("to_json", frame, orient="records"))
    assert learned(tmp_path, "a.xlsx", saved("to_excel", frame, index=False)) == expected
    assert learned(tmp_path, "a.csv", frame.to_csv(index=False).replace("True", "TRUE")) == expected


def test_rows_of_units_and_totals_are_passed_over_and_named(tmp_path):
    header, body = CLEAN.split("\n", 1)
    with TestCase().assertLogs("bayestream") as logs:
        found = learned(tmp_path, "a.csv", f"{header}\n,(kg),,\n{body * 5},6171.25,,Total\n")
    assert found == learned(tmp_path, "b.csv", f"{header}\n{body * 5}")
    assert ["(kg)" in logs.output[0], "Total" in logs.output[1]] == [True, True]
    assert learned(tmp_path, "c.csv", f"{header}\n{body},1,,Total\n{body},2,,Total\n")["classes"]["Total"] == 2


def test_other_columns_settle_what_a_comma_means_or_the_refusal_names_the_column(tmp_path):
    table = 'size,other,label\n"213,944",{},a\n'
    assert learned(tmp_path, "a.csv", table.format("47.6"))["counts:size:a"]["mean"] == 213_944
    assert learned(tmp_path, "a.csv", table.format('"47,6"'))["counts:size:a"]["mean"] == 213.944
    with pytest.raises(BayestreamError, match="size: cannot tell what the comma means"):
        learned(tmp_path, "a.csv", table.format("x"))
