"""TD3 and SAC."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.agents.batches import CONTINUOUS, batch, exploring, features, same_features
from tf_hrl.agents import SACAgent, TD3Agent
from tf_hrl.agents.sac import squashed_gaussian
from tf_hrl.agents.targets import ValueRange
from tf_hrl.core.random import Rng

DATA = batch(CONTINUOUS)


def make(kind, spaces=CONTINUOUS, **options):
    keras.utils.set_random_seed(0)
    return kind(spaces, hidden_sizes=[8], discount=0.9, **options)


def critic_loss(agent, next_value):
    target = DATA.reward.numpy() + 0.9 * ~DATA.terminal.numpy() * next_value
    return np.mean((agent.critics(DATA.observation, DATA.action) - target) ** 2) / 2


@pytest.mark.parametrize("kind", [TD3Agent, SACAgent])
def test_twin_critics_start_different_and_targets_start_as_copies(kind):
    critics = make(kind).critics
    first, second = critics(DATA.observation, DATA.action).numpy()
    assert np.abs(first - second).min() > 1e-4
    np.testing.assert_array_equal(critics.weights, critics.target_weights)


def test_td3_regresses_on_the_lower_target_critic_at_the_target_actor():
    agent = make(TD3Agent, target_noise=0)
    for network in (agent.actor, agent.critics):
        network.target_weights.assign(Rng(1).normal(network.weights.shape))
    action = tf.tanh(agent.actor.target(DATA.next_observation))
    wanted = critic_loss(agent, np.min(agent.critics.target(DATA.next_observation, action), 0))
    assert agent.learn_from_batch(DATA, Rng(0))["loss"].numpy() == pytest.approx(wanted, rel=1e-5)


def test_td3_moves_its_actor_uphill_and_its_targets_on_every_second_update():
    agent = make(TD3Agent, tau=0.25)
    actor, critics = agent.actor.weights.numpy(), agent.critics.weights.numpy()
    before = agent.act(DATA.observation, None)
    agent.learn_from_batch(DATA, Rng(0))
    np.testing.assert_array_equal(agent.actor.weights, actor)
    np.testing.assert_array_equal(agent.critics.target_weights, critics)
    agent.learn_from_batch(DATA, Rng(1))
    for network, start in ((agent.actor, actor), (agent.critics, critics)):
        blend = 0.75 * start + 0.25 * network.weights.numpy()
        np.testing.assert_allclose(network.target_weights, blend, atol=1e-7)
    q = [agent.critic_net(DATA.observation, a) for a in (before, agent.act(DATA.observation, None))]
    assert np.mean(q[1]) > np.mean(q[0])


def test_td3_explores_with_its_own_deviation_in_each_dimension():
    actions = make(TD3Agent, exploration_noise=[0.05, 0.2]).act(same_features(4000), exploring())
    np.testing.assert_allclose(np.std(actions, axis=0), [0.05, 0.2], rtol=0.05)
    agent = make(TD3Agent, exploration_noise=0, random_action_share=0.3)
    is_random = agent.act(features(4000), exploring()) != agent.act(features(4000), None)
    assert np.mean(is_random) == pytest.approx(0.3, abs=0.03)


def test_a_value_range_clips_the_targets():
    spaces = dataclasses.replace(CONTINUOUS, values=ValueRange(-5.0, 0.0, squash=True))
    agent = make(TD3Agent, spaces, num_critics=1)
    wanted = np.mean((agent.critic_net(DATA.observation, DATA.action) + 5) ** 2) / 2
    loss = agent.learn_from_batch(DATA._replace(reward=tf.fill([8], -99.0)), Rng(0))["loss"]
    assert loss.numpy() == pytest.approx(wanted, rel=1e-5)


def test_the_squashed_gaussians_density_is_the_change_of_variables():
    action, logp = squashed_gaussian(tf.constant([[0.3, np.log(0.5)]] * 50, tf.float32), Rng(0))
    a = action.numpy()[:, 0].astype(float)
    density = np.exp(-(((np.arctanh(a) - 0.3) / 0.5) ** 2) / 2) / (0.5 * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(logp, np.log(density / (1 - a**2)), atol=1e-4)


def test_sac_adds_the_entropy_bonus_to_its_target():
    agent = make(SACAgent, initial_temperature=0.7)
    action, logp = squashed_gaussian(agent.actor(DATA.next_observation), Rng(0))
    next_q = np.min(agent.critics.target(DATA.next_observation, action), axis=0)
    wanted = critic_loss(agent, next_q - 0.7 * logp.numpy())
    assert agent.learn_from_batch(DATA, Rng(0))["loss"].numpy() == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize(("target_entropy", "direction"), [(-9.0, -1), (9.0, 1)])
def test_the_temperature_steers_the_entropy_to_its_target(target_entropy, direction):
    agent = make(SACAgent, initial_temperature=1.0, target_entropy=target_entropy)
    agent.learn_from_batch(DATA, Rng(0))
    assert np.sign(agent.log_temperature.numpy()[0]) == direction
