"""What is read of a mail."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayestream.features.disguises import plain, plain_texts
from support.offline import Stream


def read_mail(mail):
    stream = Stream("spam")
    records = stream.engine.decode(stream.messages([mail]))
    return records.columns["headers"][0], records.columns["body"][0].strip(), records.problems


MAIL_PIECES = [
    b"Subject: ",
    b"Content-Type: ",
    b"multipart/mixed; boundary=b",
    b"text/html; charset=",
    b"utf-16",
    b"\n",
    b"\r\n",
    b" ",
    b"--b",
    b"=?",
    b"?B?",
    b"\xff\xa1",
    b"x" * 1100,
    b"Content-Transfer-Encoding: base64",
    b"From ",
]


@given(st.lists(st.sampled_from(MAIL_PIECES) | st.binary(max_size=5), max_size=30).map(b"".join))
def test_any_mail_is_read(mail):
    headers, _, problems = read_mail(mail)
    assert all("not a mail" in problem for problem in problems.values())
    assert all(":" in line for line in headers.split("\n")[1:])


CHINESE = "来深圳一段时间了"


@pytest.mark.parametrize(
    ("mail", "body"),
    [
        (b"URGENT: call now", "URGENT: call now"),
        (b"\xef\xbb\xbfFrom a@b Mon Jan  1 00:00:00 2001\r\nTo: a\r\n\r\nhello", "hello"),
        (b"Subject: no blank line\nhello there", "hello there"),
        (b"To: a\n\n" + CHINESE.encode("gbk"), CHINESE),
        (b"To: a\n\n" + "für".encode("cp1252"), "für"),
        (b"To: a\n\n" + "für".encode(), "für"),
        (b"Content-Type: text/plain; charset=GB2312\n\n" + "镕".encode("gb18030"), "镕"),
        (b"Content-Type: text/plain; charset=iso-2022-jp\n\n" + "すし".encode("iso2022_jp"), "すし"),
        (b"Content-Type: text/plain; charset=zlib\n\nplain", "plain"),
        (b"Content-Type: multipart/mixed; boundary*0*=''a%20; boundary*1=b\n\n--a b\n\nhi\n--a b--", "hi"),
        (b"Content-Type: multipart/digest; boundary=b\n\n--b\n\nTo: a\n\nhi\n--b--", "hi"),
        (b"Content-Type: multipart/mixed; boundary=never\n\nhello", "hello"),
        (b"To: a\nContent-Transfer-Encoding: base64\n\nnot base64, at all!", "not base64, at all!"),
        (b"To: a\nContent-Transfer-Encoding: base64\n\n" + base64.encodebytes(b"a" * 90_000), "a" * 90_000),
        (b"To: a\nContent-Transfer-Encoding: quoted-printable\n\nfr=\nee =3D", "free ="),
        (
            b"Content-Type: text/html\n\n<style>%b</style>"
            b"<body>f<b>r</b>e<!-- -->e<p>&amp; <a href='http://x.example/y'>z</a>" % (b"p{} " * 9000),
            "free & z\n://x.example/y",
        ),
        (
            b'Content-Type: multipart/mixed; boundary=b\n\n--b\nContent-Type: image/png; name="a.png"\n\nxx\n--b--\n',
            "image/png a.png",
        ),
        (
            b"Content-Type: multipart/alternative; boundary=b\n\n"
            b"--b\n\ndecoy\n--b\nContent-Type: text/html\n\nshown\n--b--\n",
            "shown",
        ),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_mail_bodies(mail, body):
    assert read_mail(mail)[1] == body


def test_verdicts_and_flags_are_not_learned_and_late_headers_are():
    head = b"DKIM-Signature: %b\nX-Spam-Flag: YES\nStatus: RO\nX-Gmail-Labels: Spam\n" % (b"x" * 9000)
    headers, _, _ = read_mail(head + b"Subject: [SPAM] =?utf-8?B?w6k=?=\n folded\n\nbody")
    assert headers == f"\ndkim-signature:{'x' * 200}\nsubject:é folded"


def test_a_very_long_line_after_a_short_one_is_read():
    assert read_mail(b"Content-Type: text/plain\n\nhi\n" + b"cash " * 5000)[1].startswith("hi\ncash cash")


def test_mime_nested_too_deep_is_rejected():
    mail = b"".join(b"Content-Type: multipart/mixed; boundary=b%dx\n\n--b%dx\n" % (at, at) for at in range(100))
    mail += b"\ntext\n" + b"".join(b"--b%dx--\n" % at for at in reversed(range(100)))
    assert "too deep" in read_mail(mail)[2][0]


def test_a_very_short_mail_or_a_bare_attachment_can_be_learned():
    attachment = b'Content-Type: application/zip; name="invoice.zip"\n\nUEsDBA=='
    stream = Stream("spam")
    stream.feed([(b"ok", {"label": "ham"}), (attachment, {"label": "SPAM"})] * 3)
    assert [own["prediction"] for own in stream.feed([b"ok", attachment])] == ["ham", "spam"]
    assert "not one of ham, spam" in stream.reason((b"ok", {"label": "junk"}))


WORDS = "claim your lottery prize today winner cash bonus casino jackpot voucher pills"
ENCODED = base64.encodebytes(WORDS.encode())


def mixed(*parts):
    return b"Content-Type: multipart/mixed; boundary=b\n\n" + b"".join(b"--b\n%b\n" % own for own in parts) + b"--b--\n"


@pytest.mark.parametrize(
    ("encoding", "body"),
    [
        (b"base64", ENCODED + b"\n-- \nList info: https://lists.example.org/\n"),
        (b"base64", base64.encodebytes(WORDS.encode() + b" ") + b"_______\nA list\n"),
        (b"base64", base64.encodebytes(WORDS.encode() + b" ") + b"To leave this list, write to us\n"),
        (b"base64", ENCODED.replace(b"=", b"")),
        (b"base64", ENCODED[:9] + b"!" + ENCODED[9:40] + b" " + ENCODED[40:]),
        (b"base64", ENCODED.replace(b"\n", b" \r\n ")),
        (b"base64", b"".join(base64.encodebytes(word.encode() + b" ") for word in WORDS.split())),
        (b"BASE64 ", ENCODED),
        (b' "base64"; x=y', ENCODED),
        (b"Quoted-Printable ", WORDS.encode().replace(b"lott", b"lo= \r\n=74t")),
    ],
)
def test_damaged_encodings(encoding, body):
    part = b"Content-Transfer-Encoding:%b\n\n%b" % (encoding, body)
    for mail in (b"To: a\n" + part, mixed(b"Content-Transfer-Encoding: base64\n\nA", part)):
        assert read_mail(mail)[1].startswith(WORDS)


TEXTS = {
    "windows-874": ("cp874", "ยินดีด้วยคุณถูกรางวัลเงินสด"),
    "iso-8859-8-i": ("cp1255", "זכית בפרס כסף גדול היום"),
    "x-sjis": ("cp932", "当選おめでとう賞金をお受け取りください"),
    "cseucpkdfmtjapanese": ("euc_jp", "当選おめでとう賞金をお受け取りください"),
    "csiso2022jp": ("iso2022_jp", "当選おめでとう"),
    "x-cp1251": ("cp1251", "выиграйте денежный приз сегодня"),
    "koi": ("koi8_r", "выиграйте денежный приз сегодня"),
    "ks_c_5601-1987": ("cp949", "축하합니다 상금을 받으세요"),
    "x-gbk": ("gbk", "本公司有发票可以优惠代开"),
}


@pytest.mark.parametrize("label", TEXTS)
@pytest.mark.parametrize(
    "form",
    [
        "Content-Type: text/plain; charset={label}\nSubject: {text}\n\n{text}",
        "Content-Type: text/html\nSubject: {text}\n\n<meta charset='{label}'>{text}",
        "Content-Type: text/plain; charset=us-ascii\nSubject: {text}\n\n{text}",
        "Subject: =?{label}?B?{encoded}?=\n\n{text}",
    ],
)
def test_charsets(label, form):
    codec, text = TEXTS[label]
    mail = form.format(label=label, text=text, encoded=base64.b64encode(text.encode(codec)).decode())
    headers, body, _ = read_mail(mail.encode(codec))
    assert (headers.rpartition("subject:")[2], body) == (text, text)


@pytest.mark.parametrize("ending", [b"\r\n", b"\r", b"\r\r\n"])
def test_any_line_ending(ending):
    mail = b">From a@b Mon Jan  1 00:00:00 2001\nSubject: hi\n" + mixed(
        b"Content-Transfer-Encoding: base64\n\n" + ENCODED
    )
    assert read_mail(mail.replace(b"\n", ending)) == read_mail(mail)
    assert read_mail(mail)[1] == WORDS


@pytest.mark.parametrize("padding", [" \n", "\u200c\xa0", "\u034f \u2007\xad", "\u2800", "\u3164", ". ", "-"])
@pytest.mark.parametrize("size", [3000, 1_000_000])
def test_padding_pushes_nothing_out(padding, size):
    body = read_mail(f"To: a\n\n{padding * size}{WORDS}".encode())[1]
    assert body.endswith(WORDS) and len(body) < 200


def test_an_attached_page_is_read_if_the_mail_has_little_else():
    page = b"Content-Type: application/octet-stream; name=a.HTM\n\n<p>prize"
    assert read_mail(mixed(b"\nsee this", page))[1].endswith("prize")
    assert "prize" not in read_mail(mixed(b"\n" + b"the minutes " * 50, page))[1]


@pytest.mark.parametrize(
    "verdict",
    [
        *(
            f"{name}: x"
            for name in ("X-Ham-Report", "X-Apple-MoveToFolder", "X-YahooFilteredBulk", "X-Rspamd-Queue-Id")
        ),
        *(f"{name}: x" for name in ("X-Microsoft-Antispam", "SpamDiagnosticOutput", "X-Bayestream-Id", "X-Acme-Score")),
        "X-Acme: clean",
        "X-Acme: SPAM (9.1)",
    ],
)
def test_other_filters_headers_are_not_read(verdict):
    kept = "\nx-mailer:Hammer\nx-sender:spam@example.org\nto:a"
    assert read_mail(f"{verdict}{kept}\n\nbody".encode())[0] == kept


@pytest.mark.parametrize(
    "subject",
    [
        "[SUSPECTED SPAM] Re: hi",
        "Re: {Spam?} hi",
        "***SPAM*** Re: hi",
        "SPAM: Re: hi",
        "Re: hi [Bulk]",
        "[spam (7.1)] Re: hi",
    ],
)
def test_a_verdict_in_the_subject_is_not_read(subject):
    assert read_mail(f"Subject: {subject}\n\nbody".encode())[0] == "\nsubject:Re: hi"


def test_a_subject_about_spam_is_read():
    assert read_mail(b"Subject: [Spambayes] too much spam\n\n")[0] == "\nsubject:[Spambayes] too much spam"


@pytest.mark.parametrize("start", [b"\xd0\xcf\x11\xe0\xa1\xb1", b"%PDF-1.4\n", bytes(range(256))])
def test_a_binary_file_is_rejected(start):
    assert read_mail(start + b" words")[2][0].startswith("not a mail or a text")


@pytest.mark.parametrize(
    "disguised",
    [
        "pr\u200bi\u2063z\U000e0041e ca\u034fs\u202ah",
        "𝐩𝐫𝐢𝐳𝐞 𝓬𝓪𝓼𝓱",
        "ⓟⓡⓘⓩⓔ 🅲🅰🆂🅷",
        "ᴘʀɪᴢᴇ ᶜᵃˢʰ",
        "p̶r̶i̶z̶e̶ c̤a̤s̤h̤",
        "ṕŕíźé c\u0e31ash",
        "\u0440r\u0456z\u0435 \u0441\u0430\u0455\u04bb",
        "\u03a1R\u0399\u0396\u0395 c\u03b1sh",
    ],
)
def test_a_disguise_is_seen_through(disguised):
    assert plain(f"your {disguised}").lower() == "your prize cash"


@pytest.mark.parametrize(
    "text",
    [
        "оса и сор на iPhone",
        "το καλό νερό and tea",
        "ยินดีด้วย ok",
        "नमस्ते दुनिया ok",
        "café naïve được říž İstanbul",
        "שָׁלוֹם",
        "5 m² ™",
    ],
)
def test_real_words_keep_their_letters(text):
    assert plain(text) == text


def test_a_russian_word_with_latin_look_alikes_is_russian():
    assert plain("большая cкидкa") == "большая скидка"


def test_only_texts_that_need_no_work_are_passed_over():
    words = [f"a{chr(code)}" for code in range(0x20010) if not 0xD800 <= code < 0xE000] + ["ṕŕíź", "éé éé"]
    assert plain_texts(words) == list(map(plain, words))
