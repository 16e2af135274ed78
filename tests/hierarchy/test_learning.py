"""HIRO, HAC and h-DQN learn a corridor, and do so through what their worker learns."""

from functools import partial

import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tf_hrl.agents import DQNAgent, TD3Agent
from tf_hrl.core.tensors import as_float
from tf_hrl.envs import TensorEnvironment
from tf_hrl.filters import BoxDiscretization
from tf_hrl.graph import AgentParameters, EnvironmentEpisodes
from tf_hrl.hierarchy import (
    BoundedQ,
    GoalList,
    GoalSpace,
    HindsightActions,
    HindsightGoals,
    OffPolicyCorrection,
    SubgoalTesting,
)

TARGETS = [-6, -3, 3, 6]
STEPS = 32_000


class Corridor(TensorEnvironment):
    """From the middle, walk to one of four targets and stay there. Any other step costs 1."""

    place = spaces.Box(-8.0, 8.0, (1,))
    observation_space = spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)
    action_space = spaces.Box(-1.0, 1.0, (1,))
    max_frames = 16

    def reset(self, rows, rng):
        return tf.zeros([rows, 1]), as_float(tf.gather(TARGETS, rng.integers([rows, 1], 4)))

    def observe(self, state):
        return {"observation": state[0], "achieved_goal": state[0], "desired_goal": state[1]}

    def step(self, state, action, rng):
        state = tf.clip_by_value(state[0] + action, -8, 8), state[1]
        return state, self.compute_reward(*state), False

    def compute_reward(self, achieved, desired):
        return -as_float(tf.abs(achieved - desired)[:, 0] > 1)

    def info(self, state):
        return {"is_success": self.compute_reward(*state) == 0}


SMALL = {"hidden_sizes": (32, 32), "batch_size": 64, "discount": 0.8}
TD3 = partial(
    TD3Agent,
    **SMALL,
    actor_learning_rate=3e-3,
    critic_learning_rate=3e-3,
    tau=0.1,
    exploration_noise=0.2,
    random_action_share=0.2,
    saturation_penalty=0.01,
    policy_delay=1,
)
DQN = partial(
    DQNAgent, **SMALL, learning_rate=3e-3, target_update_period=20, epsilon_steps=STEPS // 4
)
manager = partial(AgentParameters, memory_size=4000, updates_per_step=0.25)
worker = partial(AgentParameters, memory_size=16_000, updates_per_step=0.0625)
HIERARCHIES = {
    "hiro": [
        manager(TD3, relabellers=[OffPolicyCorrection(2)]),
        worker(TD3, in_action_space=GoalSpace(low=-4, high=4, relative=True)),
    ],
    "hac": [
        manager(TD3, relabellers=[HindsightActions(), HindsightGoals(), SubgoalTesting()]),
        worker(
            TD3,
            in_action_space=GoalSpace(reward="sparse", threshold=0.5, stop_at_goal=True),
            relabellers=[HindsightGoals(), BoundedQ()],
        ),
    ],
    "hdqn": [
        manager(DQN),
        worker(DQN, output_filter=[BoxDiscretization(3)], in_action_space=GoalList(TARGETS)),
    ],
}


@pytest.mark.parametrize("name", HIERARCHIES)
def test_a_hierarchy_learns_the_corridor_but_not_with_a_frozen_worker(name):
    graph = toys.build(HIERARCHIES[name], Corridor, [1, 4], eager=False, num_envs=32)
    # A learning rate in a variable freezes the worker without compiling the loop again.
    agent, rate = graph.levels[1].agent, tf.Variable(0.0)
    (agent.network if name == "hdqn" else agent.actor).optimizer.learning_rate = rate
    start = graph.get_state()

    def success_with(learning_rate):
        graph.set_state(start)
        rate.assign(learning_rate)
        graph.heatup(1000)
        graph.train_and_act(STEPS)
        return graph.evaluate(EnvironmentEpisodes(64))["success_rate"]

    assert success_with(3e-3) > 0.9
    assert success_with(0.0) < 0.5
