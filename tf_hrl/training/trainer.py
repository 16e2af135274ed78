"""Stores one level's experience and trains its agent on it."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from fractions import Fraction
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.agents.agent import Agent
from tf_hrl.core.random import Rng, Stream
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.tensors import as_count, as_float, compiled, repeat, select
from tf_hrl.core.transitions import ManagerValues, Rollout, Transition
from tf_hrl.core.variables import HOST, Stateful, counter
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.hierarchy import rewards
from tf_hrl.hierarchy.directives import Move
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.memory.memory import Experience, Memory, MixedMemory, Replay
from tf_hrl.memory.windows import Window
from tf_hrl.training.discounting import Discounting
from tf_hrl.training.recorder import Above, Recorder
from tf_hrl.training.sampler import Sample, Sampler, differs
from tf_hrl.xla.kernels import products_in_bfloat16

_IMITATION_HALF_LIFE = 10_000  # in updates
_MOST_EXTRA_UPDATES = 2000  # with one step, so that a run can be watched and interrupted
_MAKE_TARGETS = {"learn_from_batch", "targets", "train_critics"}


class Trainer(Stateful):
    """Takes the updates that a level is owed: draw a batch, relabel it, score it, learn from it."""

    def __init__(
        self, recorder: Recorder, seed: int, env_steps: Callable[[], tf.Tensor], eager: bool
    ) -> None:
        self.level = level = recorder.level
        self.on_policy = level.agent.rollout_steps is not None
        self.memory_on_host = level.parameters.memory_on_host and not self.on_policy
        self.sampler = Sampler(level, recorder.experience_spec)
        self.memory = make_memory(level, recorder.experience_spec, level.real_environment.rows)
        self.replay: Replay = self.memory  # what batches come from, which a dataset may add to
        self.credit = counter()  # updates owed, times the ratio's denominator
        self.updates = counter()
        self.tally = RunningMeans()
        self._ratio = Fraction(level.parameters.updates_per_step).limit_denominator(10**6)
        self._extra_updates = 0  # taken from the first on, a few thousand with each step
        self._imitation_weight: np.ndarray | None = None
        self._stream, self._env_steps = Stream(seed, "learning", level.name), env_steps
        self._discounting, self._manager = Discounting(level), recorder.manager
        # A call to the host splits an update into two XLA programs.
        self.needs_host = level.scores_on_host or self.memory_on_host
        apart = self.needs_host and not eager
        self._draw = compiled(self.draw, eager=not apart, xla=not self.memory_on_host)
        self._learn = compiled(self._learn_from, eager=not apart)

    def store(self, experience: Experience, mask: tf.Tensor, heatup: tf.Tensor) -> None:
        """Adds the rows in `mask` to memory. After heatup, each earns its share of an update."""
        self.memory.add(experience, mask & ~heatup if self.on_policy else mask)
        if not self.on_policy:
            self.earn(tf.reduce_sum(as_count(mask & ~heatup)))

    def earn(self, actions: tf.Tensor) -> None:
        """Adds the updates that this many actions are worth to those that are due."""
        self.credit.assign_add(self._ratio.numerator * actions)

    def add_recorded(self, recorded: Memory, parameters: DatasetParameters) -> None:
        """Draws a share of each batch from `recorded`. Online, it also pretrains and imitates."""
        mixed = MixedMemory(self.memory, recorded, 1.0 if parameters.offline else parameters.share)
        self.replay = mixed
        if parameters.offline:
            return
        self._extra_updates = parameters.pretraining_updates
        if parameters.imitation_weight:
            is_recorded = np.tile(mixed.is_recorded(self.sampler.count), self.sampler.length)
            self._imitation_weight = parameters.imitation_weight * is_recorded.astype(np.float32)

    def train(self, wanted: tf.Tensor | bool = True) -> None:
        """Takes every update that is due. Unless they are `wanted`, those from replay stay due."""
        self.level.agent.set_env_steps(self._env_steps())
        if self.on_policy:
            is_full = tf.reduce_any(self.memory.sizes() >= self.memory.ring.length)
            repeat(as_count(is_full), lambda _: self._learn_from_rollout())
            self.memory.forget(is_full)
            return
        owed = self.credit // self._ratio.denominator * as_count(wanted)
        self.credit.assign_sub(owed * self._ratio.denominator)
        if self._extra_updates:
            left = tf.clip_by_value(self._extra_updates - self.updates, 0, _MOST_EXTRA_UPDATES)
            owed += left * as_count(owed > 0)
        repeat(owed, lambda _: self._update())

    def draw(self) -> Sample:
        """Samples and relabels the next update's batch."""
        return self.sampler.draw(self.replay, self._stream.at(2 * self.updates))

    def score(self, experience: Experience, stored: Experience) -> Experience:
        """Replaces the environment's rewards and terminal flags by the level's own."""
        goals, real = self.level.in_action_space, (experience.reward, experience.terminal)
        own = rewards.score(self.level, self._move(experience), *real, experience.goal_terms)
        if goals.is_task_goal and self.level.below is None:
            # Under its own goal, a step's real reward and ending are exact.
            own = select(differs(experience.target, stored.target), own, real)
        return experience._replace(reward=own[0], terminal=own[1])

    def rescore(self, experience: Experience, stored: Experience, rng: Rng) -> Experience:
        """Lets the relabellers and the learners change the rewards."""
        for relabeller in self.level.relabellers:
            experience = relabeller.rescore(experience, stored, rng)
        for learner in self.level.learners:
            if learner.defines("rescore"):
                experience = learner.rescore(Window.of_single(experience)).first()
        return experience

    def as_batch(self, sample: Sample) -> Transition:
        """Filters a scored sample's rewards, and folds it into the agent's batch."""
        experience, stored = sample.experience, sample.stored
        discount = tf.zeros_like(experience.reward) + self._discounting.discount(experience.steps)
        valid, goes_on = tf.reshape(sample.valid, [-1]), tf.cast(~experience.terminal, tf.float64)
        onward = goes_on * self._discounting.exact(experience.steps)
        reward = rewards.filtered_reward(
            self.level, self._move(experience), experience.reward, stored.terminal, onward, valid
        )
        for learner in self.level.learners:
            reward = reward + learner.bonus(experience) if learner.defines("bonus") else reward
        experience = experience._replace(reward=reward)
        if tf.is_tensor(experience.failed):
            experience = self._absorb_failures(experience, discount, valid)
        batch, last = self.sampler.fold(sample._replace(experience=experience), discount)
        if self._imitation_weight is not None:
            decay = 0.5 ** (as_float(self.updates) / _IMITATION_HALF_LIFE)
            batch = batch._replace(imitation_weight=self._imitation_weight * decay)
        if self._manager is not None:
            batch = batch._replace(manager=self._manager_values(self._manager, last.above))
        return self.level.agent.prepare_batch(batch)

    def _move(self, experience: Experience) -> Move:
        duration = self._discounting.duration(experience.steps)
        return Move(experience.achieved, experience.next_achieved, experience.target, duration)

    def _absorb_failures(
        self, experience: Experience, discount: tf.Tensor, valid: tf.Tensor
    ) -> Experience:
        """Follows each failure by the worst that the batch knows, so that failing never pays.

        That is a terminal reward, another reward that repeats for ever, or at best nothing.
        """
        reward, terminal = experience.reward, experience.terminal
        repeats = rewards.effective_horizon(self.level) / self._discounting.duration(
            experience.steps
        )
        nothing = self.level.input.agent_value(tf.zeros([]))
        returns = tf.where(valid, tf.where(terminal, 1.0, repeats) * reward, nothing)
        worst = tf.minimum(tf.reduce_min(returns), nothing)
        reward += tf.where(experience.failed & ~terminal, discount * worst, 0.0)
        return experience._replace(reward=reward, terminal=terminal | experience.failed)

    def _manager_values(self, manager: LevelManager, above: Above) -> ManagerValues:
        agent = manager.agent
        features = manager.features(above.observation, above.target, above.achieved)
        best = tf.cast(agent.step(features, above.agent_state, None)[0], above.action.dtype)
        seen = agent.with_state(features, above.agent_state)
        values = (manager.input.task_value(agent.critic_net(seen, x)) for x in (above.action, best))
        return ManagerValues(*map(self.level.input.agent_value, values))

    def _update(self) -> None:
        sample = self._draw()
        sample = sample._replace(experience=self.score(sample.experience, sample.stored))
        if not self.level.scores_on_host:
            self._learn(sample)
            return
        # A `compute_reward` that raised gives NaN. Its error comes when the program returns.
        has_rewards = ~tf.reduce_any(tf.math.is_nan(sample.experience.reward))
        tf.cond(has_rewards, lambda: self._learn(sample), lambda: None)

    def _learn_from(self, sample: Sample) -> None:
        rng, stored = self._stream.at(2 * self.updates + 1), sample.stored
        experience = self.rescore(sample.experience, stored, rng)
        if self.level.relabellers:
            changed = differs(experience.action, stored.action)
            changed |= differs(experience.target, stored.target)
            self._log({"relabel_rate": as_float(changed)})
        self._give(self.as_batch(sample._replace(experience=experience)), rng, lambda batch: batch)

    def _learn_from_rollout(self) -> None:
        sample, rng = self.sampler.rollout(self.memory), self._stream.at(self.updates)
        stored, valid = sample.stored, tf.reshape(sample.valid, [-1, self.memory.ring.rows])
        experience = self.rescore(self.score(stored, stored), stored, rng)
        follows = valid & ~tf.reshape(stored.starts_run, valid.shape)

        def as_rollout(batch: Transition) -> Rollout:
            # The top's goal is terminal although its episode goes on.
            is_terminal = tf.reshape(batch.terminal, valid.shape)
            return Rollout(batch, valid, tf.pad(follows[1:], [[0, 1], [0, 0]]) & ~is_terminal)

        self._give(self.as_batch(sample._replace(experience=experience)), rng, as_rollout)

    def _give(self, batch: Transition, rng: Rng, wrap: Callable[[Transition], Any]) -> None:
        """Has the agent learn, by the batch's discounts even if it reads only its own `discount`.

        Such an agent is lent the largest one, and a transition that should discount more is made
        terminal with the chance that gives the same expected target.
        """
        agent, own = self.level.agent, self.level.agent.discount
        if (self._discounting.by_step or self.sampler.n_step > 1) and not _reads_discount(agent):
            agent.discount = largest = self._discounting.largest
            ends = largest * rng.fork().uniform(batch.reward.shape) > batch.discount
            discount = tf.fill(batch.reward.shape, largest)
            batch = batch._replace(terminal=batch.terminal | ends, discount=discount)
        try:
            with products_in_bfloat16(self.level.parameters.bfloat16):
                metrics = dict(agent.learn_from_batch(wrap(batch), rng) or {})
        finally:
            agent.discount = own
        if "q" in metrics:
            metrics["q"] = self.level.input.task_value(metrics["q"])
        self._log(metrics)
        self.updates.assign_add(1)

    def _log(self, metrics: dict[str, tf.Tensor]) -> None:
        always = tf.constant(True)
        self.tally.add({name: (tf.reduce_mean(x), always) for name, x in metrics.items()})


def _reads_discount(agent: Agent) -> bool:
    """What a parent class declares says nothing about targets that a subclass writes anew."""
    for owner in (agent, *type(agent).__mro__):
        if "supports" in vars(owner) or vars(owner).keys() & _MAKE_TARGETS:
            return "discount" in vars(owner).get("supports", ())
    return False


def make_memory(
    level: LevelManager,
    specs: Experience,
    rows: int,
    allocates: bool = True,
) -> Memory:
    """Makes a level's memory."""
    rollout_steps = level.agent and level.agent.rollout_steps
    lower_input = getattr(level.below, "input", None) if level.relabellers else None
    with (
        tf.device(HOST) if level.parameters.memory_on_host and not rollout_steps else nullcontext()
    ):
        return Memory(
            specs,
            rows,
            rollout_steps or math.ceil(level.parameters.memory_size / rows),
            level.image_depths,
            on_policy=bool(rollout_steps),  # which keeps room for every frame
            track_runs=any(relabeller.changes_goals for relabeller in level.relabellers),
            segment_depths=lower_input and lower_input.image_depths,
            refresh=level.refreshed,
            allocates=allocates,
        )
