"""Fields whose kernels are bound to arrays that last, and hold one record at a time."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

from bayestream.features.single import Namer, OneRecord, joined, namer_of
from bayestream.kernels.jit import Step, call_and_bind
from bayestream.kernels.tokens import Holder
from bayestream.models.classifier.fields import NO_TENANTS
from bayestream.models.classifier.likelihoods.base import Likelihood, Run
from bayestream.models.classifier.likelihoods.categorical import Categorical
from bayestream.tables.counts import CountTable
from bayestream.tables.moments import Moments


class HeldField(ABC):
    def __init__(self, likelihood: Likelihood, run: Run, most_tokens: int) -> None:
        self.likelihood, self.run, self.holder = likelihood, run, Holder(most_tokens)
        # Each with the arrays that it had when the kernels were bound, and a call that says whether they have room.
        self._guards: list[tuple[Any, object, Step]] = []
        self._steps: list[Step] = []

    @abstractmethod
    def hold(self, record: OneRecord) -> bool:
        """Returns whether it could."""

    def walk(self) -> None:
        for table, arrays, reopen in self._guards:
            if table.arrays is not arrays or not reopen():
                self.walk_and_bind()
                return
        for step in self._steps:
            step()

    def walk_and_bind(self) -> None:
        self._steps = list(map(call_and_bind, self._new_steps()))
        self._guards = [(own, own.arrays, call_and_bind(step)) for own, step in self._reopenings()]

    def _new_steps(self) -> list[Step]:
        return self.likelihood.steps(self.holder.tokens, None, NO_TENANTS, self.run)

    def _reopenings(self) -> list[tuple[Any, Step]]:
        tables = (own for own in self.likelihood.tables if isinstance(own, CountTable | Moments))
        return [(own, own.reopening(self.holder.tokens)) for own in tables]


class HeldValue(HeldField):
    """A field that takes its column's value as it is."""

    def hold(self, record: OneRecord) -> bool:
        return self.likelihood.hold(record[self.likelihood.field.columns[0]], self.holder)


class HeldCategory(HeldField):
    def __init__(self, likelihood: Categorical, run: Run, namer: Namer, parents: list[Namer]) -> None:
        super().__init__(likelihood, run, 1)
        self.counts, self.given_counts = likelihood.counts, likelihood.given_counts
        self.namer, self.parents, self.scope = namer, parents, Holder(1)

    def hold(self, record: OneRecord) -> bool:
        if self.parents:
            names = [parent(record) for parent in self.parents]
            if not self.scope.hold_name(joined(names if len(names) == 1 else [joined(names)])):
                return False
        return self.holder.hold_name(self.namer(record))

    def _new_steps(self) -> list[Step]:
        return self.likelihood.steps(self.holder.tokens, self.scope.tokens, NO_TENANTS, self.run)

    def _reopenings(self) -> list[tuple[Any, Step]]:
        found: list[tuple[Any, Step]] = [(self.counts, self.counts.reopening(self.holder.tokens))]
        if given := self.given_counts:
            step = given.reopening_scoped(self.scope.tokens, self.holder.tokens)
            found += [(given, step), (given.totals, partial(bool, 1))]
        return found


def held_field(likelihood: Likelihood, run: Run) -> HeldField | None:
    """None for a field that is read only in batches."""
    if not isinstance(likelihood, Categorical):
        return HeldValue(likelihood, run, likelihood.held_tokens) if likelihood.held_tokens else None
    namer, *parents = namers = list(map(namer_of, [likelihood.categories, *likelihood.parents]))
    return HeldCategory(likelihood, run, namer, list(filter(None, parents))) if namer and all(namers) else None
