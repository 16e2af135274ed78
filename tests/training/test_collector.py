"""What training stores and when it learns, on both kinds of environment."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tf_hrl import cond_fn
from tf_hrl.envs import GymWrapper
from tf_hrl.filters import FrameStack, RewardRescale
from tf_hrl.hierarchy import GoalSpace

both_kinds = pytest.mark.parametrize("kind", ["tensor", "gymnasium"])


def steps_of(graph, index=0):
    """[t, new episodes since the reset, next t] of each stored transition."""
    experience = toys.stored(graph, index)
    now, later = (x["observation"] for x in (experience.observation, experience.next_observation))
    return np.concatenate([now, later[:, :1]], axis=1).tolist()


@both_kinds
def test_each_row_has_its_own_clocks_and_stores_nothing_across_a_reset(kind):
    levels, lengths = toys.scripted_levels([100]), [3, 5, 7]
    graph = toys.build(levels, toys.counter(kind, lengths), limits=[1, 4], num_envs=3)
    graph.improve(max_steps=30)
    runs = [[(0, 3)] * 3, [(0, 4), (4, 5)] * 2, [(0, 4), (4, 7)]]
    for row, length in enumerate(lengths):
        assert toys.transitions(graph, 0, row) == [
            [a, a + 100, sum(range(a + 1, b + 1)), b, b == length] for a, b in runs[row]
        ]
        assert toys.transitions(graph, 1, row) == [
            [t, 0, t + 1, t + 1, t + 1 == length] for t in np.arange(10) % length
        ]


@both_kinds
@pytest.mark.parametrize("terminates", [False, True])
def test_a_time_limit_bootstraps_from_the_last_observation_unless_it_terminates(kind, terminates):
    env = toys.counter(kind, [7 if terminates else toys.NEVER], reward=1.0)
    graph = toys.build(toys.scripted_levels([100]), env, limits=[1, 5], max_frames=7)
    graph.train_and_act(7)
    assert toys.transitions(graph) == [[0, 100, 5, 5, False], [5, 105, 2, 7, terminates]]
    assert toys.stored(graph, 1).terminal.numpy().tolist() == [False] * 6 + [terminates]


@both_kinds
def test_a_refused_step_is_not_counted_or_stored_below_but_clocks_and_sums_go_on(kind):
    graph = toys.build(
        toys.scripted_levels([100]),
        toys.counter(kind),
        limits=[1, 2],
        step_cond_fn=lambda agent, state, *_: state[:, 0] != 1,
        reset_env_cond_fn=partial(cond_fn.every_n_steps, n=3),
    )
    graph.train_and_act(6)
    assert [entry[0] for entry in toys.transitions(graph, 1)] == [0, 2, 3, 0]
    assert [entry[2:] for entry in toys.transitions(graph)] == [[3, 2, 0], [7, 4, 0], [3, 2, 0]]


@both_kinds
def test_hiros_default_step_condition_drops_the_last_step(kind):
    env = toys.counter(kind, [2])
    graph = toys.build(toys.scripted_levels([]), env, step_cond_fn=cond_fn.env_transition)
    graph.train_and_act(4)
    assert toys.transitions(graph) == [[0, 0, 1, 1, False]] * 2


@both_kinds
def test_an_episode_reset_alone_truncates_every_level_and_leaves_the_simulator(kind):
    graph = toys.build(
        toys.scripted_levels([100]),
        toys.counter(kind),
        limits=[1, 2],
        eager=False,
        reset_episode_cond_fn=partial(cond_fn.every_n_steps, n=3),
        reset_env_cond_fn=partial(
            cond_fn.every_n_episodes, n=2, steps_per_episode=3, fall_index=None
        ),
    )
    graph.train_and_act(12)
    assert steps_of(graph) == 2 * [[0, 0, 2], [2, 0, 3], [3, 1, 5], [5, 1, 6]]
    assert steps_of(graph, 1) == 2 * [[t, t // 3, t + 1] for t in range(6)]
    assert not any(toys.stored(graph, index).terminal.numpy().any() for index in (0, 1))
    figures = graph.collector.figures()
    assert (figures["level_0/episodes"], figures["return_mean"]) == (4, (6 + 15) / 2)


@both_kinds
def test_termination_resets_whatever_the_conditions_say(kind):
    never = {"reset_episode_cond_fn": cond_fn.false_fn, "reset_env_cond_fn": cond_fn.false_fn}
    graph = toys.build(toys.scripted_levels([]), toys.counter(kind, [2]), **never)
    graph.train_and_act(3)
    assert [entry[0] for entry in toys.transitions(graph)] == [0, 1, 0]


class Worrier(toys.Scripted):
    """Its Q is what is left of the way to its goal."""

    def critic_net(self, observation, action):
        return toys.SPAN * observation.vector[:, -1] - observation.vector[:, 0]


@both_kinds
def test_q_too_small_asks_the_bottom_critic_under_the_directive_in_force(kind):
    top, _ = toys.scripted_levels([2])
    graph = toys.build(
        [top, toys.level(Worrier, in_action_space=toys.Milestone())],
        toys.counter(kind),
        limits=[1, 9],
        max_frames=5,
        reset_env_cond_fn=cond_fn.q_too_small,
    )
    graph.train_and_act(6)
    assert toys.transitions(graph) == [[0, 2, 6, 3, False]] * 2
    assert graph.evaluate(1)["episode_length"] == 5


def test_a_conditions_critic_sees_the_frame_stack_that_the_agent_saw():
    asked = []

    class Rememberer(toys.Scripted):
        def critic_net(self, observation, action):
            return observation.vector[:, 0]

    def ask(agent, state, action, *_):
        asked.append(agent.critic_net(state, action).numpy().item())
        return False

    worker = toys.level(Rememberer, in_action_space=toys.Milestone(), input_filter=[FrameStack(2)])
    levels = [toys.scripted_levels([100])[0], worker]
    toys.build(levels, toys.Counter, limits=[1, 2], reset_env_cond_fn=ask).heatup(4)
    assert asked[::2] == [0, 0, 2, 2, 4]  # The others ask whether a reset would be periodic.


class Doubling(GymWrapper):
    def preprocess_obs(self, obs):
        return 2 * obs

    def step(self, normalized_action):
        observation, reward, done, reset = super().step(normalized_action)
        return observation, -reward, done, reset


def test_a_wrapper_subclass_takes_effect_and_the_export_says_that_it_is_left_out():
    graph = toys.build(toys.scripted_levels([]), lambda: Doubling(toys.GymCounter(2)))
    graph.train_and_act(2)
    assert toys.transitions(graph) == [[0, 0, -1, 2, False], [2, 0, -2, 4, True]]
    assert {note.split()[0] for note in graph.policy.notes} == {
        "Doubling.preprocess_obs",
        "Doubling.step",
    }


def test_update_ratios_are_kept_exactly_and_heatup_earns_none():
    ratios = [2.5, 1 / 3, 0.1]
    levels = [
        toys.level(x.agent, in_action_space=x.in_action_space, updates_per_step=ratio)
        for x, ratio in zip(toys.scripted_levels([100, 100]), ratios, strict=True)
    ]
    graph = toys.build(levels, toys.Counter, [1, 2, 5], eager=False, num_envs=3, max_frames=20)

    def updates():
        return [graph.collector.figures()[f"level_{index}/updates"] for index in range(3)]

    graph.heatup(30)
    assert updates() == [0, 0, 0]
    graph.train_and_act(30)
    assert updates() == [7, 2, 3]
    graph.train_and_act(29_970)
    assert updates() == [7500, 2000, 3000]


def test_a_reward_filter_stays_inside_its_level():
    levels = [
        toys.level(x.agent, in_action_space=x.in_action_space, input_filter=[RewardRescale(factor)])
        for x, factor in zip(toys.scripted_levels([100]), [0.5, -10], strict=True)
    ]
    graph = toys.build(levels, toys.counter("tensor", reward=1.0), limits=[1, 3])
    graph.train_and_act(3)
    assert [set(level.agent.batches[-1].reward) for level in graph.levels] == [{1.5}, {-10}]


def test_an_on_policy_level_learns_once_from_rows_that_decide_at_different_times():
    top = toys.level(partial(toys.Scripted, offset=100, rollout_steps=3))
    _, bottom = toys.scripted_levels([100])
    graph = toys.build([top, bottom], toys.counter("tensor", [1, 3]), limits=[1, 2], num_envs=2)
    graph.train_and_act(12)
    first, second = graph.levels[0].agent.batches
    for rollout in (first, second):
        assert rollout.valid.T.tolist() == [[1, 1, 1], [1, 1, 0]]
        assert rollout.continues.T.tolist() == [[0, 0, 0], [1, 0, 0]]
        assert rollout.transitions.reward.reshape(3, 2)[rollout.valid].tolist() == [1, 3, 1, 3, 1]


def test_advantages_do_not_run_on_past_the_top_levels_goal():
    goals = GoalSpace([0], reward="sparse", threshold=0.5, stop_at_goal=True)
    top = toys.level(partial(toys.Scripted, rollout_steps=4), in_action_space=goals)
    graph = toys.build([top], toys.Counter, end_goal=[2])
    graph.train_and_act(4)
    (rollout,) = graph.levels[0].agent.batches
    assert rollout.transitions.terminal.tolist() == [0, 1, 0, 0]
    assert rollout.continues.ravel().tolist() == [1, 0, 1, 0]


def test_heatup_acts_at_random_and_training_does_not():
    graph = toys.build(toys.scripted_levels([]), toys.Counter)
    graph.heatup(3)
    graph.train_and_act(2)
    actions = toys.stored(graph).action
    assert tf.math.not_equal(actions[:, 0], 0).numpy().tolist() == [1, 1, 1, 0, 0]
