"""The settings of a graph, besides its levels and its environment."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, Literal

from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.steps import (
    EnvironmentEpisodes,
    EnvironmentSteps,
    StepUnit,
    TrainingSteps,
    as_step_unit,
)


@dataclass(frozen=True)
class ScheduleParameters:
    """The lengths of the phases, each in a step unit. A plain number means real steps.

    Attributes:
        heatup_steps: Random actions that are stored before any learning.
        improve_steps: The whole of training. It is rounded up to whole periods.
        steps_between_evaluation_periods: One period of training.
        evaluation_steps: One evaluation, which always plays whole episodes. 0 turns it off.
    """

    heatup_steps: StepUnit | int = EnvironmentSteps(0)
    improve_steps: StepUnit | int = TrainingSteps(10**10)
    steps_between_evaluation_periods: StepUnit | int = EnvironmentEpisodes(50)
    evaluation_steps: StepUnit | int = EnvironmentEpisodes(5)

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            length = as_step_unit(f"ScheduleParameters.{name}", getattr(self, name))
            object.__setattr__(self, name, length)
            if name == "steps_between_evaluation_periods":
                check_count(f"ScheduleParameters.{name}", length.num_steps)


@dataclass(frozen=True)
class VisualizationParameters:
    """What a run shows of itself.

    Attributes:
        log_every_steps: Real steps between the lines of training metrics.
        tensorboard: Whether to write the metrics for TensorBoard too.
        dump_gifs: Whether to record an episode as a GIF after each new best evaluation.
        dump_mp4: The same as an MP4.
        landmarks: Places to mark on the report's maps, such as {'dock': (3, 4)}.
    """

    log_every_steps: int = 5000
    tensorboard: bool = True
    dump_gifs: bool = False
    dump_mp4: bool = False
    landmarks: Mapping[str, Sequence[float]] | None = None

    def __post_init__(self) -> None:
        every = check_count("VisualizationParameters.log_every_steps", self.log_every_steps)
        object.__setattr__(self, "log_every_steps", every)
        places = self.landmarks or {}
        if not (isinstance(places, Mapping) and all(map(_is_point, places.values()))):
            raise UsageError(
                "VisualizationParameters.landmarks must give each name its (x, y), such as "
                f"{{'dock': (3, 4)}}, not {places!r}."
            )


def _is_point(value: Any) -> bool:
    is_pair = isinstance(value, Collection) and len(value) == 2
    return is_pair and all(isinstance(x, Real) and math.isfinite(x) for x in value)


@dataclass(frozen=True)
class TaskParameters:
    """How and where a graph runs.

    Attributes:
        seed: Decides the initial weights and every random draw.
        device: 'auto' (a GPU if there is one), 'cpu', 'gpu' or 'gpu:N'.
        eager: Whether to run the same code without compiling it, for debugging.
        apply_stop_condition: Whether training ends at the first evaluation that passes.
        average_every: In data-parallel training, each process learns by itself, and they average
            their parameters after about this many updates. 'auto' is 256 updates, or one rollout of
            an on-policy level if that is sooner.
    """

    seed: int = 0
    device: str = "auto"
    eager: bool = False
    apply_stop_condition: bool = False
    average_every: int | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "seed", check_count("The seed", self.seed, minimum=0))
        if self.average_every != "auto":
            every = check_count("TaskParameters.average_every", self.average_every)
            object.__setattr__(self, "average_every", every)


@dataclass(frozen=True)
class PresetValidationParameters:
    """The pass threshold of a config. It also says which evaluation is the best.

    Attributes:
        metric: 'return_mean', 'success_rate', 'success_rate_any_step', a logged number such as
            'info/speed', or a level's metric such as 'level_1/reach_rate'.
        threshold: The least that passes. None means that there is none.
        episodes: The fresh episodes on which the exported policy is judged.
        max_steps: The real steps allowed. By default the schedule's.
    """

    metric: str = "return_mean"
    threshold: float | None = None
    episodes: int = 50
    max_steps: int | None = None

    def __post_init__(self) -> None:
        is_known = self.metric in ("return_mean", "success_rate", "success_rate_any_step")
        if not (is_known or self.metric.startswith(("level_", "info/"))):
            raise UsageError(
                "PresetValidationParameters.metric must be 'return_mean', 'success_rate', "
                "'success_rate_any_step', a logged number such as 'info/speed' or a level's metric "
                f"such as 'level_1/reach_rate', not {self.metric!r}."
            )
        for name in ("episodes", "max_steps"):
            if (value := getattr(self, name)) is not None:
                count = check_count(f"PresetValidationParameters.{name}", value)
                object.__setattr__(self, name, count)

    def value(self, line: Mapping[str, Any]) -> float | None:
        """The metric in an evaluation's line, if it is there."""
        if not self.metric.startswith("level_"):
            return line.get(self.metric)
        name, _, metric = self.metric.partition("/")
        return next((x.get(metric) for x in line.get("levels", ()) if x["name"] == name), None)

    def score(self, line: Mapping[str, Any]) -> tuple[float, ...]:
        """Ranks evaluations: by the metric, and then by the return."""
        values = (self.value(line), line.get("return_mean"))
        return tuple(-math.inf if value is None else value for value in values)

    def passes(self, line: Mapping[str, Any]) -> bool:
        """Whether an evaluation reaches the threshold."""
        value = self.value(line)
        if self.threshold is None or value is None:
            return False
        # Rewards are float32, so a perfect return may fall a few bits short of its true value.
        return value >= self.threshold or math.isclose(value, self.threshold, rel_tol=1e-6)
