"""The ant tasks' targets and gymnasium ids. MuJoCo is imported only when a task is made."""

from dataclasses import dataclass
from typing import Any

import gymnasium

from tf_hrl.envs.tasks.layouts import LAYOUTS, Layout

CELL_SIZE = 8.0
EPISODE_STEPS = 500


@dataclass(frozen=True)
class AntTask:
    """A floor plan, the paper's target in it, and the box from which uniform targets come."""

    layout: Layout
    target: tuple[float, ...]
    target_low: tuple[float, ...]
    target_high: tuple[float, ...]
    trains_on_uniform_targets: bool = False


MAZE = AntTask(
    Layout(LAYOUTS["maze"], CELL_SIZE), (0, 16), (-4, -4), (20, 20), trains_on_uniform_targets=True
)
PUSH = AntTask(Layout(LAYOUTS["push"], CELL_SIZE), (0, 19), (-16, -4), (16, 20))
FALL = AntTask(Layout(LAYOUTS["fall"], CELL_SIZE), (0, 27, 4.5), (-4, -4, 0), (12, 28, 5))


def register_ant_tasks() -> None:
    """Registers each task for training, and as `...Eval-v0` with its paper's test targets."""
    for name, task in (("AntMaze", MAZE), ("AntPush", PUSH), ("AntFall", FALL)):
        _register(name, f"ant:{name}", EPISODE_STEPS, task.target)
    _register("SparseAntMaze", "sparse_ant:SparseAntMaze", 600, "marked")
    _register("SparseAntBottleneck", "sparse_ant:SparseAntBottleneck", 600, "marked")
    _register(
        "SparseAntComplex", "sparse_ant:SparseAntMaze", 2000, "marked", layout=LAYOUTS["complex"]
    )


def _register(name: str, entry_point: str, steps: int, test_target: Any, **kwargs: Any) -> None:
    for suffix, own in (("", {}), ("Eval", {"target": test_target})):
        env_id = f"tf_hrl/{name}{suffix}-v0"
        if env_id not in gymnasium.registry:
            gymnasium.register(
                env_id,
                f"tf_hrl.envs.tasks.{entry_point}",
                max_episode_steps=steps,
                kwargs=kwargs | own,
            )
