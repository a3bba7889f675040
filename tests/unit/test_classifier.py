"""Laws that hold for every likelihood, and the faults that other libraries' users report."""

import math
import random
import tracemalloc
from itertools import islice

import pytest

from bayestream import limits
from bayestream.models.kind import Mode, Role
from bayestream.tables.informative import most_informative
from bayestream_workers.cli.demo import streams
from support.configs import merged, textbook
from support.offline import SAVING, Stream

FIELDS = {
    "multinomial": {"column": "text", "likelihood": "multinomial", "ngrams": 2, "tfidf": True},
    "complement": {"column": "text", "likelihood": "complement", "repeats": "log", "normalize": True},
    "bernoulli": {"column": "text", "likelihood": "bernoulli"},
    "colour": {"likelihood": "categorical"},
    "shape": {"likelihood": "categorical", "given": ["colour"]},
    "size": {"likelihood": "gaussian"},
    "lately": {"column": "colour", "likelihood": "categorical", "max_cells": 10, "when_full": "clear"},
    "drift": {"column": "size", "likelihood": "recent", "bins": [97.5, 99], "memory": 10},
}
CONFIGS = {
    "textbook": textbook(FIELDS),
    "defaults": {"name": "test", "fields": FIELDS},
    "everything": {
        "name": "test",
        "fields": FIELDS,
        "input": {"tenant": "shop", "sequence": "shop", "time": "at"},
        "learning": {"train": "near-error", "weights": "per-class", "half_life": "100s"},
        "limits": {"cells": 300},
    },
}
every_config = pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)


def records(count, seed=0):
    chance = random.Random(seed)
    for number in range(count):
        label = chance.choice("abcd"[: 2 + number // 60])
        yield {
            "id": f"r{number}",
            "text": " ".join(
                chance.choice([f"{label}{chance.randrange(9)}", f"w{chance.randrange(60)}"])
                for _ in range(chance.randrange(8))
            ),
            "colour": chance.choice([label, "red", None]),
            "shape": chance.choice([label, "round"]),
            "size": chance.gauss(ord(label), 2),
            "shop": chance.choice("xyz"),
            "at": 1_600_000_000 + number,
            "label": chance.choice([label, label, label, None]),
        }


def assert_close(ours, theirs):
    assert len(ours) == len(theirs)
    for one, other in zip(ours, theirs, strict=True):
        assert one["posterior"] == pytest.approx(other["posterior"], abs=1e-9)


def assert_same_tables(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, cells in ours.items():
        assert cells == pytest.approx(theirs[name], rel=1e-7), name


@every_config
def test_batch_boundaries_change_nothing(config):
    data = list(records(200))
    data += [record | {"label": "b"} for record in data[150:170]]
    whole, singly = Stream(config), Stream(config)
    assert_close(whole.feed(data), [own for record in data for own in singly.feed([record])])
    assert_same_tables(whole.tables(), singly.tables())
    assert whole.metrics == pytest.approx(singly.metrics)


@every_config
def test_a_copy_made_from_the_changes_goes_on_the_same(config):
    data, original, copy = list(records(260)), Stream(config, SAVING), Stream(config)
    for start in range(0, 200, 50):
        original.feed(data[start : start + 50])
        for change in original.drained():
            if change.merge != "softmax":
                copy.kind.merge(change)
    copy.offset = original.offset
    assert_close(copy.feed(data[200:]), original.feed(data[200:]))


@every_config
def test_scoring_changes_nothing_and_explanations_end_on_the_posterior(config):
    stream = Stream(config, output={"reasons": 3})
    stream.feed(records(150))
    before = stream.tables("")
    for explained in stream.feed(
        [record | {"label": None} for record in records(20, seed=1)], learn=False, explain=True
    ):
        first, *steps = explained["steps"]
        assert (first["field"], steps[-1]["posterior"]) == ("prior", explained["posterior"])
        strengths = [step["strength"] for step in steps]
        assert strengths == sorted(strengths, key=abs, reverse=True)
        best, second = list(explained["posterior"])[:2]
        log_odds = [math.log(own[best] / own[second]) for own in (first["posterior"], explained["posterior"])]
        assert log_odds[0] + sum(strengths) == pytest.approx(log_odds[1], abs=1e-6)
        assert [reason["strength"] for reason in explained["reasons"]] == [own for own in strengths if own > 1e-9][:3]
    scores = dict.fromkeys(table.name for table in stream.kind.scorecard.tables)
    assert stream.tables("") | scores == before | scores


@every_config
def test_null_nan_empty_and_absent_agree(config):
    stream = Stream(config)
    stream.feed(records(150))
    absent = stream.posterior({"shape": "round"})
    for missing in (None, math.nan, ""):
        assert stream.posterior({"shape": "round", "text": missing, "colour": missing, "size": missing}) == absent


@every_config
def test_what_was_never_seen_is_no_evidence(config):
    unscaled = {name: {"scale": "none"} for name in ("multinomial", "complement", "bernoulli")}
    stream = Stream(merged(config, {"fields": unscaled}), fields={"complement": {"normalize": False}})
    stream.feed(records(150))
    assert stream.posterior({"text": "a1 never met before", "colour": "teal"}) == pytest.approx(
        stream.posterior({"text": "a1"})
    )


def test_padding_with_new_words_at_most_halves_the_evidence():
    stream = Stream(
        {"name": "test", "learning": {"weights": "fixed"}, "fields": {"text": {"likelihood": "multinomial"}}}
    )
    stream.feed([{"text": f"{label}1 {label}2", "label": label} for label in "ab"])
    plain, padded = (stream.posterior({"text": " ".join(["a1", *map(str, range(count))])}) for count in (0, 5000))
    assert math.log(padded["a"] / padded["b"]) == pytest.approx(math.log(plain["a"] / plain["b"]) / 2)


@every_config
def test_an_empty_first_document_and_a_huge_one(config):
    stream = Stream(config)
    stream.feed([{"text": "", "label": "a", "at": 1_600_000_000}, *records(100)])
    posterior = stream.posterior({"text": "a1 a2 w3 " * 500_000, "size": 1e99})
    assert sum(posterior.values()) == pytest.approx(1)
    assert not stream.rejects


@pytest.mark.parametrize("config", [textbook(FIELDS), merged(CONFIGS["everything"], {"limits": {"cells": 10**6}})])
def test_a_correction_takes_back_just_what_was_added(config):
    data, corrected, clean = list(records(100)), Stream(config), Stream(config)
    last = data[-1] | {"id": "last", "text": "new words a1", "colour": "teal"}
    corrected.feed([*data, last | {"label": "a"}, last | {"label": "b"}])
    clean.feed([*data, last | {"label": "b"}])
    prefixes = (
        "classes",
        "frequencies",
        "counts:size",
        *(["counts", "given", "records"] if config["learning"]["train"] == "always" else []),
    )
    assert_same_tables(corrected.tables(*prefixes), clean.tables(*prefixes))
    assert not [
        name
        for name, cells in corrected.tables("").items()
        if name.endswith(":a") and any("new" in cell for cell in cells)
    ]
    assert corrected.metrics == pytest.approx(clean.metrics | {"records": 102, "repeats": 1, "id_repeats": 1}, rel=1e-5)


def test_the_most_informative_tokens_are_those_that_lift_a_class_most():
    stream = Stream(textbook({"text": {"likelihood": "multinomial"}}))
    stream.feed([{"text": "both red red rose", "label": "a"}, {"text": "both sky sky sky", "label": "b"}] * 10)
    (table,) = stream.kind.count_tables
    found = most_informative(table, 2)
    assert [[own["token"] for own in found[label]] for label in "ab"] == [["red", "rose"], ["sky"]]
    assert found["b"][0] == {"token": "sky", "count": 30, "lift": pytest.approx(math.log(35 / 40 / 0.5))}


def test_repeats_need_the_same_id_and_the_same_features():
    stream = Stream(textbook({"x": {"likelihood": "categorical"}}, input={"id": ["shop", "number"]}))
    big = 2**53
    ids = [("a|b", "c"), ("a", "b|c"), ("s", big), ("s", big + 1), ("s", big + 1)]
    published = stream.feed([{"shop": shop, "number": number, "x": 1, "label": "a"} for shop, number in ids])
    stream.feed([{"shop": "s", "number": big, "x": 2, "label": "a"}, {"x": 1, "label": "a"}, {"x": 1, "label": "a"}])
    assert published[3]["id"] == f"s|{big + 1}"
    assert (stream.tables()["counts:x:a"], stream.metrics["repeats"]) == ({"1": 6, "2": 1}, 1)


def gaussian(a, b, x):
    stream = Stream(textbook({"x": {"likelihood": "gaussian"}}))
    stream.feed([{"x": value, "label": label} for label, values in (("a", a), ("b", b)) for value in values])
    return stream.posterior({"x": x})


@pytest.mark.parametrize(
    ("a", "b", "x", "winner"),
    [
        ([1, 1, 1], [4, 5, 6], 1, "a"),
        ([1, 1, 1], [4, 5, 6], 1.1, "a"),
        ([1, 1, 1], [4, 5, 6], 4, "b"),
        ([1], [9], 2, "a"),
        ([-1, 0, 1], [9, 10, 11], 30, "b"),
        ([-1, 0, 1], [9, 10, 11], 1e30, "b"),
        ([-1, 0, 1], [9, 10, 11], -1e99, "a"),
    ],
)
def test_awkward_gaussians(a, b, x, winner):
    assert gaussian(a, b, x)[winner] > 0.95


@pytest.mark.parametrize("a", [[1, 2, 4], [1, 1, 1]])
@pytest.mark.parametrize("change", [lambda x: x * 1e12, lambda x: x * 1e-12, lambda x: x + 1e9])
def test_scale_and_shift_change_nothing(a, change):
    moved = gaussian(map(change, a), map(change, [3, 5, 6]), change(2))
    assert moved == pytest.approx(gaussian(a, [3, 5, 6], 2), abs=1e-6)


def test_spellings_of_a_label_are_one_class():
    stream = Stream(textbook({"x": {"likelihood": "categorical"}}))
    stream.feed(
        [{"x": 1, "label": label} for label in (1, "1", 1.0, " 1 ", "Théft", "THE\u0301FT", True, "true", "", None)]
    )
    assert stream.tables()["classes"] == {"1": 4, "Théft": 2, "true": 2}


def test_no_prediction_until_two_classes_and_none_when_unsure():
    stream = Stream(textbook({"x": {"likelihood": "categorical"}}, output={"min_probability": 0.7}))
    published = stream.feed([*[{"x": 1, "label": "a"}] * 5, *[{"x": 2, "label": "b"}] * 5, {"x": 1}, {"x": None}])
    assert [(own["prediction"], own["posterior"]) for own in published[:6]] == [(None, {})] * 6
    assert [own["prediction"] for own in published[-2:]] == ["a", None]
    assert published[-1]["posterior"] == {"a": 0.5, "b": 0.5}


def mails(count, seed=0):
    return [(mail, {"label": label}) for mail, label in islice(streams.mails(random.Random(seed)), count)]


def accuracy(stream, labelled):
    return sum(own["prediction"] == own["label"] for own in stream.feed(labelled, learn=False)) / len(labelled)


@pytest.mark.parametrize("spam_first", [True, False])
def test_history_may_be_loaded_class_by_class(spam_first):
    mixed, ordered, history = Stream("spam"), Stream("spam"), mails(3000)
    mixed.feed(history)
    ordered.feed(sorted(history, key=lambda mail: mail[1]["label"], reverse=spam_first))
    assert accuracy(ordered, mails(1000, seed=1)) > accuracy(mixed, mails(1000, seed=1)) - 0.1


def test_near_error_counts_few_records_and_classes_counts_all():
    stream = Stream({"name": "test", "fields": {"text": {"likelihood": "multinomial"}}})
    stream.feed([{"text": " ".join(f"{label}{at}" for at in range(30)), "label": label} for label in "ab" * 500])
    tables = stream.tables()
    assert tables["classes"] == {"a": 500, "b": 500}
    assert 1 <= tables["counts:text:a"]["a0"] < 10


def test_a_free_text_label_column_is_stopped():
    stream = Stream(textbook({"x": {"likelihood": "categorical"}}))
    stream.feed([{"x": 1, "label": f"label {number}"} for number in range(3000)])
    assert (len(stream.kind.labels), len(stream.rejects)) == (250, 2750)
    assert "too many classes" in stream.rejects[0]


def test_memory_is_bounded_and_frequent_tokens_stay():
    stream = Stream(textbook({"text": {"likelihood": "multinomial"}}, limits={"cells": 5000}))
    for batch in range(20):
        noise = (" ".join(f"n{batch}x{number}x{at}" for at in range(50)) for number in range(200))
        stream.feed(
            [{"text": f"{label}word {text}", "label": label} for label, text in zip("ab" * 100, noise, strict=True)]
        )
    (table,) = stream.kind.count_tables
    assert table.cells <= 5000
    assert len(table.arrays.rows) < 30_000
    assert stream.tables()["counts:text:a"]["aword"] == 2000


CLEARED = textbook({"v": {"likelihood": "categorical", "max_cells": 100, "when_full": "clear"}})


def fed_while_saving(stream, values, copy):
    """Returns how many of the field's cells the checkpoints held."""
    cells = 0
    for start in range(0, len(values), 730):
        stream.feed([{"v": value, "label": "ab"[value % 2]} for value in values[start : start + 730]])
        copy.kind.merge(*(changes := stream.drained()))
        cells += sum(len(change.cells) for change in changes if change.table.startswith("counts:"))
    return cells


def test_a_full_field_is_cleared_and_little_of_it_is_ever_saved():
    stream, copy = Stream(CLEARED, SAVING), Stream(CLEARED)
    assert fed_while_saving(stream, range(7350), copy) < 1200
    newest = {
        f"counts:v:{label}": dict.fromkeys(map(str, range(7300 + at, 7350, 2)), 1) for at, label in enumerate("ab")
    }
    assert stream.tables("counts:") == copy.tables("counts:") == newest


def test_a_worker_that_does_not_lead_clears_only_what_it_has_not_saved():
    stream, copy = Stream(CLEARED, Role(saves=True, partitions=frozenset([1]))), Stream(CLEARED)
    assert fed_while_saving(stream, range(60), copy) == 60
    assert fed_while_saving(stream, range(7300), copy) == 0
    assert stream.tables("counts:") == copy.tables("counts:")
    assert sum(map(len, stream.tables("counts:").values())) == 60


def test_a_large_table_that_is_now_to_be_cleared_goes_in_small_checkpoints():
    large, stream, sizes = Stream(textbook({"v": {"likelihood": "categorical"}})), Stream(CLEARED, SAVING), [0]
    large.feed([{"v": value, "label": "a"} for value in range(50_000)])
    stream.kind.merge(*large.kind.dump())
    for _ in stream.engine.process(stream.messages([{"v": "new", "label": "a"}] * 3), Mode()):
        sizes.append(sum(len(change.cells) for change in stream.drained()))
    assert max(sizes) < limits.CHECKPOINT_CELLS
    assert stream.kind.count_tables[0].cells <= 100


def test_a_rejected_record_may_have_a_class_that_comes_later():
    stream = Stream(textbook({"size": {"likelihood": "gaussian"}}))
    good = [{"size": number, "label": f"c{number}"} for number in range(100)]
    predictions = stream.feed([{"size": "tall", "label": "c99"}, *good])
    assert ([own["label"] for own in predictions], len(stream.rejects)) == ([own["label"] for own in good], 1)


def test_no_checkpoint_is_too_large():
    stream = Stream(textbook({"text": {"likelihood": "multinomial"}}, limits={"cells": 100_000}), SAVING)
    sizes = []
    data = [{"text": " ".join(f"n{number}x{at}" for at in range(300)), "label": "a"} for number in range(600)]
    for _ in stream.engine.process(stream.messages(data), Mode()):
        if stream.kind.unsaved >= limits.FULL_CHECKPOINT_CELLS:
            sizes.append(sum(len(change.cells) for change in stream.drained()))
    assert len(sizes) > 9
    assert max(sizes) < limits.CHECKPOINT_CELLS + 200


@pytest.mark.parametrize(("half_life", "recovers"), [({"half_life": "100s"}, True), ({}, False)])
def test_a_half_life_follows_swapped_labels(half_life, recovers):
    chance, data = random.Random(0), []
    for number in range(2400):
        x = chance.choice("xy")
        data.append({"x": x, "at": 1_600_000_000 + number, "label": "ab"[(x == "x") == (number < 2000)]})
    config = textbook(
        {"x": {"likelihood": "categorical"}}, learning=half_life, input={"time": "at"} if half_life else {}
    )
    assert all(own["prediction"] == own["label"] for own in Stream(config).feed(data)[2300:]) == recovers


def test_forgetting_does_not_depend_on_the_order_of_arrival():
    config = textbook(FIELDS, input={"time": "at"}, learning={"half_life": "30s"})
    data, in_order, shuffled = list(records(200)), Stream(config), Stream(config)
    in_order.feed(data)
    shuffled.feed(random.Random(0).sample(data, len(data)))
    assert_same_tables(in_order.tables(), shuffled.tables())
    assert "in the future" in in_order.reason({"text": "x", "label": "a", "at": "2999-01-01"})


def test_a_running_posterior_counts_the_prior_once():
    stream = Stream(textbook({"ball": {"likelihood": "categorical", "alpha": 0}}, input={"sequence": "trial"}))
    urns = {"A": ["red"] * 14 + ["green"] * 6, "B": ["red"] * 3 + ["green"] * 7}
    stream.feed([{"ball": ball, "label": urn} for urn, balls in urns.items() for ball in balls])
    published = stream.feed([{"ball": "red", "trial": trial} for trial in "tutt"])
    odds = [own["running"]["A"] / own["running"]["B"] for own in published]
    assert odds == pytest.approx([2 * (7 / 3) ** draws for draws in (1, 1, 2, 3)])


def test_the_stalest_sequences_make_way():
    stream = Stream(
        textbook({"x": {"likelihood": "categorical"}}, input={"sequence": "who"}, limits={"sequences": 100})
    )
    for batch in range(10):
        stream.feed([{"x": 1, "who": f"{batch}-{number}", "label": "ab"[number % 2]} for number in range(60)])
    assert len(stream.kind.running.rows) <= 100
    assert "9-59" in stream.kind.running.rows
    assert not stream.rejects


def test_tenants_who_disagree_each_get_their_own_answer():
    newsletter = b"Subject: weekly garden news\n\n" + " ".join(f"garden{number} notes" for number in range(60)).encode()
    stream, shared = Stream("spam", input={"tenant": "mailbox"}), Stream("spam")
    reports = [
        (newsletter + b" %d" % issue, {"label": label, "mailbox": box})
        for issue in range(3)
        for box, label in (("one", "spam"), ("two", "ham"))
    ]
    for each in (stream, shared):
        each.feed([*mails(500), *reports])
    assert stream.posterior((newsletter, {"mailbox": "one"}))["spam"] > 0.8
    assert stream.posterior((newsletter, {"mailbox": "two"}))["ham"] > 0.8
    assert stream.posterior((newsletter, {"mailbox": "new"})) == stream.posterior(newsletter)
    assert stream.tables("counts:body") == shared.tables("counts:body")


def test_a_new_class_makes_no_table_for_each_pair_of_classes():
    stream = Stream(textbook({"x": {"likelihood": "categorical"}}, limits={"classes": 2000}), SAVING)
    stream.feed([{"x": 1, "label": f"c{number}"} for number in range(1999)], answer=False)
    stream.drained()
    tracemalloc.start()
    stream.checkpoints([{"x": 1, "label": "the last"}])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(stream.kind.labels), peak < 2000 * 2000) == (2000, True)


def test_many_fields_of_many_classes_need_few_checkpoints():
    fields = {f"f{number}": {"likelihood": "gaussian" if number % 2 else "categorical"} for number in range(60)}
    stream, chance = (
        Stream({"name": "test", "fields": fields, "learning": {"weights": "per-class"}}, SAVING),
        random.Random(0),
    )
    data = [{name: chance.randrange(9) for name in fields} | {"label": number % 200} for number in range(1000)]
    checkpoints = 0
    for _ in stream.engine.process(stream.messages(data), Mode()):
        if stream.kind.unsaved >= limits.FULL_CHECKPOINT_CELLS:
            checkpoints += bool(stream.drained())
    assert 0 < checkpoints < 30
