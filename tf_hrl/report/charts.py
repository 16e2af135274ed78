"""A report's figures. They are drawn without pyplot, so no screen or global state is involved."""

import io
import itertools
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from tf_hrl.report.comparison import OVERALL, Comparison
from tf_hrl.report.estimates import Estimate
from tf_hrl.report.maps import draw_states
from tf_hrl.report.records import Group, Paths, median_series

# Okabe and Ito's colours, which stay apart for colour-blind readers.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
_GREY = "#555555"
_WIDTH, _ROW_HEIGHT, _LEGEND_ROW = 10.5, 2.7, 0.22  # inches
_DOTS_PER_INCH = 130
_LONGEST_TITLE = 34

STYLE: Any = {
    "font.size": 9,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.titley": 1.03,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Journals refuse the default, Type 3.
    "text.parse_math": False,  # A $ in a run's name is just a $.
    "text.usetex": False,
}


class Curve(NamedTuple):
    """One figure of the metrics, as a line."""

    phase: str
    figure: str
    label: str = ""
    dashed: bool = False


class Panel(NamedTuple):
    """One pair of axes."""

    title: str
    curves: Sequence[Curve]
    is_share: bool = False


class Band(NamedTuple):
    """A mean over seeds at each of some steps or seconds."""

    places: np.ndarray
    mean: Estimate


def both_phases(title: str, figure: str, is_share: bool = False) -> Panel:
    curves = [Curve("eval", figure, "evaluation"), Curve("train", figure, "training", dashed=True)]
    return Panel(title, curves, is_share)


def has_data(groups: Sequence[Group], panel: Panel) -> bool:
    runs = [run for group in groups for run in group.runs]
    return any(run.series(x.phase, x.figure).values.size for run in runs for x in panel.curves)


def draw_panels(groups: Sequence[Group], panels: Sequence[Panel]) -> bytes:
    """Every seed as a thin line and the median as a thick one, in a colour for each group."""
    figure, axes = _keyed_grid([x.title for x in panels], [group.label for group in groups])
    for ax, panel in zip(axes, panels, strict=True):
        _draw_panel(ax, groups, panel)
    return png(figure)


def draw_scores(comparison: Comparison) -> Figure:
    """A panel for each task, with each preset's runs beside their mean and its interval."""
    figure, axes = _task_grid(comparison, list(comparison.means))
    for ax, (task, means) in zip(axes, comparison.means.items(), strict=True):
        for index, (preset, mean) in enumerate(means.items()):
            cell, colour = comparison.cells.get((preset, task)), _colour(index)
            if cell:
                places = [index + 0.17] * len(cell.scores)
                ax.plot(places, cell.scores, ".", color=colour, alpha=0.5)
            if mean.value is None:
                text = "does not fit" if cell and cell.misfit else "no mean"
                upright = {"transform": ax.get_xaxis_transform(), "rotation": 90}
                ax.text(index, 0.5, text, color=colour, ha="center", va="center", **upright)
                continue
            ax.plot(index, mean.value, "_", color=colour, ms=16, mew=2)
            if mean.low is not None:
                ax.plot([index] * 2, mean[1:], color=colour, lw=9, alpha=0.4, solid_capstyle="butt")
        ax.set(xticks=[], xlim=(-0.5, len(means) - 0.5))
    return figure


def draw_bands(comparison: Comparison, bands: Mapping[tuple[str, str], Band], unit: str) -> Figure:
    """A panel for each task, with each preset's curve in its band."""
    tasks = [x for x in (OVERALL, *comparison.tasks) if any(x == task for _, task in bands)]
    figure, axes = _task_grid(comparison, tasks)
    for ax, task in zip(axes, tasks, strict=True):
        for index, preset in enumerate(comparison.presets):
            if band := bands.get((preset, task)):
                places, (value, low, high) = band
                ax.plot(places, value, color=_colour(index), lw=1.8, marker=_marker(places))
                if low is not None:
                    ax.fill_between(places, low, high, color=_colour(index), alpha=0.2, lw=0)
        _label_x(ax, unit)
    return figure


def draw_times(groups: Sequence[Group], times: Sequence[dict[str, float]]) -> bytes:
    """A bar for each group, cut into its activities."""
    height = 1.15 + 0.45 * len(groups)
    figure = Figure((_WIDTH, height))
    left = 0.25 if len(groups) > 1 else 0.02
    ax = figure.add_axes((left, 0.95 / height, 0.97 - left, 1 - 1.05 / height))
    activities = list(dict.fromkeys(name for each in times for name in each))
    start, longest = np.zeros(len(groups)), max(sum(each.values()) for each in times)
    for index, name in enumerate(activities):
        seconds = np.array([each.get(name, 0) for each in times])
        label = f"{name} {seconds[0]:,.1f} s" if len(groups) == 1 else name
        bars = ax.barh(range(len(groups)), seconds, 0.7, start, color=_colour(index), label=label)
        shares = [
            f"{x / sum(each.values()):.0%}" if x > 0.04 * longest else ""
            for x, each in zip(seconds, times, strict=True)
        ]
        ax.bar_label(bars, shares, label_type="center", color="white", weight="bold")
        start = start + seconds
    names = [textwrap.fill(_shorten(group.label, 64), 33) for group in groups]
    ax.set_yticks(*((range(len(groups)), names) if len(groups) > 1 else ([],)))
    ax.invert_yaxis()
    ax.set_xlabel("seconds")
    figure.legend(loc="lower left", bbox_to_anchor=(left - 0.01, 0), ncols=5)
    return png(figure)


def draw_embeddings(maps: Sequence[tuple[str, Paths]]) -> bytes:
    """A row for each run: some states by their true position, and as its encoder places them."""
    figure, axes = _grid(2 * len(maps), 2, len(maps) * 0.4 * _WIDTH, 0)
    for ax, ((run, paths), is_embedded) in zip(
        axes, itertools.product(maps, (False, True)), strict=True
    ):
        draw_states(ax, paths, is_embedded)
        title = f"Embedding of {paths['learned']['level']}" if is_embedded else "True position"
        ax.set_title(title + f", {_shorten(run, 30)}" * (len(maps) > 1), y=1)
    return png(figure)


def draw_goals(names: Sequence[str], columns: Sequence[tuple[str, Sequence[Any], str]]) -> bytes:
    """A row for each goal, and a column of bars for each (title, values, format)."""
    height = 0.5 + 0.17 * len(names)
    figure, left = Figure((_WIDTH, height)), 0.21
    width = (1 - left) / max(len(columns), 2)
    for index, (title, values, form) in enumerate(columns):
        ax = figure.add_axes((left + index * width, 0.1 / height, 0.93 * width, 1 - 0.5 / height))
        bars = ax.barh(range(len(names)), [x or 0 for x in values], 0.75, color=_colour(index))
        ax.bar_label(
            bars, ["" if x is None else format(x, form) for x in values], padding=2, size=7
        )
        labels = ["" if index else _shorten(name, 34) for name in names]
        ax.set_yticks(range(len(names)), labels, size=8)
        ax.set(xticks=[], xlim=(0, 1.2 * (max(x or 0 for x in values) or 1)))
        ax.set_ylim(len(names) - 0.5, -0.5)
        ax.set_title(title, y=1)
        ax.spines["bottom"].set_visible(False)
    return png(figure)


def draw_timeline(names: Sequence[str], chosen: Sequence[int]) -> bytes:
    """A row for each directive that is among the `chosen`, with a bar where it is in force."""
    used = list(dict.fromkeys(chosen))
    height = 0.7 + 0.25 * len(used)
    figure = Figure((_WIDTH, height))
    ax = figure.add_axes((0.21, 0.5 / height, 0.76, 1 - 0.6 / height))
    starts = np.flatnonzero(np.diff(chosen, prepend=-1))
    rows = [used.index(chosen[start]) for start in starts.tolist()]
    ax.barh(rows, np.diff(starts, append=len(chosen)), 0.7, starts, color=list(map(_colour, rows)))
    ax.set_yticks(range(len(used)), [_shorten(names[index], 34) for index in used], size=8)
    ax.set(xlabel="step", xlim=(0, len(chosen)), ylim=(len(used) - 0.5, -0.5))
    return png(figure)


def draw_maps(maps: Sequence[tuple[str, Paths]], draw: Callable[[Any, Paths], None]) -> bytes:
    """A map for each named run, on which `draw` puts its paths."""
    columns = 2 if len(maps) in (1, 2, 4) else 3
    height = math.ceil(len(maps) / columns) * _WIDTH / columns
    figure, axes = _grid(len(maps), columns, height, 0 if len(maps) == 1 else _LEGEND_ROW * 3.5)
    keys: dict[str, Any] = {}
    for ax, (title, paths) in zip(axes, maps, strict=True):
        draw(ax, paths)
        ax.set_title(_shorten(title, 100 // columns), y=1)
        keys |= {label: x for x, label in zip(*ax.get_legend_handles_labels(), strict=True)}
    if len(maps) == 1:
        figure.legend(
            keys.values(), keys, loc="center left", bbox_to_anchor=(0.52, 0.5), labelspacing=1
        )
    else:
        figure.legend(keys.values(), keys, loc="lower center", ncols=5, markerscale=0.7)
    return png(figure)


def _draw_panel(ax: Any, groups: Sequence[Group], panel: Panel) -> None:
    keys = {}
    for index, group in enumerate(groups):
        for curve in panel.curves:
            style = {"color": _colour(index), "linestyle": "--" if curve.dashed else "-"}
            every = [run.series(curve.phase, curve.figure) for run in group.runs]
            seeds = [series for series in every if series.values.size]
            if not seeds:
                continue
            for series in seeds if len(every) > 1 else ():
                ax.plot(*series, **style, lw=0.7, alpha=0.35, marker=_marker(series.steps))
            middle = median_series(every)
            ax.plot(*middle, **style, lw=1.2 if curve.dashed else 2, marker=_marker(middle.steps))
            keys[curve.label] = Line2D([], [], color=_GREY, linestyle=style["linestyle"])
    for mark in dict.fromkeys(group.runs[0].mark for group in groups):
        if mark.threshold is not None and mark.metric == panel.curves[0].figure:
            keys["pass threshold"] = ax.axhline(mark.threshold, color="black", lw=1, linestyle=":")
    for index, group in enumerate(groups):
        if steps := [run.exported_step for run in group.runs if run.exported_step is not None]:
            on_axis = {"transform": ax.get_xaxis_transform(), "clip_on": False, "zorder": 5}
            ax.plot(steps, [0] * len(steps), "^", color=_colour(index), ms=8, **on_axis)
            if len(groups) == len(steps) == 1:
                ax.axvline(steps[0], color=_GREY, lw=0.6, zorder=1)
            keys["exported"] = Line2D([], [], color=_GREY, marker="^", linestyle="")
    _label_x(ax, "updates" if groups[0].runs[0].is_offline else "real steps")
    if panel.curves[0].figure.endswith("/loss"):
        _use_log_scale_if_it_helps(ax)
    if panel.is_share:
        ax.set_ylim(-0.03, 1.03)
    ax.legend(keys.values(), keys, fontsize=8)


def _label_x(ax: Any, unit: str) -> None:
    ax.set_xlabel(unit)
    ax.xaxis.set_label_coords(0.5, -0.15)
    ax.xaxis.set_major_formatter(EngFormatter(sep=""))
    ax.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    ax.set_xlim(left=0)


def _use_log_scale_if_it_helps(ax: Any) -> None:
    low, high = ax.dataLim.intervaly
    if 0 < 30 * low < high:
        ax.set_yscale("log")
        ax.yaxis.set_major_formatter("{x:g}")


def _task_grid(comparison: Comparison, tasks: Sequence[str]) -> tuple[Figure, list[Any]]:
    titles = [task.rpartition(":")[2] if len(task) > _LONGEST_TITLE else task for task in tasks]
    figure, axes = _keyed_grid([_shorten(x, _LONGEST_TITLE) for x in titles], comparison.presets)
    for ax, task in zip(axes, tasks, strict=True):
        ax.set_ylabel(comparison.metric(task), labelpad=2)
    return figure, axes


def _keyed_grid(titles: Sequence[str], labels: Sequence[str]) -> tuple[Figure, list[Any]]:
    """A panel for each title, above a key to the labels' colours if there are several."""
    columns = 2 if len(titles) in (1, 2, 4) else 3
    legend = _LEGEND_ROW * math.ceil(len(labels) / 2) if len(labels) > 1 else 0
    height = math.ceil(len(titles) / columns) * _ROW_HEIGHT
    figure, axes = _grid(len(titles), columns, height, legend)
    for ax, title in zip(axes, titles, strict=True):
        ax.set_title(title)
        ax.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        ax.grid(axis="y", color="#e6e6e6")
    if legend:
        handles = [Line2D([], [], color=_colour(i), lw=2.5) for i in range(len(labels))]
        names = [_shorten(label, 70) for label in labels]
        figure.legend(handles, names, loc="lower left", bbox_to_anchor=(0.05, 0), ncols=2)
    return figure, axes


def _grid(count: int, columns: int, height: float, legend: float) -> tuple[Figure, list[Any]]:
    """Margins are fixed, because an automatic layout would draw everything twice."""
    rows, total = math.ceil(count / columns), height + legend
    figure = Figure((_WIDTH, total))
    axes = []
    for row, column in (divmod(index, columns) for index in range(count)):
        left, width = (column * _WIDTH / columns + 0.75), _WIDTH / columns - 0.92
        bottom, tall = legend + (rows - 1 - row) * height / rows + 0.55, height / rows - 0.9
        axes.append(figure.add_axes((left / _WIDTH, bottom / total, width / _WIDTH, tall / total)))
    return figure, axes


def _colour(index: int) -> Any:
    if index < len(_COLOURS):
        return _COLOURS[index]
    return hsv_to_rgb((index * 0.382 % 1, 0.8, 0.55))


def _marker(steps: np.ndarray) -> str:
    return "o" if len(steps) == 1 else ""


def _shorten(text: str, width: int) -> str:
    """Keeps the end, which is where the names of a sweep's variants differ."""
    return text if len(text) <= width else "…" + text[1 - width :]


def png(figure: Figure) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=_DOTS_PER_INCH, pil_kwargs={"compress_level": 3})
    return file.getvalue()


def vector(figure: Figure, kind: str) -> bytes:
    """As "svg" or "pdf", cut to what is drawn."""
    file = io.BytesIO()
    figure.savefig(file, format=kind, bbox_inches="tight")
    return file.getvalue()
