"""From a table's structure and labels to a mechanism of any strength."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from veilset.data.dataset import Dataset
from veilset.methods.columns.learn import costs
from veilset.methods.columns.learn.details import find_details
from veilset.methods.columns.learn.forecast import forecast
from veilset.methods.columns.learn.groups import Groups
from veilset.methods.columns.learn.layouts import step_for
from veilset.methods.columns.learn.pool import Pool
from veilset.methods.columns.learn.structure import Structure
from veilset.methods.columns.learn.teacher import Teacher
from veilset.methods.columns.learn.telling import leaks_of, telling_columns
from veilset.methods.columns.learn.ties import standardised_chi2
from veilset.methods.columns.learn.training import Strength, Trainer
from veilset.methods.columns.release.channel import Channel
from veilset.methods.columns.release.layout import Layout
from veilset.methods.columns.release.mechanism import Mechanism
from veilset.methods.columns.release.states import Arrays, column_of
from veilset.statistics import squared_distance_at

FIRST_STEPS, LATER_STEPS = 720, 160  # of gradient descent: from nothing, and from another strength
NEGLIGIBLE = 0.08  # of the limit's squared distance: what all untouched columns may leak together
FULL_ROWS = 10_000  # a smaller table is learned in fewer steps, and more would only fit its noise
CLEARLY_TIED = 3  # standard errors of χ²


class Mechanisms:
    def __init__(
        self, structure: Structure, data: Dataset, groups: Groups, effort: float, seed: int, limit: float
    ) -> None:
        self.structure, self.data, self.groups = structure, data, groups
        self.negligible = NEGLIGIBLE * squared_distance_at(limit)
        self.effort = effort * np.clip(len(groups.fit) / FULL_ROWS, 0.4, 1)
        self.seed, self.rng = seed, np.random.default_rng(seed)
        self.leaks = leaks_of(structure, groups, structure.alterable)

    @cached_property
    def teacher(self) -> Teacher:
        return Teacher(self.structure, self.groups, self.data.split.validation, self.seed)

    @cached_property
    def _pool(self) -> Pool:
        return Pool.of(self.structure, self.data, self.teacher, self.rng)

    @cached_property
    def _details(self) -> Arrays:
        labelled = np.concatenate([self.data.split.fit, self.data.split.validation])
        one_each = labelled[np.unique(self.data.split.person[labelled], return_index=True)[1]]
        return {name: find_details(self.structure, name, one_each, self.groups.outcomes) for name in self.leaks}

    @cached_property
    def _trainers(self) -> list[Trainer]:
        structure, groups, trainers = self.structure, self.groups, list[Trainer]()
        altered = telling_columns(self.leaks, self.teacher, self.data.split.validation, self.negligible)
        leaks = {name: leak.squared_distance + self.negligible for name, leak in self.leaks.items()}
        softness = {name: (leak / max(leaks.values())) ** 0.25 for name, leak in leaks.items()}
        # Columns that tell little go first, so that they need not follow. Of the rest, the most telling is drawn next:
        # its duals are then simple, and the others can make up for the damage.
        altered.sort(key=lambda name: (softness[name] > 0.5, -softness[name]))
        for layout in self._layouts(altered):
            common = costs.common_factors(structure, layout.columns)
            for_targets = costs.target_factors(structure, layout.columns, self.data.targets, groups.fit)
            trainer = Trainer(structure, layout, self._pool, np.hstack([common, for_targets]), softness, self.rng)
            trainer.learn_signal(groups, int(FIRST_STEPS * self.effort))
            trainers.append(trainer)
        return trainers

    def _is_known(self, name: str) -> bool:
        """Whether a recipient could look this variable up, or a column that follows it, such as its label."""
        looked_up = {*self.data.roles.quasi, *self.data.roles.known}
        return not looked_up.isdisjoint([column_of(name), *self.structure.recodes_of(name)])

    def _layouts(self, altered: list[str]) -> list[Layout]:
        """Columns that are constant within a person get a channel of their own, which reads no column that is not."""
        structure, states, layouts = self.structure, self.structure.states, []
        constant = [name for name in structure.independent if name in structure.spec.per_person]
        first = [name for name in altered if name in constant]
        varying = [name for name in altered if name not in constant]
        untouched = [name for name in structure.alterable if name not in (*constant, *varying)]
        following = [  # what depends on the first must be free to follow them
            name
            for name in untouched
            if any(standardised_chi2(states[name], states[other]) > CLEARLY_TIED for other in first)
        ]
        for names, readable in ((first, constant), (following + varying, structure.independent)):
            context = [name for name in readable if name not in names]
            steps = [step_for(structure, name, [*context, *names[:i]]) for i, name in enumerate(names)]
            known = tuple(filter(self._is_known, readable))
            if steps:
                layouts.append(
                    Layout(context=tuple(context), turns=tuple(steps), groups=self.groups.sizes, known=known)
                )
        return layouts

    def _after(self, channel: Channel, before: Arrays) -> Arrays:
        """The pool's states as `channel` leaves them."""
        released = dict(before)
        uniforms = self.rng.random((len(channel.layout.turns), len(self._pool.probabilities)))
        channel.run(self._pool.states, released, uniforms)
        return released

    def channels_at(self, strength: Strength) -> list[Channel]:
        channels: list[Channel] = []
        for trainer in self._trainers:
            before = self._after(channels[0], self._pool.states) if channels else self._pool.states
            steps = LATER_STEPS if trainer.trained else FIRST_STEPS
            channels.append(trainer.train(strength, before, int(steps * self.effort)))
        return channels

    def forecast(self, channels: Sequence[Channel]) -> float:
        return forecast(channels, self.structure, self._pool, self.groups, self.data, self.rng)

    def finished(self, channels: Sequence[Channel], strength: Strength) -> Mechanism:
        """With the channels raked, and with every state redrawn whose exact values leak more than `strength` allows."""
        structure, raked = self.structure, list[Channel]()
        for trainer, channel in zip(self._trainers if channels else (), channels, strict=True):
            before = self._after(raked[0], self._pool.states) if raked else self._pool.states
            raked.append(trainer.raked(channel, before))
        variables = dict(structure.variables)
        for name, leak in self._details.items():
            redrawn = np.flatnonzero((leak > strength.leak) & structure.drawable[name])
            variables[name] = variables[name].model_copy(update={"redrawn": tuple(redrawn.tolist())})
        layouts = tuple(channel.layout for channel in raked)
        return Mechanism(structure.spec.model_copy(update={"variables": variables, "layouts": layouts}), raked)
