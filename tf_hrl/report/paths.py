"""Where the exported policy goes, and the subgoals that it sets on the way, as plain data."""

import copy
import json
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core import process
from tf_hrl.core.spaces import ACHIEVED_GOAL, is_goal_dict, leaves, main_leaf
from tf_hrl.report.replay import Replay, count_visits
from tf_hrl.runs.files import write_text
from tf_hrl.runs.folder import RunFolder
from tf_hrl.serving.versions import latest_version

Paths = dict[str, Any]

FILE_NAME = "paths.json"
_MOST_EPISODES = 4
_ENOUGH_STEPS = 1200
_MOST_SECONDS = 5  # for a slow simulator, whose path is then cut short


def load_paths(folder: RunFolder, kept_in: Path, keep: bool) -> Paths:
    """What the maps and the goal figures show of a run's latest export.

    It has `episodes` if the task has a position, `goals` if a level has a list of them, a `graph`
    if one plans, and `learned` if one learns its directives. They are found only if `kept_in` lacks
    them, since that needs TensorFlow.
    """
    version = latest_version(folder.policy)
    if version is None:
        return {}
    changed = [path.stat().st_mtime for path in (version / "saved_model.pb", folder.config)]
    stamp = [version.name, *changed]
    with suppress(OSError, ValueError, LookupError):
        if (paths := json.loads((kept_in / FILE_NAME).read_bytes()))["export"] == stamp:
            return paths
    paths = {"export": stamp} | _gather(folder, version)
    if keep:
        write_text(kept_in / FILE_NAME, json.dumps(paths))
    return paths


def _gather(folder: RunFolder, version: Path) -> Paths:
    process.import_tensorflow()

    from tf_hrl.hierarchy.learned_space import LearnedSpace
    from tf_hrl.report.goal_lists import goal_figures
    from tf_hrl.report.learned import describe_learned
    from tf_hrl.report.planning import describe_planner
    from tf_hrl.report.playback import Playback
    from tf_hrl.runs.loading import load_settings, load_to_act
    from tf_hrl.serving import load_policy

    graph = load_settings(folder.root).graph_manager
    levels, trained = graph.agents_params, None
    if any(isinstance(level.in_action_space, LearnedSpace) for level in levels):
        trained = load_to_act(folder.root)
        trained.close()  # Only its levels are needed, and the simulator may exist only once.
    with closing(Playback(graph.env_params, levels)) as playback:
        first = copy.deepcopy(playback.start(0))
        has_map = playback.position(first) is not None
        in_plane = playback.levels_in_plane(first) or []
        paths: Paths = {}
        if has_map or playback.goal_lists:
            episodes, directives = _play(playback, load_policy(version))
            paths["goals"] = {
                f"level_{n}": goal_figures(goals, directives[n], Replay(folder, f"level_{n}"))
                for n, goals in playback.goal_lists.items()
            }
        if has_map:
            landmarks = {str(k): _rounded(x) for k, x in (graph.vis_params.landmarks or {}).items()}
            paths |= {"episodes": episodes, "landmarks": landmarks} | _floor_plan(playback.layout)
            paths["visits"] = _visits(folder, playback, len(levels) - 1, in_plane)
        if has_map and trained:
            paths["learned"] = describe_learned(trained, playback)
    if any(level.planner is not None for level in levels):
        paths["graph"] = describe_planner(folder, first, in_plane)
    return paths


def _play(playback: Any, policy: Any) -> tuple[list[Paths], dict[int, list[Any]]]:
    """Some episodes, and the directive on each of their steps for each level with a list."""
    episodes: list[Paths] = []
    directives: dict[int, list[Any]] = {number: [] for number in playback.goal_lists}
    deadline, steps = time.monotonic() + _MOST_SECONDS, 0
    while len(episodes) < _MOST_EPISODES and steps < _ENOUGH_STEPS:
        moments = []
        for moment in playback.episode(policy, 0, len(episodes)):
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


def _trace(playback: Any, moments: Sequence[Any]) -> Paths:
    """`subgoals` holds, for each level, the step at which each new goal was set and its point."""
    subgoals: dict[str, list[list[float]]] = {}
    for step, moment in enumerate(moments):
        for level, goal in moment.subgoals.items():
            earlier = subgoals.setdefault(f"level_{level}", [])
            if not earlier or earlier[-1][1:] != _rounded(goal):
                earlier.append([step, *_rounded(goal)])
    target = playback.target(moments[0].observation)
    total, success = playback.outcome or (None, None)
    return {
        "positions": _rounded([moment.position for moment in moments]),
        "subgoals": subgoals,
        "target": None if target is None else _rounded(target),
        "return": total,
        "success": success,
    }


def _visits(folder: RunFolder, playback: Any, bottom: int, in_plane: list[int]) -> Paths | None:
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
    points = replay.read(name)[:, :2]
    return count_visits(points) if len(points) else None


def _floor_plan(layout: Any) -> Paths:
    from tf_hrl.envs.tasks.layouts import BLOCK, CHASM, DOOR, KEY, WALL

    if layout is None:
        return {}
    kinds = {"wall": WALL, "block": BLOCK, "chasm": CHASM, "key": KEY, "door": DOOR}
    cells = {name: _rounded(layout.cells(kind)) for name, kind in kinds.items()}
    return {"cells": cells, "cell_size": layout.cell_size, "barriers": _rounded(layout.barriers)}


def _rounded(points: Any) -> list:
    return np.round(np.asarray(points, float), 4).tolist()
