"""n-step returns against a plain loop."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toys
from tests.agents.batches import CONTINUOUS, DISCRETE, batch
from tf_hrl.agents import DQNAgent, SACAgent, TD3Agent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import zeros
from tf_hrl.filters import RewardRescale
from tf_hrl.hierarchy import GoalSpace, HindsightGoals, OffPolicyCorrection, SubgoalTesting

N, HELD, DISCOUNT = 3, 6, 0.99
GOALS = GoalSpace([0], -toys.SPAN, toys.SPAN, reward="sparse", threshold=0.5, stop_at_goal=True)
POINTS = st.integers(0, 3)
# Each is its goal, the points after each of its steps, and whether its last step terminates.
TURNS = st.lists(
    st.tuples(POINTS, st.lists(POINTS, min_size=1, max_size=5), st.booleans()),
    min_size=1,
    max_size=3,
)


@pytest.fixture(scope="module")
def graph():
    worker = toys.level(
        partial(toys.Scripted, batch_size=32),
        in_action_space=GOALS,
        relabellers=[HindsightGoals(share=0.5)],
        input_filter=[RewardRescale(2.0)],
        memory_size=HELD,
        n_step=N,
    )
    return toys.build([toys.level(toys.Scripted), worker], toys.Counter, limits=5)


def store(graph, turns):
    """Fills the worker's memory. An observation is [point, the number of its step]."""
    memory, steps = graph.collector.trainers["level_1"].memory, []
    blank = zeros(graph.collector.recorders["level_1"].experience_spec, 1)
    for ring in memory.rings():
        ring.count.assign([0])
    for turn, (goal, points, terminates) in enumerate(turns):
        for place, point in enumerate(points):
            is_terminal, number = terminates and place == len(points) - 1, len(steps)
            experience = blank._replace(
                observation={"observation": np.float32([[0, number]])},
                next_observation={"observation": np.float32([[point, number + 1]])},
                terminal=np.array([is_terminal]),
                starts_run=np.array([place == 0]),
                target=np.float32([[goal]]),
                next_achieved=np.float32([[point]]),
            )
            memory.add(experience, tf.constant([True]))
            steps.append((turn, point, is_terminal))
    return steps


@settings(max_examples=15)
@given(turns=TURNS)
def test_returns_under_hindsight_goals_match_a_loop(graph, turns):
    steps, trainer = store(graph, turns), graph.collector.trainers["level_1"]
    trainer.credit.assign(1)
    trainer.train()
    got = graph.levels[1].agent.batches.pop()
    for i, (_, first, goal) in enumerate(got.observation.vector * [1, 1, toys.SPAN]):
        first, total, taken = int(first), 0.0, 0
        for turn, point, terminates in steps[first : first + N]:
            if turn != steps[first][0]:
                break
            stays = 1 / (1 - DISCOUNT) if terminates else 1  # An end short of the goal absorbs.
            total += DISCOUNT**taken * 2 * (0 if point == goal else -stays)
            taken, end, is_terminal = taken + 1, point, terminates or point == goal
            if is_terminal:
                break
        assert first >= len(steps) - HELD
        assert (got.reward[i], got.discount[i]) == pytest.approx((total, DISCOUNT**taken), rel=1e-5)
        assert got.terminal[i] == is_terminal
        assert got.next_observation.vector[i].tolist() == [end, first + taken, goal / toys.SPAN]


def test_returns_in_training_stop_at_a_time_limit_and_at_the_newest_step():
    level = toys.level(partial(toys.Scripted, batch_size=64), n_step=N)
    graph = toys.build([level], toys.counter("tensor", reward=1.0), max_frames=4)
    graph.train_and_act(4)
    graph.train_and_act(4)
    batches = graph.levels[0].agent.batches
    for got, wanted in ((batches[1], [2, 2]), (batches[-1], [3, 4, 4, 4])):
        spans = zip(got.observation.vector[:, 0], got.next_observation.vector[:, 0], strict=True)
        assert set(spans) == set(enumerate(wanted))
        assert not got.terminal.any()


@pytest.mark.parametrize(
    ("kind", "spaces"), [(DQNAgent, DISCRETE), (TD3Agent, CONTINUOUS), (SACAgent, CONTINUOUS)]
)
def test_an_agent_discounts_by_the_batchs_own_factor(kind, spaces):
    def loss(own, of_batch):
        keras.utils.set_random_seed(0)
        agent = kind(spaces, hidden_sizes=[], discount=own)
        return agent.learn_from_batch(batch(spaces, discount=of_batch), Rng(0))["loss"].numpy()

    assert loss(0.9, 0.25) == loss(0.25, 0.25) != loss(0.9, 0.9)


@pytest.mark.parametrize(
    ("agent", "relabellers", "message"),
    [
        ("ppo", [], "PPOAgent is on-policy"),
        (toys.Scripted, [OffPolicyCorrection()], "OffPolicyCorrection replaces a sample's action"),
        (
            toys.Scripted,
            [SubgoalTesting()],
            "SubgoalTesting replaces a sample's action or its result",
        ),
    ],
)
def test_what_cannot_use_them_is_refused_by_name(agent, relabellers, message):
    manager = toys.level(agent, relabellers=relabellers, n_step=2)
    with pytest.raises(UsageError, match=f"^level_0: {message}.*n_step to 1"):
        toys.build([manager, toys.level(toys.Scripted, in_action_space=GOALS)], toys.Counter, 2)
