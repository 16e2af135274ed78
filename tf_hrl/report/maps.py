"""Draws a task from above: its floor, where training went, and paths or a planner's graph."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, LogNorm, hsv_to_rgb
from matplotlib.patches import Rectangle

from tf_hrl.report.records import Paths
from tf_hrl.report.tables import number

_EPISODE_COLOURS = ("#d55e00", "#0072b2", "#cc79a7", "#e69f00")
_CELL_COLOURS = {
    "wall": "#aab1bf",
    "block": "#cc79a7",
    "chasm": "#16181e",
    "key": "#f0c828",
    "door": "#966432",
}
_VISITS = LinearSegmentedColormap.from_list("visits", ["#f1f8f2", "#a9d3b4"])
_TARGET_COLOUR, _EDGE_COLOUR, _FAILED_COLOUR, _GREY = "#009e73", "#4b5563", "#e02020", "#555555"
_SUBGOAL_MARKERS = "oD^"
_ENDINGS = {True: ("o", "success"), False: ("X", "failure"), None: ("8", "end")}
_ARROWS = 7


def draw_paths(ax: Any, paths: Paths, with_results: bool) -> None:
    """Each episode in its own colour. `with_results` puts how each went into its label."""
    _draw_floor(ax, paths)
    for index, episode in enumerate(paths["episodes"]):
        colour, positions = _EPISODE_COLOURS[index], np.array(episode["positions"])
        if index == 0:
            _draw_subgoals(ax, episode["subgoals"], positions, colour)
        label = f"episode {index + 1}" + (f": {_result(episode)}" if with_results else "")
        # Later ones are thinner, so that paths which coincide all show.
        ax.plot(*positions.T, color=colour, lw=3 - 0.7 * index, label=label)
        _draw_arrows(ax, positions, colour, index / len(_EPISODE_COLOURS))
        marker, _ = _ENDINGS[episode["success"]]
        ax.plot(*positions[-1], marker, color=colour, mec="white", ms=12 - 2 * index, zorder=6)
    for episode in paths["episodes"]:
        _draw_ends(ax, episode["positions"][0], episode["target"])
        marker, ending = _ENDINGS[episode["success"]]
        ax.plot([], [], marker, color=_GREY, ms=8, label=ending)


def draw_graph(ax: Any, paths: Paths) -> None:
    """A planner's nodes and edges, and its plan for the first episode."""
    graph = paths["graph"]
    _draw_floor(ax, paths if graph["is_on_map"] else {})
    nodes = np.reshape(graph["nodes"], (-1, 2))
    for name, label, style in (
        ("edges", "edge travelled", {"colors": _EDGE_COLOUR, "linewidths": 0.5}),
        ("failed_edges", "edge that fails", {"colors": _FAILED_COLOUR, "linewidths": 1.3}),
    ):
        if graph[name]:
            ax.add_collection(LineCollection(nodes[graph[name]], label=label, zorder=2, **style))
    ax.plot(*nodes.T, "o", color=_EDGE_COLOUR, ms=2.5, label="node")
    if graph["plan"]:
        plan, colour = np.array(graph["plan"]), _EPISODE_COLOURS[1]
        ax.plot(*plan.T, color=colour, lw=2.5, label="planned path", zorder=3)
        _draw_arrows(ax, plan, colour, 0.0)
        _draw_ends(ax, plan[0], graph["plan"][-1])


def draw_skills(ax: Any, paths: Paths) -> None:
    """The path of each learned skill, over those of random actions."""
    _draw_floor(ax, paths | {"visits": None})
    skills = paths["learned"]["skills"]
    for path in paths["learned"]["random"]:
        ax.plot(*np.transpose(path), color=_GREY, lw=0.8, alpha=0.6, label="random actions")
    for index, path in enumerate(skills):
        colour = hsv_to_rgb((index / len(skills), 0.9, 0.8))
        ax.plot(*np.transpose(path), color=colour, lw=2, label=f"skill {index}")
        ax.plot(*path[-1], "o", color=colour, mec="white")
    _draw_ends(ax, skills[0][0], None)


def draw_states(ax: Any, paths: Paths, in_embedding: bool) -> None:
    """The same states on the map or in the embedding, coloured by their true position."""
    learned = paths["learned"]
    positions = np.array(learned["positions"])
    x, y = ((positions - positions.min(axis=0)) / np.maximum(np.ptp(positions, axis=0), 1e-9)).T
    if not in_embedding:
        _draw_floor(ax, paths | {"visits": None})
    points = np.array(learned["embedded"]) if in_embedding else positions
    ax.scatter(*points.T, s=7, c=np.stack([x, 0.8 * y, 1 - x], axis=1), linewidths=0)
    ax.set_aspect("equal", "datalim" if in_embedding else "box")


def _draw_floor(ax: Any, paths: Paths) -> None:
    if visits := paths.get("visits"):
        counts = np.ma.masked_equal(visits["counts"], 0)
        ax.pcolormesh(visits["x"], visits["y"], counts, cmap=_VISITS, norm=LogNorm(), zorder=-1)
        meaning = "visited in training; darker is more often"
        ax.plot([], [], "s", color=_VISITS(0.8), ms=10, label=meaning)
    for kind, centres in paths.get("cells", {}).items():
        size = paths["cell_size"]
        for x, y in centres:
            corner, colour = (x - size / 2, y - size / 2), _CELL_COLOURS[kind]
            label = None if kind == "wall" else {"block": "block, at the start"}.get(kind, kind)
            ax.add_patch(Rectangle(corner, size, size, color=colour, label=label, zorder=0))
    for left, bottom, right, top in paths.get("barriers", ()):
        size = right - left, top - bottom
        ax.add_patch(Rectangle((left, bottom), *size, color=_CELL_COLOURS["wall"], zorder=0))
    for name, point in paths.get("landmarks", {}).items():
        ax.plot(*point, "P", color="black", mec="white", ms=9, zorder=7)
        box = {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 1}
        ax.annotate(name, point, (6, 5), textcoords="offset points", bbox=box, zorder=7)
    if "cells" in paths:  # Otherwise the axes may be in different units, such as place and speed.
        ax.margins(0)
        ax.set_aspect("equal")
    else:
        ax.use_sticky_edges = False


def _draw_subgoals(ax: Any, subgoals: Paths, positions: np.ndarray, colour: str) -> None:
    for index, (level, goals) in enumerate(subgoals.items()):
        links = [(positions[step], point) for step, *point in goals]
        ax.add_collection(LineCollection(links, colors=colour, linewidths=0.6, alpha=0.5))
        marker = _SUBGOAL_MARKERS[index % len(_SUBGOAL_MARKERS)]
        label = f"subgoals of {level} in episode 1"
        ax.plot(*np.array(goals)[:, 1:].T, marker, color=colour, mfc="white", ms=5, label=label)


def _draw_ends(ax: Any, start: Any, target: Any) -> None:
    ax.plot(*start, "s", color="black", ms=6, label="start", zorder=5)
    if target:
        style = {"color": _TARGET_COLOUR, "mew": 0, "ms": 23}
        ax.plot(*target, "*", **style, label="the task's target", zorder=5)


def _draw_arrows(ax: Any, points: np.ndarray, colour: str, shift: float) -> None:
    """Arrowheads at even distances along a path, moved on by a share `shift` of that distance."""
    spans = np.ptp(points, axis=0)
    moves = np.diff(points, axis=0) / np.where(spans > 0, spans, 1)
    travelled = np.cumsum(np.linalg.norm(moves, axis=1))
    if not travelled.any():
        return
    places = (np.arange(_ARROWS) + 0.2 + 0.8 * shift) / _ARROWS * travelled[-1]
    head = {"arrowstyle": "-|>", "color": colour, "mutation_scale": 21, "shrinkA": 0, "shrinkB": 0}
    for step in np.unique(np.searchsorted(travelled, places)):
        middle = (points[step] + points[step + 1]) / 2
        ax.annotate("", middle, points[step], arrowprops=head | {"linewidth": 0}, zorder=4)


def _result(episode: Paths) -> str:
    length = f"length {len(episode['positions']) - 1:,}"
    if episode["return"] is None:
        return f"cut short at {length}"
    ending = "" if episode["success"] is None else f"{_ENDINGS[episode['success']][1]}, "
    return f"{ending}return {number(episode['return'])}, {length}"
