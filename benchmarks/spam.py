"""The shipped `spam` beside Vowpal Wabbit and bogofilter: on whole corpora, and on spam that has been padded."""

import argparse
import email
import html
import random
import shutil
import subprocess
import tomllib
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import roc_auc_score
from vowpalwabbit import Workspace

import data
import peers
import robustness
from bayestream import Model
from bayestream.files.configs import load_config, shipped_config
from bayestream.formats.decoder import Decoder
from bayestream.records.messages import Messages

SHUFFLES, HISTORY = 5, 4500
DECODE = Decoder(load_config("spam"))


def text_of(mail, column):
    return DECODE(Messages([mail], [None], [0])).columns[column][0]


class Ours(robustness.Ours):
    def __init__(self, columns):
        config = tomllib.loads(shipped_config("spam"))
        if "headers" not in columns:
            config["fields"] = {name: config["fields"][name] | {"column": "body"} for name in ("body", "opening")}
        self.model = Model(config)


class VowpalWabbit:
    """It gets the text as bayestream decodes it, with Chinese as characters and their pairs."""

    def __init__(self, columns, most=3000):
        self.model, self.columns, self.most = Workspace("--loss_function logistic -b 22 --quiet"), columns, most

    def learn(self, mail, label):
        self.model.learn(f"{1 if label == 'spam' else -1} {self._features(mail)}")

    def score(self, mail):
        return self.model.predict(self._features(mail))

    def _features(self, mail):
        texts = {column: text_of(mail, column)[: self.most].lower() for column in self.columns}
        return " ".join(
            f"|{column} {' '.join({*peers.WORDS.findall(peers.HAN.sub(' ', text)), *peers.han_grams(text)})}"
            for column, text in texts.items()
        )


class Bogofilter:
    """It learns each mail that it did not already score beyond doubt, which suits it better than learning all."""

    def __init__(self, _):
        self.folder = TemporaryDirectory()
        self._run("-n", b"")

    def learn(self, mail, label):
        if abs(self.last - (label == "spam") + 0.5) > 0.01:
            self._run("-s" if label == "spam" else "-n", mail)

    def score(self, mail):
        self.last = float(self._run("-TT", mail) or 0.5) - 0.5
        return self.last

    def _run(self, option, mail):
        command = ["bogofilter", "-C", "-d", self.folder.name, "--robx=0.5", option]
        return subprocess.run(command, input=mail, capture_output=True, check=False).stdout


def stream_figures(model, mails):
    """1-ROCA in %, errors, and ham taken for spam. Each mail is scored and then learned."""
    scores = []
    for mail, label in mails:
        scores.append(model.score(mail))
        model.learn(mail, label)
    is_spam, said = np.array([label == "spam" for _, label in mails]), np.array(scores) > 0
    return 100 - 100 * roc_auc_score(is_spam, scores), (said != is_spam).sum(), (said & ~is_spam).sum()


def labelled(name):
    return [(message.value, data.label_of(message)) for message in data.mail(name)]


def corpora(kinds):
    print(f"1-ROCA in %, errors and ham taken for spam, as means over {SHUFFLES} shuffles")
    for name, columns in (
        ("spamassassin.tar.xz", ["headers", "body"]),
        ("chinese-mail.tar.xz", ["body"]),
        ("sms-spam.tsv", ["headers", "body"]),
    ):
        mails = labelled(name)
        # bogofilter cannot be kept from the headers, and does not split Chinese.
        for kind in kinds if "headers" in columns else [own for own in kinds if own is not Bogofilter]:
            orders = (random.Random(seed).sample(mails, len(mails)) for seed in range(SHUFFLES))
            area, errors, alarms = np.mean([stream_figures(kind(columns), own) for own in orders], axis=0)
            print(f"  {name:22} {kind.__name__:14} {area:.4f} {errors:6.1f} {alarms:6.1f}", flush=True)


def padded(mail, padding):
    """With the markup before each of its texts, which thereby become HTML."""
    message = email.message_from_bytes(mail)
    for part in message.walk():
        if part.get_content_maintype() == "text":
            text = part.get_payload(decode=True).decode("latin-1")
            page = text if part.get_content_subtype() == "html" else f"<div>{html.escape(text)}</div>"
            charset = part.get_content_charset()
            del part["Content-Transfer-Encoding"], part["Content-Type"]
            part["Content-Type"] = f"text/html; charset={charset}" if charset else "text/html"
            part.set_payload((padding + page).encode("latin-1", "ignore").decode("ascii", "surrogateescape"))
    return message.as_bytes(policy=message.policy.clone(max_line_length=0))


def padding():
    mails, chance = labelled("spamassassin.tar.xz"), random.Random(0)
    columns = ["headers", "body"]
    models, spams = (
        [Ours(columns), VowpalWabbit(columns, None)],
        [own for own, label in mails[HISTORY:] if label == "spam"],
    )
    for model in models:
        for mail, label in mails[:HISTORY]:
            model.learn(mail, label)
    ham = html.escape(" ".join(text_of(own, "body") for own, label in mails[HISTORY:] if label == "ham"))

    def some_ham(size):
        return ham[(start := chance.randrange(len(ham) - size)) : start + size]

    makers = {
        "hidden ham": lambda size: f'<div style="display:none">{some_ham(size)}</div>',
        "white ham": lambda size: f"<style>.a {{color:#fff}}</style><p class=a>{some_ham(size)}</p>",
        "blanks": lambda size: "&nbsp;&zwnj; " * (size // 13),
        "markup": lambda size: "<span class=a></span>" * (size // 21),
        "visible ham": lambda size: f"<p>{some_ham(size)}</p>",
    }
    cases = {"as they came": spams, "as HTML": [padded(own, "") for own in spams]}
    for name, make in makers.items():
        cases |= {f"{size // 1000} KB of {name}": [padded(own, make(size)) for own in spams] for size in (3000, 30_000)}
    print(f"Misses among {len(spams)} spams, by bayestream and by Vowpal Wabbit with the whole text")
    for name, own in cases.items():
        print(f"  {name:22}", *(f"{sum(model.score(mail) <= 0 for mail in own):4}" for model in models), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["corpora", "padding"], help="corpora, padding or both")
    parts = parser.parse_args().parts
    if "corpora" in parts:
        if not shutil.which("bogofilter"):
            print("bogofilter is not on the PATH, and is left out")
        corpora([Ours, VowpalWabbit, *[Bogofilter] * bool(shutil.which("bogofilter"))])
    if "padding" in parts:
        padding()
