"""The settings of one level."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tf_hrl.agents.agent import Agent
from tf_hrl.core.checks import check_count, check_range
from tf_hrl.filters.action import ActionFilter
from tf_hrl.filters.observation import ObservationFilter
from tf_hrl.filters.reward import RewardFilter
from tf_hrl.hierarchy.directives import DirectiveSpace, LevelKind
from tf_hrl.hierarchy.learner import Learner
from tf_hrl.hierarchy.relabellers.base import Relabeller


@dataclass(frozen=True)
class AgentParameters:
    """One level: its agent and all that surrounds it. Building a graph changes none of these.

    Attributes:
        agent: An `Agent` class, or a function from `AgentSpaces` to an agent.
        input_filter: Observation and reward filters, in order. By default the environment's
            `default_input_filter`, or else `ObservationNormalization` and `RewardNormalization`.
        output_filter: Action filters, the first nearest to the level below. By default the bottom
            level takes the environment's `default_output_filter`.
        in_action_space: The directives that the level accepts. Every level but the top needs it.
        relabellers: What edits each sampled batch, in order.
        memory_size: How many actions the replay holds, over all environments.
        updates_per_step: Updates for each of the level's own actions. Fractions are kept exactly.
        end_run_cond_fn: A `cond_fn` predicate, asked after each action, that ends the turn.
        frozen: Whether the level only acts, without noise, and never changes.
        initial_weights: Weights and filter statistics to start from. `load_level` sets them.
        memory_on_host: Whether the replay stays in the host's memory, for one that is too large
            for the GPU. Storing and sampling then run outside XLA, which is slower.
        share_goal_statistics: Whether `desired_goal` passes through `achieved_goal`'s filters, so
            that a relabelled goal is normalised as the state that it came from.
        reading_version: The rules by which the level reads observation and action spaces. A level
            stored in an older format keeps its version.
        learners: What learns from the level's experience besides its agent.
        n_step: An off-policy agent's TD target sums the rewards of up to this many actions.
        planner: Makes the level plan on a graph. It then uses no `agent` and no filters.
        discount_by_time: Whether a manager discounts by the steps that each action took, so that
            its agent's `discount` is that of a turn of full length. If not, it discounts once for
            each action however long, as the papers on h-DQN, HAC and HIRO do.
    """

    agent: Callable[..., Agent] | None = None
    input_filter: Sequence[ObservationFilter | RewardFilter] | None = None
    output_filter: Sequence[ActionFilter] | None = None
    in_action_space: DirectiveSpace | None = None
    relabellers: Sequence[Relabeller] = ()
    memory_size: int = 200_000
    updates_per_step: float = 1.0
    end_run_cond_fn: Callable[..., Any] | None = None
    frozen: bool = False
    initial_weights: Mapping[str, Any] | None = field(default=None, repr=False)
    memory_on_host: bool = False
    share_goal_statistics: bool = True
    reading_version: Literal[1, 2, 3] = 3
    learners: Sequence[Learner] = ()
    n_step: int = 1
    planner: LevelKind | None = None
    discount_by_time: bool = True

    def __post_init__(self) -> None:
        size = check_count("AgentParameters.memory_size", self.memory_size)
        object.__setattr__(self, "memory_size", size)
        object.__setattr__(self, "n_step", check_count("AgentParameters.n_step", self.n_step))
        check_range("AgentParameters.updates_per_step", self.updates_per_step, 0.0, 1e6)
