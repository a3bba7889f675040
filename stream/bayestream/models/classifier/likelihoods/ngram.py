"""A language model for each class, so that the order of the words is evidence.

P(word) = (n + alpha) / (the class's total + alpha * vocabulary)
P(word | history) = (n + back_off * P(word | the history less its first word)) / (the history's total + back_off)
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayestream import limits
from bayestream.config import Config
from bayestream.config.names import text_of
from bayestream.features.disguises import plain_texts
from bayestream.features.secrets import concealed
from bayestream.features.text import UNIT, Tokeniser, TokenRules, find_units
from bayestream.kernels.jit import Array, Step, kernel
from bayestream.kernels.packing import pack_strings, string_at
from bayestream.kernels.tokens import TOKEN, Tokens, extend_hash
from bayestream.models.classifier.likelihoods.bag import HALF_WORTH_TOKENS, MOST_TOKENS_WORTH
from bayestream.models.classifier.likelihoods.base import SHARED, Features, Likelihood, Run, should_count
from bayestream.records.batch import Records
from bayestream.tables.counts import CountTable
from bayestream.tables.labels import Labels
from bayestream.tables.scoped import Scoped, ScopedTable, count_scoped, scoped_hash
from bayestream.tables.sparse import VOCABULARY, Sparse, cells_of, count, count_in


class NgramRules(NamedTuple):
    alpha: float
    back_off: float
    margin: float
    by_mean: bool


class Ngram(Likelihood):
    """A record's tokens are each word in turn, followed by its histories from the shortest to the longest.

    A word's `times` is its place in the text, which puts the order into the fingerprint. A history's is 0.
    """

    def __init__(self, name: str, config: Config, labels: Labels) -> None:
        super().__init__(name, config, labels)
        self.tokeniser = Tokeniser(self.field)
        self.words = CountTable(f"counts:{name}", labels, self.max_cells)
        self.histories = ScopedTable(f"given-counts:{name}", labels, self.max_cells)
        self.tables = [self.words, self.histories]
        self.settings = NgramRules(self.alpha, self.field.back_off, self.margin, self.field.scale == "mean")

    def read(self, records: Records) -> Features:
        rows = zip(*(records.each(column, _as_text) for column in self.field.columns), strict=True)
        tokeniser, order, first_bytes = self.tokeniser, self.field.order, self.field.first_bytes
        # A bar would end the history in a cell's name.
        cut = ("\n".join(row)[:first_bytes].encode()[:first_bytes].decode(errors="ignore") for row in rows)
        texts = concealed([text.replace("|", "¦").replace("｜", "¦") for text in plain_texts([*cut])])
        lengths, packed = np.fromiter(map(len, texts), np.int64, len(texts)), pack_strings(texts)
        tokens = Tokens(
            np.empty(len(packed) + 2 * int(lengths.sum()), np.uint8),
            np.zeros(np.minimum(lengths * order, limits.TOKENS_PER_FIELD).sum(), TOKEN),
            np.zeros(len(texts) + 1, np.int64),
        )
        units = np.empty(lengths.max() + 1, UNIT)
        _read(packed, tokeniser.alphabet, tokeniser.stop_words, tokeniser.rules, order, units, tokens)
        return Features(tokens._replace(items=tokens.items[: tokens.bounds[-1]]))

    def steps(self, tokens: Tokens, extra: Any, tenants: Tokens, run: Run) -> list[Step]:
        histories = self.histories.open_scoped(tokens, tokens)
        return [partial(_walk, self.words.open(tokens), histories, run, self.settings, np.empty(len(self.labels)))]

    def token_text(self, tokens: Tokens, position: int) -> str:
        """The word after its longest history."""
        word = tokens.items[position]
        longest = tokens.items[position + min(int(word["times"]), self.field.order) - 1] if word["times"] else word
        return bytes(tokens.text[longest["start"] : word["end"]]).decode()


def _as_text(value: Any) -> str:
    return " ".join(map(text_of, value)) if isinstance(value, list | tuple) else text_of(value)


@kernel
def _read(
    packed: Array, table: Array, stop_words: Array, rules: TokenRules, order: int, units: Array, into: Tokens
) -> None:
    size = written = end = 0
    for record in range(len(into.bounds) - 1):
        start, end = string_at(packed, end)
        words, written = find_units(
            packed[start:end], table, stop_words, stop_words[:0], rules, units, into.text, written
        )
        for at in range(min(words, limits.TOKENS_PER_FIELD // order)):
            for back in range(min(order, at + 1)):
                token = into.items[size]
                token.start, token.end = units[at - back].start, units[at - min(back, 1)].end
                token.times = 0 if back else at + 1
                for byte in into.text[token.start : token.end]:
                    token.hash = extend_hash(token.hash, byte)
                size += 1
        into.bounds[record + 1] = size


@kernel
def _walk(words: Sparse, histories: Scoped, run: Run, settings: NgramRules, chances: Array) -> None:
    """A word that no class has seen is no evidence."""
    tokens = histories.scopes
    for record, label in enumerate(run.labels):
        evidence, known, is_known = run.evidence[record], 0, False
        first, last = tokens.bounds[record], tokens.bounds[record + 1]
        evidence[:] = 0.0
        for at in range(first, last):
            if tokens.items[at].times:
                is_known = len(cells_of(words, tokens.items[at].hash)) > 0
                if is_known:
                    known += 1
                    _weigh_word(words, histories, tokens.items[at:last], settings, chances)
                    for column in range(len(evidence)):
                        evidence[column] += chances[column]
                        if len(run.pieces):
                            run.pieces[at, column] = chances[column]
            run.unseen[record] += not is_known

        scale = MOST_TOKENS_WORTH / (known + HALF_WORTH_TOKENS) if settings.by_mean else 1.0
        if should_count(run, record, SHARED, evidence, words.totals, settings.margin / scale):
            _learn(words, histories, tokens.items[first:last], label, run.amounts[record], run.start + record)
        for column in range(len(evidence)):
            evidence[column] *= scale
            for at in range(first, last if len(run.pieces) else 0):
                run.pieces[at, column] *= scale


@kernel
def _weigh_word(words: Sparse, histories: Scoped, items: Array, settings: NgramRules, chances: Array) -> None:
    """The log probability in each class of the word that `items` begins with."""
    word = items[0]
    chances[:] = settings.alpha
    for cell in cells_of(words, word.hash):
        chances[cell.column] += cell.count
    for column in range(len(chances)):
        chances[column] /= max(words.totals[column], 0.0) + settings.alpha * words.sizes[VOCABULARY]
    for history in items[1:]:
        if history.times:
            break
        cells = cells_of(histories.counts, scoped_hash(history, word))
        for total in cells_of(histories.totals, history.hash):
            together = count_in(cells, total.column) + settings.back_off * chances[total.column]
            chances[total.column] = together / (total.count + settings.back_off)
    for column in range(len(chances)):
        chances[column] = np.log(chances[column])


@kernel
def _learn(words: Sparse, histories: Scoped, items: Array, label: int, amount: float, record: int) -> None:
    text, word = histories.scopes.text, 0
    for at, token in enumerate(items):
        if token.times:
            word = at
            count(words, token, text, label, amount, record)
        else:
            count_scoped(histories, token, items[word], text, label, amount, record)


LIKELIHOOD = Ngram
