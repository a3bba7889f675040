"""Naive Bayes over any mix of fields."""

from collections.abc import Iterable, Iterator

import numpy as np

from bayestream.changes import Change
from bayestream.config import Config
from bayestream.jit import Array
from bayestream.json_columns import Column
from bayestream.models.explanations import Explanations
from bayestream.models.fields import Batch, Fields, Scored
from bayestream.models.forgetting import Forgetting
from bayestream.models.kind import Answers, Kind, Mode
from bayestream.models.ledger import Ledger
from bayestream.models.ledger_index import TOP
from bayestream.models.lessons import Lessons
from bayestream.models.posteriors import Ranking
from bayestream.models.running import Running
from bayestream.models.tables import Table
from bayestream.models.weights import Combined, Combiner
from bayestream.records import Records

# Of [field, record, class] evidence in one run.
EVIDENCE_CELLS = 1 << 20


class Classifier(Kind):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.fields = Fields(config, self.labels)
        self.combiner = Combiner(config, self.fields.names, self.labels)
        self.keep(*self.combiner.tables, *self.fields.tables)
        self.forgetting = Forgetting(config, self.tables.values()) if config.learning.half_life else None
        self.ledger = Ledger(config.labels) if config.has_ledger else None
        self.running = Running(config, self.labels) if config.input.sequence else None
        if self.ledger:
            self.keep(self.ledger)
        if self.running:
            self.keep(self.running, self.running.last_seen)

    def score_and_learn(self, records: Records, mode: Mode, entries: Array | None = None) -> Iterator[Answers]:
        """`entries` makes these late labels: see Lessons."""
        batch = self.fields.read(records)
        sequences = self.running.sequences(records) if self.running and entries is None else None
        lessons = Lessons(self.config, records, mode, self.labels, self.forgetting, entries)
        if self.ledger and mode.learn:
            lessons.consult(self.ledger, self.fields, batch)
        in_pieces = mode.answer and (mode.explain or self.config.output.reasons > 0)
        start = 0
        while start < records.size:
            stop = self._begin_run(batch, lessons, start)
            labels = np.where(lessons.is_learned[start:stop], lessons.truths[start:stop], -1)
            amounts = self.forgetting.weights(lessons.times[start:stop]) if self.forgetting else np.ones(stop - start)
            scored = self.fields.run(batch, start, labels, amounts, in_pieces, self.leads)
            cells_each = lessons.ledger_cells(start, stop) + (self.running.cells_each if self.running else 0)
            for first, last in self.pieces(start, stop, cells_each):
                yield self._conclude(scored, lessons, slice(first, last), sequences, mode, in_pieces)
            if self.saving and entries is None:
                self.fields.report_rates(scored, lessons.accepted[start:stop], self.scorecard)
            if mode.learn:
                yield from (Answers(stop, stop) for _ in super().tidy())
            start = stop

    def tidy(self) -> Iterator[None]:
        yield from super().tidy()
        if self.ledger:
            self.ledger.expire(self.partitions, self.saving)
        if self.running and self.leads:
            yield from self.running.sweep(self.config.limits.sequences, self.saving)

    def stamp(self, table: Table, changes: Iterable[Change]) -> Iterable[Change]:
        return self.forgetting.stamp(changes) if self.forgetting and table.fades else changes

    def bring_to_now(self, change: Change) -> Change:
        return self.forgetting.bring_to_now(change) if self.forgetting and change.as_of else change

    def _begin_run(self, batch: Batch, lessons: Lessons, start: int) -> int:
        """Does what only the first record of a run may need, and returns where the run must stop."""
        if start in lessons.new_classes:
            self.labels.column(lessons.new_classes[start])
        ends_run = lessons.is_correction.copy()
        ends_run[[*lessons.new_classes]] = True
        if self.forgetting:
            if lessons.is_learned[start]:
                self.forgetting.advance(lessons.times[start])
            ends_run |= lessons.is_learned & (lessons.times > self.forgetting.now)
        if lessons.is_correction[start]:
            self._take_back(batch, lessons, start)
        longest = EVIDENCE_CELLS // (len(self.fields.names) * max(len(self.labels), 1))
        ahead = ends_run[start + 1 : start + longest]
        stop = start + 1 + (int(ahead.argmax()) if ahead.any() else len(ahead))
        return self.fields.reach(batch, start, stop) if self.leads and lessons.is_learned.any() else stop

    def _take_back(self, batch: Batch, lessons: Lessons, record: int) -> None:
        assert self.ledger and lessons.plan
        entry = self.ledger.entry_for(lessons.plan, record)
        labels = self.labels.with_codes(np.array([entry["label"]]))
        amounts = -(self.forgetting.weights(np.array([entry["dated"]])) if self.forgetting else np.ones(1))
        scored = self.fields.run(batch, record, labels, amounts, False, False, int(entry["counted"]))
        self.combiner.take_back(labels, amounts)
        if self.saving:
            self.fields.settle(scored, slice(0, 1))
            self._settle()

    def _conclude(
        self, scored: Scored, lessons: Lessons, part: slice, sequences: list[str] | None, mode: Mode, in_pieces: bool
    ) -> Answers:
        """From the fields' evidence for one piece of a run to its answers, metrics and ledger entries."""
        run, output = scored.runs[0], self.config.output
        within = slice(part.start - run.start, part.stop - run.start)
        in_detail = in_pieces or sequences is not None
        combined = self.combiner.combine(scored.evidence, within, run.labels[within], run.amounts[within], in_detail)
        if self.saving:
            self.fields.settle(scored, within)
        ranking = Ranking(combined.probabilities, self.labels, output, at_least=TOP)
        if self.keeps_score:
            judged = ranking.judged(lessons.truths[part])
            self.scorecard.judge(
                judged.where((lessons.is_labelled & lessons.is_new & ~lessons.records.learn_only)[part])
            )
            if self.ledger and lessons.plan:
                counted = self.fields.counted(scored, within)
                lessons.enter(self.ledger, part, counted, ranking, judged.losses, self.scorecard, self.saving)

        columns: dict[str, Column] = {}
        if mode.answer:
            posteriors = ranking.posteriors()
            columns = {"prediction": ranking.predictions(), "posterior": posteriors, "label": lessons.published(part)}
        if sequences is not None:
            running = self._run_on(sequences[part], combined, lessons.is_new[part], mode)
            if mode.answer:
                columns |= {"sequence": sequences[part], "running": Ranking(running, self.labels, output).posteriors()}
        if in_pieces:
            explanations = Explanations(self.fields, scored, within, combined, ranking)
            if output.reasons:
                columns["reasons"] = explanations.reasons(output.reasons)
            if mode.explain:
                columns["steps"] = explanations.steps(posteriors.as_list())
        return Answers(part.start, part.stop, columns)

    def _run_on(self, sequences: list[str], combined: Combined, is_new: Array, mode: Mode) -> Array:
        """A record's evidence is log(posterior / prior), which is zero for a class that came later."""
        assert self.running
        is_known = combined.probabilities >= 0
        if not is_known.any():
            return combined.probabilities
        with np.errstate(invalid="ignore"):
            after, before = (
                scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
                for scores in (combined.scores, combined.priors)
            )
            evidence = np.where(is_known & is_new[:, None], after - before, 0.0)
        moves = is_new & is_known.any(axis=1) & mode.learn
        return np.where(is_known, self.running.advance(sequences, combined.priors, evidence, moves, True), -1.0)
