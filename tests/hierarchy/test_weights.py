"""A trained level moves to another task if what its agent sees has the same shapes."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from tests import toys
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import ObservationNormalization, ObservationRescale, ObservationSelection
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


RESCALED = (ObservationRescale(),)


def reload(trained, loaded, frozen=True):
    """Builds a worker on some spaces, and loads its weights on others."""

    def worker(seen=(-1, 1), actions=(-1, 1), goals=(-1, 1), filters=RESCALED, **more):
        level = toys.level(
            "td3", in_action_space=GoalSpace([0], *goals), input_filter=filters, **more
        )
        env = partial(toys.Noise, spaces.Box(*seen, (2,)), spaces.Box(*actions, (1,)))
        return toys.build([toys.level(toys.Scripted), level], env, [1, 2]).levels[1]

    weights = {name: x.numpy() for name, x in worker(**trained).variables().items()}
    return worker(**trained | loaded, initial_weights=weights, frozen=frozen)


NORMALIZED = {"filters": [ObservationNormalization()]}


@pytest.mark.parametrize(
    ("trained", "loaded", "cause"),
    [
        (
            {},
            {"actions": (0, 100)},
            r"actions was \[-1.\] to \[1.\], and now is \[0.\] to \[100.\]",
        ),
        ({}, {"seen": (-2, 2)}, "the range of its observation was"),
        (NORMALIZED, {"seen": (-1000, 1000)}, "the range of its observation was"),
        ({}, {"goals": (-3, 3)}, "its directives have other bounds"),
    ],
)
def test_a_frozen_level_is_refused_where_its_numbers_would_mean_something_else(
    trained, loaded, cause
):
    with pytest.raises(UsageError, match=cause):
        reload(trained, loaded)


def test_a_level_moves_to_a_larger_maze_and_one_that_learns_on_moves_anywhere():
    assert reload(NORMALIZED, {"seen": (-2, 3)}).parameters.frozen
    level = reload({}, {"actions": (0, 100)}, frozen=False)
    assert level.variables()["trained_on/actions"].numpy().tolist() == [[0], [100]]
