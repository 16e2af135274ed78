"""Refusals of a level's settings."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from tf_hrl.agents.agent import Agent
from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import EnvironmentSteps, StepUnit
from tf_hrl.hierarchy.parameters import AgentParameters
from tf_hrl.hierarchy.relabellers.base import Relabeller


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
