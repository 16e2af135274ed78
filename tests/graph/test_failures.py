"""Each thing that can go wrong in a run gets one message that says where."""

import traceback
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tf_hrl.core.errors import NonFiniteError, UsageError, UserEnvironmentError
from tf_hrl.graph import EnvironmentEpisodes

FLAT = toys.scripted_levels([])


class Faulty(toys.GymCounter):
    """Passes the result of its third step through `spoil`."""

    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if observation[0] == 3:
            observation, reward = self.spoil(observation, reward)
        return observation, reward, *rest


@pytest.mark.parametrize(
    ("spoil", "what"),
    [
        (lambda x, reward: (np.nan * x, reward), "an observation"),
        (lambda x, reward: (x, np.inf), "a reward"),
    ],
)
def test_a_value_that_is_not_finite_names_the_environment_and_the_step(spoil, what):
    envs = iter([toys.GymCounter(), Faulty(spoil)])
    graph = toys.build([toys.level("td3")], lambda: next(envs), num_envs=2)
    with pytest.raises(NonFiniteError, match=f"Training environment 1 gave {what} .* at step 6"):
        graph.train_and_act(100)
    graph = toys.build(FLAT, partial(Faulty, spoil))
    with pytest.raises(NonFiniteError, match=f"Evaluation environment 0 gave {what}"):
        graph.evaluate(EnvironmentEpisodes(1))


def test_the_very_first_observation_is_checked_too():
    class BadStart(toys.GymCounter):
        def reset(self, *, seed=None, options=None):
            return np.nan * super().reset()[0], {}

    with pytest.raises(NonFiniteError, match="environment 0 gave an observation .* at step 0"):
        toys.build(FLAT, BadStart).heatup(2)
    with pytest.raises(NonFiniteError, match="Evaluation environment 0 gave an observation"):
        toys.build(FLAT, BadStart, max_frames=2).evaluate(1)


class Diverging(toys.Scripted):
    def learn_from_batch(self, batch, rng):
        return {"loss": tf.sqrt(4.5 - self.offset.assign_add(1))}


def test_a_loss_that_is_not_finite_stops_the_compiled_loop_and_names_the_level():
    levels = [toys.level(partial(Diverging, offset=0)), toys.scripted_levels([1])[1]]
    graph = toys.build(levels, toys.Counter, limits=[1, 2], eager=False)
    with pytest.raises(NonFiniteError, match="level_0: The loss .* at step 10. Lower"):
        graph.train_and_act(100)


def explode(observation, reward):
    raise KeyError("the user's own bug")


@pytest.mark.parametrize(("eager", "overlap"), [(True, False), (False, False), (False, True)])
def test_an_exception_in_a_gymnasium_environment_keeps_its_own_traceback(eager, overlap):
    graph = toys.build(FLAT, partial(Faulty, explode), eager=eager, overlap=overlap)
    with pytest.raises(UserEnvironmentError, match="the user's own bug") as caught:
        graph.train_and_act(9)
    cause = caught.value.__cause__
    assert isinstance(cause, KeyError)
    assert traceback.extract_tb(cause.__traceback__)[-1].name == "explode"
    graph.close()


def test_an_exception_in_a_tensor_environment_keeps_its_own_traceback():
    class Broken(toys.Counter):
        def step(self, state, action, rng):
            return explode(state, action)

    with pytest.raises(UserEnvironmentError, match="Broken.step raised") as caught:
        toys.build(FLAT, Broken, eager=False).heatup(1)
    assert traceback.extract_tb(caught.value.__cause__.__traceback__)[-1].name == "explode"


def test_an_observation_that_does_not_match_its_space():
    with pytest.raises(UsageError, match=r"observation has the shape \(1,\), but"):
        toys.build(FLAT, partial(Faulty, lambda x, reward: (x[:1], reward))).heatup(3)

    class Wide(toys.Counter):
        observation_space = spaces.Box(0, 1, (3,))

    with pytest.raises(UsageError, match=r"Wide.observe gives observation the shape \(1, 2\)"):
        toys.build(FLAT, Wide).heatup(1)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (spaces.Box(-np.inf, 1, (1,)), "level_0: The action space .* is unbounded.*ActionRescale"),
        (spaces.Box(0, np.finfo(np.float32).max, (1,)), "is unbounded"),
        (spaces.Text(3), "is not supported"),
    ],
)
def test_actions_that_no_agent_can_take(actions, message):
    with pytest.raises(UsageError, match=message):
        toys.build(FLAT, partial(toys.GymCounter, actions=actions))


def test_a_replay_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(UsageError, match=r"The replay would take 32,000.0 GB.*memory_size"):
        toys.build([toys.level(toys.Scripted, memory_size=1e12)], toys.Counter)


def test_a_condition_must_give_bools_and_q_needs_a_critic():
    with pytest.raises(UsageError, match="must give bools"):
        toys.build(FLAT, toys.Counter, step_cond_fn=lambda *_: 1.0).heatup(1)
    with pytest.raises(UsageError, match="level_0 has no critic_net"):
        toys.build(FLAT, toys.Counter, step_cond_fn=lambda x, s, a, *_: x.critic_net(s, a)).heatup(
            1
        )
