"""What stands in for the environment of offline training that is given none."""

import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.envs.goal_from_info import with_goal
from tf_hrl.envs.tensor import TensorEnvironment


class SpacesOnly(TensorEnvironment):
    """It has a dataset's spaces, with a goal if it `needs_goal`, and cannot be played."""

    def __init__(self, episodes: Episodes, needs_goal: bool) -> None:
        space: spaces.Space = episodes.observation_space
        self.observation_space = with_goal(space) if needs_goal else space
        self.action_space, self.max_frames = episodes.action_space, int(episodes.lengths.max())

    def reset(self, rows: int, rng: Rng) -> Nest:
        return tf.zeros([rows])

    def observe(self, state: Nest) -> Nest:
        raise UsageError("This run has a dataset and no environment. Give an --env to play in.")
