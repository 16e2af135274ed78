"""Turns recorded episodes into each level's experience, by the stepping rule of training.

The bottom level takes the recorded actions. Each level above it gives the directive that, in
hindsight, the coming turn fulfils.
"""

import heapq
import logging
import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Stream
from tf_hrl.core.spaces import join
from tf_hrl.core.tensors import Nest, Observation, clear, compiled, repeat, zeros
from tf_hrl.core.variables import NestVariable
from tf_hrl.datasets.episodes import Episodes, Info
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.envs.batch import BatchedEnvironment, EnvStep
from tf_hrl.hierarchy.directives import desired_leaves, joined
from tf_hrl.hierarchy.learner import Learner
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.parameters import naming_level
from tf_hrl.hierarchy.stepping import Decision, Stack, turns_vary
from tf_hrl.memory.windows import read_window
from tf_hrl.training.collector import Collector
from tf_hrl.training.explorer import Explorer
from tf_hrl.training.learners import LearnerTrainer
from tf_hrl.training.recorded_memory import Observations, RecordedMemory, shared
from tf_hrl.training.recorder import Recorder

logger = logging.getLogger(__name__)

_PRETRAINING_UPDATES = 1000
_MOST_ROWS = 128
_MOST_BYTES_PER_STEP = 1 << 20  # of observations, over all rows
_SCORED_AT_ONCE = 4096


class _Table(NamedTuple):
    """What playback looks up: by episode, and then by step."""

    following: tf.Tensor  # the next episode of the same row, or -1
    first: tf.Tensor  # its first observation. One more entry closes the last episode.
    terminated: tf.Tensor
    succeeded: tf.Tensor
    actions: tf.Tensor
    rewards: Nest
    goal_terms: Nest


class _Cursor(NamedTuple):
    """Where each row is."""

    episode: tf.Tensor  # -1 once the row has none left
    start: tf.Tensor  # the observation in which its next step begins
    begun: dict[str, tf.Tensor]  # by level, the observation in which the action in flight began


def add_recorded(
    collector: Collector, episodes: Episodes, parameters: DatasetParameters, seed: int
) -> None:
    """Has each off-policy level draw a share of its batches from `episodes`."""
    if episodes.is_scattered:
        _refuse_sequences(collector.stack, episodes)
    _pretrain_encoders(collector, episodes, seed)
    playback = _Playback(collector, episodes, seed)
    observers = {name: x for name, x in collector.learners.items() if x.observes}
    if not (playback.memories or observers):
        raise UsageError(
            f"{episodes.name} is of no use here, since no level learns off-policy. Use TD3Agent, "
            "SACAgent, a DQN, or an offline preset such as gcbc."
        )
    playback.run(observers)
    for name, learners in collector.learners.items():
        if learners.updates:
            share = 1.0 if parameters.offline else parameters.share
            learners.add_recorded(playback.memories[name], share)
    for name, trainer in collector.trainers.items():
        if not trainer.on_policy:
            trainer.add_recorded(playback.memories[name], parameters)
        elif parameters.offline:
            raise UsageError(
                f"{name} is on-policy, so it would learn nothing offline. Give it an off-policy "
                "agent, or freeze it."
            )
        else:
            logger.warning("%s is on-policy, so its agent does not learn from the dataset.", name)


def _refuse_sequences(stack: Stack, episodes: Episodes) -> None:
    top, *lower = stack.levels
    if lower or top.relabellers or top.agent.replay_window:
        raise UsageError(
            f"{episodes.name} has rows whose 'next_observations' are not those of the row that "
            "follows, and their order cannot be found again. Turns, hindsight and recurrence need "
            "whole episodes: save the rows in the order of play."
        )


def _pretrain_encoders(collector: Collector, episodes: Episodes, seed: int) -> None:
    """Hindsight needs an embedding, so a new learned space first learns from the episodes."""
    spaces = {name: x.level.in_action_space for name, x in collector.recorders.items()}
    new = {name: cast(Learner, x) for name, x in spaces.items() if x.is_new}
    if not new:
        return
    playback = _Playback(collector, episodes, seed)
    playback.run(observers={})
    streams = {name: Stream(seed, "pretraining", name) for name in new}

    def update(index: tf.Tensor) -> None:
        for name, space in new.items():
            memory = playback.memories[name]
            rng = streams[name].at(index)
            space.learn(read_window(memory, memory.sample(rng, space.batch_size), 1), rng)

    count = tf.constant(_PRETRAINING_UPDATES, tf.int64)
    compiled(partial(repeat, count, update), xla=playback.in_xla)()


class _Playback:
    def __init__(self, collector: Collector, episodes: Episodes, seed: int) -> None:
        self._stack: Stack = collector.stack
        self._episodes, self._eager = episodes, collector.eager
        self._stream = Stream(seed, "dataset")
        size = sum(x[0].nbytes for x in episodes.observations.values())
        lengths = episodes.lengths
        # The longest episode sets the time, so further rows would mostly stand idle.
        busy = math.ceil(2 * episodes.steps / lengths.max())
        rows = min(len(lengths), busy, _MOST_ROWS, math.ceil(_MOST_BYTES_PER_STEP / size))
        self._row_of, firsts, self._following = _deal(lengths, rows)
        on_host = any(level.parameters.memory_on_host for level in self._stack.levels)
        self._observations = Observations(episodes, on_host)
        self._explorers = [Explorer(level, rows, None) for level in self._stack.levels]
        self._recorders = {
            x.level.name: Recorder(x, rows)
            for x in self._explorers
            if x.level.name in collector.recorders
        }
        self.memories: dict[str, RecordedMemory] = {}
        for name, recorder in self._recorders.items():
            trainer, learners = collector.trainers.get(name), collector.learners.get(name)
            if (trainer and not trainer.on_policy) or (learners and learners.updates):
                with naming_level(name):
                    _check_rewards(recorder.level, episodes)
                    self.memories[name] = RecordedMemory(
                        recorder, self._observations, *self._most_actions(recorder.level)
                    )
        self.in_xla = not (on_host or self._eager)
        self._states = NestVariable(zeros(self._stack.state_spec, rows))
        start = tf.constant(episodes.ends[firsts] - lengths[firsts])
        begun = dict.fromkeys(self.memories, start)
        self._cursor = NestVariable(_Cursor(tf.constant(firsts), start, begun))

    def run(self, observers: Mapping[str, LearnerTrainer]) -> None:
        """Fills the memories, and shows every action to the levels' `observers`."""
        episodes = self._episodes
        by_episode = self._following, np.append(0, episodes.ends + 1), episodes.terminated
        rewards = () if episodes.rewards is None else episodes.rewards
        table = _Table(
            *by_episode, episodes.succeeded, episodes.actions, rewards, self._goal_terms()
        )

        def play(table: _Table) -> None:
            count = tf.constant(self._by_row(episodes.lengths).max())
            repeat(count, partial(self._step, observers, table))

        compiled(play, self._eager, self.in_xla)(tf.nest.map_structure(shared, table))

    def _step(
        self, observers: Mapping[str, LearnerTrainer], table: _Table, time: tf.Tensor
    ) -> None:
        at = self._cursor.read()
        valid, episode = at.episode >= 0, tf.maximum(at.episode, 0)
        number, last = at.start - episode, tf.gather(table.first, episode + 1) - 1

        def ahead(steps: int) -> Observation:
            return self._observations.at(episode, tf.minimum(at.start + steps, last))

        stack, now, rng = self._stack, ahead(0), self._stream.at(time)
        outputs = [_hindsight(x, now, ahead(self._span(x))) for x in stack.levels[1:]]
        outputs.append(tf.gather(table.actions, number))
        pairs = zip(self._explorers, outputs, strict=True)
        choosers = [partial(explorer.follow, output, rng=rng) for explorer, output in pairs]
        states, decisions = stack.decide(self._states.read(), now, choosers)
        over, reached = (at.start + 1 >= last) | ~valid, ahead(1)
        terms = tf.nest.map_structure(partial(tf.gather, indices=number), table.goal_terms)
        is_paid = tf.is_tensor(table.rewards)
        reward = tf.gather(table.rewards, number) if is_paid else tf.zeros(number.shape)
        terminated = over & tf.gather(table.terminated, episode)
        success = tf.where(over & tf.gather(table.succeeded, episode), 1.0, -1.0)
        step = EnvStep(reached, reward, terminated, over & ~terminated, success, {}, reached, terms)
        following, outcomes = stack.advance(states, reached, over)
        lower = [*zip(states[1:], decisions[1:], strict=True), None]
        begun = dict(at.begun)
        for index, level in enumerate(stack.levels):
            if recorder := self._recorders.get(level.name):
                situation, choice = decisions[index]
                situation = situation._replace(due=situation.due & valid)
                recorder.begin(Decision(situation, choice), lower[index])
                experience = recorder.finish(step, states[index], outcomes[index:], valid)
                stored = outcomes[index].completed & valid
                if memory := self.memories.get(level.name):
                    start = begun[level.name] = tf.where(situation.due, at.start, begun[level.name])
                    memory.record(experience, stored, [episode, start, at.start + 1])
                if learners := observers.get(level.name):
                    learners.observe(experience, stored)
        self._states.write(clear(over, following))
        coming = tf.where(over & valid, tf.gather(table.following, episode), at.episode)
        start = tf.where(over, tf.gather(table.first, tf.maximum(coming, 0)), at.start + 1)
        self._cursor.write(_Cursor(coming, start, begun))

    def _goal_terms(self) -> Nest:
        """What the goal does not explain of each step, if a level relabels the environment's."""
        episodes, env = self._episodes, self._stack.env
        relabelling = [x for x in self._recorders.values() if x.experience_spec.goal_terms]
        if not relabelling:
            return ()
        level, starts = relabelling[0].level, episodes.starts
        terms = tf.nest.map_structure(
            lambda x: np.zeros((episodes.steps, *x.shape), x.dtype.as_numpy_dtype),
            relabelling[0].experience_spec.goal_terms,
        )
        infos = episodes.infos() if terms.info.shape[1] and level.agent.needs_rewards else None
        terms.terminal[np.cumsum(episodes.lengths) - 1] = episodes.terminated
        for first in range(0, episodes.steps, _SCORED_AT_ONCE):
            part = slice(first, first + _SCORED_AT_ONCE)
            if infos is not None:
                terms.info[part] = _encoded(infos, len(starts[part]), episodes, env)
            if episodes.rewards is None:
                terms.terminal[part] = False
                continue
            reached = tf.nest.map_structure(tf.constant, episodes.observed(starts[part] + 1))
            nested = join(env.observation_space, reached)
            desired = joined(nested, desired_leaves(env).values())
            with env.own_errors():
                reward, ends = env.compute_reward(
                    level.in_action_space.achieved(nested), desired, tf.constant(terms.info[part])
                )
            terms.reward[part] = episodes.rewards[part] - reward
            terms.terminal[part] &= True if ends is None else ~ends.numpy()
        # Without its result, a success would seem to be paid and ended for some other reason.
        is_blind = episodes.succeeded
        for x in episodes.observations.values():
            same = x[episodes.ends] == x[episodes.ends - 1]
            is_blind &= same.reshape(len(same), -1).all(axis=1)
        steps = np.cumsum(episodes.lengths)[is_blind] - 1
        terms.reward[steps], terms.terminal[steps] = 0.0, False
        return terms

    def _span(self, level: LevelManager | None) -> int:
        """The most real steps in one of a level's turns."""
        longest = int(self._episodes.lengths.max())
        if level is None:
            return 1
        return min((level.steps_limit or longest) * self._span(level.below), longest)

    def _most_actions(self, level: LevelManager) -> tuple[np.ndarray, np.ndarray]:
        """For each row, how many actions the level can take, and in how many turns."""
        stack, lengths = self._stack, self._episodes.lengths
        counts = [np.ones_like(lengths)]
        for each in stack.levels[: stack.levels.index(level) + 1]:
            may_end_early = turns_vary(each) or stack.check_goals_every_step
            counts.append(-(-lengths // (1 if may_end_early else self._span(each.below))))
        return self._by_row(counts[-1]), self._by_row(counts[-2])

    def _by_row(self, counts: np.ndarray) -> np.ndarray:
        """The sum over each row's episodes."""
        return np.bincount(self._row_of, counts).astype(np.int64)


def _encoded(
    infos: Iterator[Info], count: int, episodes: Episodes, env: BatchedEnvironment
) -> np.ndarray:
    """The next steps' infos as `compute_reward` takes them: [count, width]."""
    if len(some := list(islice(infos, count))) != count:
        raise UsageError(
            f"The environment's compute_reward reads its info, but {episodes.name[4:]} has "
            "none, so relabelled rewards would be wrong. Record each step's info, as "
            "'infos/KEY' or in Minari's infos, or take the relabeller out."
        )
    return env.encode_infos(some)


def _hindsight(level: LevelManager, now: Observation, later: Observation) -> tf.Tensor:
    directive = level.in_action_space.directive_for(level.achieved(now), level.achieved(later))
    if directive is None:
        raise UsageError(
            f"{level.name}: A recorded turn does not show which directive of "
            f"{type(level.in_action_space).__name__} it followed. Give this level goals, or train "
            "without a dataset."
        )
    return directive


def _check_rewards(level: LevelManager, episodes: Episodes) -> None:
    is_paid = level.learns and level.agent.needs_rewards and level.in_action_space.uses_task_reward
    if is_paid and episodes.rewards is None:
        raise UsageError(
            f"{type(level.agent).__name__} learns from the task's reward, but {episodes.name[4:]} "
            "has no 'rewards', or not the goals that they were paid for. Add them, or use a "
            "preset that needs none, such as gcbc."
        )
    if is_paid and episodes.doubt:
        raise UsageError(episodes.doubt)


def _deal(lengths: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Deals the episodes into rows that are about equally long.

    Returns each episode's row, each row's first episode, and the episode that follows each.
    """
    order = np.argsort(-lengths, kind="stable")
    row_of, following = np.zeros_like(order), np.full_like(order, -1)
    row_of[order[:rows]] = range(rows)
    loads = sorted((int(lengths[x]), row, x) for row, x in enumerate(order[:rows]))
    for episode in order[rows:]:
        load, row, latest = loads[0]
        row_of[episode], following[latest] = row, episode
        heapq.heapreplace(loads, (load + int(lengths[episode]), row, episode))
    return row_of, order[:rows], following
