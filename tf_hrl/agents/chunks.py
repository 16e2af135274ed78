"""Has any off-policy agent commit to several actions at once."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import tensorflow as tf
from gymnasium.spaces import Box

from tf_hrl.agents.agent import Agent, AgentSpaces, Exploration, ReplayWindow
from tf_hrl.core.checks import check_count, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest, select, spec
from tf_hrl.core.transitions import Features, Transition


class _Plan(NamedTuple):
    actions: tf.Tensor  # those still to play, side by side, and then zeros
    left: tf.Tensor


class ActionChunks(Agent):
    """Plays `length` actions in a row without looking (Li, Zhou and Levine, 2025).

    To `agent` they are one action, and a chunk starts at every stored step. Its critic sees the
    whole chunk, so unlike other returns over several steps, its targets need no on-policy data.

    Args:
        spaces: Given by the level.
        agent: An off-policy agent for continuous actions, without memory, such as `@TD3Agent`. Its
            `discount` stays that of one action.
        length: The actions in a chunk. A new episode, or below the top a new turn, cuts one short.
        played: How many of them are played before the next chunk is drawn. By default all. With
            fewer, the critic still sees what a longer motion does, and errors are corrected sooner.
    """

    def __init__(
        self,
        spaces: AgentSpaces,
        agent: Callable[..., Agent] | None = None,
        length: int = 5,
        played: int | None = None,
    ) -> None:
        self.length = check_count("ActionChunks.length", length)
        self.played = check_count("ActionChunks.played", self.length if played is None else played)
        check_range("ActionChunks.played", self.played, 1, self.length)
        if spaces.choice_counts:
            raise UsageError("ActionChunks needs continuous actions. Use its agent by itself.")
        if not callable(agent):
            raise UsageError("Set ActionChunks.agent to a class such as @TD3Agent, without ().")
        size = self.length * spaces.action_size
        self.agent = inner = agent(replace(spaces, action=Box(-1, 1, (size,)), choices=()))
        if inner.rollout_steps or inner.replay_window or "discount" not in inner.supports:
            raise UsageError(
                f"ActionChunks needs an off-policy agent without recurrence that supports "
                f"'discount', and {type(inner).__name__} is not one. Use TD3Agent or SACAgent."
            )
        super().__init__(spaces, inner.discount, inner.batch_size)
        self.supports = inner.supports & {"discount", "sampling"}
        self.needs_rewards, self.has_auto_discount = inner.needs_rewards, inner.has_auto_discount
        self.needs_reward_units = inner.needs_reward_units
        self.state_spec = _Plan(spec(size), spec(dtype=tf.int64))
        self.replay_window = ReplayWindow(stored_state=False, n_step=self.length)

    def step(
        self, observation: Features, state: Nest, exploration: Exploration | None
    ) -> tuple[tf.Tensor, Nest]:
        is_due, size = state.left == 0, self.spaces.action_size
        new = tf.cond(
            tf.reduce_any(is_due),
            lambda: self.agent.act(observation, exploration),
            lambda: state.actions,
        )
        actions = tf.ensure_shape(select(is_due, new, state.actions), state.actions.shape)
        left = select(is_due, state.left + self.played, state.left) - 1
        return actions[:, :size], _Plan(tf.pad(actions[:, size:], [[0, 0], [0, size]]), left)

    def learn_from_batch(self, batch: Transition, rng: Rng) -> dict[str, tf.Tensor]:
        assert batch.history is not None
        is_first = batch.history.is_first
        stored = tf.reshape(batch.history.action, [*is_first.shape, -1])
        chunk, is_over = [stored[0]], tf.zeros_like(is_first[0])
        for step in range(1, self.length):  # Past the end of a turn, its last action repeats.
            place = min(step, is_first.shape[0] - 1)
            is_over |= is_first[place]
            chunk.append(select(is_over, chunk[-1], stored[place]))
        batch = batch._replace(action=tf.concat(chunk, axis=1), history=None)
        return self.agent.learn_from_batch(self.agent.prepare_batch(batch), rng)

    def begin_episode(self, rows: int, rng: Rng) -> Nest:
        return self.agent.begin_episode(rows, rng)

    def set_env_steps(self, steps: tf.Tensor) -> None:
        self.agent.set_env_steps(steps)

    def check_samples_fit(self, count: int, what: str, settings: str) -> None:
        self.agent.check_samples_fit(count, what, settings)

    def check_compiles(self) -> None:
        self.agent.check_compiles()
