"""The classifier's walk through a batch."""

from collections.abc import Iterable, Iterator

import numpy as np

from bayestream.config import Config
from bayestream.kernels.jit import Array
from bayestream.models.classifier.explanations import Explanations
from bayestream.models.classifier.fields import BatchFeatures, Fields, Scored
from bayestream.models.classifier.forgetting import Forgetting
from bayestream.models.classifier.reports import Report
from bayestream.models.classifier.supervision import Classes, Supervision
from bayestream.models.classifier.weights import Combined, Combiner
from bayestream.models.kind import Answers, Kind, Mode, Role
from bayestream.models.ledger.index import UNKNOWN
from bayestream.models.ledger.pages import Ledger
from bayestream.models.ledger.snapshots import NOTHING_RECALLED, Snapshots
from bayestream.models.posteriors import TOP, Ranking
from bayestream.models.running import Running
from bayestream.records.answers import Column
from bayestream.records.batch import Records
from bayestream.records.erasures import erased_records
from bayestream.tables.changes import Change
from bayestream.tables.spellings import Spellings
from bayestream.tables.table import Table

# Of [field, record, class] evidence in one run.
EVIDENCE_CELLS = 1 << 20


class Classifier(Kind):
    def __init__(self, config: Config, role: Role) -> None:
        super().__init__(config, role)
        self.fields = Fields(config, self.labels)
        self.combiner = Combiner(config, self.fields.names, self.labels)
        self.keep(*self.combiner.tables, *self.fields.tables)
        learning, shares = config.learning, self.combiner.shares
        self.forgetting = Forgetting(config, self.tables.values(), shares) if learning.half_life else None
        self.ledger = Ledger(config) if config.has_ledger else None
        has_snapshots = self.ledger and learning.weights != "fixed"
        self.snapshots = Snapshots(len(self.fields.names), self.labels) if has_snapshots else None
        self.spellings = Spellings() if role.saves and not config.input.labels else None
        self.running = Running(config, self.labels) if config.input.sequence else None
        # Classes beyond the limit that are let in, since labels that are still to be learned will empty as many.
        self.spare_classes = 0
        # Whoever can read a record again takes these before the next checkpoint.
        self.reports: list[Report] = []
        clock = self.forgetting.clock if self.forgetting else None
        self.keep(*(table for table in (self.ledger, self.snapshots, self.spellings, clock) if table))
        if self.running:
            self.keep(self.running, self.running.last_seen)

    def score_and_learn(self, records: Records, mode: Mode, entries: Array | None = None) -> Iterator[Answers]:
        """`entries` makes these late labels: see Supervision."""
        batch = self.fields.read(records)
        sequences = self.running.sequences(records) if self.running and entries is None else None
        if self.ledger and records.is_resent.any():
            # What the ledger knows by its id is a repeat like any other, whose label replaces the earlier one.
            records.is_resent = records.has_receipt & (self.ledger.find(records.ids()) == UNKNOWN)
        if self.role.erasures and entries is None:
            records.is_erased = erased_records(self.role.erasures, records)
        classes = Classes(self.labels, self.combiner.classes.counts, self._most_classes(mode, entries))
        supervision = Supervision(records, mode, classes, self.forgetting, entries)
        if self.ledger and mode.learn:
            supervision.consult(self.ledger, self.fields, batch)
        if self.forgetting and mode.learn:
            supervision.set_times(self.forgetting)
        in_pieces = mode.answer and bool(mode.explain or mode.reasons or self.config.output.reasons)
        start = 0
        while start < records.size:
            stop = self._begin_run(batch, supervision, start)
            labels = np.where(supervision.is_learned[start:stop], supervision.truths[start:stop], -1)
            amounts = (
                self.forgetting.weights(supervision.times[start:stop]) if self.forgetting else np.ones(stop - start)
            )
            scored = self.fields.run(batch, start, labels, amounts, in_pieces, self.role.leads)
            cells_each = supervision.ledger_cells(start, stop) + (self.running.cells_each if self.running else 0)
            for first, last in self.pieces(start, stop, cells_each):
                yield self._conclude(scored, supervision, slice(first, last), sequences, mode, in_pieces)
            if self.role.keeps_score and entries is None:
                self.fields.report_rates(scored, (supervision.accepted & ~records.is_late)[start:stop], self.scorecard)
            if mode.learn:
                yield from (Answers(stop, stop) for _ in super().tidy())
            start = stop

    def tidy(self) -> Iterator[None]:
        yield from super().tidy()
        if self.ledger:
            self.ledger.expire(self.role.partitions, self.role.saves)
        if self.running and self.role.leads:
            yield from self.running.sweep(self.role.saves)

    @property
    def emptied_classes(self) -> int:
        return int((self.combiner.classes.counts <= 0).sum())

    def forget_offsets(self, partition: int, first: int) -> None:
        if self.ledger:
            self.ledger.erase_from(partition, first)
        if self.snapshots:
            self.snapshots.erase_from(partition, first)

    def stamp(self, table: Table, changes: Iterable[Change]) -> Iterable[Change]:
        return self.forgetting.stamp(changes) if self.forgetting and table.fades else changes

    def bring_to_now(self, change: Change) -> Change:
        return self.forgetting.bring_to_now(change) if self.forgetting and change.as_of else change

    def _most_classes(self, mode: Mode, entries: Array | None) -> float:
        limit, spare = self.config.limits.classes, self.spare_classes
        if self.ledger and entries is not None:
            # A class is emptied if all its records get a label here, and may be if it comes and goes here.
            distinct, counts = np.unique(entries), self.combiner.classes.counts
            held = np.bincount(
                self.labels.with_codes(self.ledger.index.entries["label"][distinct]) + 1, None, len(counts) + 1
            )
            spare += len(entries) - len(distinct) + int(((held[1:] == counts) & (counts > 0)).sum())
        return np.inf if mode.accepted else limit + min(spare, limit)

    def _begin_run(self, batch: BatchFeatures, supervision: Supervision, start: int) -> int:
        """Does what only the first record of a run may need, and returns where the run must stop."""
        if name := supervision.admitted.get(start):
            self.labels.column(name)
            if self.spellings:
                self.spellings.choose(name)
        ends_run = supervision.is_correction.copy()
        ends_run[[*supervision.admitted]] = True
        if self.forgetting:
            if supervision.is_learned[start]:
                self.forgetting.advance(supervision.times[start])
            ends_run |= supervision.is_learned & (supervision.times > self.forgetting.now)
        if supervision.is_correction[start]:
            self._take_back(batch, supervision, start)
        longest = EVIDENCE_CELLS // (len(self.fields.names) * max(len(self.labels), 1))
        ahead = ends_run[start + 1 : start + longest]
        stop = start + 1 + (int(ahead.argmax()) if ahead.any() else len(ahead))
        return self.fields.reach(batch, start, stop) if self.role.leads and supervision.is_learned.any() else stop

    def _take_back(self, batch: BatchFeatures, supervision: Supervision, record: int) -> None:
        assert self.ledger and supervision.plan
        entry = self.ledger.entry_for(supervision.plan, record)
        labels = self.labels.with_codes(np.array([entry["label"]]))
        amounts = -(self.forgetting.weights(np.array([entry["dated"]])) if self.forgetting else np.ones(1))
        scored = self.fields.run(batch, record, labels, amounts, False, False, int(entry["counted"]))
        self.combiner.take_back(labels, amounts)
        if self.role.saves:
            self.fields.settle(scored, slice(0, 1))
            self._settle()

    def _conclude(
        self,
        scored: Scored,
        supervision: Supervision,
        part: slice,
        sequences: list[str] | None,
        mode: Mode,
        in_pieces: bool,
    ) -> Answers:
        """From the fields' evidence for one piece of a run to its answers, metrics and ledger entries."""
        run, output = scored.runs[0], self.config.output
        within = slice(part.start - run.start, part.stop - run.start)
        in_detail = in_pieces or sequences is not None
        recalled, labels, amounts = NOTHING_RECALLED, run.labels[within], run.amounts[within]
        if self.ledger and self.snapshots and mode.learn:
            recalled = supervision.recall(self.ledger, self.snapshots, part, scored.evidence, within.start)
        combined = self.combiner.combine(scored.evidence, within, labels, amounts, in_detail, recalled)
        if self.role.saves:
            self.fields.settle(scored, within)
        ranking = Ranking(combined.probabilities, self.labels, output, at_least=TOP)
        if self.role.keeps_score:
            judged = ranking.judged(supervision.truths[part])
            is_published = (supervision.is_new & ~supervision.records.learn_only)[part]
            self.scorecard.judge(judged.where(is_published & supervision.is_labelled[part]))
            self.scorecard.note_answers(ranking.predicted[is_published & (judged.confidence >= 0)])
            if self.ledger and supervision.plan:
                counted = self.fields.counted(scored, within)
                supervision.enter(self.ledger, part, counted, ranking, judged.losses, self.scorecard, self.role.saves)
        if reports := [report for index, report in supervision.reports if part.start <= index < part.stop]:
            self.reports += reports
            self.scorecard.metrics.add("repeats", len(reports))

        columns: dict[str, Column] = {}
        if mode.answer:
            posteriors = ranking.posteriors()
            columns = {
                "prediction": ranking.predictions(),
                "posterior": posteriors,
                "label": supervision.published(part),
            }
            if self.fields.tenant:
                columns["tenant"] = [name or None for name in supervision.records.names(self.fields.tenant)[part]]
        if sequences is not None:
            running = self._run_on(sequences[part], combined, supervision.is_new[part], mode)
            if mode.answer:
                columns |= {"sequence": sequences[part], "running": Ranking(running, self.labels, output).posteriors()}
        if in_pieces:
            explanations = Explanations(self.fields, scored, within, combined, ranking)
            if most := mode.reasons or output.reasons:
                columns["reasons"] = explanations.reasons(most)
            if mode.explain:
                columns["steps"] = explanations.steps(posteriors.tolist())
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


KIND = Classifier
