"""The two graphs that a config can ask for."""

from collections.abc import Sequence
from typing import Literal

from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import EnvironmentSteps
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.envs.parameters import EnvironmentParameters
from tf_hrl.graph.building import level_name
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.hierarchy.parameters import AgentParameters, check_limit, naming_level, only_agent
from tf_hrl.training.parameters import (
    PresetValidationParameters,
    ScheduleParameters,
    VisualizationParameters,
)

Limit = EnvironmentSteps | int | Literal["auto"] | None


class HRLGraphManager(GraphManager):
    """A hierarchy of two or more levels.

    Args:
        agents_params: One entry for each level, top first.
        env_params: The environment.
        schedule_params: The lengths of the phases.
        vis_params: Logs and videos.
        consecutive_steps_to_run_each_level: The most actions that a level takes for one action of
            the level above: one limit for all, or a list. None is no limit. With n levels, 'auto'
            is the n-th root of the time limit, so that every level has about the same horizon. The
            top level acts until the episode ends. Its limit only sets how many of its actions count
            as one of the schedule's `TrainingSteps`.
        preset_validation_params: The pass mark, which also ranks evaluations.
        check_goals_every_step: Whether levels that stop at goals check them on every real step, as
            in Levy's HAC, and not just when one of their own actions completes.
        dataset_params: Recorded episodes to learn from.
    """

    def __init__(
        self,
        agents_params: Sequence[AgentParameters],
        env_params: EnvironmentParameters | None = None,
        schedule_params: ScheduleParameters | None = None,
        vis_params: VisualizationParameters | None = None,
        consecutive_steps_to_run_each_level: Limit | Sequence[Limit] = 10,
        preset_validation_params: PresetValidationParameters | None = None,
        *,
        check_goals_every_step: bool = False,
        dataset_params: DatasetParameters | None = None,
    ) -> None:
        count = len(agents_params) if isinstance(agents_params, Sequence) else 1
        if count < 2:
            raise UsageError(
                f"HRLGraphManager needs two or more levels, but agents_params has {count}. Add "
                "level_1, or use BasicRLGraphManager for one agent."
            )
        given = consecutive_steps_to_run_each_level
        limits = list(given) if isinstance(given, list | tuple) else [given] * count
        if len(limits) != count:
            raise UsageError(
                f"consecutive_steps_to_run_each_level has {len(limits)} limits for {count} levels. "
                f"Give one number, or one for each of level_0 to {level_name(count - 1)}."
            )
        agents, checked = [], []
        for index, (parameters, limit) in enumerate(zip(agents_params, limits, strict=True)):
            with naming_level(level_name(index)):
                agents.append(only_agent(parameters))
                checked.append(limit if limit == "auto" else check_limit(limit))
        super().__init__(
            agents,
            checked,
            env_params,
            schedule_params,
            vis_params,
            preset_validation_params,
            check_goals_every_step,
            dataset_params,
        )


class BasicRLGraphManager(GraphManager):
    """One agent, whose every step is a graph step. The arguments are `HRLGraphManager`'s."""

    def __init__(
        self,
        agent_params: AgentParameters,
        env_params: EnvironmentParameters | None = None,
        schedule_params: ScheduleParameters | None = None,
        vis_params: VisualizationParameters | None = None,
        preset_validation_params: PresetValidationParameters | None = None,
        *,
        dataset_params: DatasetParameters | None = None,
    ) -> None:
        with naming_level(level_name(0)):
            self.agent_params = only_agent(agent_params)
        super().__init__(
            [self.agent_params],
            [1],
            env_params,
            schedule_params,
            vis_params,
            preset_validation_params,
            dataset_params=dataset_params,
        )
