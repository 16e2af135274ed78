"""What a sweep runs: variants of a config, each on several seeds."""

import dataclasses
import functools
import hashlib
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock

from tf_hrl.config.preset_headers import Mark
from tf_hrl.config.reading import read_config, replace_environment
from tf_hrl.config.statements import Config, to_gin
from tf_hrl.core.errors import UsageError
from tf_hrl.report.records import Run
from tf_hrl.runs.digests import config_digest
from tf_hrl.runs.files import write_text
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.metrics import after_race, read_metrics

Result = dict[str, Any]

_LONGEST_NAME = 100
_MOST_SEEDS = 10_000
_KEPT = ("wall_seconds", "cpu_seconds", "asked", "began")
# What decides the meaning of a score, with the defaults.
_OF_THE_SCORE: dict[str, Any] = {
    "EnvironmentParameters.env": None,
    "EnvironmentParameters.kwargs": {},
    "EnvironmentParameters.eval_kwargs": None,
    "EnvironmentParameters.max_frames": None,
    "EnvironmentParameters.success_fn": None,
    "PresetValidationParameters.metric": Mark.metric,
}


@dataclasses.dataclass(frozen=True)
class Variant:
    """One config. `overrides` are what flags set, and outrank the files and `gin_params`.

    `name` is the label without its task, which a comparison has on another axis.
    """

    label: str
    gin_files: Sequence[str]
    gin_params: Sequence[str] = ()
    env: str | None = None
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    name: str = ""

    def config(self) -> Config:
        config = read_config(self.gin_files, self.gin_params)
        if self.env:
            replace_environment(config, self.env)
        for setting, value in self.overrides.items():
            config.override(setting, value, f"the sweep's {setting} = {value}")
        if config.value("train.workers", 1) != 1:
            raise UsageError(
                f"{self.label} sets train.workers, but a sweep gives each run one process. Add "
                '--gin_param "train.workers = 1", and use --jobs.'
            )
        budget = config.value("PresetValidationParameters.max_steps")
        if budget is not None and config.value("train.max_steps") is None:
            config.override("train.max_steps", budget, "PresetValidationParameters.max_steps")
        return config

    @functools.cached_property
    def digest(self) -> str:
        """Stands for its settings, code and files, as they were when it was first asked for."""
        return config_digest(self.config())

    @property
    def task(self) -> str:
        return str(self.config().value("EnvironmentParameters.env"))

    @property
    def cpus(self) -> int:
        """The cores that one run keeps busy."""
        config = self.config()
        counts = (config.value(x) for x in ("train.threads", "EnvironmentParameters.processes"))
        return max([1, *(x for x in counts if isinstance(x, int))])

    def device(self, wanted: str | None) -> str:
        """Returns the device of its runs, given the one that the command asks for."""
        return (wanted or str(self.config().value("TaskParameters.device", "auto"))).lower()

    def with_bindings(self, bindings: Sequence[str]) -> "Variant":
        """Returns the variant with these settings too. Refuses one that a flag would overrule."""
        taken = {*self.overrides, *(["EnvironmentParameters.env"] if self.env else [])}
        if clashes := taken & {each.setting for each in read_config([], bindings).bindings}:
            raise UsageError(
                f"A flag sets {min(clashes)}, so every value in its --grid or --search would train "
                "the same run. Leave out the flag."
            )
        label, name = (", ".join([x, *bindings]) for x in (self.label, self.name))
        gin_params = [*self.gin_params, *bindings]
        return dataclasses.replace(self, label=label, name=name, gin_params=gin_params)

    @property
    def folder_name(self) -> str:
        """The label, made safe as a file's name. Different labels give different names."""
        name = self.label.replace(" = ", "=").replace(", ", ",").replace("/", ".")
        safe = re.sub(r"[^\w.,=+-]+", "_", name).lstrip(".")[:_LONGEST_NAME]
        digest = hashlib.sha256(self.label.encode()).hexdigest()[:8]
        return name if safe == name else f"{safe}-{digest}"


@dataclasses.dataclass(frozen=True)
class Trial:
    """One seed of a variant: a run folder, with its log and its result beside it."""

    variant: Variant
    seed: int
    root: Path

    @property
    def label(self) -> str:
        return f"{self.variant.label}, seed {self.seed}"

    @property
    def log(self) -> Path:
        return self.root.with_suffix(".log")

    def stored(self) -> Result:
        """What the last attempt left, whether or not it got to the end."""
        try:
            return json.loads(self.root.with_suffix(".json").read_bytes())
        except (FileNotFoundError, ValueError):
            return {}

    def store(self, result: Result) -> None:
        write_text(self.root.with_suffix(".json"), json.dumps(result, indent=2) + "\n")

    def lock(self) -> filelock.BaseFileLock:
        """Held while the trial trains, so that a new attempt waits for one that is stopping."""
        return filelock.FileLock(self.root.with_name(f".{self.root.name}.lock"))

    def store_ending(self, **ending: Any) -> None:
        """Stores why there is no score: an `error`, a `misfit`, or a step as `stopped_at`."""
        kept = {name: x for name, x in self.stored().items() if name in _KEPT}
        self.store(kept | {"seed": self.seed, "config": self.variant.digest} | ending)

    def scores(self) -> list[tuple[int, float]]:
        """Returns the step and the mark's metric of each evaluation in training."""
        folder = RunFolder(self.root)
        lines = read_metrics(folder.metrics) if folder.metrics.exists() else []
        lines = after_race(lines, folder.read_record() if folder.record.exists() else {})
        run = Run(self.label, folder, {}, lines, self.variant.config())
        series = zip(*run.series("eval", run.mark.metric), strict=True)
        return [(int(steps), float(value)) for steps, value in series]

    def result(self) -> Result:
        """Returns the score, error, misfit or early stop of this very config, or else nothing."""
        stored = self.stored()
        has_ended = stored.keys() & {"figures", "error", "misfit", "stopped_at"}
        return stored if has_ended and stored.get("config") == self.variant.digest else {}

    def is_done(self) -> bool:
        """Whether this very config has been trained and judged."""
        return "figures" in self.result()

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self) | {"digest": self.variant.digest}, default=str)

    @classmethod
    def from_json(cls, text: str) -> "Trial":
        fields = json.loads(text)
        variant = Variant(**fields["variant"])
        vars(variant)["digest"] = fields["digest"]  # as when the sweep began
        return cls(variant, fields["seed"], Path(fields["root"]))


def trials_of(variant: Variant, seeds: Sequence[int], folder: Path) -> list[Trial]:
    return [Trial(variant, seed, folder / f"seed{seed}") for seed in seeds]


def why_not_comparable(variants: Sequence[Variant]) -> str | None:
    """Names a setting by which variants with the same `env` would be scored differently."""
    firsts: dict[str | None, Variant] = {}
    for variant in variants:
        first = firsts.setdefault(variant.env, variant)
        configs = first.config(), variant.config()
        for setting, default in _OF_THE_SCORE.items():
            ours, theirs = (x.value(setting, default) for x in configs)
            if ours != theirs:
                return (
                    f"{setting} is {to_gin(ours)} in {first.label} and {to_gin(theirs)} in "
                    f"{variant.label}, so their scores cannot be compared. Give them one value, "
                    f"with {'--env' if setting.endswith('.env') else '--gin_param'}."
                )
    return None


def expand_grid(base: Variant, grid: Sequence[str]) -> list[Variant]:
    """A variant for each combination of the values in bindings such as `Name.x = [1, 2]`."""
    return [base.with_bindings(point) for point in itertools.product(*grid_axes(grid).values())]


def grid_axes(grid: Sequence[str]) -> dict[str, list[str]]:
    """For each left side, a binding for each of its values."""
    axes: dict[str, list[str]] = {}
    for text in grid:
        bindings = read_config([], [text]).bindings
        if len(bindings) != 1 or not isinstance(bindings[0].value, list) or not bindings[0].value:
            raise UsageError(
                f"--grid {text} is not one binding with a list of the values to try. Write it as "
                '"TD3Agent.discount = [0.9, 0.99]".'
            )
        target = bindings[0].target
        if target in axes:
            raise UsageError(f"--grid has {target} twice. Put all its values in one list.")
        if target == "train.seed":
            raise UsageError("Give the seeds as --seeds, not as a --grid.")
        axes[target] = list(dict.fromkeys(f"{target} = {to_gin(x)}" for x in bindings[0].value))
    return axes


def parse_seeds(words: Sequence[str]) -> list[int]:
    """Seeds and inclusive ranges, such as `0-4` or `1 2,7`."""
    seeds: list[int] = []
    for word in ",".join(words).split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", word.strip())
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not 0 < len(span) <= _MOST_SEEDS:
            raise UsageError(f"--seeds takes numbers and ranges such as 0-4, not '{word}'.")
        seeds += span
    return list(dict.fromkeys(seeds))
