"""Turns recorded episodes into each level's experience, by the stepping rule of training.

The bottom level takes the recorded actions. Each level above it gives the directive that, in
hindsight, the coming turn fulfils.
"""

import heapq
import logging
import math
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Stream
from tf_hrl.core.spaces import join
from tf_hrl.core.tensors import Nest, Observation, clear, compiled, repeat, zeros
from tf_hrl.core.variables import NestVariable
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.envs.batch import BatchedEnvironment, EnvStep
from tf_hrl.hierarchy.directives import desired_leaves, joined
from tf_hrl.hierarchy.learner import Learner
from tf_hrl.hierarchy.level import LevelManager
from tf_hrl.hierarchy.parameters import naming_level
from tf_hrl.hierarchy.stepping import Decision, Stack, turns_vary
from tf_hrl.memory.memory import Memory
from tf_hrl.memory.windows import read_window
from tf_hrl.training.collector import Collector
from tf_hrl.training.explorer import Explorer
from tf_hrl.training.learners import LearnerTrainer
from tf_hrl.training.recorder import Recorder
from tf_hrl.training.trainer import make_memory

logger = logging.getLogger(__name__)

_PRETRAINING_UPDATES = 1000
_MOST_ROWS = 128
_MOST_BYTES_PER_STEP = 1 << 20  # of observations, over all rows


class _Steps(NamedTuple):
    """The episodes, dealt into rows: [time, rows] each."""

    number: tf.Tensor  # of the step; -1 once the row has none left
    start: tf.Tensor  # the observation in which it began
    last: tf.Tensor  # its episode's last observation
    terminated: tf.Tensor  # whether its episode did, in the end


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
        rows = min(len(episodes.lengths), _MOST_ROWS, math.ceil(_MOST_BYTES_PER_STEP / size))
        self._rows, self._dealt = rows, _deal(episodes.lengths, rows)
        self._explorers = [Explorer(level, rows, None) for level in self._stack.levels]
        self._recorders = {
            x.level.name: Recorder(x, rows)
            for x in self._explorers
            if x.level.name in collector.recorders
        }
        self.memories: dict[str, Memory] = {}
        for name, recorder in self._recorders.items():
            trainer, learners = collector.trainers.get(name), collector.learners.get(name)
            if (trainer and not trainer.on_policy) or (learners and learners.updates):
                with naming_level(name):
                    _check_rewards(recorder.level, episodes)
                    length = self._most_actions(recorder.level)
                    self.memories[name] = make_memory(
                        recorder.level, recorder.experience_spec, rows, length
                    )
        on_host = any(level.parameters.memory_on_host for level in self._stack.levels)
        self.in_xla = not (on_host or self._eager)
        self._states = NestVariable(zeros(self._stack.state_spec, rows))

    def run(self, observers: Mapping[str, LearnerTrainer]) -> None:
        """Fills the memories, and shows every action to the levels' `observers`."""
        episodes, steps = self._episodes, _lay_out(self._episodes, self._dealt)
        rewards = np.zeros(len(episodes.actions)) if episodes.rewards is None else episodes.rewards
        paid = (rewards.astype(np.float32), self._goal_terms())
        data = (steps, episodes.observations, episodes.actions, paid)

        def play(*tensors: tf.Tensor) -> None:
            count = tf.constant(len(steps.number), tf.int64)
            repeat(count, partial(self._step, observers, *tensors))

        compiled(play, self._eager, self.in_xla)(*tf.nest.map_structure(tf.constant, data))

    def _step(
        self,
        observers: Mapping[str, LearnerTrainer],
        table: _Steps,
        observations: Observation,
        actions: tf.Tensor,
        paid: Nest,
        time: tf.Tensor,
    ) -> None:
        at = _Steps(*(tf.gather(x, time) for x in table))
        valid, number = at.number >= 0, tf.maximum(at.number, 0)

        def ahead(steps: int) -> Observation:
            index = tf.minimum(at.start + steps, at.last)
            return {name: tf.gather(x, index) for name, x in observations.items()}

        stack, now, rng = self._stack, ahead(0), self._stream.at(time)
        outputs = [_hindsight(x, now, ahead(self._span(x))) for x in stack.levels[1:]]
        outputs.append(tf.gather(actions, number))
        pairs = zip(self._explorers, outputs, strict=True)
        choosers = [partial(explorer.follow, output, rng=rng) for explorer, output in pairs]
        states, decisions = stack.decide(self._states.read(), now, choosers)
        over, reached = at.start + 1 >= at.last, ahead(1)
        reward, terms = tf.nest.map_structure(partial(tf.gather, indices=number), paid)
        terminated = over & at.terminated
        step = EnvStep(reached, reward, terminated, over & ~terminated, -1.0, {}, reached, terms)
        following, outcomes = stack.advance(states, reached, over)
        lower = [*zip(states[1:], decisions[1:], strict=True), None]
        for index, level in enumerate(stack.levels):
            if recorder := self._recorders.get(level.name):
                situation, choice = decisions[index]
                situation = situation._replace(due=situation.due & valid)
                recorder.begin(Decision(situation, choice), lower[index])
                experience = recorder.finish(step, states[index], outcomes[index:], valid)
                stored = outcomes[index].completed & valid
                if memory := self.memories.get(level.name):
                    memory.add(experience, stored)
                if learners := observers.get(level.name):
                    learners.observe(experience, stored)
        self._states.write(clear(over, following))

    def _goal_terms(self) -> Nest:
        """What the goal does not explain of each step, if a level relabels the environment's."""
        episodes, env = self._episodes, self._stack.env
        relabelling = [x for x in self._recorders.values() if x.experience_spec.goal_terms]
        if not relabelling:
            return ()
        terms = zeros(relabelling[0].experience_spec.goal_terms, len(episodes.actions))
        if terms.info.shape[1] and relabelling[0].level.agent.needs_rewards:
            terms = terms._replace(info=tf.constant(_infos(episodes, env)))
        if episodes.rewards is None:
            return terms
        reached = {
            name: tf.constant(x[episodes.starts + 1]) for name, x in episodes.observations.items()
        }
        nested = join(env.observation_space, reached)
        achieved = relabelling[0].level.in_action_space.achieved(nested)
        with env.own_errors():
            reward, ends = env.compute_reward(
                achieved, joined(nested, desired_leaves(env).values()), terms.info
            )
        terminal = np.isin(episodes.starts + 1, episodes.ends[episodes.terminated])
        explained = False if ends is None else ends.numpy()
        return terms._replace(
            reward=episodes.rewards - reward, terminal=terminal & np.logical_not(explained)
        )

    def _span(self, level: LevelManager | None) -> int:
        """The most real steps in one of a level's turns."""
        longest = int(self._episodes.lengths.max())
        if level is None:
            return 1
        return min((level.steps_limit or longest) * self._span(level.below), longest)

    def _most_actions(self, level: LevelManager) -> int:
        """In any one row."""
        actions = -(
            -self._episodes.lengths // (1 if turns_vary(level) else self._span(level.below))
        )
        return max(int(actions[row].sum()) for row in self._dealt)


def _infos(episodes: Episodes, env: BatchedEnvironment) -> np.ndarray:
    """Each step's info as `compute_reward` takes it: [steps, width]."""
    infos = list(episodes.infos())
    if len(infos) != len(episodes.actions):
        raise UsageError(
            f"The environment's compute_reward reads its info, but {episodes.name[4:]} has "
            "none, so relabelled rewards would be wrong. Record each step's info, as "
            "'infos/KEY' or in Minari's infos, or take the relabeller out."
        )
    return env.encode_infos(infos)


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


def _deal(lengths: np.ndarray, rows: int) -> list[list[int]]:
    """The episodes of each row, so that the rows are about equally long."""
    dealt: list[list[int]] = [[] for _ in range(rows)]
    loads = [(0, row) for row in range(rows)]
    for episode in np.argsort(-lengths, kind="stable").tolist():
        load, row = loads[0]
        dealt[row].append(episode)
        heapq.heapreplace(loads, (load + lengths[episode], row))
    return dealt


def _lay_out(episodes: Episodes, dealt: list[list[int]]) -> _Steps:
    stops = np.cumsum(episodes.lengths)
    rows = [
        np.concatenate([np.arange(stops[i] - episodes.lengths[i], stops[i]) for i in row])
        for row in dealt
    ]
    time = max(map(len, rows))
    number = np.stack([np.pad(x, (0, time - len(x)), constant_values=-1) for x in rows], axis=1)
    episode = episodes.episode_of_step[number]  # The padding repeats the dataset's last step.
    return _Steps(
        number, episodes.starts[number], episodes.ends[episode], episodes.terminated[episode]
    )
