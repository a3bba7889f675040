"""A prediction as SpamAssassin's clients expect it: a score, a threshold, symbols, a report and headers."""

import math
import re
import textwrap
from bisect import bisect
from typing import Any, NamedTuple

from bayestream.config import Config
from bayestream.config.names import folded

SPAM = "spam"
STRONGEST, UNDECIDED = 99.0, 10.0
# SpamAssassin's own names for the spans of probability, since rules and scripts look for them.
BAYES_EDGES = (0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.99)
BAYES_NAMES = [f"BAYES_{own}" for own in ("00", "05", "20", "40", "50", "60", "80", "95", "99")]
HEADERS_END = re.compile(rb"(?:^|\n)(?=\r?\n)")
FORGED = re.compile(rb"^x-spam-[!-9;-~]*[ \t]*:.*(?:\n[ \t].*)*\n?", re.IGNORECASE | re.MULTILINE)
# An mbox's first line stays first, and a line that starts with a blank must not run on from a header of ours.
OPENING = re.compile(rb"(?:From [^\n]*\n)?(?:[ \t][^\n]*\n?)*")


class Verdict(NamedTuple):
    is_spam: bool
    score: float
    threshold: float
    symbols: list[str]
    # Lines of printable ASCII.
    report: list[str]

    @property
    def status(self) -> str:
        return f"{self.is_spam} ; {self.score:.1f} / {self.threshold:.1f}"

    def tagged(self, mail: bytes, with_body: bool) -> bytes:
        """The mail as it came, but for its X-Spam headers."""
        blank = HEADERS_END.search(mail)
        end = blank.end() if blank else len(mail)
        head, ending = FORGED.sub(b"", mail[:end]), b"\r\n" if mail.partition(b"\n")[0].endswith(b"\r") else b"\n"
        start = opening.end() if (opening := OPENING.match(head)) else 0
        ours = ending * (head[start - 1 : start] not in (b"", b"\n")) + ending.join(
            [*map(str.encode, self._headers()), b""]
        )
        rest = mail[end:] if with_body else mail[end : mail.find(b"\n", end) + 1]
        return b"".join([head[:start], ours, head[start:], rest])

    def _headers(self) -> list[str]:
        figures = f"score={self.score:.1f} required={self.threshold:.1f}"
        lines = ["X-Spam-Checker-Version: bayestream", *["X-Spam-Flag: YES"] * self.is_spam]
        lines.append(f"X-Spam-Level: {'*' * min(int(self.score), 50)}")
        lines.append(f"X-Spam-Status: {'Yes' if self.is_spam else 'No'}, {figures} tests={','.join(self.symbols)}")
        return [*lines, "X-Spam-Report:", *(f"\t* {line}" for line in self.report)] if self.is_spam else lines


def verdict_of(config: Config, answer: dict[str, Any]) -> Verdict:
    posterior = {folded(label): chance for label, chance in answer.get("posterior", {}).items()}
    threshold, symbols = _threshold(config), ["NOT_KEPT"] * (answer.get("not_kept", "declined") != "declined")
    if not posterior:
        symbol, why = ("UNREADABLE", answer["error"]) if "error" in answer else ("UNTRAINED", "the model is untrained")
        return Verdict(False, threshold - UNDECIDED, threshold, [f"BAYES_{symbol}", *symbols], [_printable(why)])
    others = sum(chance for label, chance in posterior.items() if label != SPAM)
    spam = posterior.get(SPAM, max(1 - others, 0))
    is_spam, score = folded(answer["prediction"] or "") == SPAM, _log_odds(spam, others or 1 - spam)
    # Exim compares the two rounded figures itself.
    score = max(score, threshold) if is_spam else min(score, round(threshold - 0.1, 1))
    sign = 1 if next(iter(posterior)) == SPAM else -1
    report = [f"The probability of spam is {spam:.4f}. The strongest evidence, in log odds:"]
    report += [
        _printable(f"{sign * own['strength']:+5.1f} {own['field']}: {own['token']}")
        for own in answer.get("reasons", ())
    ]
    return Verdict(is_spam, score, threshold, [BAYES_NAMES[bisect(BAYES_EDGES, spam)], *symbols], report)


def _threshold(config: Config) -> float:
    """The log odds from which spam is the answer."""
    output = config.output
    needed = {folded(label): chance for label, chance in output.thresholds.items()}
    least = max(needed.pop(SPAM, 0), output.min_probability, min(0.5, 1 - max(needed.values(), default=0)))
    return _log_odds(least, 1 - least)


def _log_odds(spam: float, others: float) -> float:
    odds = math.log(max(spam, 1e-300)) - math.log(max(others, 1e-300))
    return round(min(max(odds, -STRONGEST), STRONGEST), 1) + 0.0


def _printable(text: str) -> str:
    """A mail's own words must not end a header, nor pass for an encoded word in one."""
    return textwrap.shorten(text.encode("unicode_escape").decode().replace("=?", "= ?"), 200, placeholder="...")
