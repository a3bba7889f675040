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


def test_past_the_limit_new_sequences_are_rejected():
    stream = Stream("urn", limits={"sequences": 2})
    assert len(stream.feed([{"ball": "red", "trial": trial} for trial in "abcab"])) == 4
    assert stream.rejects == ["too many live sequences: limits.sequences is 2"]
