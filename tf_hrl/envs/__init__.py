"""Environments: STEVE's gymnasium wrappers, and tasks in pure TensorFlow.

Importing this module registers the built-in tasks with gymnasium. TensorFlow is imported only when
a name that needs it is used, so that a process which steps simulators can do without it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tf_hrl.envs.normalizers import without_normalizers
from tf_hrl.envs.tasks import register_tasks
from tf_hrl.envs.wrappers import CartPoleWrapper, GymWrapper, NoTimeLimitMujocoWrapper, get_env

if TYPE_CHECKING:
    from tf_hrl.envs.parameters import on_termination
    from tf_hrl.envs.tasks.point_maze import steer_point
    from tf_hrl.envs.tensor import TensorEnvironment

__all__ = [
    "CartPoleWrapper",
    "GymWrapper",
    "NoTimeLimitMujocoWrapper",
    "TensorEnvironment",
    "get_env",
    "on_termination",
    "steer_point",
    "without_normalizers",
]
_WITH_TENSORFLOW = {
    "TensorEnvironment": "tensor",
    "on_termination": "parameters",
    "steer_point": "tasks.point_maze",
}


def __getattr__(name: str) -> Any:
    if name in _WITH_TENSORFLOW:
        return getattr(importlib.import_module(f"{__name__}.{_WITH_TENSORFLOW[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_WITH_TENSORFLOW]


register_tasks()
