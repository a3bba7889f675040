"""A record that makes a worker raise, crash or hang is rejected alone, and nothing else ever is."""

import signal
import time
from contextlib import suppress

import psutil
import pytest

from faults import poison
from faults.chaos import RIGGED
from faults.rigged_service import COMMAND
from support.configs import textbook
from support.service import kill_tree, wait_for, workers_of

COLOURS = textbook({"colour": {"likelihood": "categorical"}})


def draws(*notes):
    """Twenty good draws before each note, and twenty after the last."""
    good = [{"ball": "red"}] * 20
    return [*(draw for note in notes for draw in [*good, {"ball": "green", "note": note}]), *good]


def reasons(model):
    return [(own["source"]["offset"], own["reason"]) for own in model.rejects()]


@pytest.mark.parametrize(
    "causes",
    [
        {"raise": "ZeroDivisionError: division by zero"},
        {
            "crash": "the record crashed the worker (Segmentation fault)",
            "exit": "the record crashed the worker (exit code 3)",
            "kill": "the record crashed the worker (Killed)",
            "swell": "the record took over 300 MB of memory",
        },
        pytest.param(
            dict.fromkeys(["hang", "spin"], "the record hung the worker for over 1.5 s"), marks=pytest.mark.long
        ),
    ],
    ids=lambda causes: next(iter(causes)),
)
def test_each_is_rejected_with_its_cause_and_the_stream_goes_on(service, causes):
    urn = service("urn")
    urn.produce(draws(*(f"poison:{how}" for how in causes)))
    urn.environment["STUCK_SECONDS"] = "8"
    urn.start(command=COMMAND)
    good = 20 * (len(causes) + 1)
    urn.await_metric("records", good)
    assert reasons(urn) == [(20 + 21 * at, f"internal error: {cause}") for at, cause in enumerate(causes.values())]
    assert (urn.hash("outcomes"), len(urn.predictions())) == ({"red": good}, good)
    assert ("hang" not in causes) or "was stuck" in urn.log.read_text()


def test_the_knowledge_outlives_the_process_and_its_supervisor(service):
    urn = service("urn")
    urn.produce(draws("poison:crash"))
    first = urn.start(command=COMMAND)
    wait_for(lambda: "ended with code" in urn.log.read_text())
    kill_tree(first)
    urn.log.write_text("")
    urn.start(command=COMMAND)
    urn.await_metric("records", 40)
    assert ([offset for offset, _ in reasons(urn)], "ended with code" in urn.log.read_text()) == ([20], False)


def test_late_labels_are_guarded_too(service):
    model = service(COLOURS)
    model.produce([{"id": "bad", "colour": "later:crash"}, {"id": "good", "colour": "red"}])
    model.produce(
        [{"id": "bad", "label": "a"}, {"id": "good", "label": "poison:exit"}, {"id": "good", "label": "a"}], "labels"
    )
    model.start(command=COMMAND)
    model.await_metric("rejected", 2)
    model.await_metric("late_labels", 1)
    assert sorted((offset, reason.rpartition(" (")[2]) for offset, reason in reasons(model)) == [
        (0, "Segmentation fault)"),
        (1, "exit code 3)"),
    ]
    assert model.counts() == {"classes": {"a": 1}, "counts:colour:a": {"red": 1}}


def test_kills_from_outside_at_one_place_get_no_record_rejected(service):
    """The record is slow, so the signals do find the worker and its copies at work on it."""
    urn = service("urn")
    urn.produce(draws("poison:dawdle " * 3))
    supervisor, struck = urn.start(command=COMMAND), set()
    wait_for(lambda: "serving" in urn.log.read_text())
    workers_of(supervisor)[0].kill()
    deadline = time.monotonic() + 60
    while len(struck) < 12 and urn.metric("records") < 41:
        assert time.monotonic() < deadline
        for worker in workers_of(supervisor):
            with suppress(psutil.Error):
                for copy in {*worker.children()} - struck:
                    copy.send_signal([signal.SIGKILL, signal.SIGABRT][len(struck) % 2])
                    struck.add(copy)
        time.sleep(0.1)
    urn.await_metric("records", 41)
    assert (len(struck) > 1, urn.rejects(), len(urn.predictions())) == (True, [], 41)


def test_a_model_that_fails_on_every_record_rejects_none(service):
    urn = service("urn")
    urn.produce(draws())
    broken = urn.start("broken", "rigged", command=RIGGED)
    wait_for(lambda: "even on a harmless record" in urn.log.read_text())
    kill_tree(broken)
    urn.drain()
    assert (urn.rejects(), len(urn.predictions())) == ([], 20)


class Latin1(str):
    def encode(self, _):
        return super().encode("latin-1")


def test_bombs_and_headers_whose_names_are_not_text(service):
    news, model = service("news"), service(COLOURS)
    bombs = ["nested multiparts", "encoded words in a part", "open formatting", "nested lists"]
    news.produce([*(poison.POISONS[name][1]() for name in bombs), b"last"])
    model.produce([{"id": "r", "colour": "red"}])
    model.create("labels")
    for suffix, value in (("events", {"colour": "red"}), ("labels", {"id": "r", "label": "a"})):
        model.produce([(value, {"fine": "1", Latin1("café"): "1"})], suffix)
    model.produce([b'{"colour":null,"note":"caf\xe9"}', ({"colour": "red"}, {"learn-only": "1"}), {"colour": "red"}])
    said = news.drain(model.path).stderr
    assert ([reason[:8] for _, reason in reasons(news)], len(news.predictions())) == (["too deep"], 4)
    assert reasons(model) == [
        (1, "the name of a Kafka header is not UTF-8"),
        (2, "not JSON: the value is not valid UTF-8"),
    ]
    assert (len(model.predictions()), model.hash("classes"), "reloading" in said) == (2, {"a": 1}, False)


def test_a_huge_prediction_is_published_or_if_the_topic_cannot_take_it_rejected(service):
    roomy, narrow = service("tagger"), service("tagger")
    narrow.create("predictions", **{"max.message.bytes": "1000000"})
    short, long = ({"words": ["a"] * words, "label": ["T" * 256] * words} for words in (1, 3000))
    for model in (roomy, narrow):
        model.produce([short, long, short])
    roomy.drain(narrow.path)
    assert [len(own["label"]) for own in roomy.predictions()] == [1, 3000, 1]
    ((offset, reason),) = reasons(narrow)
    assert (offset, reason.startswith("too large: its prediction")) == (1, True)
    assert (len(narrow.predictions()), narrow.hash("classes")) == (2, {"T" * 256: 2})
