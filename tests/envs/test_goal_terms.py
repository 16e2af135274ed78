"""What a goal environment's steps hold besides their goals, and rewards for other goals."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers

from tests.envs.simulators import Cliff
from tests.envs.stepping import batch, step
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import compiled


def tracked(make, rows=1, **options):
    env = batch(make, rows, **options)
    specs = env.track_goal_terms()
    env.reset(0)
    return env, specs


def score(env, achieved, desired, info=None):
    goals = (tf.reshape(tf.constant(x, tf.float32), [len(x), -1]) for x in (achieved, desired))
    with env.own_errors():
        answers = env.compute_reward(*goals, None if info is None else tf.constant(info))
    return [None if x is None else x.numpy().tolist() for x in answers]


class Plain(Cliff):
    """Pays by the goals alone, takes batches, and leaves `compute_terminated` to a base class."""

    def compute_reward(self, achieved_goal, desired_goal, info):
        return -np.abs(achieved_goal - desired_goal)[..., 0]

    def compute_terminated(self, achieved_goal, desired_goal, info):
        raise NotImplementedError


def test_a_relabelled_step_keeps_its_costs_and_its_crash():
    env, specs = tracked(Cliff, rows=3)
    taken = step(env, [[1], [2], [3]])
    assert taken.reward.tolist() == [-1.75, -0.75, -11.75]
    assert taken.goal_terms.reward.tolist() == [-0.25] * 3
    assert taken.goal_terms.terminal.tolist() == [False, False, True]
    assert specs.info.shape[0] == taken.goal_terms.info.shape[1] < 400  # The camera is left out.
    wanted = [[-0.5, -2.5, -10.5], [True, False, True]]
    assert score(env, [1, 2, 3], [1, 0, 3], taken.goal_terms.info) == wanted

    resumed, _ = tracked(Cliff, rows=3)
    resumed.replay(env.get_record())
    goals = tf.constant([[1.0], [2], [3]]), tf.constant([[1.0], [0], [3]])
    in_graph = compiled(resumed.compute_reward, xla=False)(*goals, taken.goal_terms.info)
    assert [x.numpy().tolist() for x in in_graph] == wanted


def test_functions_that_ignore_info_store_none_and_a_placeholder_ends_nothing():
    env, specs = tracked(Plain)
    assert specs.info.shape == [0]
    assert step(env, 2).goal_terms.terminal.tolist() == [True]
    assert score(env, [1, 2], [4, 2]) == score(batch(Plain), [1, 2], [4, 2]) == [[-3, 0], None]


def test_untracked_steps_have_no_terms_and_the_functions_get_empty_infos():
    class Counting(Plain):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return len(info)

    env = batch(Counting, reading_version=1)
    env.reset(0)
    assert step(env).goal_terms == ()
    assert score(env, [1, 2], [4, 2])[0] == [0, 0]


def test_a_function_that_takes_batches_is_called_once_with_an_array_of_infos():
    calls = []

    class Batched(Plain):
        def compute_reward(self, achieved_goal, desired_goal, info):
            calls.append(np.shape(info))
            fuel = np.reshape([x["costs"]["fuel"] for x in np.ravel(info)], np.shape(info))
            return super().compute_reward(achieved_goal, desired_goal, info) - fuel

    env, _ = tracked(Batched)
    calls.clear()
    assert score(env, [1, 2, 3], [2, 2, 2])[0] == [-1.5, -0.5, -1.5]
    assert calls == [(3,)]


def test_a_large_array_is_stored_if_the_reward_needs_it():
    class Watching(Plain):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return info["camera"].size

    env, _ = tracked(Watching)
    assert score(env, [0], [0], step(env).goal_terms.info)[0] == [400]


class Kitchen(gymnasium.Env):
    """Like FrankaKitchen: nested goals, one pair at a time, and a list that the reward changes."""

    things = spaces.Dict(kettle=spaces.Box(0, 9, (2,)), door=spaces.Box(0, 9, (1,)))
    observation_space = spaces.Dict(achieved_goal=things, desired_goal=things)
    action_space = spaces.Discrete(2)
    goal = {"kettle": np.float32([1, 2]), "door": np.float32([3])}

    def reset(self, *, seed=None, options=None):
        self.left, self.state = {"kettle", "door"}, {"kettle": np.zeros(2), "door": np.zeros(1)}
        return {"achieved_goal": self.state, "desired_goal": self.goal}, {}

    def step(self, action):
        reward = self.compute_reward(self.state, self.goal, {})
        observation = {"achieved_goal": self.state, "desired_goal": self.goal}
        return observation, reward, not self.left, False, {"left": list(self.left)}

    def compute_reward(self, achieved_goal, desired_goal, info):
        done = {x for x in self.left if np.linalg.norm(achieved_goal[x] - desired_goal[x]) < 0.1}
        self.left -= done
        return float(len(done))


def test_nested_goals_are_rebuilt_and_side_effects_spare_the_running_episode():
    env, _ = tracked(Kitchen)
    for _ in range(2):  # A goal is the door, then the kettle.
        assert score(env, [[3, 1, 2]], [[3, 1, 2]])[0] == [2]
        assert score(env, [[3, 0, 0]], [[3, 1, 2]])[0] == [1]
    assert env.model.internal_env.left == {"kettle", "door"}
    assert not step(env).terminated


def test_reward_wrappers_apply_to_relabelled_rewards():
    env, _ = tracked(lambda: wrappers.TransformReward(Plain(), lambda reward: 10 * reward))
    assert step(env).goal_terms.reward.tolist() == [-2.5]
    assert score(env, [1], [4])[0] == [-30]


class Sparse(Cliff):
    """Pays 1 at the goal, and nothing else."""

    def step(self, action):
        self.x = self.x + action
        return self.observe(), self.compute_reward(self.x, 2.0, {}), False, False, {}

    def compute_reward(self, achieved_goal, desired_goal, info):
        return float(np.abs(achieved_goal - desired_goal)[0] < 0.1)


@pytest.mark.parametrize("factor", [1, 10])
def test_a_wrapper_that_scales_rewards_in_its_step_is_refused_at_the_first_that_shows_it(factor):
    class Scaled(gymnasium.Wrapper):
        def step(self, action):
            observation, reward, *rest = self.env.step(action)
            return observation, factor * reward, *rest

    env, _ = tracked(lambda: Scaled(Sparse()))
    assert step(env).reward == 0
    if factor == 1:
        assert step(env).reward == 1
        return
    with pytest.raises(UsageError, match="paid 10 where compute_reward gives 1. Scaled lies"):
        step(env)


def test_relabelled_rewards_are_the_tasks_own_under_normalize_reward():
    env, _ = tracked(lambda: wrappers.ClipReward(wrappers.NormalizeReward(Plain()), -1, 1))
    assert (step(env).reward.tolist(), score(env, [1], [4])[0]) == ([-1.25], [-3])


def test_an_info_that_is_read_only_later_is_refused_with_the_setting_that_keeps_it():
    class Rarely(Plain):
        def compute_reward(self, achieved_goal, desired_goal, info):
            return info.get("costs", {}).get("fuel", 0) if achieved_goal[0] > 8 else 0.0

    with pytest.raises(UsageError, match="store_info = True"):
        score(tracked(Rarely)[0], [9], [0])
    env, _ = tracked(Rarely, store_info=True)
    assert score(env, [9], [0], step(env).goal_terms.info)[0] == [0.5]
    assert score(env, [9], [0], env.encode_infos([{"costs": {"fuel": 2.0}}]))[0] == [2]


def rescaled(key):
    env = Plain()
    return wrappers.TransformObservation(
        env, lambda x: x | {key: x[key] / 9}, env.observation_space
    )


def scoring(function):
    """An environment whose own step does not call `function`."""

    class Scoring(gymnasium.Wrapper):
        compute_reward = staticmethod(function)

    return lambda: Scoring(Plain())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: rescaled("achieved_goal"), "TransformObservation changes achieved_goal"),
        (lambda: rescaled("desired_goal"), "TransformObservation changes desired_goal"),
        (scoring(lambda a, d, info: info["cost"]), r"raised KeyError\('cost'\) when called"),
        (scoring(lambda a, d, info: info["bonus"] if a == d else 0), r"KeyError\('bonus'\)"),
        (scoring(lambda a, d, info: len(info["weather"])), "given only the numbers"),
        (scoring(lambda a, d: 0), r"\(achieved_goal, desired_goal, info\)"),
        (scoring(lambda a, d, info: [0, 0]), "one number for each pair"),
        ("Pendulum-v1", "a Dict whose achieved_goal and desired_goal"),
    ],
)
def test_a_broken_contract_is_explained_at_the_start(make, message):
    with pytest.raises(UsageError, match=message):
        batch(make).track_goal_terms()


def test_a_wrapper_may_change_what_is_not_a_goal():
    assert score(tracked(lambda: rescaled("observation"))[0], [1], [4])[0] == [-3]


def test_a_tensor_task_gives_its_terms_too():
    env, specs = tracked("tf_hrl/PointMaze-v0", rows=2)
    terms = step(env).goal_terms
    assert (terms.reward.tolist(), terms.terminal.tolist()) == ([0, 0], [False, False])
    assert terms.info.shape == (2, *specs.info.shape) == (2, 0)
    assert score(env, [[0, 0]], [[3, 4]], terms.info[:1]) == [[-5], None]


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        (lambda self, achieved, desired, info: False, [False, False, False]),
        (lambda self, achieved, desired, info: np.abs(achieved).max() > 1, [False, True, False]),
    ],
    ids=["constant", "one answer for any batch"],
)
def test_only_a_constant_answer_stands_for_a_whole_batch(ends, expected):
    methods = {"compute_terminated": ends, "compute_reward": lambda self, a, b, _: -abs(a - b)[0]}
    env, _ = tracked(type("Ending", (Cliff,), methods))
    goals = tf.constant([[0.0], [2.0], [0.5]])
    assert env.compute_reward(goals, goals)[1].numpy().tolist() == expected
