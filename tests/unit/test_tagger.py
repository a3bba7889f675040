import itertools
import random

import numpy as np
import pytest

from bayestream.errors import ConfigError
from bayestream.files.configs import load_config
from bayestream.models.languages.tagger.kind import SENTENCE_WORDS
from bayestream.models.languages.tagger.trellis import LEAD, Trellis, advance, finish
from support import language_laws as laws
from support.offline import held_out, stream_of


def sentence(line):
    words, tags = zip(*(pair.split("/") for pair in line.split()), strict=True)
    return {"words": list(words), "label": list(tags)}


def made_up(size, longest=12, letters=3):
    rng = random.Random(size)
    lengths = (rng.randint(1, longest) for _ in range(size))
    sentences = [["".join(rng.choices("abcDé中1|", k=rng.randint(1, letters))) for _ in range(n)] for n in lengths]
    return [
        {"words": words, "label": [rng.choice(["ZYXWVUTS"[ord(word[-1]) % 8], "N"]) for word in words]}
        for words in sentences
    ]


GOOD = sentence("I/PRON run/VERB")


def test_context_settles_an_ambiguous_word():
    stream = stream_of("tagger")
    stream.outcomes([GOOD, sentence("a/DET run/NOUN"), sentence("the/DET dog/NOUN"), sentence("we/PRON eat/VERB")] * 3)
    assert stream.predict({"words": ["the", "run"]}) == ["DET", "NOUN"]
    assert stream.predict({"words": ["we", "run"]}) == ["PRON", "VERB"]


def test_the_tag_two_back_matters():
    stream = stream_of("tagger")
    stream.outcomes([sentence("a/A x/X y/P"), sentence("b/B x/X y/Q")] * 5)
    assert [stream.predict({"words": [first, "x", "y"]})[2] for first in "ab"] == ["P", "Q"]


def test_suffix_and_shape_tag_unseen_words():
    stream = stream_of("tagger")
    known = "slowly/ADV badly/ADV oddly/ADV walking/VERB eating/VERB going/VERB Paris/NAME Oslo/NAME 12/NUM 7/NUM"
    stream.outcomes(list(map(sentence, [*known.split(), "Rome/NAME", "80/NUM"])))
    guesses = [stream.predict({"words": [word]}) for word in ("quickly", "jumping", "Lima", "345")]
    assert guesses == [["ADV"], ["VERB"], ["NAME"], ["NUM"]]


def test_counts_are_readable_and_metrics_are_by_word():
    stream = stream_of("tagger")
    first, second = stream.outcomes([GOOD, GOOD])
    assert (first["prediction"], first["posterior"]) == (None, [])
    assert second["prediction"] == second["label"] and all(0.5 < chance <= 1 for chance in second["posterior"])
    assert stream.counts() == {
        "counts:words:PRON": {"I": 2},
        "counts:words:VERB": {"run": 2},
        "counts:transitions:PRON": {"(start)": 2, "(start)|(start)": 2},
        "counts:transitions:VERB": {"PRON": 2, "(start)|PRON": 2},
        "counts:before:PRON": {"run|VERB": 2},
        "counts:after:VERB": {"i|PRON": 2},
    }
    metrics = stream.metrics
    assert (metrics["scored"], metrics["errors"], stream.kind.classes.counts.tolist()) == (4, 2, [2, 2])


@pytest.mark.parametrize("seed", range(10))
def test_decoding_equals_trying_every_path(seed):
    rng, words = np.random.default_rng(seed), 1 + seed % 5
    trellis = Trellis.of_length(words)
    trellis.sizes[LEAD:], trellis.weights[:] = rng.integers(1, 4, words), rng.random(trellis.weights.shape)
    for i in range(LEAD, words + LEAD):
        advance(trellis, i)
    finish(trellis, words + LEAD)
    paths = {
        path: np.prod([trellis.weights[i, *path[i - 2 : i + 1]] for i in range(LEAD, len(path))])
        for path in itertools.product(*map(range, trellis.sizes))
    }
    assert tuple(trellis.path) == max(paths, key=paths.get)
    for i in range(LEAD, words + LEAD):
        share = sum(weight for path, weight in paths.items() if path[i] == 0) / sum(paths.values())
        assert trellis.marginals[i, 0] == pytest.approx(share)


def test_the_longest_sentence_and_word_are_tagged():
    stream = stream_of("tagger")
    stream.outcomes([*made_up(50), {"words": ["İ" * 70_000], "label": ["N"]}])
    (answer,) = stream.outcomes([{"words": ["unseen"] * SENTENCE_WORDS}])
    assert len(answer["prediction"]) == SENTENCE_WORDS and all(0 < chance <= 1 for chance in answer["posterior"])


@pytest.mark.parametrize("cells", [100_000, 60])
@pytest.mark.parametrize("law", [laws.check_batching, laws.check_copies])
def test_laws(law, cells):
    law("tagger", made_up(150), limits={"cells": cells})


def test_checkpoints_fit():
    laws.check_checkpoints_fit("tagger", made_up(400, longest=100, letters=6))


def test_modes():
    laws.check_modes("tagger", GOOD)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"words": "I run"}, "expected a list"),
        ({"words": ["I", 1]}, "must be a string"),
        ({"words": ["I", ""]}, "not empty"),
        ({"words": []}, "is empty"),
        ({"text": "I run"}, "none of the configured columns"),
        ({"words": ["I"], "label": "PRON"}, "expected a list"),
        ({"words": ["I"], "label": ["PRON", "NEW"]}, "2 tags for 1 words"),
        ({"words": ["I"], "label": ["x" * 300]}, "too long"),
        ({"words": ["a"] * (SENTENCE_WORDS + 1)}, "too long"),
        ({"words": ["a"] * 300, "label": list(map(str, range(300)))}, "too many tags"),
    ],
)
def test_bad_records(bad, reason):
    laws.check_rejected("tagger", GOOD, bad, reason)


def test_a_replayed_record_passes_the_limit_on_tags():
    stream = stream_of("tagger", limits={"classes": 2})
    stream.outcomes([sentence("a/A b/B c/C")], accepted=True)
    assert stream.predict({"words": ["c"]}) == ["C"]


def test_only_listed_tags_are_taken():
    stream = stream_of("tagger", input={"labels": ["PRON", "VERB"]})
    assert "'DET' is not one of" in stream.outcomes([GOOD, sentence("a/DET")])[1]["reason"]


@pytest.mark.parametrize("settings", [{"input": {"format": "text"}}, {"input": {"tenant": "t"}}, {"fields": {}}])
def test_settings_that_do_not_apply_are_errors(settings):
    with pytest.raises(ConfigError):
        load_config({"name": "t", "kind": "tagger", **settings})


def test_reads_conllu_and_tagged_lines(tmp_path):
    rows = [("1-2", "I'm", "_"), ("1", "I", "PRON"), ("2", "1/2", "NUM")]
    lines = ["\t".join([number, word, "_", tag, *"______"]) for number, word, tag in rows]
    (tmp_path / "a.conllu").write_text("\n".join(["# a comment", *lines]))
    (tmp_path / "b.txt").write_text("[I/PRON  1/2/NUM]nt\n")
    report = held_out("tagger", [tmp_path / "a.conllu"], tmp_path / "b.txt")
    assert (report["scored"], report["accuracy"]) == (2, 1)
