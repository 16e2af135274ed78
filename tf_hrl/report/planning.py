"""A planner's graph and its plan, as plain data."""

from contextlib import closing
from typing import Any

import numpy as np

from tf_hrl.core.spaces import pick
from tf_hrl.hierarchy.directives import desired_leaves
from tf_hrl.hierarchy.planning.level import PlannerLevel
from tf_hrl.report.playback import as_batch_of_one
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.loading import load_to_act


def describe_planner(folder: RunFolder, observation: Any, in_plane: list[int]) -> dict[str, Any]:
    """The top planner's graph in the exported weights, and its plan from `observation`.

    `in_plane` has the numbers of the levels whose goals begin with the position.
    """
    with closing(load_to_act(folder.root)) as graph:
        index, level = next(
            (i, x) for i, x in enumerate(graph.levels) if isinstance(x, PlannerLevel)
        )
        env, found = level.real_environment, level.describe_graph()
        start = level.achieved(as_batch_of_one(env.observation_space, observation)).numpy()[0]
        goal: Any = graph.env_params.end_goal
        if goal is None:
            parts = (pick(observation, leaf.path) for leaf in desired_leaves(env).values())
            goal = [x for part in parts for x in np.ravel(part)]
        # Below a manager, the task need not have a goal that the planner could be given.
        has_plan = np.size(goal) == start.size and len(found.nodes) > 0
        plan = level.path(start, np.ravel(goal)) if has_plan else found.nodes[:0]
    return {
        "nodes": _in_plane(found.nodes),
        "edges": found.edges.tolist(),
        "failed_edges": found.failed_edges.tolist(),
        "plan": _in_plane(plan),
        "is_on_map": index + 1 in in_plane,
    }


def _in_plane(points: np.ndarray) -> list[list[float]]:
    return np.pad(points, [(0, 0), (0, 1)])[:, :2].astype(float).round(4).tolist()
