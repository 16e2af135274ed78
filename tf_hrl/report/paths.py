"""Where the exported policy goes, and the subgoals that it sets on the way, as plain data."""

import itertools
import json
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from tf_hrl.core import process
from tf_hrl.runs.files import write_text
from tf_hrl.runs.folder import RunFolder
from tf_hrl.serving.versions import latest_version

Paths = dict[str, Any]

FILE_NAME = "paths.json"
_MOST_EPISODES = 4
_ENOUGH_STEPS = 500
_MOST_SECONDS = 5  # for a slow simulator, whose path is then cut short


def load_paths(folder: RunFolder, kept_in: Path, keep: bool) -> Paths:
    """The paths of a run's latest export. It has no `episodes` if the task has no position.

    They are played only if `kept_in` does not hold them, since that needs TensorFlow.
    """
    version = latest_version(folder.policy)
    if version is None:
        return {}
    stamp = [version.name, (version / "saved_model.pb").stat().st_mtime]
    with suppress(OSError, ValueError, LookupError):
        if (paths := json.loads((kept_in / FILE_NAME).read_bytes()))["export"] == stamp:
            return paths
    paths = {"export": stamp} | _play(folder, version)
    if keep:
        write_text(kept_in / FILE_NAME, json.dumps(paths))
    return paths


def _play(folder: RunFolder, version: Path) -> Paths:
    process.import_tensorflow()

    from tf_hrl.report.playback import Playback
    from tf_hrl.runs.loading import load_settings
    from tf_hrl.serving import load_policy

    graph = load_settings(folder.root).graph_manager
    with closing(Playback(graph.env_params, graph.agents_params)) as playback:
        if playback.position(playback.env.reset(0)) is None:
            return {}
        policy, deadline = load_policy(version), time.monotonic() + _MOST_SECONDS
        episodes: list[dict[str, Any]] = []
        while len(episodes) < _MOST_EPISODES and time.monotonic() < deadline:
            moments = playback.episode(policy, 0, len(episodes))
            in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, moments)
            episodes.append(_trace(playback, itertools.chain([next(moments)], in_time)))
            if sum(len(each["positions"]) for each in episodes) >= _ENOUGH_STEPS:
                break
        return {"episodes": episodes} | _floor_plan(playback.layout)


def _trace(playback: Any, moments: Any) -> dict[str, Any]:
    """`subgoals` holds, for each level, the step at which each new goal was set and its point."""
    positions: list[Any] = []
    subgoals: dict[str, list[list[float]]] = {}
    target = None
    for step, moment in enumerate(moments):
        positions.append(playback.position(moment.observation))
        if step == 0 and (point := playback.target(moment.observation)) is not None:
            target = _rounded(point)
        for level, goal in moment.subgoals.items():
            earlier = subgoals.setdefault(f"level_{level}", [])
            if not earlier or earlier[-1][1:] != _rounded(goal):
                earlier.append([step, *_rounded(goal)])
    return {"positions": _rounded(positions), "subgoals": subgoals, "target": target}


def _floor_plan(layout: Any) -> Paths:
    from tf_hrl.envs.tasks.layouts import BLOCK, CHASM, WALL

    if layout is None:
        return {}
    kinds = {"wall": WALL, "block": BLOCK, "chasm": CHASM}
    cells = {name: _rounded(layout.cells(kind)) for name, kind in kinds.items()}
    return {"cells": cells, "cell_size": layout.cell_size}


def _rounded(points: Any) -> list:
    return np.round(np.asarray(points, float), 4).tolist()
