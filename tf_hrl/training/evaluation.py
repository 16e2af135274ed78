"""Plays whole episodes without noise."""

import math
import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_hrl.core.random import derive_seed
from tf_hrl.core.running_means import RunningMeans
from tf_hrl.core.steps import UNITS, EnvironmentEpisodes, StepUnit
from tf_hrl.core.tensors import Nest, Observation, as_count, as_float, clear, compiled, spec, zeros
from tf_hrl.core.variables import row_state
from tf_hrl.envs.batch import BatchedEnvironment, Command, EnvStep
from tf_hrl.envs.factory import make_batch, make_or_borrow
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.training.loop import FiniteGuard, Loop
from tf_hrl.training.metrics import Metrics, as_line, episode_metrics, info_metrics, uncentred
from tf_hrl.training.players import Player


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The means of one evaluation, and its episodes.

    Attributes:
        metrics: The names and values of an evaluation's line of metrics.
        episodes: A dict for each episode, with its `seed`, `return`, `length` and `success`. The
            seed is what `reset` was given. It is None in a task written in TensorFlow, whose
            episodes share one stream of random numbers.
        weights: Which weights played, in words, if that is known.
        trace: If it was asked for, a dict for each decision of each manager.
    """

    metrics: dict[str, Any]
    episodes: list[dict[str, Any]]
    weights: str | None = None
    trace: list[dict[str, Any]] | None = None

    @property
    def return_mean(self) -> float:
        """The mean of the episodes' undiscounted returns."""
        return self.metrics["return_mean"]

    @property
    def return_std(self) -> float | None:
        """Their sample standard deviation, or None after one episode."""
        return self.metrics.get("return_std")

    @property
    def success_rate(self) -> float | None:
        """The share of episodes that succeeded, or None if the environment does not say."""
        return self.metrics["success_rate"]

    def __repr__(self) -> str:
        parts = [f"return {self.return_mean:.4g}"]
        if (error := standard_error(self.metrics)) is not None:
            returns = [episode["return"] for episode in self.episodes]
            parts[0] += (
                f" (standard error {error:.2g}, deviation {self.return_std:.3g}, "
                f"from {min(returns):.4g} to {max(returns):.4g})"
            )
        if self.success_rate is not None:
            parts.append(f"success {self.success_rate:.4g}")
        parts.append(f"episodes {self.metrics['episodes']:,}")
        if self.weights:
            parts.append(f"with {self.weights}")
        return ", ".join(parts)


def standard_error(line: Mapping[str, Any]) -> float | None:
    """That of an evaluation's `return_mean`, if its spread is known."""
    spread = line.get("return_std")
    return None if spread is None else spread / math.sqrt(line["episodes"])


def returns_differ(line: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two evaluations' mean returns are further apart than their episodes explain."""
    error = math.hypot(*(standard_error(each) or 0 for each in (line, other)))
    return abs(line["return_mean"] - other["return_mean"]) >= _STANDARD_ERRORS * error


def differ_beyond_luck(line: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """`returns_differ`, if the evaluations have enough episodes to show their spread."""
    is_known = None not in map(standard_error, (line, other))
    return is_known and line["episodes"] >= _FEWEST_EPISODES and returns_differ(line, other)


_STANDARD_ERRORS = 3
_FEWEST_EPISODES = 5
_MAX_TENSOR_ROWS = 256
_MAX_GYMNASIUM_ROWS = 25


class _Rows(NamedTuple):
    player: Nest
    command: Command
    owed: tf.Tensor  # what is left of the row's share; it changes when an episode ends
    spent: tf.Tensor  # by the episode under way, in the share's unit
    length: tf.Tensor
    total: tf.Tensor
    succeeded: tf.Tensor


def fresh_seed(seed: int = 0) -> int:
    """That of episodes which training never plays, and which choose no weights."""
    return derive_seed(seed, "fresh episodes")


class _EpisodeTable:
    """The return, length and success of each episode, at the count that its row still owed."""

    def __init__(self, rows: int, episodes: int) -> None:
        self._episodes = episodes
        self._values = tf.Variable(tf.zeros([rows, -(-episodes // rows) + 1, 3]), trainable=False)

    def write(self, owed: tf.Tensor, *values: tf.Tensor) -> None:
        """Called on every step, so that an episode's last step stays."""
        places = tf.stack([tf.range(owed.shape[0], dtype=tf.int64), tf.maximum(owed, 0)], axis=1)
        self._values.scatter_nd_update(places, tf.stack(list(map(as_float, values)), axis=1))

    def read(self, env: BatchedEnvironment) -> list[dict[str, Any]]:
        values, episodes = self._values.numpy(), []
        for index in range(self._episodes):
            number, row = divmod(index, env.rows)
            owed = len(range(index, self._episodes, env.rows))
            total, length, success = values[row, owed].tolist()
            episodes.append(
                {
                    "seed": env.reset_seed(row, number),
                    "return": total + env.reward_origin * length,
                    "length": int(length),
                    "success": success > 0 if success >= 0 else None,
                }
            )
        return episodes


class Evaluator:
    """Each row plays a fixed share of `length`, so short episodes are not favoured.

    It makes environments of its own. If it cannot, it `borrows` the first of `like`, training's.
    """

    def __init__(
        self,
        player: Player,
        parameters: EnvironmentParameters,
        length: StepUnit,
        eager: bool = False,
        xla: bool = True,
        like: BatchedEnvironment | None = None,
    ) -> None:
        self._player, self._length = player, length
        self._levels = stack.levels if (stack := getattr(player, "stack", None)) else ()
        wanted = (
            length.num_steps if isinstance(length, EnvironmentEpisodes) else parameters.num_envs
        )
        self.env, self.borrows = make_or_borrow(
            parameters, min(wanted, _MAX_GYMNASIUM_ROWS), like, evaluation=True
        )
        if self.env.in_graph and wanted > self.env.rows:
            self.env = make_batch(parameters, min(wanted, _MAX_TENSOR_ROWS), True, self.env)
        if getattr(player, "needs_goal_terms", False):
            self.env.track_goal_terms()
        longest = max(parameters.max_eval_frames, self.env.max_frames or 0)
        self.cap = None if self.env.step_limit else longest
        by_episodes = isinstance(length, EnvironmentEpisodes)
        self._table = _EpisodeTable(self.env.rows, length.num_steps) if by_episodes else None
        flag, count = spec(dtype=tf.bool), spec(dtype=tf.int64)
        command = self.env.command_spec
        self._blank = zeros(
            _Rows(player.state_spec, command, count, count, count, spec(), flag), self.env.rows
        )
        self._rows = row_state(self._blank, self.env.in_graph)
        self.tally, self._guard = RunningMeans(), FiniteGuard("Evaluation", self.env)
        self._begin = compiled(self._act, eager, xla=False)
        self.loop = Loop(
            self.env, lambda: self._rows.read().command, self._react, eager=eager, xla=xla
        )

    def play(
        self, seed: int, env_steps: int = 0, interrupted: Callable[[], bool] = bool
    ) -> Evaluation | None:
        """`run`, with the episodes and their spread if the length counts episodes."""
        metrics = self.run(seed, env_steps, interrupted)
        if metrics is None:
            return None
        episodes = self._table.read(self.env) if self._table else []
        if len(episodes) > 1:
            metrics["return_std"] = statistics.stdev(x["return"] for x in episodes)
        return Evaluation(metrics, episodes)

    def run(
        self, seed: int, env_steps: int = 0, interrupted: Callable[[], bool] = bool
    ) -> dict[str, Any] | None:
        """The metrics of one evaluation, or None if it was `interrupted`."""
        self.tally.reset()
        self._guard.check_start(self.start(seed), env_steps)
        while self.loop.run(None)[1]:
            if interrupted():
                return None
        self._guard.raise_if_tripped(env_steps)
        episodes = int(self.tally.totals()["return_mean"][1])
        means = uncentred(self.tally.means(), self.env, self._levels)
        return {"episodes": episodes} | as_line(means, self._player.level_names)

    def trace(self) -> Callable[[], Any] | None:
        """As `Loop.trace`. It touches no environment."""
        if any(x.has_preconditions for x in self._levels):
            self._guard.watch_preconditions()
        return self.loop.trace()

    def start(self, seed: int) -> Observation:
        """Resets the environments, and chooses the first actions for `loop`."""
        share, rest = divmod(self._length.num_steps, self.env.rows)
        owed = tf.constant(share + (np.arange(self.env.rows) < rest), tf.int64)
        if self._table:
            self.env.rest_after(owed.numpy().tolist())
        observation = self.env.reset(seed)
        if any(x.has_preconditions for x in self._levels):
            self._guard.watch_preconditions()
        self._begin(self._blank._replace(owed=owed), observation)
        return observation

    def _react(self, step: EnvStep) -> tuple[Command, tf.Tensor]:
        rows = self._rows.read()
        over = step.terminated | step.truncated | rows.command.reset_env
        state, graph_step, metrics = self._player.observe(rows.player, step, over)
        restarts, counted = over, rows.owed
        if self.env.has_idle_steps:  # Such a row's episode has yet to begin.
            restarts, (over, counted) = over | step.is_idle, clear(step.is_idle, (over, counted))
        length, total = rows.length + 1, rows.total + step.reward
        success = self.env.success(step)
        succeeded = rows.succeeded | (success > 0)
        metrics |= episode_metrics(total, length, success, over, succeeded)
        metrics |= info_metrics(step.logged, over)
        if self.cap is not None:
            metrics["cut_off_share"] = (~(step.terminated | step.truncated), over)
        self._count(metrics, counted)
        if self._table:
            self._table.write(rows.owed, total, length, success)
        by_unit = (tf.ones_like(over), over, graph_step)
        spent = rows.spent + as_count(by_unit[UNITS.index(type(self._length))])
        owed = rows.owed - spent * as_count(over)
        state, *episode = clear(restarts, (state, spent, length, total, succeeded))
        command = self._act(_Rows(state, rows.command, owed, *episode), step.next_observation)
        return command, tf.reduce_any(owed > 0) & self._guard.check(step, command)

    def _act(self, rows: _Rows, observation: Observation) -> Command:
        state, (action, order, is_stuck), metrics = self._player.act(rows.player, observation)
        self._guard.note_stuck(is_stuck, rows.length)
        self._count(metrics, rows.owed)
        never = tf.zeros([self.env.rows], tf.bool)
        cut_off = never if self.cap is None else rows.length + 1 >= self.cap
        action = tf.ensure_shape(
            tf.cast(action, rows.command.action.dtype), rows.command.action.shape
        )
        command = Command(action, never, cut_off, order)
        self._rows.write(rows._replace(player=state, command=command))
        return command

    def _count(self, metrics: Metrics, owed: tf.Tensor) -> None:
        self.tally.add({name: (x, mask & (owed > 0)) for name, (x, mask) in metrics.items()})
