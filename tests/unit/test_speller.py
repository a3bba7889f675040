import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayestream.models.languages.speller import edits
from bayestream.models.languages.speller.edits import WORD_CHARACTERS
from support import language_laws as laws
from support.offline import held_out, stream_of

GOOD = {"word": "speling", "label": "spelling"}


def knowing(text):
    stream = stream_of("speller")
    assert stream.outcomes([{"text": text}]) == []
    return stream


def made_up(size, letters="abcdé中"):
    rng, records = random.Random(size), []
    for _ in range(size):
        word = "".join(rng.choices(letters, k=rng.randint(3, 9)))
        at = rng.randrange(len(word))
        typo = word[:at] + rng.choice(["", *letters]) + word[at + rng.randint(0, 1) :]
        records += [rng.choice([{"word": word, "count": rng.randint(1, 3)}, {"text": word}])]
        records += [{"word": typo, "label": word}]
    return records


@pytest.mark.parametrize("typo", ["speling", "spellling", "spalling", "psleling", "elling", "spelingss"])
def test_each_kind_of_edit_is_corrected(typo):
    assert knowing("spelling and other words").predict({"word": typo}) == "spelling"


@settings(deadline=None)
@given(st.text("abc", min_size=1, max_size=6), st.text("abc", min_size=1, max_size=6))
def test_the_quick_distance_agrees_with_the_alignment(meant, typed):
    kind, places = stream_of("speller").kind, np.empty(edits.PLACES, np.int64)
    meant, typed = (np.array([*map(ord, f"^{word}$")]) for word in (meant, typed))
    edits.mark_places(typed, places)
    quick = edits.least_edits(meant, typed, places)
    aligned = edits.align(edits.Editor.over(kind.edits.arrays, kind.chances.arrays), meant, typed, edits.MOST_EDITS)
    assert aligned == (quick if quick <= edits.MOST_EDITS else -1)


def test_the_commoner_word_wins_until_corrections_say_otherwise():
    stream = knowing("cat cat cat cut")
    (answer,) = stream.outcomes([{"word": "cyt"}])
    assert [*answer["posterior"]] == ["cat", "cut"] and sum(answer["posterior"].values()) == pytest.approx(1)
    stream.outcomes([{"word": word.replace("u", "y"), "label": word} for word in ("jump", "lunch", "must")])
    assert stream.predict({"word": "cyt"}) == "cut"


def test_a_new_word_is_a_candidate_at_once():
    records = [{"word": "kafak"}, {"word": "kafka", "count": "1"}, {"word": "kafak"}]
    before, after = knowing("other words").outcomes(records)
    assert (before["prediction"], before["posterior"], after["prediction"]) == ("kafak", {}, "kafka")


@pytest.mark.parametrize("word", ["thew", "Thew", "tHeW", "1234", "don’t", "naïve"])
def test_a_correct_word_is_left_alone(word):
    stream = knowing("the " * 1000 + "Thew, don't nai\u0308ve")
    assert stream.outcomes([{"word": word}])[0]["posterior"] == {word: 1}


def test_case_is_kept():
    stream = knowing("élan москва")
    assert [stream.predict({"word": word}) for word in ("Elan", "ELAN", "Масква")] == ["Élan", "ÉLAN", "Москва"]


def test_counts_are_readable():
    stream = stream_of("speller")
    stream.outcomes([{"word": "teh", "label": "the", "count": 2}])
    tables = stream.counts()
    assert tables["counts:words"] == {"the": 2}
    assert tables["counts:edits"] == {"[he>eh]": 2, "t[he>eh]": 2, "[he>eh]$": 2, "t[he>eh]$": 2}
    assert tables["counts:chances"]["[he]"] == 2


def test_a_pruned_word_is_no_candidate():
    stream = stream_of("speller", limits={"cells": 10})
    stream.outcomes([{"word": "rarity", "count": 1}])
    assert stream.predict({"word": "rarety"}) == "rarity"
    stream.outcomes([{"word": letter * 8, "count": ord(letter)} for letter in "abcdefghijklmnopqrstuvwxyz"])
    assert [stream.predict({"word": word}) for word in ("rarety", "zzzzzzzq")] == ["rarety", "zzzzzzzz"]


@pytest.mark.parametrize("letter", "aİ𠀀")
def test_the_longest_word_is_corrected(letter):
    word = letter * WORD_CHARACTERS
    answers = stream_of("speller").outcomes([{"word": "x" + word[1:], "label": word}] * 2)
    assert answers[1]["posterior"] == {word.lower(): 1}


@pytest.mark.parametrize("cells", [100_000, 40])
@pytest.mark.parametrize("law", [laws.check_batching, laws.check_copies])
def test_laws(law, cells):
    law("speller", made_up(150), limits={"cells": cells})


def test_checkpoints_fit():
    laws.check_checkpoints_fit("speller", made_up(2500, "abcdefghijklmnopqrstuvwxyz"))


def test_modes():
    laws.check_modes("speller", GOOD)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"word": 7}, "expected text"),
        ({"word": " "}, "is empty"),
        ({"text": "a b", "label": "c"}, "is empty"),
        ({"word": "a", "label": ["b"]}, "expected text"),
        ({"word": "a", "count": -1}, "above zero"),
        ({"word": "a", "count": "many"}, "expected a number"),
        ({"word": "a" * (WORD_CHARACTERS + 1)}, "too long"),
        ({"text": " ".join(chr(0x4E00 + at) for at in range(10_001))}, "different words"),
    ],
)
def test_bad_records(bad, reason):
    laws.check_rejected("speller", GOOD, bad, reason)


def test_reads_counts_text_and_corrections(tmp_path):
    files = {
        "a.csv": "word,count\nhouse,5\n",
        "b.txt": "A garden.\n",
        "c.csv": "typed,meant\nhous,house\ngardn,garden\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    report = held_out("speller", [tmp_path / "a.csv", tmp_path / "b.txt"], tmp_path / "c.csv")
    assert (report["scored"], report["accuracy"]) == (2, 1)
