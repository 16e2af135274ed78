import math
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tests.datasets.files import Line, saved
from tf_hrl.agents import AgentSpaces, BCAgent, HIQLAgent
from tf_hrl.agents.targets import advantage_weight, expectile_loss, imitation_loss
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import spec
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.graph import DatasetParameters, ScheduleParameters
from tf_hrl.hierarchy import GoalSpace, SampledGoals


def test_the_losses_match_worked_values():
    advantage, error = tf.constant([1.0, 0.0, -2.0]), tf.constant([2.0, -1.0, 3.0])
    np.testing.assert_allclose(expectile_loss(advantage, error, 0.7), [2.8, 0.7, 2.7], rtol=1e-6)
    np.testing.assert_allclose(advantage_weight(advantage, 5), [100, 1, math.exp(-10)], rtol=1e-5)
    assert imitation_loss(tf.constant([[1.0, 2.0]]), tf.constant([[4.0, -2.0]])) == 12.5


def test_cloning_a_choice_starts_at_chance_and_ends_at_the_commonest():
    agent = BCAgent(
        AgentSpaces(Features(spec(1)), spaces.Discrete(4)), hidden_sizes=[], learning_rate=0.3
    )
    seen = Features(tf.zeros([3, 1]))
    batch = Transition(seen, tf.constant([2, 2, 1], tf.int64), None, seen, None)
    losses = [agent.learn_from_batch(batch, Rng(0))["loss"] for _ in range(3)]
    assert float(losses[0]) == pytest.approx(math.log(4))
    assert agent.act(seen, None).numpy().tolist() == [2] * 3


def offline(tmp_path, agent, relabellers):
    """On two episodes, from 0 to 10 and from 100 to 110, in steps of 1."""
    places = np.r_[0:11, 100:111][:, None].astype(float)
    arrays = {"observations": places, "actions": places * 0, "terminals": places % 100 == 10}
    goals = GoalSpace(low=-128, high=128)
    level = toys.level(agent, in_action_space=goals, relabellers=relabellers)
    dataset = DatasetParameters(str(saved(tmp_path, arrays)), offline=True)
    schedule = ScheduleParameters(steps_between_evaluation_periods=1, evaluation_steps=0)
    return toys.build([level], Line, schedule=schedule, dataset=dataset, goal_info_key="goal")


def test_sampled_goals_follow_ogbenchs_table(tmp_path):
    goals = SampledGoals(subgoal_steps=3)
    graph = offline(tmp_path, partial(toys.Scripted, batch_size=20_000), [goals])
    graph.levels[0].agent.discount = 0.5
    graph.train_and_act(1)
    (batch,) = graph.levels[0].agent.batches

    def ends(features):
        return features.vector[:, 0], features.vector[:, 1] * 128

    place, goal = ends(batch.observation)
    assert (batch.terminal == (place == goal)).all()
    assert (batch.reward == batch.terminal - 1.0).all()
    early, anywhere = place % 100 < 5, 0.3 / 20
    for ahead, share in enumerate([0.2, 0.25, 0.125]):
        assert np.mean((goal - place)[early] == ahead) == pytest.approx(share + anywhere, abs=0.012)
    assert np.mean(np.abs(goal - place) > 50) == pytest.approx(0.15, abs=0.01)

    parts, last = batch.annotations, place // 100 * 100 + 10
    policy_goal, waypoint = ends(parts.to_goal)[1], ends(parts.to_waypoint)[1]
    assert np.bincount(policy_goal[place == 6].astype(int))[7:] / (
        place == 6
    ).sum() == pytest.approx([0.25] * 4, abs=0.04)
    assert (waypoint == np.minimum(place + 3, policy_goal)).all()
    assert np.array_equal(ends(parts.waypoint_to_goal), [waypoint, policy_goal])
    assert np.array_equal(ends(parts.to_subgoal), [place, np.minimum(place + 3, last)])
    assert np.array_equal(ends(parts.next_to_subgoal), [place + 1, np.minimum(place + 3, last)])


def test_hiql_says_what_it_lacks(tmp_path):
    graph = offline(tmp_path, partial(HIQLAgent, hidden_sizes=[4]), [SampledGoals()])
    with pytest.raises(UsageError, match="set SampledGoals.subgoal_steps"):
        graph.train_and_act(1)
    with pytest.raises(UsageError, match="HIQLAgent needs a goal"):
        toys.build([toys.level(HIQLAgent)], Line)
