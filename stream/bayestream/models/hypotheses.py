"""Fixed hypotheses, and a belief about them that moves with each outcome of a sequence."""

from collections.abc import Iterator

import numpy as np

from bayestream.config import Config
from bayestream.errors import describe
from bayestream.models.kind import Answers, Kind, Mode, Role
from bayestream.models.posteriors import BeliefStep, Ranking
from bayestream.models.running import Running
from bayestream.records.batch import Records
from bayestream.tables.tallies import ClassTally, Tally


class Hypotheses(Kind):
    def __init__(self, config: Config, role: Role) -> None:
        super().__init__(config, role)
        hypotheses = config.hypotheses.values()
        for name in config.hypotheses:
            self.labels.column(name)
        outcomes = dict.fromkeys(outcome for hypothesis in hypotheses for outcome in hypothesis.outcomes)
        self.outcomes = {outcome: row for row, outcome in enumerate(outcomes)}
        chances = [[hypothesis.outcomes.get(outcome, 0.0) for hypothesis in hypotheses] for outcome in outcomes]
        with np.errstate(divide="ignore"):
            # The last row is no evidence, for an outcome that is unknown or was counted before.
            self.log_likelihoods = np.log([*chances, [1.0] * len(hypotheses)])
            self.log_priors = np.log([hypothesis.prior or 0.0 for hypothesis in hypotheses])
        self.running = Running(config, self.labels)
        self.classes = ClassTally("classes", self.labels, fades=False)
        self.seen = Tally("outcomes")
        self.keep(self.running, self.running.last_seen, self.classes, self.seen)

    def tidy(self) -> Iterator[None]:
        if self.role.leads:
            yield from self.running.sweep(self.role.saves)

    def score_and_learn(self, records: Records, mode: Mode) -> Iterator[Answers]:
        outcomes, sequences = records.names(self.config.input.outcome), self.running.sequences(records)
        labels = records.labels()
        truths = np.array([self.labels.columns.get(label, -1) for label in labels])
        rows = np.array([self.outcomes.get(outcome, -1) for outcome in outcomes])
        for index in np.flatnonzero(rows < 0).tolist():
            known = ", ".join([*self.outcomes][:20])
            records.reject(index, f"unknown outcome {describe(outcomes[index])}: the hypotheses have {known}")
        is_new = records.accepted() & ~records.is_resent

        is_first = np.zeros(records.size)
        is_first[list(dict(zip(reversed(sequences), range(records.size - 1, -1, -1), strict=True)).values())] = 1
        # After a cut a sequence is saved again, so only a batch that needs no cut may count each once.
        is_cheap = is_first.sum() * self.running.cells_each < self.room
        for start, stop in self.pieces(0, records.size, self.running.cells_each * (is_first if is_cheap else 1)):
            part = slice(start, stop)
            evidence = self.log_likelihoods[np.where(records.is_resent[part], -1, rows[part])]
            priors = np.broadcast_to(self.log_priors, evidence.shape).copy()
            posteriors = self.running.advance(
                sequences[part], priors, evidence, is_new[part] & mode.learn, mode.accepted
            )
            for index in np.flatnonzero(~posteriors.any(axis=1) & (not mode.accepted)).tolist():
                impossible = describe(outcomes[start + index])
                records.reject(
                    start + index, f"outcome {impossible} is impossible under every hypothesis still standing"
                )
                is_new[start + index] = False

            ranking = Ranking(posteriors, self.labels, self.config.output)
            is_judged = is_new[part] & (truths[part] >= 0) & ~records.learn_only[part]
            self.scorecard.judge(ranking.judged(truths[part]).where(is_judged))
            self.scorecard.note_answers(ranking.predicted[is_new[part] & ~records.learn_only[part]])
            if mode.learn:
                self.classes.add(truths[part], is_new[part].astype(float))
                for outcome, times in zip(self.outcomes, np.bincount(rows[part][is_new[part]]).tolist(), strict=False):
                    self.seen.add(outcome, times)
            answers = Answers(start, stop)
            if mode.answer:
                answers.columns = {
                    "prediction": ranking.predictions(),
                    "posterior": ranking.posteriors(),
                    "label": labels[part],
                    "sequence": sequences[part],
                    "outcome": outcomes[part],
                }
            if mode.explain:
                answers.columns["steps"] = self._steps(sequences[part], outcomes[part], ranking)
            yield answers

    def _steps(self, sequences: list[str], outcomes: list[str], ranking: Ranking) -> list[list[BeliefStep]]:
        size = len(sequences)
        priors = np.tile(self.log_priors, (size, 1))
        before = self.running.advance(sequences, priors, np.zeros(priors.shape), np.zeros(size, bool), False)
        beliefs = Ranking(before, self.labels, self.config.output).posteriors().tolist()
        return [
            [BeliefStep("prior", sequence, belief), BeliefStep(self.config.input.outcome, outcome, posterior)]
            for sequence, outcome, belief, posterior in zip(
                sequences, outcomes, beliefs, ranking.posteriors().tolist(), strict=True
            )
        ]


KIND = Hypotheses
