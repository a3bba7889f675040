"""What must not reach the counts or the log."""

import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayestream import Model
from bayestream.features.secrets import conceal, concealed
from support.configs import textbook
from support.offline import Stream

SHAPES = {
    "pay 4111111111111111.": "pay 0000000000000000.",
    "4111 1111 1111 1111 12/29": "0000 0000 0000 0000 12/29",
    "in 2024 5555-5555-5555-4444": "in 2024 0000-0000-0000-0000",
    "3782\u00a0822463\u00a010005": "0000\u00a0000000\u00a000000",
    "2223003122003222": "0000000000000000",
    "４１１１１１１１１１１１１１１１": "0000000000000000",
    "see https://ann:hunter2@example.org/a": "see https://ann:password@example.org/a",
    "smtp://ann@example.org:hunter2@host": "smtp://ann@example.org:password@host",
    "redis://:p@ss@host": "redis://:password@host",
    "/login?user=ann&Password=hunter2&x=1": "/login?user=ann&Password=password&x=1",
    "Authorization: Bearer eyJhbGciOi.J9.abc": "Authorization: Bearer credentials",
    "proxy-authorization:Basic YW5uOnB3": "proxy-authorization:Basic credentials",
    'Authorization: Digest username="ann b", response="6629fae4" ok': "Authorization: Digest credentials ok",
    "AUTHORIZATION: SSWS 00abcdefgh": "AUTHORIZATION:  credentials",
    "Bearer mF_9.B5f-4.1JqM": "Bearer credentials",
    "Basic YW5uOnB3": "Basic credentials",
    "Authorization: Bearer\r\n eyJhbGciOi.J9.abc": "Authorization: Bearer credentials",
    "Authorization:\tBasic\nYW5uOnB3": "Authorization:\tBasic credentials",
    r"{\"Authorization\":\"Basic YW5uOnB3\"}": r"{\"Authorization\":\"Basic credentials",
    '{"Authorization": ["Basic YW5uOnB3"]}': '{"Authorization": ["Basic credentials',
    "h['Authorization'] = 'Token abc'": "h['Authorization'] = 'Token credentials",
    "'Authorization' => 'Basic YW5uOnB3'": "'Authorization' => 'Basic credentials",
}
HARMLESS = [
    "4111111111111112",
    "<20020822123456.12345@example.org>",
    "37.4111111111111111",
    "call 0800 1234 5678 9012",
    "http://example.org:8080/a@b",
    "Prior authorization: required before surgery",
    "the bearer of bad news",
    "Basic membership",
]


@pytest.mark.parametrize("text", [*SHAPES, *HARMLESS])
def test_shapes(text):
    assert concealed(["plain", text]) == ["plain", SHAPES.get(text, text)]


@settings(max_examples=1000)
@given(
    st.lists(
        st.sampled_from([*SHAPES, "4111", "1111", "5", " ", " - ", ".", "\n", "://", ":", "@", "é", "?pwd=", "a"]),
        max_size=9,
    )
)
def test_the_kernel_passes_over_no_text_that_the_patterns_would_change(pieces):
    assert concealed(["".join(pieces)]) == [conceal("".join(pieces))]


SECRETS = ("4111", "1111", "hunter2", "s3cr3tt0k3n")
TEXT = "card 4111 1111 1111 1111 at https://ann:hunter2@example.org with Authorization: Bearer s3cr3tt0k3n"
FIELDS = {
    **{name: {"column": "text", "likelihood": name} for name in ("multinomial", "ngram", "categorical")},
    "list": {"likelihood": "bernoulli"},
    "number": {"likelihood": "categorical", "given": ["categorical"]},
}
RECORD = {"text": TEXT, "list": ["4111111111111111", "ftp://a:hunter2@b"], "number": 4111111111111111}
MAIL = f"Authorization: Token s3cr3tt0k3n\nContent-Type: text/html\n\n{TEXT} <a href='http://a:hunter2@b'>".encode()


@pytest.mark.parametrize(
    ("config", "record"),
    [
        (textbook(FIELDS), RECORD | {"label": "a"}),
        ("spam", (MAIL, {"label": "spam"})),
        ("spam", (MAIL.replace(b"//a:", b"//" + b"a" * 92 + b":"), {"label": "spam"})),
        ("tagger", {"words": RECORD["list"], "label": ["A", "B"]}),
        ("tagger", {"words": TEXT.split(), "label": ["A"] * len(TEXT.split())}),
    ],
    ids=["columns", "mail", "long link", "tagger", "tagger over words"],
)
def test_no_table_holds_a_secret(config, record):
    stream = Stream(config)
    stream.feed([record])
    stored = repr(stream.tables(""))
    assert ([secret for secret in SECRETS if secret in stored], "0000" in stored, "password" in stored) == (
        [],
        True,
        True,
    )


@pytest.mark.parametrize(
    ("model", "record"),
    [
        ("speller", {"text": TEXT.replace("hunter2", "hunterzz")}),
        ("speller", {"word": "4111111111111111", "label": "4111111111111111"}),
        ("segmenter", {"text": "卡4111111111111111", "label": ["卡", "4111111111111111"]}),
        ("word-order", {"text": TEXT, "label": "a"}),
    ],
)
def test_no_language_model_holds_a_secret(model, record):
    stream = Stream(model)
    stream.feed([record])
    stored = repr(stream.tables(""))
    assert ([secret for secret in (*SECRETS, "hunterzz") if secret in stored], "'records': 1" in stored) == ([], True)


def test_a_shape_is_evidence_for_one_record_at_a_time_too():
    model = Model(textbook({"number": {"likelihood": "categorical"}}))
    for number, label in [("1", "a"), ("2", "b"), ("4111111111111111", "b"), ("3", "a")]:
        model.learn_one({"number": number}, label)
    assert model.predict_one({"number": "5555555555554444"}) == "b"


def test_tenants_named_like_cards_stay_apart():
    stream = Stream(textbook({"x": {"likelihood": "categorical"}}, input={"tenant": "who"}))
    stream.feed([{"x": 1, "who": who, "label": "a"} for who in ("4111111111111111", "5555555555554444")])
    assert len(stream.tables()["counts:tenant:a"]) == 2


def test_a_date_is_never_quoted_in_a_warning():
    stream = Stream(textbook({"hour": {"column": "at", "part": "hour", "likelihood": "categorical"}}))
    with warnings.catch_warnings(action="error"):
        stream.feed([{"at": "Mar 15, 2014 13:05 SMITH", "label": "a"}])
    assert stream.tables()["counts:hour:a"] == {"13": 1}
