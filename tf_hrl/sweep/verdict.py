"""Judges a finished run by its mark."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

from tf_hrl.graph import EnvironmentEpisodes, PresetValidationParameters
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import load_run, load_task
from tf_hrl.runs.metrics import Line, after_race, all_steps, read_metrics, to_json
from tf_hrl.serving.evaluation import evaluate_export
from tf_hrl.sweep.trials import Result
from tf_hrl.training.evaluation import fresh_seed

_BSUITE_BAD_SHARE = 0.9


def judge_run(folder: RunFolder, accept_changes: bool = False) -> Result:
    """Returns the metrics of a run's export on fresh episodes, and whether they meet its mark."""
    env_params, mark = load_task(folder.root, accept_changes=accept_changes)
    metrics = dict(evaluate_export(folder.policy, env_params, mark.episodes).metrics)
    if mark.metric.startswith("level_"):
        metrics["levels"] = _level_metrics(folder, mark.episodes)
    record = folder.read_record()
    exported_at = all_steps(record, record["exported"])
    # A budget is kept to within one batched step.
    rows = record.get("rows", env_params.num_envs)
    in_budget = mark.max_steps is None or exported_at < mark.max_steps + rows
    return to_json(
        {
            "metric": mark.metric,
            "threshold": mark.threshold,
            "value": mark.value(metrics),
            "passed": None if mark.threshold is None else mark.passes(metrics) and in_budget,
            "in_budget": in_budget,
            "env_steps": all_steps(record),
            **milestones(after_race(read_metrics(folder.metrics), record), mark),
            "figures": metrics,
        }
    )


def milestones(lines: Sequence[Line], mark: PresetValidationParameters) -> Result:
    """When training's own evaluations first met the mark, and the task's shares at the end."""
    first = next((x for x in lines if x["phase"] == "eval" and mark.passes(x)), {})
    training = [line for line in lines if line["phase"] == "train"]
    last = training[-1] if training else {}
    found = {"steps_to_mark": first.get("env_steps"), "seconds_to_mark": first.get("wall_seconds")}
    found |= {name: value for name, value in last.items() if name.endswith("_share")}
    if "bad_episode_share" in last:
        shares = ((line["episodes"], line.get("bad_episode_share")) for line in training)
        solved = (at for at, share in shares if share is not None and share < _BSUITE_BAD_SHARE)
        found["bsuite_episode"] = next(solved, None)
    return found


def _level_metrics(folder: RunFolder, episodes: int) -> list[dict[str, Any]]:
    """An export hides its levels' insides, so the live graph plays with the exported weights."""
    with closing(load_run(folder.root, device="cpu", accept_changes=True)) as graph:
        played = graph.play(EnvironmentEpisodes(episodes), fresh_seed())
    return played.metrics["levels"] if played else []
