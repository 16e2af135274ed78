"""Where the exported policy goes, the subgoals that it sets, and where training went, as data."""

import copy
import time
import zipfile
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_hrl.core.manifest import SavedArrays
from tf_hrl.core.spaces import ACHIEVED_GOAL, is_goal_dict, leaves, main_leaf
from tf_hrl.core.tensors import Observation
from tf_hrl.envs.tasks.layouts import BLOCK, CHASM, DOOR, KEY, WALL, Layout
from tf_hrl.graph.building import with_needs
from tf_hrl.hierarchy.directives import DirectiveSpace, desired_leaves
from tf_hrl.hierarchy.planning.level import PlannerLevel
from tf_hrl.report.learned import describe_learned, in_two_numbers
from tf_hrl.report.playback import Actor, Moment, Playback, playback_seed
from tf_hrl.report.records import Paths
from tf_hrl.runs.checkpoints import Checkpoints, read_state
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import load_settings, load_to_act
from tf_hrl.serving.evaluation import load_for

_MOST_EPISODES = 4
_ENOUGH_STEPS = 1200
_MOST_SECONDS = 5  # for a slow simulator, whose path is then cut short
_BINS = 60
_MOST_ACTIONS = 500_000  # the newest that are read


class Replay:
    """One level's stored actions, each environment's in order. It has none if none are saved."""

    def __init__(self, folder: RunFolder, level: str) -> None:
        items, count = (f"training/trainers/{level}/memory/ring/{x}" for x in ("items", "count"))
        saved = SavedArrays()
        for path in Checkpoints(folder.checkpoints).paths().values():
            with suppress(OSError, zipfile.BadZipFile):  # Training may have removed it meanwhile.
                saved = read_state(path, [items, count])
                break
        self.columns = {x.name: x for x in saved.columns.get(items, ())}
        if not self.columns:
            return
        self._items, counts = saved[items], saved[count]
        rows = len(counts)
        slots = len(self._items) // rows
        newest = min(slots - 1, _MOST_ACTIONS // rows)
        numbers = counts[:, None] - np.arange(newest, 0, -1)
        self.row, held = np.nonzero(numbers >= 0)
        self._slots = numbers[self.row, held] % slots * rows + self.row

    def read(self, name: str) -> np.ndarray:
        """One field of every action: [actions, numbers]."""
        return self._items[self._slots, self.columns[name].span]

    def turns(self) -> tuple[np.ndarray, np.ndarray]:
        """The index of the last action of each whole turn, and the turn's length."""
        starts = np.flatnonzero(self.read("starts_run")[:, 0])
        is_whole = self.row[starts[:-1]] == self.row[starts[1:]]
        return starts[1:][is_whole] - 1, np.diff(starts)[is_whole]


def gather(folder: RunFolder, version: Path) -> Paths:
    """Plays an export of a run, for the maps and the goal figures. This runs the run's own code.

    The result has `episodes` if the task has a position, `goals` if a level has a list of them, a
    `graph` if one plans, and `learned` if one learns its directives.
    """
    graph = load_settings(folder.root).graph_manager
    levels, trained = graph.agents_params, None
    if any(x.in_action_space and x.in_action_space.is_learned for x in levels):
        trained = load_to_act(folder.root)
        trained.close()  # Only its levels are needed, and the simulator may exist only once.
    with closing(Playback(graph.env_params, levels)) as playback:
        first = playback.env.reset(playback_seed(0))
        start = playback.read(first)
        has_map = playback.position(first) is not None
        in_plane = playback.levels_in_plane(first) or []
        paths: Paths = {}
        if has_map or playback.goal_lists:
            policy = load_for(version, with_needs(graph.env_params, levels))
            episodes, directives = _play(playback, policy)
            paths["goals"] = {
                f"level_{n}": goal_figures(
                    goals, directives[n], Replay(folder, f"level_{n}"), episodes[0]["length"]
                )
                for n, goals in playback.goal_lists.items()
            }
        if has_map:
            landmarks = {str(k): _rounded(x) for k, x in (graph.vis_params.landmarks or {}).items()}
            paths |= {"episodes": episodes, "landmarks": landmarks} | _floor_plan(playback.layout)
            paths["visits"] = _visits(folder, playback, len(levels) - 1, in_plane)
        if has_map and trained:
            paths["learned"] = describe_learned(trained, playback)
    if any(level.planner is not None for level in levels):
        paths["graph"] = _describe_planner(folder, start, in_plane)
    return paths


def _play(playback: Playback, policy: Actor) -> tuple[list[Paths], dict[int, list[Any]]]:
    """Some episodes, and the directive on each of their steps for each level with a list."""
    episodes: list[Paths] = []
    directives: dict[int, list[Any]] = {number: [] for number in playback.goal_lists}
    deadline, steps = time.monotonic() + _MOST_SECONDS, 0
    while len(episodes) < _MOST_EPISODES and steps < _ENOUGH_STEPS:
        moments = []
        for moment in playback.episode(policy, playback_seed(len(episodes))):
            moments.append(moment._replace(observation=copy.deepcopy(moment.observation)))
            if playback.outcome is None:
                for number, given in directives.items():
                    given.append(policy.directives[f"directive_{number}"])
            if time.monotonic() > deadline:
                break
        if playback.outcome or not episodes:
            episodes.append(_trace(playback, moments))
        steps += len(moments)
        if time.monotonic() > deadline:
            break
    return episodes, directives


def _trace(playback: Playback, moments: Sequence[Moment]) -> Paths:
    """`subgoals` holds, for each level, the step at which each new goal was set and its point."""
    subgoals: dict[str, list[list[float]]] = {}
    for step, moment in enumerate(moments):
        for level, goal in moment.subgoals.items():
            earlier = subgoals.setdefault(f"level_{level}", [])
            if not earlier or earlier[-1][1:] != _rounded(goal):
                earlier.append([step, *_rounded(goal)])
    target = playback.target(moments[0].observation)
    outcome = playback.outcome or {}
    return {
        "length": len(moments) - bool(outcome),
        "positions": _rounded([moment.position for moment in moments]),
        "subgoals": subgoals,
        "target": None if target is None else _rounded(target),
        "return": outcome.get("return"),
        "success": outcome.get("success"),
    }


def _visits(
    folder: RunFolder, playback: Playback, bottom: int, in_plane: list[int]
) -> Paths | None:
    """Where the steps in the bottom level's replay ended, if it holds the position."""
    replay, space = Replay(folder, f"level_{bottom}"), playback.env.observation_space
    entry = ACHIEVED_GOAL if is_goal_dict(space) else main_leaf(space)
    name = "next_achieved" if bottom in in_plane else f"next_observation/{entry}"
    if name not in replay.columns:
        return None
    # An entry has passed the filters that come before memory, which may have reshaped it.
    is_raw = replay.columns[name].shape == leaves(space)[entry].shape
    has_position = is_goal_dict(space) or (playback.layout and "xy" not in playback.env.info)
    if not (bottom in in_plane or (is_raw and has_position)):
        return None
    source = bottom if bottom in in_plane else entry
    points = playback.in_real_units(replay.read(name), source)[:, :2]
    return count_visits(points) if len(points) else None


def _floor_plan(layout: Layout | None) -> Paths:
    if layout is None:
        return {}
    kinds = {"wall": WALL, "block": BLOCK, "chasm": CHASM, "key": KEY, "door": DOOR}
    cells = {name: _rounded(layout.cells(kind)) for name, kind in kinds.items()}
    return {"cells": cells, "cell_size": layout.cell_size, "barriers": _rounded(layout.barriers)}


def _rounded(points: Any) -> list:
    return np.round(np.asarray(points, float), 4).tolist()


def count_visits(points: np.ndarray) -> dict[str, Any]:
    """A histogram of [n, 2] points. Whole numbers get a bin each."""
    edges = []
    for values in points.T:
        low, high = float(values.min()), float(values.max())
        is_grid = (values == np.round(values)).all() and high - low < 2 * _BINS
        cells = np.arange(low - 0.5, high + 1)
        edges.append(cells if is_grid else np.histogram_bin_edges(values, _BINS))
    counts, x, y = np.histogram2d(points[:, 0], points[:, 1], edges)
    return {"counts": counts.T.astype(int).tolist(), "x": x.tolist(), "y": y.tolist()}


def goal_figures(
    goals: DirectiveSpace, directives: Sequence[np.ndarray], replay: Replay, first_length: int = 0
) -> dict[str, Any]:
    """The goals' `names`, and a list for each figure, with None where a goal has no turns.

    `directives` are the export's, one for each step that it has played. Those of its first episode
    make the `timeline`.
    """
    names = goals.names()
    count = len(names)
    targets = goals.target(tf.range(count, dtype=tf.int64), tf.zeros([count, goals.size]))
    in_force = _positions_in(goals.describe(targets), directives)
    played = np.bincount(in_force, minlength=count)
    figures = {"names": names, "export_share": (played / played.sum()).tolist()}
    figures["timeline"] = in_force[:first_length].tolist()
    if "target" not in replay.columns:
        return figures
    last, lengths = replay.turns()
    if not len(last):
        return figures
    pursued = replay.read("target")[last]
    chosen = _positions_in(targets, pursued)
    turns = np.bincount(chosen, minlength=count)

    def means(values: Any) -> list[float | None]:
        totals = np.bincount(chosen, np.asarray(values, float), count)
        return [float(total / n) if n else None for total, n in zip(totals, turns, strict=True)]

    figures |= {"training_share": (turns / turns.sum()).tolist(), "turn_length": means(lengths)}
    if goals.has_goal:
        ends = tf.constant(replay.read("next_achieved")[last])
        figures["reach_rate"] = means(goals.reached(ends, tf.constant(pursued)))
    return figures


def _positions_in(table: Any, values: Any) -> np.ndarray:
    """For each of `values`, the nearest row of `table`."""
    table = np.asarray(table, float).reshape(len(table), -1)
    values = np.asarray(values, float).reshape(len(values), -1)
    return np.argmin(np.square(table).sum(axis=1) - 2 * values @ table.T, axis=1)


def _describe_planner(
    folder: RunFolder, observation: Observation, in_plane: list[int]
) -> dict[str, Any]:
    """The top planner's graph in the exported weights, and its plan from `observation`.

    `in_plane` has the numbers of the levels whose goals begin with the position.
    """
    with closing(load_to_act(folder.root)) as graph:
        index, level = next(
            (i, x) for i, x in enumerate(graph.levels) if isinstance(x, PlannerLevel)
        )
        env, found = level.real_environment, level.describe_graph()
        start = np.asarray(level.in_action_space.describe(level.achieved(observation)))[0]
        goal: Any = graph.env_params.end_goal
        if goal is None:
            real = env.uncentred(observation)
            goal = [x for name in desired_leaves(env) for x in np.ravel(real[name])]
        # Below a manager, the task need not have a goal that the planner could be given.
        has_plan = np.size(goal) == start.size and len(found.nodes) > 0
        plan = level.path(start, np.ravel(goal)) if has_plan else found.nodes[:0]
    return {
        "nodes": in_two_numbers(found.nodes),
        "edges": found.edges.tolist(),
        "failed_edges": found.failed_edges.tolist(),
        "plan": in_two_numbers(plan),
        "is_on_map": index + 1 in in_plane,
    }
