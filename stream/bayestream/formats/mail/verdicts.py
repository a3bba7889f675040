"""Another filter's verdict or a mailbox's flags would give the label away, and be missing from new mail."""

import re

import numpy as np

from bayestream.kernels.jit import Array, kernel, kernel_step

COLON, HYPHEN = ord(":"), ord("-")
LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8).copy()


def word_table(spaced: str) -> Array:
    """A row for each, padded with zeros. A word that ends in a colon is at the end of a name."""
    return np.array(spaced.split(), "S32").view(np.uint8).reshape(-1, 32)


WHOLE_NAMES = word_table("status: lines: content-length:")
AFTER_X = word_table(
    "uid imap mozilla- gm- gmail- evolution kmail- forefront ms-exchange-organization- ms-exchange-atp apple-action "
    "apple-content-length icl- ymailisg sa- scl: bcl: tm-as- tmase klms- kse- vade vr- cmae cnfs cm- amavis brightmail "
    "ironport mimecast sophos sieve assp- mlf- pmx- rbl dcc halon bayes popfile k9 uce ube: sonic-dkim"
)
# In any name.
ANYWHERE = word_table("spam junk bogosity virus phish verdict")
# In a name that starts "X-", from the start of one of its words.
X_WORDS = word_table(
    "ham: ham- status keywords label folder mailbox flag tags: classif categor score rating result disposition "
    "reputation quarantin threat malware suspect razor pyzor crm114 barracuda proofpoint seen: read:"
)
WITHIN_X = word_table("scanner filter bulk folder score")
# A header that starts "X-" is a verdict, whatever its name, if its value starts so.
VERDICTS = word_table("spam ham: junk clean innocent legit notspam nospam nonspam phish suspect suspicious")
WORD = "(?:spam|junk|bulk|phish(?:ing)?|virus|malware|uce|ube|unsolicited|suspicious|suspect|scam|graymail|marketing)"
OPENING, CLOSING = r"(?:[\[{(<]+|\*+|\+\++|--+|#+)", r"(?:[\]})>]+|\*+|\+\++|--+|#+)"
TAG = rf"{OPENING} ?(?:[a-z]+[ _:-]){{0,2}}{WORD}(?![a-z])[^\n\]}}>*+#]{{0,30}}?{CLOSING}:?"
SUBJECT_VERDICT = re.compile(rf"{TAG} ?|^(?:[a-z]+ )?spam(?:-\w+| ?\([\d. ]+\))?: ?", re.IGNORECASE)
SUBJECT, HAS_WORD = re.compile(r"\nsubject:(.*)"), re.compile(WORD)


def without_subject_verdict(lines: str) -> str:
    subject = SUBJECT.search(lines)
    if not subject or not HAS_WORD.search(subject[1].lower()):
        return lines
    return lines[: subject.start(1)] + SUBJECT_VERDICT.sub("", subject[1]).strip() + lines[subject.end() :]


@kernel_step
def word_at(name: Array, start: int, words: Array) -> int:
    """Which of the words the name has at `start`, in any letter case, or -1."""
    first = LOWER[name[start]] if start < len(name) else COLON
    for which in range(len(words)):
        if words[which, 0] == first:
            offset = 1
            while words[which, offset] == (LOWER[name[start + offset]] if start + offset < len(name) else COLON):
                offset += 1
            if not words[which, offset]:
                return which
    return -1


@kernel
def is_verdict(name: Array, value: Array) -> bool:
    is_x = len(name) > 2 and LOWER[name[0]] == ord("x") and name[1] == HYPHEN
    if word_at(name, 2, AFTER_X) >= 0 if is_x else word_at(name, 0, WHOLE_NAMES) >= 0:
        return True
    for start in range(len(name) - 2):
        if word_at(name, start, ANYWHERE) >= 0 or (is_x and word_at(name, start, WITHIN_X) >= 0):
            return True
        if is_x and start and name[start - 1] == HYPHEN and word_at(name, start, X_WORDS) >= 0:
            return True
    start = stop = 0
    while is_x and stop < len(value) and (start == stop or ord("a") <= LOWER[value[stop]] <= ord("z")):
        start, stop = start + (start == stop and value[stop] == ord(" ")), stop + 1
    is_whole_word = stop == len(value) or value[stop] not in (ord("@"), ord("."), HYPHEN)
    return is_x and is_whole_word and word_at(value[start:stop], 0, VERDICTS) >= 0
