"""A level's settings, and the refusal of those that do not fit together."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from tf_hrl.agents.agent import Agent
from tf_hrl.core.checks import check_choice, check_count, check_positive, check_range
from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import EnvironmentSteps, StepUnit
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
        planner: Makes the level plan on a graph. It then uses no agent, filters or relabellers.
        discount_by_time: Whether a manager discounts by the steps that each action took, so that
            its agent's `discount` is that of a turn of full length. If not, it discounts once for
            each action however long, as the papers on h-DQN, HAC and HIRO do.
        acting: How evaluation and the export act: 'greedy', 'sampled' from the policy, or in the
            'best' of those ways, as each evaluation finds it. PPO, SAC and flows can sample.
        strength: The share of the range of continuous actions that the agent uses, about its
            centre. 'auto' is 1, unless random play throws the robot over.
        bfloat16: Whether compiled updates multiply in bfloat16 in wide dense layers, which is
            quicker on a processor that has it. Weights, sums and acting stay in float32.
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
    acting: Literal["greedy", "sampled", "best"] = "greedy"
    strength: float | Literal["auto"] = 1.0
    bfloat16: bool = False

    def __post_init__(self) -> None:
        size = check_count("AgentParameters.memory_size", self.memory_size)
        object.__setattr__(self, "memory_size", size)
        object.__setattr__(self, "n_step", check_count("AgentParameters.n_step", self.n_step))
        check_choice("AgentParameters.acting", self.acting, ("greedy", "sampled", "best"))
        if self.strength != "auto":
            check_positive("AgentParameters.strength", self.strength, 1.0)
        check_range("AgentParameters.updates_per_step", self.updates_per_step, 0.0, 1e6)


def check_limit(limit: object) -> int | None:
    """Returns a step limit as a count of at least 1, or None."""
    if isinstance(limit, StepUnit) and not isinstance(limit, EnvironmentSteps):
        raise UsageError(f"A step limit is a number or EnvironmentSteps, not {limit}.")
    count = limit.num_steps if isinstance(limit, EnvironmentSteps) else limit
    if count is None:
        return None
    return check_count("The limit in consecutive_steps_to_run_each_level", count)


@contextmanager
def naming_level(name: str) -> Iterator[None]:
    """Puts the level's name before the message of any refusal."""
    try:
        yield
    except UsageError as error:
        if not str(error).startswith("level_"):
            error.args = (f"{name}: {error}",)
        raise


def only_agent(agents: Any) -> AgentParameters:
    """Returns the one `AgentParameters` of a level."""
    entries = list(agents.values()) if isinstance(agents, Mapping) else agents
    if isinstance(entries, Sequence):
        if len(entries) != 1:
            raise UsageError(f"A level holds one agent, not {len(entries)}. Make a level for each.")
        entries = entries[0]
    check_type("A level's agent", entries, AgentParameters)
    return entries


def check_type(what: str, value: object, kind: type) -> None:
    """Refuses a setting that is not an instance of `kind`."""
    if not isinstance(value, kind):
        raise UsageError(
            f"{what} must be an instance of {kind.__name__}, not {value!r}. In gin, end the "
            "reference with ()."
        )


def check_n_step(agent: Agent, relabellers: Sequence[Relabeller]) -> None:
    """Refuses n-step returns where they would be wrong."""
    fix = "Set this level's AgentParameters.n_step to 1"
    if agent.rollout_steps is not None:
        raise UsageError(f"{type(agent).__name__} is on-policy and sums its own returns. {fix}.")
    for each in relabellers:
        relabels = type(each).relabel is not Relabeller.relabel
        if each.test_share or (relabels and not each.changes_goals):
            raise UsageError(
                f"{type(each).__name__} replaces a sample's action or its result, so the steps "
                f"after it no longer follow from it. {fix}, or take it out of relabellers."
            )
