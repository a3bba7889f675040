"""The shipped configs on public data, beside Vowpal Wabbit on the same text."""

import json
import subprocess
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score

import data
import peers
from bayestream.files.configs import load_config, shipped_config
from bayestream.formats.decoder import Decoder
from bayestream.offline.evaluation import Evaluation
from bayestream.records.messages import Messages
from harness import BAYESTREAM


def spam_figures(config, messages):
    evaluation = Evaluation(config, None, lambda _: None)
    evaluation.predict_then_learn(messages)
    report = evaluation.report()
    return (
        f"1-ROCA {100 - 100 * report['roc_auc']:.4f} %, {report['errors'] + report['unanswered']} errors "
        f"({report['confusion']['ham'].get('spam', 0)} ham as spam), log loss {report['log_loss']:.4f}, "
        f"calibration error {report['calibration_error']:.4f}"
    )


def vowpal_wabbit_figures(config, messages):
    """It gets the headers and the body as bayestream decodes them, with Chinese as characters and their pairs."""
    decode = Decoder(config)

    def words(value):
        columns = decode(Messages([value], [None], [0])).columns
        texts = [columns.get(name, [""])[0][:3000].lower() for name in ("headers", "body")]
        return [" ".join({*peers.WORDS.findall(peers.HAN.sub(" ", text)), *peers.han_grams(text)}) for text in texts]

    handle, is_spam = (
        peers.vowpal_wabbit_mail(words),
        np.array([data.label_of(message) == "spam" for message in messages]),
    )
    chances = np.array([handle(message.value, data.label_of(message))[1]["spam"] for message in messages])
    return (
        f"1-ROCA {100 - 100 * roc_auc_score(is_spam, chances):.4f} %, {((chances > 0.5) != is_spam).sum()} errors "
        f"({(chances[~is_spam] > 0.5).sum()} ham as spam), log loss {log_loss(is_spam, chances):.4f}"
    )


def compare_spam():
    whole, body_only = load_config("spam"), tomllib.loads(shipped_config("spam"))
    body_only["fields"] = {"body": body_only["fields"]["body"]}
    chinese = data.mail("chinese-mail.tar.xz")
    for name, config, messages in [
        ("spamassassin", whole, data.mail("spamassassin.tar.xz")),
        ("chinese-mail", whole, chinese),
        ("chinese-mail, bodies alone", load_config(body_only), chinese),
        ("sms-spam", whole, data.mail("sms-spam.tsv")),
    ]:
        print(f"{name}\n  bayestream     {spam_figures(config, messages)}")
        print(f"  Vowpal Wabbit  {vowpal_wabbit_figures(config, messages)}", flush=True)


def evaluate(name, *arguments):
    report = json.loads(subprocess.check_output([*BAYESTREAM, "evaluate", "--json", *map(str, arguments)]))
    keys = [key for key in ("accuracy", "f1", "log_loss", "calibration_error") if report.get(key)]
    print(f"{name}: {', '.join(f'{key} {report[key]:.4f}' for key in keys)}", flush=True)


def others(scratch):
    evaluate("sf-crime", "crime", data.path("sf-crime.csv.xz"))
    subprocess.run(["tar", "xf", data.path("20news.tar.xz"), "-C", scratch], check=True)
    evaluate("20news", "news", scratch / "20news/train", "--test", scratch / "20news/test", "--label-from-folder")
    header, *rows = data.path("takeaway-reviews.csv").read_text().splitlines(keepends=True)
    (scratch / "train.csv").write_text("".join([header, *rows[:9000]]))
    (scratch / "test.csv").write_text("".join([header, *rows[9000:]]))
    evaluate("takeaway-reviews", "sentiment", scratch / "train.csv", "--test", scratch / "test.csv")


if __name__ == "__main__":
    compare_spam()
    with TemporaryDirectory() as folder:
        others(Path(folder))
