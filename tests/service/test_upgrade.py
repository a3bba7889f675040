"""A model that release 0.2.0 ran carries on under this checkout, with nothing lost.

The release is installed from the repository's history. It runs every model twice: one is then upgraded, and the other
stays on the release as the measure of what the counts must be.
"""

import inspect
import json
import os
import pickle
import random
import subprocess
import sys
import tomllib
from collections import Counter
from itertools import islice

import pytest

from bayestream import Model
from bayestream_workers.cli.demo import streams
from support.configs import textbook
from support.service import ROOT, bayestream

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]

RELEASE = "bc422b8"
TENANTS = textbook(
    {
        "words": {"likelihood": "multinomial"},
        "shop": {"column": "aisle", "likelihood": "categorical"},
        "size": {"likelihood": "gaussian"},
    },
    input={"tenant": "shop", "time": "at"},
    learning={"half_life": "1h"},
)
PICKLING = """
import json, pickle, sys
from bayestream import Model

configs, records = json.load(sys.stdin)
models = [Model(config) for config in configs]
for model, own in zip(models, records):
    for record, label in own:
        model.learn_one(record, label)
posteriors = [model.predict_proba_one(own[0][0]) for model, own in zip(models, records)]
pickle.dump((models, posteriors, list(map(counts_in, models))), sys.stdout.buffer)
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """The environment in which Python finds the release before this checkout."""
    if subprocess.run(["git", "cat-file", "-e", RELEASE], cwd=ROOT).returncode:
        pytest.skip(f"needs a clone that has commit {RELEASE}")
    folder = tmp_path_factory.mktemp("released")
    subprocess.run(["git", "archive", "--prefix=source/", "-o", folder / "source.tar", RELEASE], cwd=ROOT, check=True)
    subprocess.run(["tar", "xf", "source.tar"], cwd=folder, check=True)
    install = ["--quiet", "install", "--no-deps", "--target", folder / "site", folder / "source"]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    environment = {"PYTHONPATH": str(folder / "site"), "XDG_CACHE_HOME": str(folder)}
    where = [
        sys.executable,
        "-c",
        "import bayestream as a, bayestream_workers as b, bayestream_configs as c; print(a, b, c)",
    ]
    assert subprocess.check_output(where, env={**os.environ, **environment}, text=True).count(str(folder)) == 3
    return environment


def records_for(name, chance):
    """Record 3 has no label."""
    if name == "spam":
        mails = enumerate(islice(streams.mails(chance), 600))
        return [(mail, {"id": f"r{at}"} | ({} if at == 3 else {"label": label})) for at, (mail, label) in mails]
    if name == "urn":
        return list(islice(streams.ball_draws(chance), 600))
    records, label = list(islice(streams.crime_reports(chance), 600)), "Category"
    if name == "tenants":
        records, label = [shopping(chance, at) for at in range(600)], "label"
    del records[3][label]
    return records


def shopping(chance, number):
    label = chance.choice("ab")
    return {
        "id": f"r{number}",
        "words": " ".join(chance.choices([label, "x", "y", "z"], k=4)),
        "aisle": chance.choice([label, "any"]),
        "size": chance.gauss(ord(label), 1),
        "shop": chance.choice("pqr"),
        "at": 1_600_000_000 + 20 * number,
        "label": label,
    }


def label_of(record):
    return record[1].get("label") if isinstance(record, tuple) else record.get("label", record.get("Category"))


def learned(model):
    """Each count as of one time, since a fading one is stored with the time when it last changed."""
    names = ["classes", "outcomes", *model.tables("*counts:*"), *model.tables("evidence:*")]
    cells = {
        (name, cell): value.split(b"@")
        for name in names
        for cell, value in model.redis.hgetall(model.key(name)).items()
    }
    return {
        place: float(n) * 2 ** ((float(at[0]) - 1_600_000_000) / 3600 if at else 0) for place, (n, *at) in cells.items()
    }


@pytest.mark.parametrize("name", ["spam", "crime", "urn", "tenants"])
def test_a_running_model_and_its_export_carry_on(name, released, service, tmp_path):
    records, backup = records_for(name, random.Random(0)), tmp_path / "backup"
    # The one to upgrade goes by its shipped name, so that it meets whatever config ships under that name now.
    upgraded = service(TENANTS) if name == "tenants" else service(name, name=name)
    reference = upgraded.path if name == "tenants" else name
    old_config = TENANTS if name == "tenants" else tomllib.loads(bayestream("init", name, environment=released).stdout)
    unchanged = service(old_config)
    old = upgraded.environment | released
    for model in (upgraded, unchanged):
        model.produce(records[:400])
    bayestream("run", reference, unchanged.path, "--until-idle", environment=old)
    bayestream("export", reference, backup, environment=old)
    before = learned(upgraded)
    assert before == learned(unchanged) != {}

    classes = Counter(filter(None, map(label_of, records)))
    labels = []
    if name != "urn":
        # The first record is counted by every field, so its correction has something to take back.
        first = label_of(records[0])
        other = min(classes.keys() - {first})
        labels = [{"id": "r3", "label": first}, {"id": "r0", "label": other}]
        classes[other] += 1
    for step, suffix in ((labels, "labels"), (records[400:], "events")):
        for model in (upgraded, unchanged) if step else ():
            model.produce(step, suffix)
        bayestream("run", reference, "--until-idle", environment=upgraded.environment)
        unchanged.drain(environment=old)
    ours, theirs = learned(upgraded), learned(unchanged)
    assert {table for table, _ in ours} == {table for table, _ in theirs}
    if name == "spam":
        # Scores decide which mails are counted, and they may differ a little between releases.
        assert sum(abs(ours.get(at, 0) - theirs.get(at, 0)) for at in ours | theirs) < 0.02 * sum(theirs.values())
    else:
        assert ours == pytest.approx(theirs, rel=1e-9)
    assert (upgraded.hash("classes"), upgraded.metric("late_labels")) == (classes, len(labels))
    assert [own["source"]["offset"] for own in upgraded.predictions()] == list(range(600))
    assert not upgraded.rejects()

    bayestream("reset", reference, "--yes", environment=upgraded.environment)
    assert learned(upgraded) == {}
    bayestream("import", reference, backup, environment=upgraded.environment)
    assert learned(upgraded) == before
    bayestream("run", reference, "--until-idle", environment=upgraded.environment)
    assert (upgraded.hash("classes"), len(upgraded.predictions())) == (classes, 600)
    if name != "urn":
        assert Model.from_export(backup).predict_one(records[0][0] if name == "spam" else records[0]) in classes


def test_a_pickled_model_carries_on(released):
    chance, configs = random.Random(0), ["spam", "crime", TENANTS, None]
    mails = [(mail.decode(), label) for mail, label in islice(streams.mails(chance), 50)]
    reports = [(own, own.pop("Category")) for own in islice(streams.crime_reports(chance), 50)]
    baskets = [(own, own.pop("label")) for own in (shopping(chance, at) for at in range(50))]
    records = [mails, reports, baskets, baskets]
    written = subprocess.check_output(
        [sys.executable, "-c", inspect.getsource(counts_in) + PICKLING],
        input=json.dumps([configs, records]).encode(),
        env={**os.environ, **released},
    )
    for model, posterior, counts, own, config in zip(*pickle.loads(written), records, configs, strict=True):
        assert counts_in(model) == counts != {}
        # Only the textbook's scores are the same in every release.
        tolerance = 0.1 if isinstance(config, str) else 1e-9
        assert model.predict_proba_one(own[0][0]) == pytest.approx(posterior, abs=tolerance)
        model.learn_one(*own[0])
        assert counts_in(model)["classes", own[0][1]] == counts["classes", own[0][1]] + 1


def counts_in(model):
    changes = (own for own in model._engine.kind.dump() if "counts:" in own.table or own.table == "classes")
    return {(own.table, cell): value for own in changes for cell, value in zip(own.cells, own.values, strict=True)}
