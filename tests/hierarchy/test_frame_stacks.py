"""What replay holds of gymnasium's own stacks of frames."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation, TransformObservation

from tests import toys
from tf_hrl.agents import RandomAgent
from tf_hrl.hierarchy import GoalSpace


class Twice(gymnasium.Wrapper):
    def step(self, action):
        self.env.step(action)
        return self.env.step(action)


def stacked_clock():
    """Three frames, each of which shows its time in every pixel, as `scale_obs` would."""
    screen = spaces.Box(0, 1, (32, 32))
    env = TransformObservation(
        toys.GymCounter(length=4), lambda x: np.full(screen.shape, x[0] / 255, np.float32), screen
    )
    return FrameStackObservation(env, 3)


BY_ONE, BY_TWO = [[0, 0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4]], [[0, 1, 2], [2, 3, 4]]


@pytest.mark.parametrize(
    ("make", "is_manager", "depth", "following"),
    [
        (stacked_clock, False, 3, BY_ONE),
        (lambda: Twice(stacked_clock()), False, 1, BY_TWO),
        (stacked_clock, True, 1, BY_TWO),
    ],
    ids=["plain", "under a frame skip", "in a manager"],
)
def test_frames_are_shared_only_where_each_step_adds_one(make, is_manager, depth, following):
    below = [toys.level(RandomAgent, in_action_space=GoalSpace([0], 0, 1))] * is_manager
    graph = toys.build([toys.level("td3"), *below], make, [1, 2])
    graph.heatup(8)
    assert graph.levels[0].input.image_depths == {"observation": depth}
    stored, count = toys.stored(graph), 2 * len(following)
    seen, led_to = (
        view["observation"].numpy()[:count, 0, 0].tolist()
        for view in (stored.observation, stored.next_observation)
    )
    assert (seen, led_to) == (2 * [[0, 0, 0], *following[:-1]], 2 * following)
