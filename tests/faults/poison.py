"""Records made to crash, hang or swell a reader. `python -m faults.poison`, from the tests folder, times each."""

import base64
import json
import re
import subprocess
import sys
import time
from pathlib import Path

from support.configs import textbook
from support.offline import Stream

MARKS = "\u0301\u0316"
COLUMNS = textbook({"x": {"likelihood": "categorical"}, "text": {"likelihood": "multinomial"}})
LARGEST = (32 << 20) - 20_000


def nested(levels, text=b"text"):
    opening = b"".join(b"Content-Type: multipart/mixed; boundary=b%dx\n\n--b%dx\n" % (at, at) for at in range(levels))
    return opening + b"\n%b\n" % text + b"".join(b"--b%dx--\n" % at for at in reversed(range(levels)))


def multipart(*parts):
    return b"Content-Type: multipart/mixed; boundary=b\n\n" + b"".join(b"--b\n%b\n" % own for own in parts) + b"--b--\n"


def attached(mail):
    return b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n" + base64.encodebytes(mail)


def html(markup):
    return b"Content-Type: text/html\n\n" + markup


def long_headers(filler):
    heads = (
        b"Content-Type: multipart/mixed; a=%d; name=%b\nContent-Disposition: inline; filename=%b\n\n"
        % (at, filler, filler)
        for at in range(990)
    )
    return multipart(*heads)


MODELS = {
    "news": ("news", {}),
    "spam": ("spam", {}),
    "columns": (COLUMNS, {}),
    "speller": ("speller", {}),
}
# A name -> the model, how to make the record, and the start of its reject's reason or None for a prediction.
POISONS = {
    "nested multiparts": ("news", lambda: nested(12_000), "too deep"),
    "nested multiparts in base64": ("news", lambda: attached(nested(12_000)), "too deep"),
    "nested messages": ("news", lambda: b"Content-Type: message/rfc822\n\n" * 50_000, "too deep"),
    "nested encoded messages": (
        "news",
        lambda: (
            b"Content-Type: message/rfc822\nContent-Transfer-Encoding: quoted-printable\n\n" * 60 + b"a\n" * 9_000_000
        ),
        None,
    ),
    "a huge part, deep down": ("news", lambda: nested(60, b"\n--b" * (LARGEST // 4)), "too deep"),
    "many parts": ("news", lambda: multipart(*[b""] * 500_000), "too large"),
    "encoded words in a part": ("news", lambda: multipart(b"X-A: %b\n\ntext" % (b"=?a " * 240_000)), None),
    "encoded words in a type": (
        "news",
        lambda: b"Content-Type: text/plain; name=%b\n\ntext" % (b"=?a " * 240_000),
        None,
    ),
    "encoded words in each part": ("spam", lambda: long_headers(b"=?a " * 500), None),
    "parameters in each part": ("spam", lambda: long_headers(b'"' + b";" * 2000), None),
    "many headers": ("news", lambda: b"To: =?a =?a\n" * 2_000_000, None),
    "a huge page in base64": (
        "news",
        lambda: b"Content-Transfer-Encoding: base64\n" + html(base64.encodebytes(b"<p>" * 8_000_000)),
        "too large",
    ),
    "open formatting": (
        "spam",
        lambda: html(b"".join(b"<b a=%d>" % at for at in range(1500)) + b"<p>x" * 60_000),
        None,
    ),
    "formatting with attributes": (
        "spam",
        lambda: html(b"<p><FONT %b>" % b" ".join(b"a%d" % at for at in range(3000)) + b"<p>x" * 60_000),
        None,
    ),
    "a short page of open formatting": (
        "news",
        lambda: html(b"<p><b %b>" % b" ".join(b"%x" % at for at in range(900)) + b"<p>x" * 350),
        None,
    ),
    "attributes that hide their tag": (
        "spam",
        lambda: multipart(
            *[html(b"<p %b>" % b" ".join(b'%x=">"' % at if at % 500 == 0 else b"%x" % at for at in range(2900)) * 25)]
            * 9
        ),
        None,
    ),
    "nested lists": ("spam", lambda: html(b"<ul>" * 150_000), None),
    "stray end tags": ("spam", lambda: html(b"<div>" * 30_000 + b"</p>" * 30_000), None),
    "many attributes": ("spam", lambda: html(b"<p %b>x" % b" ".join(b"%x" % at for at in range(60_000))), None),
    "many options": ("spam", lambda: html(b"<select>" + b"<option selected>x" * 20_000), None),
    "many pages": ("spam", lambda: multipart(*[html(b"<ul>" * 7000)] * 990), "too large"),
    "open formatting, reopened": ("spam", lambda: html(b"<b><i><u><s><em><tt><big><font>" + b"<p>x" * 1_900_000), None),
    "many rules": (
        "spam",
        lambda: html(b"<style>%b</style>" % (b"a,b,p{color:red}" * 900_000) + b"<p>" * 1_900_000),
        None,
    ),
    "entities": ("spam", lambda: html(b"&nbsp;&#160;" * 1_000_000), None),
    "too many entities": ("spam", lambda: html(b"&#9;" * 8_000_000), "too large"),
    "blank lines": ("spam", lambda: b"To: a\n\n" + b" \n" * 15_000_000, None),
    "damaged base64": ("spam", lambda: b"To: a\nContent-Transfer-Encoding: base64\n\n" + b"QQ==!\n" * 5_000_000, None),
    "look-alikes": (
        "spam",
        lambda: "".join(
            f"\u0430a{chr(0x100 + at % 300)}{chr(0x410 + at // 300 % 400)}\u0316 " for at in range(300_000)
        ).encode(),
        None,
    ),
    "combining marks in mail": ("spam", lambda: ("a" + MARKS * 500_000).encode(), None),
    "combining marks in a text": ("columns", lambda: {"text": "a" + MARKS * 500_000}, None),
    "combining marks in a name": ("columns", lambda: {"x": "a" + MARKS * 500_000}, "column x: too long"),
    "combining marks in a word": ("speller", lambda: {"word": "a", "text": "a" + MARKS * 400_000}, None),
    "Latin-1 in an unused column": (
        "columns",
        lambda: b'{"x":null,"note":"caf\xe9"}',
        "not JSON: the value is not valid UTF-8",
    ),
    "a long number in an unused column": ("columns", lambda: b'{"unused":%b}' % (b"9" * 5000), "not JSON"),
    "many objects": ("columns", lambda: b'{"text":[%b{}]}' % (b"{}," * 10_000_000), "too large"),
    "many tokens": ("columns", lambda: {"text": ["a"] * 499_000}, None),
    "many cues for secrets": ("columns", lambda: {"text": "authorization:digest a=://a:4111 1111 " * 9000}, None),
}


def model_and_record(name):
    model, make, _ = POISONS[name]
    (config, changes), record = MODELS[model], make()
    return Stream(config, **changes), json.dumps(record).encode() if isinstance(record, dict) else record


def peak_megabytes():
    return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


if __name__ == "__main__":
    if len(sys.argv) == 1:
        for name in POISONS:
            subprocess.run([sys.executable, "-m", "faults.poison", name], check=True, timeout=60)
    else:
        stream, record = model_and_record(sys.argv[1])
        list(stream.engine.rehearse())
        # Linux then forgets what making the record took.
        Path("/proc/self/clear_refs").write_text("5")
        began, before = time.perf_counter(), peak_megabytes()
        stream.outcomes([record])
        print(f"{sys.argv[1]}: {time.perf_counter() - began:.2f} s, {peak_megabytes() - before:.0f} MB")
