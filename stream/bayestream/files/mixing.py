"""Deals out history that is sorted by class, as folders, mailboxes and many tables are, in a mixed order.

Near-error training and learned weights both need to meet the classes together.
"""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice

import numpy as np

from bayestream.config import Config
from bayestream.config.names import folded
from bayestream.errors import BayestreamError
from bayestream.files.spool import Spool
from bayestream.formats.decoder import Decoder
from bayestream.formats.encoder import ProducerRecord
from bayestream.kernels.jit import Array
from bayestream.records.messages import Messages

# If the first of these are mixed, the rest is taken as it comes.
FIRST_RECORDS, FIRST_BYTES = 20_000, 64 << 20
AT_ONCE = 100
# Records are sorted if the labels within each stretch have under this share of the entropy of them all.
SORTED_ENTROPY, LONGEST_STRETCH = 0.7, 200


def mixed(config: Config, messages: Iterable[ProducerRecord]) -> Iterator[ProducerRecord]:
    """Each class keeps its own order. If reading fails, what was read until then comes before the error."""
    decode, numbers, classes = Decoder(config), dict[str, int](), array("q")
    failure, is_looked_at = list[BayestreamError](), False
    messages = _until_failure(messages, failure)
    with closing(Spool()) as spool:
        while some := list(islice(messages, AT_ONCE)):
            batch = Messages([own.value for own in some], [own.headers for own in some], range(len(some)))
            classes.extend(numbers.setdefault(folded(label), len(numbers)) for label in decode(batch).labels())
            for message in some:
                spool.append(message)
            if not is_looked_at and (len(classes) >= FIRST_RECORDS or spool.size >= FIRST_BYTES):
                is_looked_at = True
                if len(numbers) > 1 and not is_sorted(np.array(classes)):
                    break

        order = _dealt(np.array(classes), [*numbers]) if is_sorted(np.array(classes)) else range(len(classes))
        yield from chain((ProducerRecord(*spool[number]) for number in order), messages)
    if failure:
        raise failure[0]


def minds_order(config: Config) -> bool:
    """A sequence's records must stay in their order."""
    is_textbook = config.learning.weights == "fixed" and all(own.train == "always" for own in config.fields.values())
    return config.kind == "classifier" and not is_textbook and not config.input.sequence


def _until_failure(messages: Iterable[ProducerRecord], failure: list[BayestreamError]) -> Iterator[ProducerRecord]:
    try:
        yield from messages
    except BayestreamError as error:
        failure.append(error)


def is_sorted(classes: Array) -> bool:
    if len(classes) < 20:
        return False
    stretches = np.array_split(classes, len(classes) // min(max(len(classes) // 10, 10), LONGEST_STRETCH))
    # Short stretches of rare or many classes have less entropy in any order, so the yardstick is a shuffle.
    shuffled = np.array_split(np.random.default_rng(0).permutation(classes), len(stretches))
    return bool(sum(map(_entropy, stretches)) < SORTED_ENTROPY * sum(map(_entropy, shuffled)))


def _entropy(classes: Array) -> float:
    shares = np.unique(classes, return_counts=True)[1] / len(classes)
    return float(-(shares * np.log(shares)).sum())


def _dealt(classes: Array, names: list[str]) -> Array:
    """Spreads each class evenly over the whole, with the same result whichever class came first."""
    sizes, by_class, ranks = np.bincount(classes), np.argsort(classes, kind="stable"), np.empty(len(classes))
    ranks[by_class] = np.arange(len(classes)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return np.lexsort((np.argsort(np.argsort(np.array(names, object)))[classes], (ranks + 0.5) / sizes[classes]))
