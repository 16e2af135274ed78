"""The built-in tasks and their gymnasium ids."""

from typing import Any

import gymnasium

from tf_hrl.envs.making import ENTRY_POINT
from tf_hrl.envs.tasks.ant_registry import register_ant_tasks

_TENSOR_TASKS: dict[str, tuple[str, dict[str, Any]]] = {
    "PointMaze": ("point_maze:PointMaze", {}),
    "PointMazeEval": ("point_maze:PointMaze", {"target": "far"}),
    "PointRoom": ("point_maze:PointRoom", {}),
    "SparsePointMaze": ("point_maze:SparsePointMaze", {}),
    "SparsePointMazeEval": ("point_maze:SparsePointMaze", {"target": "marked"}),
    "BlockMaze": ("block_maze:BlockMaze", {}),
    "MixedPointMaze": ("hidden_point:MixedPointMaze", {}),
    "PixelPointMaze": ("hidden_point:PixelPointMaze", {}),
    "DeepSea": ("deep_sea:DeepSea", {}),
    "ExplorationChain": ("chain:ExplorationChain", {}),
    "DecisionProcess": ("decision_process:DecisionProcess", {}),
    "FourRooms": ("four_rooms:FourRooms", {}),
    "KeyDoor": ("key_door:KeyDoor", {}),
}


def register_tasks() -> None:
    """Registers each task as `tf_hrl/<Name>-v0`."""
    for name, (task, kwargs) in _TENSOR_TASKS.items():
        kwargs = {"task": f"{__name__}.{task}", **kwargs}
        gymnasium.register(f"tf_hrl/{name}-v0", ENTRY_POINT, kwargs=kwargs)
    entry_point = f"{__name__}.tending:MachineTending"
    gymnasium.register("tf_hrl/MachineTending-v0", entry_point, max_episode_steps=100)
    register_ant_tasks()
