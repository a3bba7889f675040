import pytest

from support.offline import Stream


def test_belief_never_sticks():
    published = Stream("urn").feed([{"ball": ball} for ball in ["red"] * 5000 + ["green"] * 5000])
    assert published[4999]["posterior"]["A"] == 1
    assert published[-1]["posterior"]["A"] == pytest.approx(0.5, abs=1e-6)


def test_an_unknown_or_impossible_outcome_changes_nothing():
    hypotheses = {"A": {"outcomes": {"red": 0.5, "blue": 0.5}}, "B": {"outcomes": {"red": 0.2, "green": 0.8}}}
    stream = Stream({"name": "test", "kind": "hypotheses", "hypotheses": hypotheses})
    published = stream.feed([{"outcome": outcome} for outcome in ("blue", "green", "pink", None, "red")])
    assert [own["posterior"] for own in published] == [{"A": 1, "B": 0}] * 2
    assert ["impossible" in stream.rejects[0], "unknown outcome 'pink'" in stream.rejects[1]] == [True, True]
    assert stream.tables("outcomes") == {"outcomes": {"blue": 1, "red": 1}}


def test_one_off_trials_make_way_for_new_ones():
    stream = Stream("urn", limits={"sequences": 100})
    for batch in range(5):
        stream.feed([{"ball": "red", "trial": f"{batch}-{number}"} for number in range(90)])
    published = stream.feed([{"ball": "red", "trial": "new"}] * 2)
    assert (published[-1]["posterior"]["A"], stream.rejects) == (pytest.approx(0.844828, abs=1e-6), [])
    assert len(stream.kind.running.rows) <= 100
