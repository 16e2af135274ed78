"""Environments: STEVE's gymnasium wrappers, and tasks in pure TensorFlow.

Importing this module registers the built-in tasks with gymnasium.
"""

from tf_hrl._moved import moved_submodules
from tf_hrl.envs.parameters import on_termination
from tf_hrl.envs.tasks import register_tasks
from tf_hrl.envs.tasks.point_maze import steer_point
from tf_hrl.envs.tensor import TensorEnvironment
from tf_hrl.envs.wrappers import CartPoleWrapper, GymWrapper, NoTimeLimitMujocoWrapper, get_env

__all__ = [
    "CartPoleWrapper",
    "GymWrapper",
    "NoTimeLimitMujocoWrapper",
    "TensorEnvironment",
    "get_env",
    "on_termination",
    "steer_point",
]
__getattr__ = moved_submodules(__name__)

register_tasks()
