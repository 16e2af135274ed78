"""One step of training: take in the environment's answer, store, learn, and choose again."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import recurrence_of, set_clock
from tf_hrl.core.errors import NonFiniteError
from tf_hrl.core.random import Rng, derive_seed
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.steps import UNITS, StepUnit
from tf_hrl.core.tensors import Nest, Observation, as_count, clear, compiled, select, spec, zeros
from tf_hrl.core.variables import Stateful, counter, row_state
from tf_hrl.envs.batch import Command, EnvStep
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.hierarchy.checks import naming_level
from tf_hrl.hierarchy.conditions import BoundAgent
from tf_hrl.hierarchy.stepping import Decision, Outcome, Stack, States, ends_graph_step
from tf_hrl.memory.memory import Memory, check_replay_fits
from tf_hrl.training.explorer import Explorer
from tf_hrl.training.learners import LearnerTrainer
from tf_hrl.training.loop import FiniteGuard, Loop
from tf_hrl.training.metrics import (
    bound_metrics,
    episode_metrics,
    goal_metrics,
    info_metrics,
)
from tf_hrl.training.multi_step import MultiStepTrainer
from tf_hrl.training.recorder import Recorder
from tf_hrl.training.sequences import SequenceTrainer
from tf_hrl.training.trainer import Trainer, memory_layout


class _PendingStep(NamedTuple):
    """The next command, and the step condition's answer for each way that the step can go."""

    command: Command
    keep_if_going: tf.Tensor
    keep_if_done: tf.Tensor


class _Counts(NamedTuple):
    kept_steps: tf.Tensor  # the conditions' `environment_steps`
    episodes: tf.Tensor
    unscheduled_steps: tf.Tensor  # real steps since the row last completed a graph step
    episode_length: tf.Tensor
    episode_return: tf.Tensor
    succeeded: Nest  # at any step of the episode so far; format 1 did not store it


class Collector(Stateful):
    """All the state of training, and the compiled loop that moves it on."""

    steps_environment = True
    dataset: str | None = None  # what it has read of one, in words

    def __init__(
        self, stack: Stack, parameters: EnvironmentParameters, seed: int, eager: bool
    ) -> None:
        self.stack, self.env, self._parameters = stack, stack.env, parameters
        self._seed, self.eager, rows = seed, eager, stack.env.rows
        self.total_rows = rows  # over all workers
        self.explorers: dict[str, Explorer] = {}
        self.recorders: dict[str, Recorder] = {}
        explorer = None
        for level in stack.levels:
            with naming_level(level.name):
                explorer = self.explorers[level.name] = Explorer(level, rows, explorer)
                if level.learns or (level.learners and not level.parameters.frozen):
                    self.recorders[level.name] = Recorder(explorer, rows)
        of_agents = {name: x for name, x in self.recorders.items() if x.level.learns}
        self.trainers = _make_trainers(of_agents, rows, eager)
        self.learners = {
            name: LearnerTrainer(x.level, x.experience_spec, self.trainers.get(name), seed)
            for name, x in self.recorders.items()
            if x.level.learners
        }
        flag, count = spec(dtype=tf.bool), spec(dtype=tf.int64)
        command = Command(self.env.action_spec, flag, flag)
        orders = _PendingStep(command, flag, flag)
        succeeded = flag if parameters.reading_version > 1 else ()
        counts = _Counts(count, count, count, count, spec(), succeeded)
        self.states, self.orders, self.counts = (
            row_state(zeros(specs, rows), self.env.in_graph)
            for specs in (stack.state_spec, orders, counts)
        )
        self.batched_steps = counter()
        for agent in filter(None, (level.agent for level in stack.levels)):
            set_clock(agent, lambda: self.batched_steps * self.total_rows)
        self.agent_episodes = counter(len(stack.levels))
        self.scheduled = counter(2, len(UNITS))  # Coach's counters, for training and for heatup
        self.tally, self.lifetime_tally = RunningMeans(), RunningMeans()
        self._guard = FiniteGuard("Training")
        self._was_heatup = False
        self._make_loop(eager)

    @property
    def env_steps(self) -> int:
        """The real steps so far, over all rows."""
        return int(self.batched_steps.numpy()) * self.total_rows

    @property
    def is_mid_episode(self) -> bool:
        """Whether the first environment has taken a step of its present episode."""
        return bool(self.counts.read().episode_length[0])

    def count(self, unit: type[StepUnit], heatup: bool) -> int:
        """One of the schedule's counters."""
        return int(self.scheduled.numpy()[int(heatup), UNITS.index(unit)])

    def figures(self) -> dict[str, float]:
        """The means since `reset_figures`, and the totals so far."""
        figures = self.tally.means() | self.lifetime_tally.means()
        for level, episodes in zip(self.stack.levels, self.agent_episodes.numpy(), strict=True):
            figures[f"{level.name}/episodes"] = int(episodes)
        for name, trainer in self.trainers.items():
            own = trainer.tally.means() | {"updates": int(trainer.updates.numpy())}
            figures |= {f"{name}/{figure}": value for figure, value in own.items()}
        for name, learners in self.learners.items():
            figures |= {f"{name}/{figure}": x for figure, x in learners.tally.means().items()}
        return figures

    def level_tallies(self) -> list[tuple[str, RunningMeans]]:
        """The metrics of each level's agent and learners, with that level's name."""
        tallies = [(name, x.tally) for name, x in self.trainers.items()]
        return tallies + [(name, x.tally) for name, x in self.learners.items()]

    def reset_figures(self) -> None:
        """Starts the means of the next line of metrics."""
        self.tally.reset()
        for _, tally in self.level_tallies():
            tally.reset()

    def start(self, heatup: bool) -> None:
        """Resets the environments and chooses the first actions."""
        observation = self.env.reset(derive_seed(self._seed, "environment"))
        self._guard.check_start(observation, self.env_steps)
        compiled(self._choose, self.eager, xla=False)(observation, tf.constant(heatup))

    def restart(self, rows: np.ndarray, observation: Observation) -> None:
        """Begins new episodes in `rows`, dropping their actions in flight."""
        mask, orders, counts = tf.constant(rows), self.orders.read(), self.counts.read()
        self.states.write(clear(mask, self.states.read()))
        self.counts.write(_begin_episode(counts, mask))
        self._choose(observation, tf.constant(False))
        self.orders.write(select(mask, self.orders.read(), orders))

    def run(self, until: StepUnit, heatup: bool, max_batched_steps: int) -> None:
        """Steps for a short while, stopping where the schedule's counter reaches `until`."""
        ends = [until.num_steps if isinstance(until, unit) else tf.int64.max for unit in UNITS]
        if self._was_heatup and not heatup:
            self.loop.slow_down()
        self._was_heatup = heatup
        self.loop.run(max_batched_steps, tf.constant(heatup), tf.constant(ends, tf.int64))
        self._check_losses()
        self._guard.raise_if_tripped(self.env_steps)

    def _check_losses(self) -> None:
        for name, tally in self.level_tallies():
            if not tally.is_finite() and not self._guard.blames_environment():
                raise NonFiniteError(
                    f"{name}: The loss became NaN or infinite at step {self.env_steps:,}. Lower "
                    "its learning rates, or scale its rewards and observations with filters."
                )

    def _make_loop(self, eager: bool) -> None:
        """Compiles as much into one XLA program as the calls to the host allow."""
        overlap = self._parameters.overlap and not self.env.in_graph
        stores_in_xla = not any(trainer.memory_on_host for trainer in self.trainers.values())
        learns_on_host = any(trainer.needs_host for trainer in self.trainers.values())
        if learns_on_host and stores_in_xla and not overlap:
            learns_on_host = not self.env.can_be_called_from_xla()
        learn = compiled(self._learn, eager, xla=not learns_on_host)
        # Where one level's learning calls the host, the others' is still compiled.
        self._train = {
            name: compiled(trainer.train, eager or trainer.needs_host or not learns_on_host)
            for name, trainer in self.trainers.items()
        }
        if overlap:
            react = partial(_in_turn, self._absorb, None, self._answer)
        elif learns_on_host:
            absorb = compiled(self._absorb, eager, stores_in_xla)
            react = partial(_in_turn, absorb, learn, compiled(self._answer, eager))
        else:
            react = partial(_in_turn, self._absorb, self._learn, self._answer)
        self.loop = Loop(
            self.env,
            lambda: self.orders.read().command,
            react,
            eager=eager,
            xla=stores_in_xla if overlap else not learns_on_host,
            meanwhile=(lambda *_: learn()) if overlap else None,
        )

    def _absorb(self, step: EnvStep, heatup: tf.Tensor) -> None:
        orders, counts, before = self.orders.read(), self.counts.read(), self.states.read()
        done = step.terminated | step.truncated
        over = done | orders.command.end_episode | orders.command.reset_env
        kept = tf.where(done, orders.keep_if_done, orders.keep_if_going)
        states, outcomes = self.stack.advance(before, step.observation, over)
        for index, level in enumerate(self.stack.levels):
            if recorder := self.recorders.get(level.name):
                keeps = kept if level.below is None else tf.ones_like(kept)
                experience = recorder.finish(step, before[index], outcomes[index:], keeps)
                stored = outcomes[index].completed & keeps
                if trainer := self.trainers.get(level.name):
                    trainer.store(experience, stored, heatup)
                if learners := self.learners.get(level.name):
                    learners.take(experience, stored, heatup)
        self.states.write(clear(over, states))
        success = self.env.success(step)
        counts = _Counts(
            counts.kept_steps + as_count(kept),
            counts.episodes + as_count(over),
            self._schedule(counts.unscheduled_steps + 1, outcomes, heatup),
            counts.episode_length + 1,
            counts.episode_return + step.reward,
            tf.nest.map_structure(lambda before: before | (success > 0), counts.succeeded),
        )
        self.tally.add(
            episode_metrics(
                counts.episode_return, counts.episode_length, success, over, counts.succeeded
            )
            | info_metrics(step.logged, over)
            | goal_metrics(self.stack.levels, before, outcomes)
        )
        self.lifetime_tally.add({f"{name}_share": (x, over) for name, x in step.flags.items()})
        self.counts.write(_begin_episode(counts, over))
        self.batched_steps.assign_add(1)

    def _schedule(self, steps: tf.Tensor, outcomes: list[Outcome], heatup: tf.Tensor) -> tf.Tensor:
        """Counts the rows that have completed a graph step. Returns the steps still uncounted."""
        complete = ends_graph_step(outcomes[0])
        ended = [as_count(outcome.ended) for outcome in outcomes]
        by_unit = [steps * as_count(complete), ended[0], as_count(complete)]
        totals = tf.reduce_sum(tf.stack(by_unit + ended), axis=1)
        self.scheduled.assign_add(as_count(tf.stack([~heatup, heatup]))[:, None] * totals[:3])
        self.agent_episodes.assign_add(totals[3:])
        return clear(complete, steps)

    def _learn(self) -> tf.Tensor:
        for name, train in self._train.items():
            train(tf.constant(derive_seed(self._seed, "learning", name), tf.int64))
        return tf.constant(True)

    def _answer(
        self, step: EnvStep, heatup: tf.Tensor, ends: tf.Tensor
    ) -> tuple[Command, tf.Tensor]:
        go_on = tf.reduce_all(tf.where(heatup, self.scheduled[1], self.scheduled[0]) < ends)
        # The action chosen on heatup's last step is the first of training.
        command = self._choose(step.next_observation, heatup & go_on)
        for _, tally in self.level_tallies():
            go_on &= tally.is_finite()
        return command, go_on & self._guard.check(step, command)

    def _choose(self, observation: Observation, heatup: tf.Tensor) -> Command:
        rng = Rng(derive_seed(self._seed, "acting"), self.batched_steps)
        choosers = [partial(x.choose, rng=rng, heatup=heatup) for x in self.explorers.values()]
        states, decisions = self.stack.decide(self.states.read(), observation, choosers)
        lower = [*zip(states[1:], decisions[1:], strict=True), None]
        for level, decision, below in zip(self.stack.levels, decisions, lower, strict=True):
            if level.name in self.recorders:
                self.recorders[level.name].begin(decision, below)
        self.tally.add(bound_metrics(self.stack.levels, decisions))
        orders = self._ask_conditions(states, decisions[-1])
        self.states.write(states)
        self.orders.write(orders)
        return orders.command

    def _ask_conditions(self, states: States, bottom: Decision) -> _PendingStep:
        """Asks before the step, so that a gymnasium environment can step and reset in one call.

        All that the predicates learn from the step is whether it ends the episode. If it does, the
        environment resets whatever they say.
        """
        (situation, choice), counts, conditions = bottom, self.counts.read(), self._parameters
        level, action = self.stack.levels[-1], tf.cast(choice.output, self.env.action_spec.dtype)
        agent = BoundAgent(
            level, situation.observation, situation.target, situation.carry, situation.restart
        )
        no, steps, episodes = tf.zeros([self.env.rows], tf.bool), counts.kept_steps, counts.episodes
        keep = [agent.ask(conditions.step_cond_fn, action, x, steps, episodes) for x in (no, ~no)]
        end_episode, reset_env = (
            agent.ask(predicate, action, no, steps + as_count(keep[0]), episodes)
            for predicate in (conditions.reset_episode_cond_fn, conditions.reset_env_cond_fn)
        )
        return _PendingStep(Command(action, end_episode, reset_env), *keep)


def _in_turn(
    absorb: Any, learn: Any, answer: Any, step: EnvStep, heatup: tf.Tensor, ends: tf.Tensor
) -> tuple[Command, tf.Tensor]:
    absorb(step, heatup)
    if learn is not None:
        learn()
    return answer(step, heatup, ends)


def _make_trainers(recorders: dict[str, Recorder], rows: int, eager: bool) -> dict[str, Trainer]:
    """A trainer for each recorder, once it is sure that all their memories fit together."""
    check_replay_fits(
        sum(
            Memory.bytes_needed(x.experience_spec, rows, **memory_layout(x.level, rows))
            for x in recorders.values()
        )
    )
    trainers = {}
    for name, recorder in recorders.items():
        with naming_level(name):
            kind = MultiStepTrainer if recorder.level.parameters.n_step > 1 else Trainer
            kind = SequenceTrainer if recurrence_of(recorder.level.agent) else kind
            trainers[name] = kind(recorder.level, recorder.experience_spec, rows, eager)
    return trainers


def _begin_episode(counts: _Counts, rows: tf.Tensor) -> _Counts:
    length, total, succeeded = clear(
        rows, (counts.episode_length, counts.episode_return, counts.succeeded)
    )
    return counts._replace(episode_length=length, episode_return=total, succeeded=succeeded)
