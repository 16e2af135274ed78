"""A time limit is not the end of the world: each agent, through the compiled loop."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tf_hrl.agents import BootstrappedDQNAgent, DQNAgent, PDQNAgent, PPOAgent, SACAgent
from tf_hrl.filters import ObservationSelection, RewardNormalization

SHARED = {"hidden_sizes": [8], "batch_size": 32, "discount": 0.9}
CRITICS = {**SHARED, "critic_learning_rate": 0.01, "tau": 0.2}
Q_HEADS = {**SHARED, "learning_rate": 0.005, "target_update_period": 10, "huber_loss": False}
AGENTS = {
    # It stands for TD3 too, whose critics are the same.
    # A temperature near zero, which stays there, leaves out the entropy bonus.
    "sac": partial(SACAgent, **CRITICS, initial_temperature=1e-6),
    "ppo": partial(PPOAgent, **SHARED, learning_rate=0.01, rollout_steps=20),
    "bootstrapped": partial(
        BootstrappedDQNAgent, **Q_HEADS, mask_probability=0.5, double=True, dueling=True
    ),
}


@pytest.mark.parametrize("name", AGENTS)
def test_a_reward_of_one_for_ever_is_worth_ten_unless_the_last_step_terminates(name):
    actions = spaces.Discrete(2) if name == "bootstrapped" else None
    graph = toys.build(
        [toys.level(AGENTS[name], input_filter=[ObservationSelection(keep=[1])])],
        toys.counter("tensor", reward=1.0, actions=actions),
        eager=False,
        max_frames=8,
    )
    agent = graph.levels[0].agent

    def value():
        graph.train_and_act(3000)
        state = agent.spaces.example()
        return agent.critic_net(state, agent.act(state, None)).numpy()[0]

    assert value() == pytest.approx(10, abs=0.3)
    toys.simulator(graph).lengths.assign([8])  # now both flags are set, and termination wins
    # The agent cannot see the time, so to it one step in eight ends the episode.
    one_step, monte_carlo = 1 / (1 - 0.9 * 7 / 8), np.mean(10 * (1 - 0.9 ** np.arange(1, 9)))
    assert monte_carlo - 0.7 < value() < one_step + 0.7


class Gamble(toys.Counter):
    """One step. The second action pays 1, or one time in ten -20, and the first nothing."""

    def step(self, state, action, rng):
        prize = tf.where(rng.bernoulli(action.shape, 0.1), -20.0, 1.0)
        return state, prize * tf.cast(action, tf.float32), action >= 0


@pytest.mark.parametrize("kind", [DQNAgent, PDQNAgent])
def test_a_rare_large_cost_counts_in_full(kind):
    agent = partial(kind, hidden_sizes=[8], batch_size=256)
    level = toys.level(agent, memory_size=4000, input_filter=[RewardNormalization()])
    graph = toys.build([level], partial(Gamble, actions=spaces.Discrete(2)), eager=False)
    graph.heatup(3000)
    graph.train_and_act(1000)
    level = graph.levels[0]
    values = level.input.task_value(level.agent.choice_values(level.agent.spaces.example()))
    assert values.numpy()[0] == pytest.approx([0, -1.1], abs=0.7)
