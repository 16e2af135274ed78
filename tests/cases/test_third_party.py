"""Stock presets train on other people's environments.

Each takes a few updates here. benchmarks/environments.py runs the presets unchanged, and exports.
"""

import pytest

from tests import toys
from tests.cases.catalog import THIRD_PARTY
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
    before = graph.get_weights()
    graph.train_and_act(2)
    assert any("agent" in each for each in toys.changed(before, graph.get_weights()))
    figures = graph.evaluate(EnvironmentEpisodes(1))
    assert figures["episode_length"] == 6
    assert low <= figures["return_mean"] <= high
