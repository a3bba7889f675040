"""The shipped configs other than `spam`, on public data."""

import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import data
from harness import BAYESTREAM


def evaluate(name, *arguments):
    report = json.loads(subprocess.check_output([*BAYESTREAM, "evaluate", "--json", *map(str, arguments)]))
    keys = [key for key in ("accuracy", "f1", "log_loss", "calibration_error") if report.get(key)]
    print(f"{name}: {', '.join(f'{key} {report[key]:.4f}' for key in keys)}", flush=True)


def measure(scratch):
    evaluate("sf-crime, labels 200 records late", "crime", data.path("sf-crime.csv.xz"), "--label-delay", 200)
    evaluate("sf-crime, labels at once", "crime", data.path("sf-crime.csv.xz"))
    subprocess.run(["tar", "xf", data.path("20news.tar.xz"), "-C", scratch], check=True)
    evaluate("20news", "news", scratch / "20news/train", "--test", scratch / "20news/test", "--label-from-folder")
    header, *rows = data.path("takeaway-reviews.csv").read_text().splitlines(keepends=True)
    (scratch / "train.csv").write_text("".join([header, *rows[:9000]]))
    (scratch / "test.csv").write_text("".join([header, *rows[9000:]]))
    evaluate("takeaway-reviews", "sentiment", scratch / "train.csv", "--test", scratch / "test.csv")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        measure(Path(folder))
