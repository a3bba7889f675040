"""Chooses a draft's fields: the best form of each column, and then whatever else earns its place."""

from collections.abc import Callable, Iterator
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np

from bayestream import limits
from bayestream.config.loading import MAX_FIELDS
from bayestream.kernels.jit import Array
from bayestream.offline.drafting.proposals import Proposal
from bayestream.offline.drafting.survey import Survey
from bayestream.offline.drafting.trial import Trial

# So that a draft stays short enough to read.
MOST_ADDED, MANY_COLUMNS = 12, 40
MOST_REJECTED = 0.02
# A field earns its place by this share of the log loss, and by so many standard errors.
LEAST_GAIN, SIGMAS = 0.002, 1.5
# With fewer rows than the first nothing is added. With fewer than the second, what seems to harm or drift is luck.
SOME_ROWS, MANY_ROWS = 100, 1000
# The cells of evidence that the first round of tries may combine. A record costs as much as so many classes more.
WORK, RECORD_COST = 2.5e9, 12
# Half-lives in records, for a stream that drifts.
MEMORIES = (1, 5, 30, 300)
FOR_EVER = 1_000_000
# The gain that shows a drift, by memory. A short one lives on prompt labels, and gains a little from any burst.
LEAST_DRIFT = {5: 0.1, 300: 0.01}
LEARNING: list[dict[str, Any]] = [
    {"weights": "learned"},
    {"weights": "per-class"},
    {"weights": "per-class", "rate": 0.3},
]
LIGHT_SHRINK = 5


class Result(NamedTuple):
    kept: list[Proposal]
    dropped: list[Proposal]
    learning: dict[str, Any]
    summary: str


class Search:
    def __init__(self, survey: Survey, on_progress: Callable[[int], None]) -> None:
        self.survey, self.on_progress = survey, on_progress
        self.trial = Trial(survey, len(survey.slots) + MOST_ADDED + 1)
        self.kept, self.dropped, self.learning = list[Proposal](), list[Proposal](), LEARNING[0]
        # The log loss of each kept column by itself.
        self._alone: dict[str, float] = {}
        self._losses = self._last_losses = np.empty(0)

    def run(self) -> Result:
        for forms in self.survey.slots:
            self._keep_best_form(forms)
        if not self.kept:
            return Result([], self.dropped, self.learning, "")
        self._losses = self._try(len(self.kept))
        self._keep_the_strongest()
        self._choose_learning()
        self._drop_harmful()
        if self.trial.size >= SOME_ROWS:
            self._add_what_helps()
        self._choose_learning()
        return Result(self.kept, self.dropped, self.learning, self._summary())

    def _keep_best_form(self, forms: list[Proposal]) -> None:
        row, best, least = len(self.kept), forms[0], np.empty(0)
        if not self._has_room_for(best):
            self.dropped.append(best.because("A model has no room for more fields of this kind."))
            return
        forms = [own for form in forms for own in (form, *_less_shrunk(form))]
        for form in forms:
            self.trial.place(row, form)
            losses = self.trial.losses(slice(row, row + 1), self.learning)
            if form is forms[0] or _is_gain(least, losses):
                best, least = form, losses
        if best is not forms[-1]:
            self.trial.place(row, best)
        self.on_progress(self.trial.size)
        if problems := self.trial.problems[best.columns[0]]:
            best = best.because(f"It rejects {len(problems):,} of the rows, as in: {problems[0]}", True)
        if twin := self._twin_of(best, float(least.mean())):
            self.dropped.append(best.because(f"It says the same as {twin.name}."))
            return
        if len(problems) > MOST_REJECTED * self.trial.size:
            self.dropped.append(best)
            return
        self.kept.append(best)
        self._alone[best.name] = float(least.mean())

    def _twin_of(self, field: Proposal, loss: float) -> Proposal | None:
        """Exports often have an hour or a weekday both by itself and within a date."""
        parts = (own for own in self.kept if "part" in own.settings or "part" in field.settings)
        return next((own for own in parts if self._alone[own.name] == loss and self.trial.size >= SOME_ROWS), None)

    def _choose_learning(self) -> None:
        for learning in LEARNING if self.trial.size >= MANY_ROWS else ():
            losses = self.trial.losses(slice(len(self.kept)), learning)
            if _is_gain(self._losses, losses):
                self.learning, self._losses = learning, losses

    def _keep_the_strongest(self) -> None:
        """Of a wide table, as few columns as do as well as all."""
        order, size = [*self.kept], MANY_COLUMNS // 4
        if len(order) <= MANY_COLUMNS:
            return
        self._arrange(sorted(order, key=lambda own: self._alone[own.name]))
        while size < len(order) and _is_gain(self._try(size), self._losses):
            size *= 2
        self.dropped += [own.because("The stronger columns do as well without it.") for own in self.kept[size:]]
        self._arrange([own for own in order if own in self.kept[:size]])
        self._losses = self._try(len(self.kept))

    def _arrange(self, fields: list[Proposal]) -> None:
        rows = list(map(self.kept.index, fields))
        self.trial.evidence[: len(rows)], self.kept = self.trial.evidence[rows], fields

    def _drop_harmful(self) -> None:
        """The weakest are tried first, each by changing places with the last."""
        order, evidence = [*self.kept], self.trial.evidence
        # A time or a place may matter more over the years than in the first rows.
        plain = (own for own in self.kept if not {"part", "cell"} & own.settings.keys())
        weakest = sorted(plain, key=lambda own: -self._alone[own.name])[: min(self._tries() // 2, len(order) - 1)]
        for field in weakest if self.trial.size >= 5 * MANY_ROWS else ():
            row, last = self.kept.index(field), len(self.kept) - 1
            evidence[[row, last]], self.kept[row], self.kept[last] = evidence[[last, row]], self.kept[last], field
            if _is_gain(self._losses, losses := self._try(last)):
                harm = self._losses.mean() - losses.mean()
                self.dropped.append(self.kept.pop().because(f"The log loss was {harm:.3f} lower without it."))
                self._losses = losses
        self._arrange([field for field in order if field in self.kept])

    def _add_what_helps(self) -> None:
        """Each candidate is tried once. Then the most promising is tried again and added, for as long as one helps."""
        candidates = list(islice(self._candidates(), self._tries()))
        promises, most, tries = list(map(self._gain_of, candidates)), len(self.kept) + MOST_ADDED, self._tries()
        while candidates and len(self.kept) < most and tries > 0 and max(promises) > 0:
            best = int(np.argmax(promises))
            field, _, tries = candidates.pop(best), promises.pop(best), tries - 1
            gain = self._gain_of(field) if self._has_room_for(field) else 0.0
            if 0 < gain < 0.8 * max(promises, default=0):
                candidates.append(field)
                promises.append(gain)
            elif gain:
                self.kept.append(field)
                self._losses = self._last_losses

    def _candidates(self) -> Iterator[Proposal]:
        """The likeliest to help come first, since there may not be time for all."""
        yield from (own for own in self.survey.further if not self.trial.problems.get(own.columns[0]))
        fields = (own for own in self.kept if own.settings["likelihood"] == "categorical")
        strongest = sorted(fields, key=lambda own: self._alone[own.name])
        drifting = [_recent(own, memory) for own in strongest[:6] for memory in MEMORIES]
        if any(map(self._drifts, strongest[:2])):
            yield from drifting
        for (_, parent), (_, child) in sorted(combinations(enumerate(strongest), 2), key=lambda pair: pair[1][0]):
            if parent.columns != child.columns or "part" in child.settings:
                yield Proposal(f"{child.name}_given_{parent.name}", child.settings, parent=parent)

    def _drifts(self, field: Proposal) -> bool:
        """Whether a copy that forgets does better than one that does not."""
        if self.trial.was_sorted or self.trial.size < MANY_ROWS:
            return False
        losses = {}
        for memory in (FOR_EVER, *LEAST_DRIFT):
            self.trial.place(len(self.kept), _recent(field, memory))
            losses[memory] = self._try(len(self.kept) + 1)
        return any(_is_gain(losses[FOR_EVER], losses[memory], least) for memory, least in LEAST_DRIFT.items())

    def _gain_of(self, field: Proposal) -> float:
        """Zero unless it earns its place."""
        self.trial.place(len(self.kept), field)
        self._last_losses = losses = self._try(len(self.kept) + 1)
        return float((self._losses - losses).mean()) if _is_gain(self._losses, losses) else 0.0

    def _try(self, fields: int) -> Array:
        self.on_progress(self.trial.size)
        return self.trial.losses(slice(fields), self.learning)

    def _tries(self) -> int:
        trial = self.trial
        return min(int(WORK / (trial.size * (len(trial.labels) + RECORD_COST) * (len(self.kept) + 2))), 150) + 4

    def _has_room_for(self, field: Proposal) -> bool:
        def is_near_error(own: Proposal) -> bool:
            return own.settings["likelihood"] == "multinomial" and "train" not in own.settings

        together = [*self.kept, field]
        return len(together) <= MAX_FIELDS and sum(map(is_near_error, together)) <= limits.NEAR_ERROR_FIELDS

    def _summary(self) -> str:
        trial = self.trial
        chances, shares = trial.chances(slice(len(self.kept)), self.learning), np.bincount(trial.truths) / trial.size
        is_answered = chances.max(axis=1) >= 0
        right = (is_answered & (chances.argmax(axis=1) == trial.truths)).sum() / max(is_answered.sum(), 1)
        is_known = chances[np.arange(trial.size), trial.truths] >= 0
        ours = self._losses[is_known].sum() / max(is_known.sum(), 1)
        theirs = -np.log(shares[trial.truths[is_known]]).sum() / max(is_known.sum(), 1)
        return (
            f"On {trial.size:,} rows, each scored and then learned, the draft's accuracy is {right:.3f} and the "
            f"baseline's {shares.max():.3f}. Their log losses, without each class's first row, are {ours:.3f} and "
            f"{theirs:.3f}."
        )


def _less_shrunk(field: Proposal) -> list[Proposal]:
    is_plain = field.settings["likelihood"] == "categorical" and "shrink" not in field.settings
    return [field._replace(settings=field.settings | {"shrink": LIGHT_SHRINK})] * is_plain


def _recent(field: Proposal, memory: int) -> Proposal:
    settings = {key: value for key, value in field.settings.items() if key not in ("shrink", "likelihood")}
    comment = "The stream drifts. This helps only if records come in the sample's order, and labels soon after."
    return Proposal(f"{field.name}_lately", settings | {"likelihood": "recent", "memory": memory}, comment)


def _is_gain(before: Array, after: Array, least: float = LEAST_GAIN) -> bool:
    gains = before - after
    return bool(gains.mean() > max(least * before.mean(), SIGMAS * gains.std() / np.sqrt(len(gains))))
