"""A trained level moves to another task if what its agent sees has the same shapes."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from tests import toys
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import ObservationNormalization, ObservationSelection
from tf_hrl.hierarchy import GoalSpace


def worker_weights(body, goal, weights=None):
    sizes = {"observation": body, "achieved_goal": goal, "desired_goal": goal}
    observations = spaces.Dict({key: spaces.Box(-1, 1, (size,)) for key, size in sizes.items()})
    worker = toys.level(
        "td3",
        in_action_space=GoalSpace([0], -1, 1),
        input_filter=[ObservationSelection([], key="achieved_goal"), ObservationNormalization()],
        initial_weights=weights,
    )
    env = partial(toys.Noise, observations, spaces.Box(-1, 1, (1,)))
    graph = toys.build([toys.level(toys.Scripted), worker], env, [1, 2], seed=goal)
    return {name: x.numpy() for name, x in graph.levels[1].variables().items()}


def test_only_the_entries_that_the_agent_sees_have_to_fit():
    trained = worker_weights(body=4, goal=2)
    loaded = worker_weights(body=4, goal=3, weights=trained)
    differing = [name for name in trained if not np.array_equal(trained[name], loaded[name])]
    assert differing
    assert all("desired_goal" in name for name in differing)
    with pytest.raises(UsageError, match="The loaded level does not fit here"):
        worker_weights(body=5, goal=2, weights=trained)
