"""One step of training: take in the environment's answer, store, learn, and choose again."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import NonFiniteError
from tf_hrl.core.random import Stream, derive_seed
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.spaces import main_leaf
from tf_hrl.core.steps import UNITS, StepUnit
from tf_hrl.core.tensors import Observation, as_count, clear, compiled, select, spec, zeros
from tf_hrl.core.variables import Stateful, counter, row_state
from tf_hrl.envs.batch import Command, EnvStep
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.hierarchy.parameters import naming_level
from tf_hrl.hierarchy.stepping import (
    BoundAgent,
    Decision,
    Outcome,
    Stack,
    States,
    ends_graph_step,
    ends_own_turn,
    stuck_rows,
)
from tf_hrl.memory.memory import Experience, check_replay_fits
from tf_hrl.training.explorer import Explorer
from tf_hrl.training.learners import LearnerTrainer
from tf_hrl.training.loop import FiniteGuard, Loop
from tf_hrl.training.metrics import (
    bound_metrics,
    episode_metrics,
    goal_metrics,
    info_metrics,
    move_metrics,
    uncentred,
)
from tf_hrl.training.recorder import Recorder, has_resets
from tf_hrl.training.trainer import Trainer, make_memory


class _PendingStep(NamedTuple):
    """The next command, and the step condition's answer for each way that the step can go."""

    command: Command
    keep_if_going: tf.Tensor
    keep_if_done: tf.Tensor


class _Failures(NamedTuple):
    """What tells a reset for failure from a periodic one, and the verdict."""

    first_state: tf.Tensor
    first_action: tf.Tensor
    is_failure: tf.Tensor  # the reset that the next command asks for


class _Counts(NamedTuple):
    kept_steps: tf.Tensor  # the conditions' `environment_steps`
    episodes: tf.Tensor
    unscheduled_steps: tf.Tensor  # real steps since the row last completed a graph step
    episode_length: tf.Tensor
    episode_return: tf.Tensor
    succeeded: tf.Tensor  # at any step of the episode so far


class Collector(Stateful):
    """All the state of training, and the compiled loop that moves it on."""

    steps_environment = True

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
        memories = (
            make_memory(x.level, x.experience_spec, rows, allocates=False)
            for x in of_agents.values()
        )
        check_replay_fits(sum(memory.size_in_bytes for memory in memories))
        self.trainers: dict[str, Trainer] = {}
        for name, recorder in of_agents.items():
            with naming_level(name):
                self.trainers[name] = Trainer(recorder, seed, self._steps_so_far, eager)
        self.learners = {
            name: LearnerTrainer(x.level, x.experience_spec, self.trainers.get(name), seed)
            for name, x in self.recorders.items()
            if x.level.learners
        }
        flag, count = spec(dtype=tf.bool), spec(dtype=tf.int64)
        orders = _PendingStep(self.env.command_spec, flag, flag)
        counts = _Counts(count, count, count, count, spec(), flag)
        self.states, self.orders, self.counts = (
            row_state(zeros(specs, rows), self.env.in_graph)
            for specs in (stack.state_spec, orders, counts)
        )
        self.batched_steps = counter()
        self.idle_steps = counter() if self.env.has_idle_steps else None
        self.failures = None
        if has_resets(parameters):
            state = self.env.observation_spec[main_leaf(self.env.observation_space)]
            failures = zeros(_Failures(state, self.env.action_spec, flag), rows)
            self.failures = row_state(failures, self.env.in_graph)
        self._acting, self._ending = Stream(seed, "acting"), Stream(seed, "ending")
        self.agent_episodes = counter(len(stack.levels))
        self.scheduled = counter(2, len(UNITS))  # Coach's counters, for training and for heatup
        self.tally, self.lifetime_tally = RunningMeans(), RunningMeans()
        self._guard = FiniteGuard("Training", self.env)
        if any(level.has_preconditions for level in stack.levels):
            self._guard.watch_preconditions()
        self._was_heatup = False
        self._make_loop(eager)

    @property
    def env_steps(self) -> int:
        """The real steps so far, over all rows."""
        idle = 0 if self.idle_steps is None else int(self.idle_steps.numpy())
        return int(self.batched_steps.numpy()) * self.total_rows - idle

    @property
    def is_mid_episode(self) -> bool:
        """Whether the first environment has taken a step of its present episode."""
        return bool(self.counts.read().episode_length[0])

    def count(self, unit: type[StepUnit], heatup: bool) -> int:
        """One of the schedule's counters."""
        return int(self.scheduled.numpy()[int(heatup), UNITS.index(unit)])

    def figures(self) -> dict[str, float]:
        """The means since `reset_figures`, and the totals so far."""
        metrics = self._means(self.tally) | self._means(self.lifetime_tally)
        for level, episodes in zip(self.stack.levels, self.agent_episodes.numpy(), strict=True):
            metrics[f"{level.name}/episodes"] = int(episodes)
        for name, tally in self.level_tallies():
            metrics |= {f"{name}/{metric}": x for metric, x in self._means(tally).items()}
        for name, trainer in self.trainers.items():
            metrics[f"{name}/updates"] = int(trainer.updates.numpy())
        return uncentred(metrics, self.env, self.stack.levels)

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
        self._guard.raise_if_tripped(self.env_steps)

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

    def trace(self) -> Callable[[], Any] | None:
        """As `Loop.trace`."""
        return self.loop.trace(tf.constant(False), tf.zeros(len(UNITS), tf.int64))

    def _means(self, tally: RunningMeans) -> dict[str, float]:
        return tally.means()

    def _steps_so_far(self) -> tf.Tensor:
        steps = self.batched_steps * self.total_rows
        return steps if self.idle_steps is None else steps - self.idle_steps

    def _check_losses(self) -> None:
        for name, tally in self.level_tallies():
            if not tally.is_finite() and not self._guard.blames_environment():
                raise NonFiniteError(
                    f"{name}: The loss became NaN or infinite at step {self.env_steps:,}. Lower "
                    "its learning rates, or scale its rewards and observations with filters. An "
                    "infinite reading needs ObservationNormalization in input_filter."
                )

    def _make_loop(self, eager: bool) -> None:
        """Compiles as much into one XLA program as the calls to the host allow."""
        stores_in_xla = not any(trainer.memory_on_host for trainer in self.trainers.values())
        learns_on_host = any(trainer.needs_host for trainer in self.trainers.values())
        if learns_on_host and stores_in_xla:
            learns_on_host = not self.env.can_be_called_from_xla()
        # Where one level's learning calls the host, the others' is still compiled.
        self._train = {
            name: compiled(trainer.train, eager or trainer.needs_host or not learns_on_host)
            for name, trainer in self.trainers.items()
        }
        # Learning from replay follows the choice of the next action, so that it can overlap a step.
        late = [name for name, x in self.trainers.items() if not (x.on_policy or self.env.in_graph)]
        learn = partial(self._learn, [name for name in self.trainers if name not in late])
        absorb, answer = self._absorb, self._answer
        if learns_on_host:
            absorb, answer = compiled(absorb, eager, stores_in_xla), compiled(answer, eager)

        def react(step: EnvStep, heatup: tf.Tensor, ends: tf.Tensor) -> tuple[Command, tf.Tensor]:
            absorb(step, heatup)
            learn(tf.constant(True))
            return answer(step, heatup, ends)

        self.loop = Loop(
            self.env,
            lambda: self.orders.read().command,
            react,
            eager=eager,
            xla=not learns_on_host,
            afterwards=partial(self._learn, late) if late else None,
        )

    def _absorb(self, step: EnvStep, heatup: tf.Tensor) -> None:
        orders, counts, before = self.orders.read(), self.counts.read(), self.states.read()
        done = step.terminated | step.truncated
        over = done | orders.command.end_episode | orders.command.reset_env
        kept, stepped = tf.where(done, orders.keep_if_done, orders.keep_if_going), 1
        if self.idle_steps is not None:  # Such a row's episode has yet to begin.
            before, over, kept = clear(step.is_idle, (before, over, kept))
            stepped = as_count(~step.is_idle)
            self.idle_steps.assign_add(tf.reduce_sum(1 - stepped))
        explorations = {
            name: explorer.exploration(self._ending.at(self.batched_steps).at(index))
            for index, (name, explorer) in enumerate(self.explorers.items())
            if ends_own_turn(explorer.level)
        }
        states, outcomes = self.stack.advance(before, step.observation, over, explorations)
        success, failed = self.env.success(step), ()
        if self.failures is not None:
            failed = self.failures.read().is_failure & ~step.terminated & ~(success > 0)
            self.tally.add({"failure_share": (failed, over)})
        for index, level in enumerate(self.stack.levels):
            if recorder := self.recorders.get(level.name):
                keeps = kept if level.below is None else tf.ones_like(kept)
                state, upper = before[index], before[index - 1] if index else None
                experience = recorder.finish(step, state, outcomes[index:], keeps, failed, upper)
                stored = outcomes[index].completed & keeps
                self.tally.add(move_metrics(level, experience, stored))
                if learners := self.learners.get(level.name):
                    experience = learners.with_notes(experience, stored)
                if trainer := self.trainers.get(level.name):
                    trainer.store(experience, stored, heatup)
                if learners:
                    if learners.observes:
                        self._observe(level.name, experience, stored)
                    learners.take(experience, stored, heatup)
                    learners.end_episodes(over)
        self.states.write(clear(over, states))
        counts = _Counts(
            counts.kept_steps + as_count(kept),
            counts.episodes + as_count(over),
            self._schedule(counts.unscheduled_steps + stepped, outcomes, heatup),
            counts.episode_length + stepped,
            counts.episode_return + step.reward,
            counts.succeeded | (success > 0),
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

    def _observe(self, name: str, experience: Experience, mask: tf.Tensor) -> None:
        self.learners[name].observe(experience, mask)

    def _schedule(self, steps: tf.Tensor, outcomes: list[Outcome], heatup: tf.Tensor) -> tf.Tensor:
        """Counts the rows that have completed a graph step. Returns the steps still uncounted."""
        complete = ends_graph_step(outcomes[0])
        ended = [as_count(outcome.ended) for outcome in outcomes]
        by_unit = [steps * as_count(complete), ended[0], as_count(complete)]
        totals = tf.reduce_sum(tf.stack(by_unit + ended), axis=1)
        self.scheduled.assign_add(as_count(tf.stack([~heatup, heatup]))[:, None] * totals[:3])
        self.agent_episodes.assign_add(totals[3:])
        return clear(complete, steps)

    def _learn(self, names: list[str], wanted: tf.Tensor) -> tf.Tensor:
        """Gives `wanted` back, but only when these levels have taken their updates."""
        for name in names:
            self._train[name](wanted)
            wanted &= self.trainers[name].updates >= 0
        return wanted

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
        rng = self._acting.at(self.batched_steps)
        for agent in filter(None, (level.agent for level in self.stack.levels)):
            agent.set_env_steps(self._steps_so_far())
        choosers = [partial(x.choose, rng=rng, heatup=heatup) for x in self.explorers.values()]
        states, decisions = self.stack.decide(self.states.read(), observation, choosers)
        lower = [*zip(states[1:], decisions[1:], strict=True), None]
        upper = [None, *decisions]
        for index, level in enumerate(self.stack.levels):
            if recorder := self.recorders.get(level.name):
                recorder.begin(decisions[index], lower[index], upper[index])
        self.tally.add(bound_metrics(self.stack.levels, decisions))
        if (is_stuck := stuck_rows(decisions)) is not None:
            self._guard.note_stuck(is_stuck, self.counts.read().episode_length)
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
        predicates = (conditions.reset_episode_cond_fn, conditions.reset_env_cond_fn)
        counters = (no, steps + as_count(keep[0]), episodes)
        end_episode, reset_env = (agent.ask(x, action, *counters) for x in predicates)
        if self.failures is not None:
            # A reset is periodic if these counters would also bring it at the episode's first step.
            now = _Failures(agent.state, action, no)
            first = select(counts.episode_length == 0, now, self.failures.read())
            at_first = agent.at(first.first_state)
            periodic = [at_first.ask(x, first.first_action, *counters) for x in predicates]
            is_failure = (end_episode | reset_env) & ~(periodic[0] | periodic[1])
            self.failures.write(first._replace(is_failure=is_failure))
        for rows in (x for each in self.learners.values() for x in each.giving_up()):
            reset_env |= rows
        return _PendingStep(Command(action, end_episode, reset_env, choice.order), *keep)


def _begin_episode(counts: _Counts, rows: tf.Tensor) -> _Counts:
    length, total, succeeded = clear(
        rows, (counts.episode_length, counts.episode_return, counts.succeeded)
    )
    return counts._replace(episode_length=length, episode_return=total, succeeded=succeeded)
