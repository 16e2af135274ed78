"""A time limit is not the end of the world: each agent, through the compiled loop."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from tests import toys
from tf_hrl.agents import BootstrappedDQNAgent, PPOAgent, SACAgent
from tf_hrl.filters import ObservationSelection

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
