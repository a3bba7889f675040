import math
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayestream.errors import ConfigError
from support import language_laws as laws
from support.configs import TEXTBOOK
from support.offline import Stream, stream_of


def ngram(learning=TEXTBOOK, **field):
    return {"learning": learning, "fields": {"text": {"likelihood": "ngram", **field}}}


def made_up(size):
    rng = random.Random(size)
    texts = (" ".join(rng.choices("abcdefgh天地|", k=rng.randint(1, 9))) for _ in range(size))
    return [{"text": text, "label": rng.choice("xyz")} for text in texts]


def reference(learned, words, order, alpha, back_off):
    """The posterior, straight from the formulas."""
    vocabulary, scores = {word for text, _ in learned for word in text}, {}
    for label, records in Counter(label for _, label in learned).items():
        texts = [text for text, own in learned if own == label]
        grams = Counter(
            tuple(text[at : at + n]) for text in texts for n in range(1, order + 1) for at in range(len(text) - n + 1)
        )
        scores[label] = records
        for at, word in enumerate(words):
            if word in vocabulary:
                chance = (grams[word,] + alpha) / (sum(map(len, texts)) + alpha * len(vocabulary))
                for back in range(1, min(order, at + 1)):
                    history = tuple(words[at - back : at])
                    total = sum(times for gram, times in grams.items() if gram[:-1] == history)
                    chance = (grams[*history, word] + back_off * chance) / (total + back_off)
                scores[label] *= chance
    return {label: score / math.fsum(scores.values()) for label, score in scores.items()} if len(scores) > 1 else {}


@settings(deadline=None, max_examples=60)
@given(
    st.lists(st.tuples(st.lists(st.sampled_from("abé天地"), max_size=8), st.sampled_from("xyz")), min_size=1),
    st.integers(1, 4),
    st.floats(0.01, 5),
    st.floats(0.1, 50),
    st.sampled_from([("words", " "), ("characters", "")]),
)
def test_equals_the_reference(stream, order, alpha, back_off, spacing):
    model = stream_of("classifier", **ngram(order=order, alpha=alpha, back_off=back_off, split=spacing[0]))
    answers = model.outcomes([{"text": spacing[1].join(words), "label": label} for words, label in stream])
    for at, (answer, (words, _)) in enumerate(zip(answers, stream, strict=True)):
        assert answer["posterior"] == pytest.approx(reference(stream[:at], words, order, alpha, back_off))


@pytest.mark.parametrize("texts", [("武松打死了老虎", "老虎打死了武松"), ("dog bites man", "man bites dog")])
def test_the_shipped_config_tells_word_order(texts):
    model = Stream("word-order")
    model.outcomes([{"text": text, "label": label} for text, label in zip(texts, "xy", strict=True)])
    assert [model.predict({"text": text}) for text in texts] == ["x", "y"]


def test_works_beside_another_field():
    config = ngram()
    config["fields"]["place"] = {"likelihood": "categorical"}
    model = stream_of("classifier", **config)
    records = [("a b", "here", "x"), ("b a", "here", "y"), ("a b", "there", "z")]
    model.outcomes([{"text": text, "place": place, "label": label} for text, place, label in records])
    assert [model.predict({"text": text, "place": place}) for text, place, _ in records] == ["x", "y", "z"]


@pytest.mark.parametrize("train", ["always", "near-error"])
def test_a_correction_takes_the_record_back(train):
    corrected, direct = (stream_of("classifier", **ngram({"train": train}, order=3)) for _ in range(2))
    record = {"id": "r", "text": "a b new a b"}
    corrected.outcomes([*made_up(20), record | {"label": "x"}, record | {"label": "y"}])
    direct.outcomes([*made_up(20), record | {"label": "y"}])
    assert corrected.counts() == direct.counts()
    assert direct.counts()["given-counts:text:y"]["a b|new"] == 1


def test_another_order_is_no_repeat():
    model = stream_of("classifier", **ngram(order=1))
    model.outcomes([{"id": "r", "text": text, "label": "x"} for text in ("a b", "a b", "b a")])
    assert model.metrics["repeats"] == 1


def test_old_counts_fade():
    model = stream_of("classifier", input={"time": "at"}, **ngram(TEXTBOOK | {"half_life": "1d"}))
    days = [("2020-01-01", "a b", "x")] * 9 + [("2020-03-01", "a b", "y"), ("2020-03-01", "b a", "x")]
    model.outcomes([{"at": day, "text": text, "label": label} for day, text, label in days])
    assert model.predict({"at": "2020-03-01", "text": "a b"}) == "y"


def test_explanations_name_each_word_with_its_history():
    model = stream_of("classifier", **ngram())
    model.outcomes([{"text": "dog bites man", "label": "x"}, {"text": "man bites dog", "label": "y"}])
    (answer,) = model.outcomes([{"text": "dog bites man"}], learn=False, explain=True)
    steps, chances = answer["steps"][1:], answer["posterior"]
    assert {step["token"] for step in steps} == {"dog bites", "bites man"}
    assert sum(step["strength"] for step in steps) == pytest.approx(math.log(chances["x"] / chances["y"]))


@pytest.mark.parametrize("cells", [100_000, 60])
@pytest.mark.parametrize("law", [laws.check_batching, laws.check_copies])
def test_laws(law, cells):
    law("classifier", made_up(150), **ngram(order=3, symbols=True, max_cells=cells))


def test_bad_input():
    answers = stream_of("classifier", **ngram()).outcomes([{"text": {"a": 1}}, {"text": "a " * 50_000, "label": "x"}])
    assert "wrong type" in answers[0]["reason"] and answers[1]["label"] == "x"
    for field in ({"split": "none"}, {"ngrams": 2}, {"order": 0}):
        with pytest.raises(ConfigError):
            stream_of("classifier", **ngram(**field))
