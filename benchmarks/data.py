"""The public data sets, from the folder that BAYESTREAM_DATA names. docs/benchmarks.md lists them."""

import csv
import lzma
import mailbox
import os
import sys
from contextlib import closing
from itertools import islice
from pathlib import Path

import msgspec

from bayestream.files.configs import load_config
from bayestream.files.reader import FileReader
from bayestream.files.sources import Options
from bayestream.formats.encoder import ProducerRecord


def path(name: str) -> Path:
    found = Path(os.environ.get("BAYESTREAM_DATA", "data"), name)
    if not found.exists():
        sys.exit(f"{found} is missing. Set BAYESTREAM_DATA to the folder with the data sets.")
    return found


def crime_rows(limit: int | None = None) -> list[dict]:
    with lzma.open(path("sf-crime.csv.xz"), "rt", newline="") as file:
        return [row | {"X": float(row["X"]), "Y": float(row["Y"])} for row in islice(csv.DictReader(file), limit)]


def crime(limit: int | None = None, with_ids: bool = False) -> list[ProducerRecord]:
    rows = crime_rows(limit)
    if not with_ids:
        return [ProducerRecord(msgspec.json.encode(row)) for row in rows]
    return [ProducerRecord(msgspec.json.encode(row | {"id": f"r{at}"}), key=b"r%d" % at) for at, row in enumerate(rows)]


def mail(*names: str) -> list[ProducerRecord]:
    reader = FileReader(load_config("spam"), Options(label_from_folder="sms-spam.tsv" not in names), print)
    return list(reader.read([path(name) for name in names or ("spamassassin.tar.xz", "chinese-mail.tar.xz")]))


def in_each_format(folder: Path, reports: int = 200_000) -> dict[Path, tuple[str, int]]:
    """Writes the same records in each format. Returns each file with its model and how many records it has."""
    import pandas as pd

    frame, mails = pd.DataFrame(crime_rows(reports)), mail()
    frame.to_csv(folder / "crime.csv", index=False)
    frame.to_csv(folder / "crime.csv.gz", index=False)
    frame.to_json(folder / "crime.jsonl", orient="records", lines=True)
    frame.to_json(folder / "crime.json", orient="records")
    frame.to_parquet(folder / "crime.parquet")
    frame.to_excel(folder / "crime.xlsx", index=False)
    files = dict.fromkeys(sorted(folder.glob("crime.*")), ("crime", reports))
    (folder / "eml").mkdir()
    with closing(mailbox.mbox(folder / "mail.mbox")) as box:
        for number, message in enumerate(mails):
            box.add(message.value)
            (folder / "eml" / f"{number:05}.eml").write_bytes(message.value)
    return files | dict.fromkeys([folder / "mail.mbox", folder / "eml"], ("spam", len(mails)))


def label_of(message: ProducerRecord) -> str:
    return dict(message.headers)["label"].decode()
