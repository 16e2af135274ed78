"""Each agent as a manager and as a worker, on observations of every kind at once."""

from functools import partial

import numpy as np
import pytest
from gymnasium import spaces

from tests import toys
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.spaces import join
from tf_hrl.filters import BoxDiscretization, FrameStack, Greyscale, Resize
from tf_hrl.hierarchy import GoalList, GoalSpace, HindsightGoals, OffPolicyCorrection

DISCRETE_ONLY = ("dqn", "bootstrapped")
ACTIONS = spaces.Box(np.float32([-3, 10]), np.float32([-1, 10.5]))
GOALS = spaces.Box(np.float32([0.5, -8]), np.float32([0.75, -2]))
OBSERVATIONS = spaces.Dict(
    position=spaces.Box(-9, 9, (2,), np.float64),
    camera=spaces.Box(0, 255, (8, 8, 3), np.uint8),
    more=spaces.Tuple(
        [
            spaces.Discrete(3, start=-1),
            spaces.Dict(dials=spaces.MultiDiscrete([2, 3]), switches=spaces.MultiBinary(2)),
        ]
    ),
)


def pair(manager, worker, eager=True):
    def level(name, **options):
        grid = [BoxDiscretization(2)] if name in DISCRETE_ONLY else None
        images = [Greyscale(), Resize(4, 4), FrameStack(2)]
        return toys.level(name, input_filter=images, output_filter=grid, **options)

    goals = GoalSpace(key="position", low=GOALS.low.tolist(), high=GOALS.high.tolist())
    levels = [level(manager), level(worker, in_action_space=goals, updates_per_step=0.5)]
    return toys.build(levels, partial(toys.Noise, OBSERVATIONS, ACTIONS), [1, 2], eager=eager)


@pytest.mark.parametrize(
    ("manager", "worker", "eager"),
    [
        ("td3", "sac", True),
        ("sac", "dqn", True),
        ("dqn", "ppo", True),
        ("ppo", "bootstrapped", True),
        pytest.param("ppo", "bootstrapped", False, marks=pytest.mark.slow),
        ("bootstrapped", "td3", True),
    ],
)
def test_a_pair_trains_and_exports_within_lopsided_bounds(manager, worker, eager, tmp_path):
    graph = pair(manager, worker, eager)
    start = graph.get_weights()
    graph.heatup(2)
    graph.train_and_act(3)  # the environment checks each action

    moved = toys.changed(start, graph.get_weights())
    assert {name[:7] for name in moved if name.endswith("/weights")} == {"level_0", "level_1"}
    assert all(map(GOALS.contains, toys.stored(graph, 1).target.numpy()))
    policy, env = toys.exported(graph, tmp_path), toys.Noise(OBSERVATIONS, ACTIONS)
    observation, _ = env.reset(seed=0)
    for step in range(5):
        observation = env.step(policy.act(observation, is_first=step == 0))[0]
        assert GOALS.contains(policy.directives["directive_1"])


def test_heatup_exploration_and_the_export_span_lopsided_bounds_in_each_dimension(tmp_path):
    wild = partial(toys.SMALL_AGENTS["ppo"], initial_std=5.0, rollout_steps=9)
    goals = GoalSpace(low=GOALS.low.tolist(), high=GOALS.high.tolist())
    levels = [toys.level("td3", updates_per_step=0), toys.level(wild, in_action_space=goals)]
    graph = toys.build(levels, toys.counter("tensor", actions=ACTIONS), num_envs=500)
    graph.heatup(500)

    def assert_spans(values, box):
        shares = (np.asarray(values) - box.low) / (box.high - box.low)
        assert ((shares >= 0) & (shares <= 1)).all()
        np.testing.assert_allclose([shares.min(0), shares.max(0)], [[0, 0], [1, 1]], atol=0.02)

    at_random = graph.collector.trainers["level_0"].memory.rollout()[0].action
    assert_spans(graph.levels[0].output(at_random), GOALS)
    assert_spans(graph.collector.orders.read().command.action, ACTIONS)
    for network in (graph.levels[0].agent.actor, graph.levels[1].agent.network):
        network.weights.assign(9 * Rng(1).normal(network.weights.shape))
    policy = toys.exported(graph, tmp_path)
    assert_spans(policy.act(np.random.default_rng(0).normal(0, 9, (500, 2)), True), ACTIONS)
    assert_spans(policy.directives["directive_1"], GOALS)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(4, start=7),
        spaces.MultiDiscrete([[2, 3], [4, 2]]),
        spaces.MultiBinary(3),
        spaces.Box(-1, 1, (), np.float64),
        spaces.Box(0, 255, (36, 40), np.uint8),
    ],
    ids=["Discrete", "MultiDiscrete", "MultiBinary", "float64", "image"],
)
def test_each_kind_of_observation_also_trains_and_exports_alone(space, tmp_path):
    actions = spaces.Discrete(3, start=-5)
    graph = toys.build([toys.level("dqn")], partial(toys.Noise, space, actions))
    start = graph.get_weights()
    graph.train_and_act(2)
    assert "level_0/agent/network/weights" in toys.changed(start, graph.get_weights())

    level, view = graph.levels[0], toys.stored(graph).observation
    best = level.output(level.agent.act(level.input.features(view), None))
    observations = join(space, view).numpy().reshape(2, *space.shape)
    assert toys.exported(graph, tmp_path).act(observations).tolist() == best.numpy().tolist()


def test_the_order_of_a_dicts_keys_changes_nothing():
    entries = [("b", spaces.Box(-1, 1, (2,))), ("c", spaces.Discrete(3)), ("a", spaces.Box(0, 5))]
    states = []
    for order in (entries, entries[::-1]):
        space = spaces.Dict(order)
        assert list(space) == [key for key, _ in order]
        graph = toys.build([toys.level("td3")], partial(toys.Noise, space, ACTIONS))
        graph.train_and_act(2)
        states.append(graph.get_state())
    assert not toys.changed(*states)


BOX, LIST = GoalSpace([0]), GoalList([1, 2], [0])


@pytest.mark.parametrize(
    ("manager", "worker", "message"),
    [
        ({"agent": "dqn"}, {}, "level_0: DQNAgent needs discrete actions.*BoxDiscretization"),
        ({}, {"agent": "bootstrapped"}, "level_1: BootstrappedDQNAgent needs discrete actions"),
        ({}, {"in_action_space": LIST}, "level_0: TD3Agent needs continuous actions.*DQNAgent"),
        ({"agent": "sac"}, {"in_action_space": LIST}, "level_0: SACAgent needs continuous"),
        (
            {"agent": "ppo", "relabellers": [OffPolicyCorrection()]},
            {},
            "level_0: OffPolicyCorrection needs an off-policy learner",
        ),
        (
            {},
            {"agent": "ppo", "relabellers": [HindsightGoals()]},
            "level_1: HindsightGoals needs an off-policy learner",
        ),
        ({"relabellers": [HindsightGoals()]}, {}, "level_0: HindsightGoals needs a goal"),
        ({}, {"relabellers": [OffPolicyCorrection()]}, "level_1: .* needs a level below"),
        ({}, {"in_action_space": None}, "level_1 accepts no directives"),
        ({}, {"in_action_space": GoalSpace([2])}, "level_1: .*index 2.*from 0 to 1"),
        ({}, {"in_action_space": GoalSpace([0], 3, 1)}, "level_1: GoalSpace.low .* below"),
        ({"in_action_space": BOX}, {}, "level_0: .*nothing gives it a goal"),
        ({}, {"input_filter": [BoxDiscretization()]}, "level_1: input_filter takes"),
    ],
)
def test_what_does_not_fit_is_refused_with_the_level_and_the_fix(manager, worker, message):
    levels = [{"agent": "td3"} | manager, {"agent": "td3", "in_action_space": BOX} | worker]
    with pytest.raises(UsageError, match=message):
        toys.build([toys.level(**options) for options in levels], toys.Counter)
