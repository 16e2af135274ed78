"""What each preset says about itself: its purpose, its time, its baseline and its mark."""

import dataclasses
import itertools
import re
from pathlib import Path
from typing import Any

from tf_hrl.config.presets import presets
from tf_hrl.config.reading import read_config, read_text
from tf_hrl.config.statements import Config
from tf_hrl.core.errors import UsageError

GROUPS = ("general", "tasks", "baselines", "benchmarks")
QUICK_SECONDS = 180
_SECONDS_IN = {"s": 1, "min": 60, "h": 3600}


@dataclasses.dataclass(frozen=True)
class Mark:
    """A config's `PresetValidationParameters`, read without loading TensorFlow."""

    metric: str = "return_mean"
    threshold: Any = None

    @classmethod
    def of(cls, config: Config) -> "Mark":
        return cls(
            config.value("PresetValidationParameters.metric", cls.metric),
            config.value("PresetValidationParameters.threshold"),
        )

    def __str__(self) -> str:
        return "no mark" if self.threshold is None else f"{self.metric} >= {self.threshold}"


@dataclasses.dataclass(frozen=True)
class Preset:
    """A gin file that opens with its purpose, and then may have `# Time:` and `# Baseline:`."""

    name: str
    path: Path
    purpose: str
    mark: Mark
    time: str = ""
    seconds: float | None = None
    baseline: str | None = None

    @property
    def group(self) -> str:
        """The folder that it is in: one of `GROUPS`."""
        return self.path.parent.name

    @property
    def is_general(self) -> bool:
        """Whether it is meant for any environment or dataset of the right kind."""
        return self.group == "general"

    @property
    def is_tuned(self) -> bool:
        return self.mark.threshold is not None

    @property
    def is_quick(self) -> bool:
        return self.is_tuned and self.seconds is not None and self.seconds <= QUICK_SECONDS


def read_preset(path: Path) -> Preset:
    lines = read_text(path).splitlines()
    comments = [
        line.lstrip("# ").rstrip() for line in itertools.takewhile(lambda x: x[:1] == "#", lines)
    ]
    fields = {key: text.strip() for key, _, text in (line.partition(":") for line in comments[1:])}
    time = fields.get("Time", "")
    return Preset(
        name=path.stem,
        path=path,
        purpose=comments[0] if comments else "",
        mark=Mark.of(read_config([path])),
        time=time,
        seconds=_seconds(time, path) if time else None,
        baseline=fields.get("Baseline"),
    )


def read_presets() -> dict[str, Preset]:
    """Every shipped preset by its name."""
    return {name: read_preset(path) for name, path in presets().items()}


def _seconds(time: str, path: Path) -> float:
    found = re.search(r"(\d+(?:\.\d+)?) ?(s|min|h)", time)
    if not found:
        raise UsageError(f"{path} has '# Time: {time}'. Give a number and s, min or h.")
    return float(found[1]) * _SECONDS_IN[found[2]]
