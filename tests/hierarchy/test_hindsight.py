from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tf_hrl.hierarchy import BoundedQ, GoalSpace, HindsightActions, HindsightGoals, SubgoalTesting


def sampled(graph, index, unit=toys.SPAN):
    """The distinct (t, goal, action, reward, next t, terminal) of the level's latest batch."""
    batch = graph.levels[index].agent.batches[-1]
    now, later = batch.observation.vector, batch.next_observation.vector
    np.testing.assert_array_equal(now[:, -1], later[:, -1])
    columns = [now[:, 0], unit * now[:, -1], unit * batch.action[:, 0], batch.reward, later[:, 0]]
    return set(map(tuple, np.stack([*columns, batch.terminal], axis=1).tolist()))


class Planner(toys.Scripted):
    """Proposes 2 at t = 0, which takes the worker two steps, and then 9, which is too far."""

    def act(self, observation, exploration):
        return tf.where(observation.vector[:, :1] == 0, 2.0, 9.0) / toys.SPAN


def sparse_goals():
    return GoalSpace([0], -toys.SPAN, toys.SPAN, reward="sparse", threshold=0.5, stop_at_goal=True)


def test_a_hac_episode_gives_the_transitions_worked_out_on_paper():
    top = [HindsightActions(), HindsightGoals("future", 0.5), SubgoalTesting(1.0), BoundedQ()]
    graph = toys.build(
        [
            toys.level(partial(Planner, batch_size=500), relabellers=top, discount_by_time=False),
            toys.level(
                partial(toys.Scripted, batch_size=500),
                in_action_space=sparse_goals(),
                relabellers=[HindsightGoals("final", 0.5), BoundedQ()],
            ),
        ],
        toys.Counter,
        limits=[1, 3],
        max_frames=5,
        end_goal=[20],
    )
    graph.train_and_act(5)

    assert sampled(graph, 0) == {
        (0, 20, 2, -1, 2, False),  # the subgoal was reached, so it stays
        (2, 20, 5, -1, 5, False),  # 9 was missed, so the action becomes the 5 that was reached
        (2, 20, 9, -3, 5, True),  # the failed test keeps the proposal, and costs the horizon
        (0, 2, 2, 0, 2, True),  # hindsight goals, from this action's result and later ones
        (0, 5, 2, -1, 2, False),
        (2, 5, 5, 0, 5, True),
    }
    assert sampled(graph, 1) == {
        (0, 2, 0, -1, 1, False),  # the first run reached its goal, which is also its final state
        (1, 2, 0, 0, 2, True),
        (2, 9, 0, -1, 3, False),  # the second ran into its limit, which is not terminal
        (3, 9, 0, -1, 4, False),
        (4, 9, 0, -1, 5, False),
        (2, 5, 0, -1, 3, False),
        (3, 5, 0, -1, 4, False),
        (4, 5, 0, 0, 5, True),
    }
    assert [len(toys.transitions(graph, index)) for index in (0, 1)] == [2, 5]
    assert [level.agent.spaces.values[:2] for level in graph.levels] == [(-3, 0)] * 2


def test_a_share_of_missed_subgoals_keeps_the_proposal_and_its_real_result():
    graph = toys.build(
        [
            toys.level(
                partial(Planner, batch_size=2000),
                relabellers=[HindsightActions(0.25)],
                discount_by_time=False,
            ),
            toys.level(toys.Scripted, in_action_space=sparse_goals()),
        ],
        toys.Counter,
        limits=[1, 3],
        max_frames=5,
        end_goal=[20],
    )
    graph.train_and_act(5)
    assert sampled(graph, 0) == {
        (0, 20, 2, -1, 2, False),
        (2, 20, 5, -1, 5, False),
        (2, 20, 9, -1, 5, False),
    }
    actions = graph.levels[0].agent.batches[-1].action
    _, (_, replaced, kept) = np.unique(actions, return_counts=True)
    assert replaced / (replaced + kept) == pytest.approx(0.25, abs=0.05)


class Fidget(toys.Scripted):
    """Acts 1 when it explores and 0 when it does not."""

    def act(self, observation, exploration):
        return tf.zeros_like(observation.vector[:, :1]) + float(exploration is not None)


def test_every_level_below_a_tested_subgoal_acts_without_noise_for_its_duration():
    goals, rows = GoalSpace([0], 50, 60), 200
    level = partial(toys.level, Fidget, updates_per_step=0, memory_size=10 * rows)
    graph = toys.build(
        [
            level(relabellers=[SubgoalTesting(0.3)]),
            level(in_action_space=goals),
            level(in_action_space=goals),
        ],
        toys.Counter,
        limits=2,
        num_envs=rows,
    )
    graph.train_and_act(4 * rows)
    top, middle, bottom = (x.memory.rollout()[0] for x in graph.collector.trainers.values())
    tested = top.below.missed_test.numpy()[:rows]
    assert tested.mean() == pytest.approx(0.3, abs=0.08)
    assert (top.action.numpy()[:rows] == 1).all()
    assert (middle.action.numpy()[: 2 * rows].reshape(2, rows) == ~tested).all()
    assert (bottom.action.numpy()[: 4 * rows].reshape(4, rows) == ~tested).all()


def test_a_test_that_the_episodes_end_cuts_short_is_not_a_miss():
    graph = toys.build(
        [
            toys.level(partial(toys.Scripted, offset=50), relabellers=[SubgoalTesting(1.0)]),
            toys.level(toys.Scripted, in_action_space=sparse_goals(), updates_per_step=0),
        ],
        toys.Counter,
        limits=2,
        max_frames=3,
    )
    graph.train_and_act(3)
    assert toys.stored(graph).below.missed_test.numpy().tolist() == [True, False]


@pytest.mark.parametrize(("every_step", "ends"), [(False, [3, 6]), (True, [3, 4])])
def test_levys_check_ends_the_runs_below_a_goal_that_is_met_in_passing(every_step, ends):
    levels = toys.scripted_levels([4, 100], stop_at_goal=True)
    graph = toys.build(levels, toys.Counter, limits=[1, 3, 3], every_step=every_step)
    graph.train_and_act(1)
    assert [entry[3:] for entry in toys.transitions(graph, 1)] == [[ends[0], 0], [ends[1], 1]]
    assert [entry[3] for entry in toys.transitions(graph, 0)] == ends[1:]
    assert not toys.stored(graph, 2).terminal.numpy().any()


class GoalLine(gymnasium.Env):
    """Walks from 0 towards a goal of 9 that it never reaches. Real steps also cost 0.5."""

    observation_space = spaces.Dict(
        {
            key: spaces.Box(0, 9, (1,), np.float64)
            for key in ("observation", "achieved_goal", "desired_goal")
        }
    )
    action_space = spaces.Box(-1.0, 1.0, (1,))
    default_input_filter = ()

    def __init__(self, takes_batches):
        self.takes_batches = takes_batches

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(1)
        return self.observe(), {}

    def observe(self):
        return {"observation": self.place, "achieved_goal": self.place, "desired_goal": [9.0]}

    def step(self, action):
        self.place = self.place + 1
        return self.observe(), self.compute_reward(self.place, 9, {}) - 0.5, False, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -10 * np.abs(achieved_goal - desired_goal).sum(-1 if self.takes_batches else None)


@pytest.mark.parametrize("takes_batches", [True, False])
def test_her_scores_new_goals_with_the_environments_compute_reward(takes_batches):
    agent = partial(toys.Scripted, batch_size=300)
    graph = toys.build(
        [toys.level(agent, relabellers=[HindsightGoals(share=0.6)])],
        partial(GoalLine, takes_batches),
        max_frames=2,
    )
    graph.train_and_act(4)
    batch = graph.levels[0].agent.batches[-1]
    place, goal, _ = batch.observation.vector.T
    np.testing.assert_array_equal(batch.next_observation.vector[:, 1], goal)
    assert set(zip(place, goal, batch.reward, strict=True)) == {
        (0, 9, -80.5),
        (1, 9, -70.5),
        (0, 1, -0.5),
        (0, 2, -10.5),
        (1, 2, -0.5),  # never a goal from the episode after
    }
    assert np.mean(goal != 9) == pytest.approx(0.6, abs=0.08)


@pytest.mark.slow
def test_hac_compiles_over_a_gymnasium_goal_environment_and_learns_what_eager_does():
    def weights(eager):
        top = [HindsightActions(), HindsightGoals(), SubgoalTesting(0.5), BoundedQ()]
        goals = GoalSpace(reward="sparse", stop_at_goal=True)
        graph = toys.build(
            [
                toys.level("td3", relabellers=top),
                toys.level(
                    "td3",
                    in_action_space=goals,
                    relabellers=[HindsightGoals(), BoundedQ()],
                    updates_per_step=0.25,
                ),
            ],
            partial(GoalLine, True),
            limits=[1, 2],
            eager=eager,
            max_frames=4,
            num_envs=2,
        )
        graph.train_and_act(8)
        assert graph.collector.figures()["level_0/updates"] >= 4
        return graph.get_weights()

    eager, compiled = weights(True), weights(False)
    for name, values in eager.items():
        np.testing.assert_allclose(compiled[name], values, atol=1e-4, err_msg=name)
