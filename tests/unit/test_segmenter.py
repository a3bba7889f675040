import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayestream.models.languages.segmenter.kind import TEXT_CHARACTERS
from bayestream.models.metrics import f1_of
from support import language_laws as laws
from support.offline import held_out, stream_of


def split(line):
    return {"text": line.replace(" ", ""), "label": line.split()}


def made_up(size, longest=12, characters="天地人大小上下1a|，"):
    rng = random.Random(size)
    lengths = (rng.randint(1, longest) for _ in range(size))
    return [split(" ".join("".join(rng.choices(characters, k=rng.randint(1, 3))) for _ in range(n))) for n in lengths]


GOOD = split("我司 可 办理")


def test_context_settles_an_ambiguous_split():
    stream = stream_of("segmenter")
    lines = ["他 从 马 上 下来", "我 马上 下来"]
    stream.outcomes(list(map(split, lines * 3)))
    assert [stream.predict(split(line)) for line in lines] == [line.split() for line in lines]


def test_an_unseen_word_is_spelled_from_its_characters():
    stream = stream_of("segmenter")
    names = [first + last for first in "小老阿大" for last in "王李张刘陈"]
    stream.outcomes([split(f"我 和 {name} 去") for name in names[1:]])
    assert stream.predict({"text": "我和小王去"}) == ["我", "和", "小王", "去"]


def test_widths_and_numbers_agree():
    wide, narrow = stream_of("segmenter"), stream_of("segmenter")
    wide.outcomes([split("１９９８年 ， ＧＤＰ 涨 ３．５％")] * 2)
    narrow.outcomes([split("2024年 , cpi 涨 12%")] * 2)
    assert wide.counts() == narrow.counts()
    assert wide.predict({"text": "2001年,GDP涨10.25%"}) == ["2001年", ",", "GDP", "涨", "10.25%"]


def test_spaces_are_words_of_their_own():
    stream = stream_of("segmenter")
    stream.outcomes([GOOD])
    assert stream.predict({"text": "我司 \n办理"}) == ["我司", " \n", "办理"]


def test_counts_are_readable_and_f1_is_by_word():
    stream = stream_of("segmenter")
    stream.outcomes([GOOD] * 2)
    assert stream.counts() == {
        "counts:words": {"我司": 2, "可": 2, "办理": 2},
        "counts:pairs": {"我司|可": 2, "可|办理": 2},
    }
    stream.metrics.clear()
    stream.outcomes([split("我司 可办理")])
    assert f1_of(stream.metrics) == pytest.approx(2 * 1 / (2 + 3))


@settings(deadline=None, max_examples=60)
@given(st.lists(st.text(st.sampled_from("天地1.·a |　") | st.characters(codec="utf-8"), min_size=1), min_size=1))
def test_the_words_always_join_to_the_text(words):
    record = {"text": "".join(words), "label": words}
    for answer in stream_of("segmenter").outcomes([GOOD, record, record])[1:]:
        assert "".join(answer["prediction"]) == record["text"] and all(answer["prediction"])


@pytest.mark.parametrize("character", "a天𠀀")
def test_the_longest_text_is_split(character):
    text = character * TEXT_CHARACTERS
    answers = stream_of("segmenter").outcomes([GOOD, {"text": text, "label": [text]}, {"text": text, "label": [*text]}])
    assert ["".join(answer["prediction"]) for answer in answers[1:]] == [text, text]


@pytest.mark.parametrize("cells", [100_000, 60])
@pytest.mark.parametrize("law", [laws.check_batching, laws.check_copies])
def test_laws(law, cells):
    law("segmenter", made_up(150), limits={"cells": cells})


def test_checkpoints_fit():
    laws.check_checkpoints_fit("segmenter", made_up(400, 150, [chr(0x4E00 + at) for at in range(100)]))


def test_modes():
    laws.check_modes("segmenter", GOOD)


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
    laws.check_rejected("segmenter", GOOD, bad, reason)


def test_reads_tagged_and_spaced_lines(tmp_path):
    (tmp_path / "a.txt").write_text("我司/n  可/v  办理/v\n" * 2, "utf-8")
    (tmp_path / "b.txt").write_text("我司 可　办理\n\n可办理\n", "utf-8")
    report = held_out("segmenter", [tmp_path / "a.txt"], tmp_path / "b.txt")
    assert (report["records"], report["scored"], report["f1"]) == (2, 3, 1)
