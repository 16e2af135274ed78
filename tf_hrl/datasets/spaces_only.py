"""What stands in for the environment of offline training that is given none."""

import tensorflow as tf
from gymnasium import spaces

from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import Nest
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.envs.tensor import TensorEnvironment


class SpacesOnly(TensorEnvironment):
    """It has a dataset's spaces, with a goal if it `needs_goal`, and cannot be played."""

    def __init__(self, episodes: Episodes, needs_goal: bool) -> None:
        space: spaces.Space = episodes.observation_space
        entries = dict(space) if isinstance(space, spaces.Dict) else {"observation": space}
        if needs_goal and episodes.goal_entry and "desired_goal" not in entries:
            space = spaces.Dict(entries | {"desired_goal": entries[episodes.goal_entry]})
        self.observation_space = space
        self.action_space, self.max_frames = episodes.action_space, int(episodes.lengths.max())

    def reset(self, rows: int, rng: Rng) -> Nest:
        return tf.zeros([rows])

    def observe(self, state: Nest) -> Nest:
        raise UsageError("This run has a dataset and no environment. Give an --env to play in.")
