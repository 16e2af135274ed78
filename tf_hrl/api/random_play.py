"""Plays one copy of an environment at random, and keeps what `check` reports of it."""

import copy
import dataclasses
import time
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.core.errors import NonFiniteError
from tf_hrl.core.spaces import entry_name
from tf_hrl.core.tensors import Observation, compiled
from tf_hrl.envs.batch import BatchedEnvironment, Command, EnvStep
from tf_hrl.envs.masks import random_action

_MAX_SECONDS = 30
_MAX_UNLIMITED_STEPS = 2000


class Extent:
    """The lowest and the highest value so far of each element of an array."""

    def __init__(self) -> None:
        self.low: Any = np.inf
        self.high: Any = -np.inf

    def add(self, value: Any) -> None:
        self.low, self.high = np.minimum(self.low, value), np.maximum(self.high, value)


class Episode(NamedTuple):
    """One episode. Its successes are 1, 0 or SUCCESS_UNKNOWN."""

    steps: int
    total_reward: float
    ending: str  # "terminated", "truncated" or "cut off"
    last_success: float
    any_success: float


@dataclasses.dataclass
class Play:
    """What random actions met."""

    entries: dict[str, Extent]  # by input name
    episodes: list[Episode] = dataclasses.field(default_factory=list)
    actions: list[np.ndarray] = dataclasses.field(default_factory=list)
    rewards: list[float] = dataclasses.field(default_factory=list)
    allowed: Extent = dataclasses.field(default_factory=Extent)  # how many of a mask's flags
    other_rewards: Extent = dataclasses.field(default_factory=Extent)  # beyond compute_reward's
    seconds: list[float] = dataclasses.field(default_factory=list)  # of each step

    @property
    def steps_per_second(self) -> float:
        timed = self.seconds[1:] or self.seconds  # The first step may compile.
        return len(timed) / sum(timed)


class RandomPlayer:
    """Plays a batch of one row with the actions that its mask allows."""

    def __init__(self, env: BatchedEnvironment, seed: int) -> None:
        self._env, self._seed = env, seed
        self._actions: Any = copy.deepcopy(env.action_space)
        self._actions.seed(seed)
        self._step = compiled(env.packed_step, eager=not env.in_graph, xla=False)
        self._play = Play({name: Extent() for name in env.leaves})

    def play(self, episodes: int, patience: float = _MAX_SECONDS) -> Play:
        """Stops sooner after `patience` seconds, or if an episode shows no sign of ending."""
        play, deadline = self._play, time.monotonic() + patience
        observation = self._env.reset(self._seed)
        while len(play.episodes) < episodes:
            observation = self._play_episode(observation, deadline)
            if play.episodes[-1].ending == "cut off":
                break
        return play

    def _play_episode(self, observation: Observation, deadline: float) -> Observation:
        """Returns the first observation of the next."""
        most = max(self._env.max_frames or 0, _MAX_UNLIMITED_STEPS)
        rewards: list[float] = []
        successes, ending = [], None
        self._see(observation, 0)
        while ending is None:
            step = self._take_step(observation)
            observation = step.next_observation
            rewards.append(step.reward.numpy().item() + self._env.reward_origin)
            successes.append(np.asarray(self._env.success(step)).item())
            self._see(step.observation, len(rewards))
            if not np.isfinite(rewards[-1]):
                self._refuse("The reward", len(rewards))
            self._play.rewards.append(rewards[-1])
            if step.goal_terms:
                self._play.other_rewards.add(step.goal_terms.reward.numpy().item())
            if step.terminated or step.truncated:
                ending = "terminated" if step.terminated else "truncated"
            elif len(rewards) >= most or time.monotonic() > deadline:
                ending = "cut off"
        episode = Episode(len(rewards), sum(rewards), ending, successes[-1], max(successes))
        self._play.episodes.append(episode)
        return observation

    def _take_step(self, observation: Observation) -> EnvStep:
        env, never = self._env, tf.constant([False])
        action = np.array([self._choose(observation)], env.action_spec.dtype.as_numpy_dtype)
        self._play.actions.append(action)
        command, start = Command(tf.constant(action), never, never), time.perf_counter()
        with env.own_errors():
            packed = self._step(command)
        self._play.seconds.append(time.perf_counter() - start)
        return env.unpack(packed)

    def _choose(self, observation: Observation) -> Any:
        mask = None
        if self._env.mask_name is not None:
            mask = np.ravel(observation[self._env.mask_name]) != 0
            self._play.allowed.add(mask.sum())
        return random_action(self._actions, mask)

    def _see(self, observation: Observation, step: int) -> None:
        is_faulty = bool(self._env.is_faulty(observation))
        for name, leaf in self._env.leaves.items():
            value = observation[name].numpy()[0]
            if is_faulty and not np.isfinite(value).all():
                self._refuse(f"The observation key {entry_name(leaf.path)!r}", step)
            self._play.entries[name].add(value)

    def _refuse(self, what: str, step: int) -> None:
        when = f"after step {step:,}" if step else "at the start"
        raise NonFiniteError(
            f"{what} is NaN or infinite {when} of episode {len(self._play.episodes) + 1}, under "
            "random actions. Training would stop there. An observation may be infinite only "
            "where its bound is."
        )
