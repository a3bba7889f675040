import json
import re
import subprocess

import pytest

from support.offline import Stream, held_out
from support.service import EXAMPLES, bayestream, evaluate

pytestmark = pytest.mark.long


def unpack(archive, folder):
    subprocess.run(["tar", "xf", archive, "-C", folder], check=True)


def test_fifty_emails_lists_the_misfiled(data):
    arguments = [EXAMPLES / "set-of-words.toml", data / "fifty-emails.tar.xz", "--label-from-folder", "--folds", 5]
    report = evaluate(*arguments, "--show-errors")
    assert (report["records"], report["rejected"]) == (50, 0)
    assert 0 < len(report["misfiled"]) == report["errors"] <= 4


def test_one_hot_crime(data):
    report = evaluate(EXAMPLES / "one-hot-crime.toml", data / "sf-crime.csv.xz", "--holdout", 0.4)
    assert report["log_loss"] == pytest.approx(2.582, abs=0.005)


@pytest.mark.parametrize(("delay", "most"), [(0, 2.24), (200, 2.285)])
def test_crime(data, delay, most):
    report = evaluate("crime", data / "sf-crime.csv.xz", "--label-delay", delay)
    assert (report["log_loss"] <= most, report["calibration_error"] <= 0.02) == (True, True), report


def test_spam(data):
    report = evaluate("spam", data / "spamassassin.tar.xz", "--label-from-folder")
    assert report["errors"] + report["unanswered"] <= 60
    assert 1 - report["roc_auc"] <= 0.0006
    assert max(report["log_loss"] / 0.04, report["calibration_error"] / 0.02) <= 1


def test_news(data, tmp_path):
    unpack(data / "20news.tar.xz", tmp_path)
    report = evaluate("news", tmp_path / "20news/train", "--test", tmp_path / "20news/test", "--label-from-folder")
    assert (report["accuracy"] >= 0.865, report["calibration_error"] <= 0.05) == (True, True), report


def test_sentiment(data, tmp_path):
    header, *rows = (data / "takeaway-reviews.csv").read_text().splitlines()
    for name, part in (("train.csv", rows[:9000]), ("test.csv", rows[9000:])):
        (tmp_path / name).write_text("\n".join([header, *part]))
    assert evaluate("sentiment", tmp_path / "train.csv", "--test", tmp_path / "test.csv")["accuracy"] >= 0.9


def test_tagger(data):
    report = held_out("tagger", [data / "ewt-train.conllu.xz"], data / "ewt-dev.conllu.xz")
    assert report["accuracy"] >= 0.94 and not report["rejected"]


def test_segmenter(data):
    report = held_out("segmenter", [data / "peoples-daily.txt.xz"], data / "pku-gold.txt")
    assert report["f1"] >= 0.94 and not report["rejected"]


def test_speller(data):
    training = [data / "word-counts.csv", data / "typos-train.csv"]
    report = held_out("speller", training, data / "typos-dev.csv")
    assert report["accuracy"] >= 0.85 and not report["rejected"]


def test_mime_samples_yield_the_text_that_another_parser_reads(data, tmp_path):
    unpack(data / "mime-samples.tar.xz", tmp_path)
    stream, compared = Stream("spam"), 0
    for path in sorted(tmp_path.rglob("*.eml")):
        theirs = json.loads(path.with_suffix(".json").read_text())
        ours = stream.engine.decode(stream.messages([path.read_bytes()])).columns["body"][0]
        for part in (theirs["parts"][number]["body"] for number in theirs["html_body"]):
            if "Text" in part:
                # Where the other parser could not read a character, any will do.
                pattern = re.escape("".join(part["Text"].split())).replace("\ufffd", ".")
                assert re.search(pattern, "".join(ours.split())), path.name
                compared += 1
    assert compared > 15


@pytest.mark.parametrize(
    ("name", "label", "accuracy", "log_loss", "leak"),
    [
        ("banking", "label", 0.83, 0.8, None),
        ("weather", "label", 0.785, 0.445, None),
        ("elec", "label", 0.89, 0.28, None),
        ("la-crime", "Crm Cd Desc", 0.55, 3.7, "Crm Cd 1"),
        ("boston-crime", "OFFENSE_DESCRIPTION", 0.125, 4.1, "OFFENSE_CODE"),
    ],
)
def test_drafts(data, tmp_path, name, label, accuracy, log_loss, leak):
    drafted = bayestream("init", "--from", data / f"{name}.csv.xz", "--label", label)
    (tmp_path / "draft.toml").write_text(drafted.stdout)
    report = evaluate(tmp_path / "draft.toml", data / f"{name}.csv.xz")
    assert (report["accuracy"] >= accuracy, report["log_loss"] <= log_loss, report["rejected"]) == (True, True, 0)
    assert f"{leak}: It gives the label away" in drafted.stderr if leak else "away" not in drafted.stderr
