"""A comparison's curves and figures, and its files for a paper: CSV, Markdown, SVG and PDF."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.report import charts
from tf_hrl.report.charts import Band
from tf_hrl.report.comparison import OVERALL, Comparison
from tf_hrl.report.estimates import Estimate, interquartile_mean
from tf_hrl.report.records import Run, Series, aligned
from tf_hrl.report.sections import Section
from tf_hrl.report.tables import Table, csv_text
from tf_hrl.runs.metrics import after_race

_MOST_POINTS = 50
_BAND_RESAMPLES = 2000
_SCORES = (
    "The interquartile mean and its 95% interval. A dot is one run's export on fresh episodes."
)
_CURVES = (
    "The interquartile mean of the evaluations during training, with a 95% band at each point. A "
    "curve needs every seed, and goes as far as all of them do."
)


def publish(
    comparison: Comparison, runs: Sequence[Run]
) -> tuple[list[Table | Section], dict[str, bytes]]:
    """Returns the parts of the page, and the files that go beside it."""
    tables, means = comparison.tables(), comparison.means
    by_root = {run.folder.root: run for run in runs}
    curves = {x: curves_of(comparison, by_root, x) for x in ("env_steps", "wall_seconds")}
    offline = {run.is_offline for run in runs}
    steps = " or ".join("updates" if x else "real steps" for x in sorted(offline))
    figures = {"scores": ("Scores", _SCORES, charts.draw_scores(comparison))}
    for name, over, label in (("steps", "env_steps", steps), ("time", "wall_seconds", "seconds")):
        if curves[over]:
            figure = charts.draw_bands(comparison, curves[over], label)
            figures[f"by_{name}"] = f"Learning against {name}", _CURVES, figure
    rows: dict[str, list[Sequence[Any]]] = {
        "scores": [("preset", "task", "metric", "seed", "score", "steps", "seconds", "problem")],
        "means": [("preset", "task", "interquartile_mean", "low", "high")],
        "improvement": [("a", "b", "tasks", "probability", "low", "high")],
        "curves": [("preset", "task", "against", "at", "interquartile_mean", "low", "high")],
    }
    for (preset, task), cell in comparison.cells.items():
        for run in cell.runs:
            values = map(run.get, ("seed", "value", "env_steps", "wall_seconds"))
            problem = run.get("error") or run.get("misfit") or "stopped" * ("stopped_at" in run)
            rows["scores"].append((preset, task, cell.metric, *values, problem))
    rows["means"] += [(preset, task, *x) for task in means for preset, x in means[task].items()]
    rows["improvement"] += [(*pair, *chance) for *pair, chance in comparison.improvements]
    for over, bands in curves.items():
        for key, (places, mean) in bands.items():
            columns = [places, *(x for x in mean if x is not None)]
            rows["curves"] += [(*key, over, *point) for point in zip(*columns, strict=True)]
    texts = {f"{name}.csv": csv_text(each) for name, each in rows.items()}
    texts["comparison.md"] = "\n".join(table.markdown() for table in tables)
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    parts: list[Table | Section] = [*tables]
    for name, (title, summary, figure) in figures.items():
        parts.append(Section(name, title, summary, charts.png(figure)))
        files |= {f"{name}.{kind}": charts.vector(figure, kind) for kind in ("svg", "pdf")}
    return parts, files


def curves_of(
    comparison: Comparison, runs: Mapping[Path, Run], over: str
) -> dict[tuple[str, str], Band]:
    """By preset and task, against a line's `env_steps` or `wall_seconds`."""
    seeds: dict[tuple[str, str], list[Series]] = {}
    for (preset, task), cell in comparison.cells.items():
        # The sweep's folder may have moved, and a run may have trained on since.
        roots = [comparison.root.joinpath(*Path(x["root_dir"]).parts[-2:]) for x in cell.runs]
        if comparison.is_whole(preset, [task]) and all(x.resolve() in runs for x in roots):
            for root, result in zip(roots, cell.runs, strict=True):
                run = runs[root.resolve()]
                lines = after_race(run.lines, run.record)
                lines = [line for line in lines if line["env_steps"] <= result["env_steps"]]
                series = dataclasses.replace(run, lines=lines).series("eval", cell.metric, over)
                seeds.setdefault((preset, task), []).append(series)
    bands = {key: _band([each]) for key, each in seeds.items()}
    for preset in comparison.presets if comparison.pooled else ():
        if all((preset, task) in seeds for task in comparison.pooled):
            scaled = [
                [Series(x.steps, comparison.scaled(task, x.values)) for x in seeds[preset, task]]
                for task in comparison.pooled
            ]
            bands[preset, OVERALL] = _band(scaled)
    return {key: band for key, band in bands.items() if band.places.size}


def _band(tasks: Sequence[Sequence[Series]]) -> Band:
    places, values = aligned([series for seeds in tasks for series in seeds])
    if not places.size:
        return Band(places, Estimate())
    kept = np.linspace(0, places.size - 1, min(places.size, _MOST_POINTS)).round().astype(int)
    samples = np.split(values.T[kept], len(tasks), axis=1)
    return Band(places[kept], interquartile_mean(samples, _BAND_RESAMPLES))
