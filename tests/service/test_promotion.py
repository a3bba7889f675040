import os
import signal
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from itertools import count, groupby
from threading import Event, Thread

import pytest

from bayestream import Client
from support.configs import textbook
from support.service import BAYESTREAM, ROOT, kill_tree, wait_for, workers_of

CONFIG = textbook({"word": {"likelihood": "categorical"}}, input={"partitions": 2})


@pytest.fixture
def pair(service):
    old = service(CONFIG)
    old.create(partitions=2)
    return service(CONFIG, input={"topic": old.topic("events")}, labels={"topic": old.topic("labels")}), old


def records(start, stop):
    """One in fifty is rejected."""
    return [{"id": at, "word": at % 7, "label": "ab"[at % 2]} if at % 50 else b"%d" % at for at in range(start, stop)]


def assert_one_outcome_each(models, sent):
    for model in models:
        outcomes = [own.get("id") or own["value"] for own in (*model.predictions(), *model.rejects())]
        assert Counter(map(int, outcomes)) == Counter(range(sent))
        assert sum(model.hash("classes").values()) == sent * 49 // 50


def publishers(model):
    own = sorted(
        (own for own in model.predictions() if not own["source"]["partition"]), key=lambda own: own["source"]["offset"]
    )
    return [name for name, _ in groupby(each["model"] for each in own)]


@contextmanager
def load(model):
    """Yields a list, which ends up holding how many records were sent."""
    stop, sent = Event(), [0]

    def send():
        for start in count(0, 50):
            if stop.wait(0.03):
                return
            model.produce(records(start, start + 50))
            sent[0] = start + 50

    thread = Thread(target=send)
    thread.start()
    try:
        yield sent
    finally:
        stop.set()
        thread.join()


def await_more(*models):
    for model, before in [(model, model.metric("records")) for model in models]:
        wait_for(lambda model=model, before=before: model.metric("records") > before + 1000)


@pytest.mark.long
def test_stopped_models_swap_their_topics_whichever_is_ahead(pair, service):
    new, old = pair
    old.produce(records(0, 200))
    old.drain()
    assert "bayestream run" in new.cli("promote", old.path, code=1).stderr
    old.produce(records(200, 400))
    new.drain()
    assert f"now publishes to {old.topic('predictions')}" in new.cli("promote", old.path).stdout
    assert "already publishes" in new.cli("promote", old.path).stdout
    old.produce(records(400, 600))
    new.cli("reset", "--relearn", "--yes")
    new.cli("run", old.path, "--until-idle")
    assert_one_outcome_each(pair, 600)
    assert publishers(old) == [old.name, new.name] == publishers(new)[::-1]
    with Client(old.path, servers=old.servers) as client:
        assert len(list(client.predictions(from_start=True, timeout=1))) == 588
    assert "must read what" in service(CONFIG).cli("promote", old.path, code=2).stderr


@pytest.mark.long
@pytest.mark.timeout(500)
def test_a_promotion_under_load_survives_a_crash_at_each_step_and_can_be_reversed(pair):
    new, old = pair
    processes = {new: new.start("--workers", 2), old: old.start()}
    rigged = [sys.executable, ROOT / "tests/faults/rigged_promotion.py"]
    with load(old) as sent:
        for step in ("_hold_workers", "_fence", "_write", "commit_transaction"):
            await_more(new, old)
            done = subprocess.run([*rigged, step, "promote", new.path, old.path], env=os.environ | old.environment)
            assert done.returncode == -signal.SIGKILL
        assert "already" in new.cli("promote", old.path).stdout
        await_more(new, old)
        # It wakes after the promotion, and must not publish where it used to.
        frozen = workers_of(processes[new])[0]
        frozen.suspend()
        wait_for(
            lambda: (
                subprocess.run(
                    [*BAYESTREAM, "promote", old.path, new.path], env=os.environ | old.environment
                ).returncode
                == 0
            )
        )
        frozen.resume()
        kill_tree(processes[old])
        processes[old] = old.start()
        await_more(new, old)
    for process in processes.values():
        process.terminate()
        process.wait()
    new.cli("run", old.path, "--until-idle")
    assert_one_outcome_each(pair, sent[0])
    assert publishers(old) == [old.name, new.name, old.name]
