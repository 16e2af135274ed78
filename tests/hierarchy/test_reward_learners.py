"""The built-in learners that change a level's rewards, against values worked out on paper."""

from functools import partial

import numpy as np
import pytest

from tests import toys
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import FrameStack, ObservationSelection
from tf_hrl.hierarchy import CountBonus, StateCost

LEARNER = partial(toys.Scripted, batch_size=64)


def last_rewards(level):
    """The reward of the last batch, by the first element of the observation that it led to."""
    batch = level.agent.batches[-1]
    return dict(zip(batch.next_observation.vector[:, 0].tolist(), batch.reward, strict=True))


def test_the_bonus_halves_with_the_turns_that_have_ended_in_a_cell():
    manager = toys.level(LEARNER, learners=[CountBonus(scale=64, cell_size=5, half_life=2)])
    graph = toys.build(
        [manager, toys.scripted_levels([1])[1]], partial(toys.Counter, [6], reward=1), [1, 2]
    )
    graph.heatup(10)
    graph.improve([lines := toys.Lines()], max_steps=12)
    # In two episodes, four turns have ended below t = 5, and two above it. A turn earns 2.
    assert last_rewards(graph.levels[0]) == {2: 2 + 16, 4: 2 + 16, 6: 2 + 32}
    assert graph.get_weights()["level_0/learners/0/visits"].sum() == 6
    assert 1 < lines[-1]["levels"][0]["bonus_cells"] <= 2


@pytest.mark.parametrize("filters", [[], [ObservationSelection(keep=[0]), FrameStack(2)]])
def test_the_cost_is_of_the_raw_observation_after_the_action(filters):
    level = toys.level(LEARNER, learners=[StateCost([1, -2], [9, 0.5])], input_filter=filters)
    graph = toys.build([level], partial(toys.Counter, [3], reward=10))
    graph.train_and_act(3)
    rewards = np.unique(graph.levels[0].agent.batches[-1].reward)
    assert rewards.tolist() == [10 - 0.5 * t**2 for t in (3, 2, 1)]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (CountBonus, "CountBonus needs a level below"),
        (partial(CountBonus, cell_size=0), "CountBonus.cell_size"),
        (partial(StateCost, []), "StateCost.indices is empty"),
        (partial(StateCost, [2]), "StateCost.indices has the index 2"),
        (partial(StateCost, [0], key="pose"), "StateCost.key is 'pose'"),
    ],
)
def test_settings_that_do_not_fit_are_refused(make, message):
    with pytest.raises(UsageError, match=message):
        toys.build([toys.level(LEARNER, learners=[make()])], toys.Counter)
