"""Coach's three units for the length of a phase."""

from dataclasses import dataclass

from tf_hrl.core.checks import check_count


@dataclass(frozen=True)
class StepUnit:
    """A count with a unit. Equal counts of different units are not equal."""

    num_steps: int

    def __post_init__(self) -> None:
        count = check_count(f"{type(self).__name__}.num_steps", self.num_steps, minimum=0)
        object.__setattr__(self, "num_steps", count)


class EnvironmentSteps(StepUnit):
    """Environment steps, summed over environments."""


class EnvironmentEpisodes(StepUnit):
    """Finished episodes, summed over environments."""


class TrainingSteps(StepUnit):
    """Graph steps, summed over environments. One is the top level's step limit of its actions."""


UNITS = (EnvironmentSteps, EnvironmentEpisodes, TrainingSteps)


def as_step_unit(name: str, length: StepUnit | int) -> StepUnit:
    """Reads a plain number as environment steps."""
    if isinstance(length, StepUnit):
        return length
    return EnvironmentSteps(check_count(name, length, minimum=0))
