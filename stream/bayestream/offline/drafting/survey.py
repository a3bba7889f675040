"""Works out what each column is, and proposes fields for it."""

from statistics import mean
from typing import Any

import numpy as np

from bayestream import limits
from bayestream.offline.drafting import identifiers, times
from bayestream.offline.drafting.leaks import presence_leak, suspicion_of
from bayestream.offline.drafting.places import Place, places_in
from bayestream.offline.drafting.proposals import Proposal, categorical, multinomial
from bayestream.offline.drafting.sample import Column, Sample
from bayestream.records.blanks import BLANKS

BINS, FINE_BINS, BIN_SHRINK = 8, 24, 5
# So few whole numbers are taken for codes, unless they predict better as quantities.
FEW_CODES = 40
# With fewer rows than the first, a normal curve is preferred to bins. With fewer than the second, it is tried.
SOME_ROWS, MANY_ROWS = 1000, 5000


class Survey:
    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        self.input: dict[str, Any] = {"label": sample.label}
        # A draft has one field from each slot, and each of `further` that earns its place.
        self.slots: list[list[Proposal]] = []
        self.further: list[Proposal] = []
        self.left_out: list[Proposal] = []
        # Each column's values, as the service gets them from a file.
        self.values = {column.name: column.values for column in sample.columns}
        self.id_comment = ""
        self._ids: list[Column] = []
        self._blanks = [*(sample.missing or BLANKS)]

        lists = {own.name for own in sample.columns if own.distinct > 1 and identifiers.is_list_of_codes(own)}
        others = [own for own in sample.columns if own.distinct > 1 and own.name not in lists]
        date_order = times.date_order_in(others)
        found = {own.name: times.times_in(own, date_order) for own in others}
        rest = [own for own in others if not found[own.name]]
        places = {name: place for place in places_in(rest) for name in place.columns}
        self._places: list[Place] = []
        for column in sample.columns:
            plain = categorical(column.name, column.name)
            if column.distinct < 2:
                self._add_constant(column, plain)
            elif evidence := presence_leak(column, sample.labels):
                self.left_out.append(plain.because(evidence, True))
            elif column.name in lists:
                self._add_checked(column, [multinomial(column.name, column.name, train="always")])
            elif moments := found[column.name]:
                self._add_times(column, moments)
            elif place := places.get(column.name):
                self._add_place(column, place)
            elif identifiers.is_id(column) and not self._is_list(column):
                self._ids.append(column)
                self.left_out.append(plain.because("An id: few rows share a value."))
            else:
                self._add_checked(column, self._forms(column))
        self.further += times.weekday_of_parts(rest)
        self._choose_id()
        if self._blanks != [*BLANKS]:
            self.input["missing"] = self._blanks

    def _add_constant(self, column: Column, plain: Proposal) -> None:
        is_flag = 0 < len(column.present) < 0.99 * len(column.texts)
        reason = "It has one value or none, and an empty cell is no evidence." if is_flag else ""
        self.left_out.append(plain.because(reason or "It is empty, or the same in every row."))

    def _add_times(self, column: Column, found: times.Times) -> None:
        if not found.usual:
            field = categorical(f"{column.name}_weekday", column.name, part="weekday")
            self.left_out.append(field.because(found.objection or "Its times hardly vary.", bool(found.objection)))
            return
        self.input |= {"date_order": found.date_order} if found.date_order else {}
        self._note_words(column)
        self.slots += [[own] for own in found.usual]
        self.further += found.further

    def _add_place(self, column: Column, place: Place) -> None:
        if len(place.columns) > 1:
            self._use_numbers(column)
        self._note_words(column)
        if column.name != place.columns[0]:
            return
        fields = place.fields()
        if same := next((own for own in self._places if own.is_same_as(place)), None):
            self.left_out.append(fields[0].because(f"It is the same place as {' and '.join(same.columns)}."))
            return
        self._places.append(place)
        self.slots += [[own] for own in fields[:2]]
        self.further += fields[2:]

    def _add_checked(self, column: Column, forms: list[Proposal]) -> None:
        is_bag = forms[0].settings["likelihood"] == "multinomial"
        suspicion = None if times.is_part_of_time(column) else suspicion_of(column, self.sample.labels, is_bag)
        if suspicion and suspicion.is_leak:
            self.further = [own for own in self.further if column.name not in own.columns]
            self.left_out.append(forms[0].because(suspicion.evidence, True))
        else:
            self.slots.append([own.because(suspicion.evidence, True) for own in forms] if suspicion else forms)

    def _forms(self, column: Column) -> list[Proposal]:
        """The ways to read it, of which the first is used unless another does better."""
        name, plain = column.name, categorical(column.name, column.name)
        if self._is_list(column):
            return [multinomial(name, name)]
        if len(column.known):
            is_category = column.is_whole and (column.distinct <= 3 or times.is_part_of_time(column))
            is_code = identifiers.is_code(column) or identifiers.has_names(column, self.sample.columns)
            return [plain] if is_category or is_code else self._forms_of_number(column, plain)
        is_long = max(map(len, column.counts)) > limits.NAME_CHARS - 56
        is_varied = column.distinct > 0.8 * len(column.present) or column.word_count >= 8
        if is_long or (column.word_count >= 2 and is_varied and column.distinct > identifiers.FEW_VALUES):
            self.further += [
                multinomial(f"{name}_words", name, train="always", repeats="once", alpha=0.1),
                multinomial(f"{name}_spelling", name, split="runs"),
                multinomial(f"{name}_runs", name, split="runs", train="always", repeats="once", alpha=0.1),
                multinomial(f"{name}_complement", name, likelihood="complement", repeats="log", tfidf=True),
            ]
            return [multinomial(name, name, ngrams=2, symbols=True)]
        if column.word_count >= 2 and column.distinct > 100:
            self.further.append(multinomial(f"{name}_words", name, train="always"))
            for mark in ("/", "&"):
                if 0.05 < mean(mark in text for text in column.some) < 0.95:
                    self.further.append(categorical(f"{name}_corner", name, contains=mark))
        return [plain]

    def _forms_of_number(self, column: Column, plain: Proposal) -> list[Proposal]:
        name, known = column.name, column.known
        self._use_numbers(column)
        coarse = categorical(name, name, bins=_edges(known, BINS), shrink=BIN_SHRINK)
        forms = [coarse]
        if len(known) < MANY_ROWS:
            forms.insert(len(known) >= SOME_ROWS, Proposal(name, {"column": name, "likelihood": "gaussian"}))
        elif column.distinct > FINE_BINS:
            self.further.append(coarse.but(f"{name}_fine", bins=_edges(known, FINE_BINS)))
        if column.is_whole and column.distinct <= len(known) / 3:
            as_code = plain.because("Its numbers predict better as names than as quantities.")
            is_few = column.distinct <= (BINS if column.is_named(identifiers.COUNT_NAMES) else FEW_CODES)
            if not column.is_named(identifiers.COUNT_NAMES):
                forms = [own.because("It predicts well as a quantity, but may be a code.") for own in forms]
            forms = [plain, *forms] if is_few else [*forms, as_code]
        return forms

    def _use_numbers(self, column: Column) -> None:
        assert column.numbers is not None
        pairs = zip(column.numbers.tolist(), column.texts, strict=True)
        self.values[column.name] = [text if text in column.malformed else number for number, text in pairs]
        self._note_words(column)

    def _note_words(self, column: Column) -> None:
        words = column.own_blanks
        self._blanks += [own for own in words if own not in self._blanks]
        if words and self.values[column.name] is column.values:
            self.values[column.name] = [None if own in words else own for own in column.values]

    def _is_list(self, column: Column) -> bool:
        return any(isinstance(value, list) for value in column.values)

    def _choose_id(self) -> None:
        names = identifiers.unique_id(self._ids, len(self.sample.labels))
        if names:
            self.input["id"] = names if len(names) > 1 else names[0]
        elif any(column.words == "id" and "." not in column.name for column in self.sample.columns):
            self.input["id"] = "(none)"
            self.id_comment = "The column id is not unique, so each record gets an id from its place in Kafka."
        elif self._ids:
            self.id_comment = f"No column is unique, not even {self._ids[0].name}, so none is the id."


def _edges(numbers: Any, count: int) -> list[float]:
    """Quantiles with as few digits as keep them apart."""
    cuts = np.unique(np.quantile(numbers, np.arange(1, count) / count))
    cuts = cuts[cuts > numbers.min()] if cuts[-1] > numbers.min() else np.unique(numbers)[1:2]
    # A value that fills several bins gets one to itself.
    if np.mean(numbers == numbers.min()) > 1 / count:
        cuts = np.union1d(cuts, np.unique(numbers)[1:2])
    if not len(cuts):
        return [float(numbers[0])]
    room = np.minimum(np.diff(cuts, prepend=numbers.min()), np.diff(cuts, append=np.inf))
    return sorted({round(float(cut), 1 - int(np.floor(np.log10(gap)))) for cut, gap in zip(cuts, room, strict=True)})
