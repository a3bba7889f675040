import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import language_tools as tools
from bayestream.measures import f1_of
from bayestream.models.languages.segmenter import TEXT_CHARACTERS
from language_tools import counts, engine_of, predict, run


def split(line):
    return {"text": line.replace(" ", ""), "label": line.split()}


def made_up(size, longest=12, characters="天地人大小上下1a|，"):
    rng = random.Random(size)
    lengths = (rng.randint(1, longest) for _ in range(size))
    return [split(" ".join("".join(rng.choices(characters, k=rng.randint(1, 3))) for _ in range(n))) for n in lengths]


GOOD = split("我司 可 办理")


def test_context_settles_an_ambiguous_split():
    engine = engine_of("segmenter")
    lines = ["他 从 马 上 下来", "我 马上 下来"]
    run(engine, list(map(split, lines * 3)))
    assert [predict(engine, split(line)) for line in lines] == [line.split() for line in lines]


def test_an_unseen_word_is_spelled_from_its_characters():
    engine = engine_of("segmenter")
    names = [first + last for first in "小老阿大" for last in "王李张刘陈"]
    run(engine, [split(f"我 和 {name} 去") for name in names[1:]])
    assert predict(engine, {"text": "我和小王去"}) == ["我", "和", "小王", "去"]


def test_widths_and_numbers_agree():
    wide, narrow = engine_of("segmenter"), engine_of("segmenter")
    run(wide, [split("１９９８年 ， ＧＤＰ 涨 ３．５％")] * 2)
    run(narrow, [split("2024年 , cpi 涨 12%")] * 2)
    assert counts(wide) == counts(narrow)
    assert predict(wide, {"text": "2001年,GDP涨10.25%"}) == ["2001年", ",", "GDP", "涨", "10.25%"]


def test_spaces_are_words_of_their_own():
    engine = engine_of("segmenter")
    run(engine, [GOOD])
    assert predict(engine, {"text": "我司 \n办理"}) == ["我司", " \n", "办理"]


def test_counts_are_readable_and_f1_is_by_word():
    engine = engine_of("segmenter")
    run(engine, [GOOD] * 2)
    assert counts(engine) == {
        "counts:words": {"我司": 2, "可": 2, "办理": 2},
        "counts:pairs": {"我司|可": 2, "可|办理": 2},
    }
    engine.kind.scorecard.metrics.totals.clear()
    run(engine, [split("我司 可办理")])
    assert f1_of(engine.kind.scorecard.metrics.totals) == pytest.approx(2 * 1 / (2 + 3))


@settings(deadline=None, max_examples=60)
@given(st.lists(st.text(st.sampled_from("天地1.·a |　") | st.characters(codec="utf-8"), min_size=1), min_size=1))
def test_the_words_always_join_to_the_text(words):
    record = {"text": "".join(words), "label": words}
    for answer in run(engine_of("segmenter"), [GOOD, record, record])[1:]:
        assert "".join(answer["prediction"]) == record["text"] and all(answer["prediction"])


@pytest.mark.parametrize("character", "a天𠀀")
def test_the_longest_text_is_split(character):
    text = character * TEXT_CHARACTERS
    answers = run(engine_of("segmenter"), [GOOD, {"text": text, "label": [text]}, {"text": text, "label": [*text]}])
    assert ["".join(answer["prediction"]) for answer in answers[1:]] == [text, text]


@pytest.mark.parametrize("cells", [100_000, 60])
@pytest.mark.parametrize("law", [tools.check_batching, tools.check_copies])
def test_laws(law, cells):
    law("segmenter", made_up(150), limits={"cells": cells})


def test_checkpoints_fit():
    tools.check_checkpoints_fit("segmenter", made_up(400, 150, [chr(0x4E00 + at) for at in range(100)]))


def test_modes():
    tools.check_modes("segmenter", GOOD)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"text": ["我"]}, "expected text"),
        ({"text": ""}, "is empty"),
        ({"text": "我司", "label": "我 司"}, "expected a list"),
        ({"text": "我司", "label": ["我司", ""]}, "not empty"),
        ({"text": "我司", "label": ["我", "们"]}, "do not join"),
        ({"text": "我" * (TEXT_CHARACTERS + 1)}, "too long"),
    ],
)
def test_bad_records(bad, reason):
    tools.check_rejected("segmenter", GOOD, bad, reason)


def test_reads_tagged_and_spaced_lines(tmp_path):
    (tmp_path / "a.txt").write_text("我司/n  可/v  办理/v\n" * 2, "utf-8")
    (tmp_path / "b.txt").write_text("我司 可　办理\n\n可办理\n", "utf-8")
    report = tools.held_out("segmenter", [tmp_path / "a.txt"], tmp_path / "b.txt")
    assert (report["records"], report["scored"], report["f1"]) == (2, 3, 1)


def test_chinese():
    report = tools.held_out("segmenter", [tools.data_path("peoples-daily.txt.xz")], tools.data_path("pku-gold.txt"))
    assert report["f1"] >= 0.94 and not report["rejected"]
