"""What the train command does around `Model.train`: it owns the process, and it prints."""

import contextlib
import inspect
import itertools
import signal
import time
from collections.abc import Iterator, Sequence
from typing import Any

from tf_hrl import agents
from tf_hrl.api.callbacks import describe_evaluation
from tf_hrl.api.model import Model, hold_race, open_model
from tf_hrl.api.run import Run
from tf_hrl.api.summary import summarize
from tf_hrl.config.statements import Config, Reference
from tf_hrl.core import process
from tf_hrl.core.errors import UsageError
from tf_hrl.core.signals import exit_status, stopping_on_signals
from tf_hrl.graph import Callback
from tf_hrl.graph.building import describe_estimates
from tf_hrl.report.writing import report_at_the_end
from tf_hrl.runs.contents import find_stored
from tf_hrl.runs.folder import RunFolder
from tf_hrl.serving.versions import latest_version
from tf_hrl.training.device import prepare_devices
from tf_hrl.xla.cache import keep_programs

_WORK_PER_THREAD = 128 * 256 * 128  # multiplications in one product; less is quicker on one thread


def train(
    config: Config,
    folder: RunFolder,
    device: str | None = None,
    eager: bool = False,
    callbacks: Sequence[Callback] = (),
    started: float | None = None,
    ray: str | None = None,
    accept_changes: bool = False,
    reports: bool = True,
) -> int:
    """Trains a config in a folder, going on from the last whole checkpoint if there is one.

    Returns the exit status. `started` is `time.monotonic()` at the start of the command.
    """
    started = time.monotonic() if started is None else started
    with contextlib.ExitStack() as stack:
        with folder.claimed() as record:
            stored = find_stored(folder)
            _set_up_process(config, record if stored else {}, device)
            model = open_model(config, stored, started, accept_changes, device, eager, ray)
            stack.callback(model.close)
            with stopping_on_signals(model.stop) as signals:
                if not hold_race(model, callbacks) or signals:
                    print("Stopped before a preset was chosen. The same command starts again.")
                    return exit_status(signals[0] if signals else signal.SIGTERM)
        resumes = stored is not None
        del stored  # which holds a copy of the replay
        if _has_nothing_left(model.run, folder, record):
            print(
                f"{folder.root} is already finished, at step {model.env_steps:,}. Its policy is "
                f"{latest_version(folder.policy)}. A larger --max_steps extends it."
            )
            return 0
        print(*_opening_lines(model.run, folder, resumes, bool(record)), sep="\n", flush=True)
        with stopping_on_signals(model.graph.stop) as signals:
            model.train(callbacks=callbacks, root_dir=folder.root)
        if not model.run.is_finished:
            print(_how_it_stopped(model))
            # With no signal here, it was another of the run's processes that got one.
            return exit_status(signals[0] if signals else signal.SIGTERM)
        _announce_export(model.run, folder)
        reports = reports and model.run.settings.report
    if reports:
        report_at_the_end([folder.root], folder.root, plays=True)
    return 0


def _set_up_process(config: Config, record: dict[str, Any], device: str | None) -> None:
    """Comes before the config is checked, since importing a user's module may start TensorFlow."""
    bound = config.value("train.threads", record.get("threads", process.DEFAULT_THREADS))
    threads = int(bound) if isinstance(bound, int | float) and 0 <= bound < 2**16 else 1
    keep_programs(threads)
    process.use_threads(threads)
    wanted = device or config.value("TaskParameters.device", "auto")
    with contextlib.suppress(UsageError):  # Building the graph refuses it, and says where it is.
        if prepare_devices(wanted if isinstance(wanted, str) else "auto")[0] == "cpu":
            process.hide_gpus()


def _has_nothing_left(run: Run, folder: RunFolder, record: dict[str, Any]) -> bool:
    if not run.is_finished:
        return False
    planned = run.planned_steps()
    is_there = planned is not None and planned <= run.graph.env_steps
    if not (is_there or record["budget"] == run.budget()):
        return False
    run.is_finished = latest_version(folder.policy) is not None  # If not, it closes again.
    return run.is_finished


def _opening_lines(run: Run, folder: RunFolder, resumes: bool, had_record: bool) -> list[str]:
    graph, settings = run.graph, run.settings
    lines = [
        f"Training in {folder.root} (device {graph.device}, threads "
        f"{run.record['threads'] or 'one per core'}, seed {settings.seed})."
    ]
    if settings.workers > 1:
        lines.append(f"{settings.workers} processes take part, and steps count over all.")
    if settings.race_steps and run.race_steps:
        lines.append(f"{run.race_steps:,} of its steps went to the race that chose its preset.")
    if resumes:
        lines.append(
            f"Resuming from the checkpoint at step {graph.env_steps:,}: restored the weights, "
            "optimisers, replay and filters."
        )
    elif had_record:
        lines.append("The last run here stopped before its first checkpoint. Starting from step 0.")
    lines += describe_estimates(graph.estimates, graph.levels)
    for level, chosen in graph.auto_settings().items():
        values = " and ".join(f"a {name} of {value:.3g}" for name, value in chosen.items())
        lines.append(f"From the time limit, {level} has {values}.")
    return [*lines, *summarize(graph.collector, graph.dataset_summary)]


def _how_it_stopped(model: Model) -> str:
    if not model.env_steps:
        return "Stopped before the first step."
    return (
        f"Stopped, with a checkpoint at step {model.env_steps:,}. The same command resumes the "
        "run, and `export` makes a policy of it as it is."
    )


def _announce_export(run: Run, folder: RunFolder) -> None:
    record, which = folder.read_record(), "the last weights"
    exported = record["exported"]
    if run.settings.export == "best" and run.results.best_line:
        score = ""
        if fresh := record["fresh_evaluation"]:
            score = f": {describe_evaluation(fresh)} on {fresh['episodes']:,} fresh episodes"
        which = f"the best weights (step {exported['env_steps']:,}{score})"
    path = folder.policy / str(exported["version"])
    print(f"Finished {run.graph.env_steps:,} {run.graph.step_name} in {run.wall_seconds:.0f} s.")
    print(f"Exported {which} to {path}")


def useful_threads(config: Config, cores: int) -> int:
    """Chooses how many compute threads to take, from the largest matrix product of any update.

    The config is not yet checked, because importing a user's module may start TensorFlow.
    """
    return max(min(max(_products(config), default=0) // _WORK_PER_THREAD, cores), 1)


def _products(config: Config) -> Iterator[int]:
    for scope in {each.scope for each in config.bindings} | {""}:
        seen = [x for within in ("", scope) for x in config.bindings if x.scope == within]
        level = Config(seen)
        if isinstance(agent := level.value("AgentParameters.agent"), Reference):
            name = agent.name.rpartition(".")[2]
            batch, widths = (_value(level, name, x) for x in ("batch_size", "hidden_sizes"))
            if isinstance(widths, Sequence) and all(type(x) is int for x in (batch, *widths)):
                yield from (batch * a * b for a, b in itertools.pairwise(widths))


def _value(config: Config, agent: str, parameter: str) -> Any:
    """What is bound, or else a built-in agent's default."""
    kind = getattr(agents, agent, None)
    known = inspect.signature(kind).parameters if isinstance(kind, type) else {}
    default = known[parameter].default if parameter in known else None
    return config.value(f"{agent}.{parameter}", default)
