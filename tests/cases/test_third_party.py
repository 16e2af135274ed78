"""Stock presets train on other people's environments.

Each takes a few updates here. benchmarks/environments.py runs the presets unchanged, and exports.
"""

import copy

import numpy as np
import pytest

from tests import toys
from tests.cases.catalog import THIRD_PARTY
from tf_hrl.core.spaces import pick
from tf_hrl.graph import EnvironmentEpisodes

_FEW_STEPS = [
    "EnvironmentParameters.num_envs = 1",
    "EnvironmentParameters.single_copy = True",  # A robot takes seconds to load.
    "EnvironmentParameters.max_frames = 6",
    "AgentParameters.memory_size = 50",
]
_SMALL_BATCHES = {
    "dqn": ["DQNAgent.batch_size = 2", "AgentParameters.updates_per_step = 0.5"],
    "td3": ["TD3Agent.batch_size = 2"],
    "ppo": ["PPOAgent.batch_size = 2", "PPOAgent.rollout_steps = 2", "PPOAgent.epochs = 1"],
}


def assert_replay_holds_a_plain_episode(graph):
    """Plays the stored actions again through gymnasium alone, from the same seed."""
    env, stored = graph.collector.env, toys.stored(graph)
    record, plain = env.get_record(), env.model.internal_env
    actions = graph.levels[0].output(stored.action).numpy().astype(plain.action_space.dtype)
    plain.reset(seed=env.reset_seed(0, 0))
    observations, rewards, *_ = zip(*(copy.deepcopy(plain.step(x)) for x in actions), strict=True)
    assert stored.reward.numpy() == pytest.approx(rewards)
    for name, leaf in env.leaves.items():
        if leaf.dtype == "float32" or name == "observation_image":
            wanted = np.reshape([pick(x, leaf.path) for x in observations], (6, -1))
            kept = stored.next_observation[name].numpy().reshape(6, -1)
            assert kept == pytest.approx(wanted, abs=1e-4)
    assert env.replay(record) is None


@pytest.mark.parametrize(
    ("name", "package", "low", "high"),
    [
        ("MiniGrid", "minigrid", 0, 1),
        ("Taxi", "gymnasium", -6, -6),  # An illegal move would cost 10.
        ("FetchReach-hindsight", "gymnasium_robotics", -6, 0),
        ("FrankaKitchen-hindsight", "gymnasium_robotics", 0, 0),
        ("Pong", "ale_py", 0, 0),
        ("POPGym", "popgym", -1, 1),
    ],
)
def test_a_preset_trains_and_plays(build, name, package, low, high):
    pytest.importorskip(package)
    case = THIRD_PARTY[name]
    graph = build(case, [*_FEW_STEPS, *_SMALL_BATCHES[case.preset]], eager=True)
    graph.heatup(6)
    if case.preset != "ppo":  # which stores nothing in heatup
        assert_replay_holds_a_plain_episode(graph)
    before = graph.get_weights()
    graph.train_and_act(2)
    assert any("agent" in each for each in toys.changed(before, graph.get_weights()))
    figures = graph.evaluate(EnvironmentEpisodes(1))
    assert figures["episode_length"] == 6
    assert low <= figures["return_mean"] <= high
