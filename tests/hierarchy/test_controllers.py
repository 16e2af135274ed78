"""Skills that say when they start and end, in Python and in TensorFlow."""

import json
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import tf_hrl
from tests import toys
from tests.commands import command, weights
from tf_hrl.agents import PDQNAgent, PPOAgent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.hierarchy import Controller, Skills, TensorSkill
from tf_hrl.serving import load_policy
from tf_hrl.serving.evaluation import Recording, evaluate_graph
from tf_hrl.serving.export import export_policy

ACTIONS = spaces.Box(-100.0, 100.0, (1,))
ENV = toys.counter("gymnasium", [9], actions=ACTIONS)
PDQN = partial(PDQNAgent, hidden_sizes=[8], batch_size=4, epsilon_end=1.0)
PPO = partial(PPOAgent, hidden_sizes=[8], batch_size=4, rollout_steps=2, epochs=1)


def time_of(observation):
    return observation[..., 0]


def entries(kind):
    """At even times only the first may start, and at odd ones the second. Both kinds act alike."""
    return [
        kind(
            lambda x: time_of(x)[..., None] + 10,
            until=lambda x: time_of(x) % 3 == 0,
            can_start=lambda x: time_of(x) % 2 == 0,
            name="even",
        ),
        kind(
            lambda x, push: push,
            can_start=lambda x: time_of(x) % 2 == 1,
            arguments=spaces.Box(50, 60, (1,)),
            max_steps=3,
            name="odd",
        ),
    ]


def build(skills, agent=PDQN, env=ENV, **options):
    levels = [toys.level(agent, input_filter=[]), toys.level(None, in_action_space=Skills(skills))]
    return toys.build(levels, env, limits=[1, None], **options)


def assert_follows_the_entries(actions):
    actions = np.ravel(actions)
    assert [*actions[:3], *actions[6:9]] == [10, 11, 12, 16, 17, 18]
    assert 50 <= actions[3] == actions[4] == actions[5] <= 60


def played(policy, env, steps=9):
    observation, actions = env.reset(seed=0)[0], []
    for step in range(steps):
        actions.append(policy.act(observation, is_first=step == 0))
        observation = env.step(actions[-1])[0]
    return actions


@pytest.mark.parametrize(
    ("kind", "agent", "eager"),
    [(Controller, PDQN, False), (Controller, PPO, True), (TensorSkill, PDQN, True)],
)
def test_the_five_settings_hold_in_heatup_training_a_trace_and_the_export(
    kind, agent, eager, tmp_path
):
    graph = build(entries(kind), agent, eager=eager)
    graph.heatup(9)
    graph.train_and_act(9)
    received = toys.simulator(graph).received
    assert_follows_the_entries(received[:9])
    assert_follows_the_entries(received[9:])

    policy = load_policy(export_policy(graph.policy, tmp_path), skills=entries(kind))
    assert_follows_the_entries(actions := played(policy, ENV()))
    assert policy.choices == {"directive_1": "even"}

    recording = Recording(with_observations=False, with_decisions=True)
    trace = evaluate_graph(graph, 1, recording=recording).trace
    assert [(x["step"], x["choice"], x["length"], x["ended"]) for x in trace] == [
        (0, "even", 3, "until"),
        (3, "odd", 3, "limit"),
        (6, "even", 3, "terminated"),
    ]
    assert [x["arguments"] for x in trace] == [[], [pytest.approx(actions[3][0])], []]
    np.testing.assert_allclose(recording.episode(0)[0], actions, rtol=1e-6)
    if agent is PDQN:
        assert [x["values"]["odd"] is None for x in trace] == [True, False, True]


class Tally:
    def __init__(self):
        self.turns = self.steps = 0

    def reset(self):
        self.turns, self.steps = self.turns + 1, 0

    def __call__(self, observation):
        self.steps += 1
        return [10 * self.turns + self.steps]


def counting():
    steps = 0

    def act(observation):
        nonlocal steps
        steps += 1
        return [-steps]

    return act


def in_a_default():
    def act(observation, seen=[]):  # noqa: B006
        seen.append(observation)
        return [-len(seen)]

    return act


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (Tally, [11, 12, 21, 22]),
        *((x, [-1, -2, -3, -4]) for x in (counting, in_a_default, lambda: partial(counting()))),
    ],
)
def test_each_environment_has_its_own_state_of_a_controller(make, expected):
    graph = build([Controller(make(), max_steps=2)], "dqn", num_envs=2)
    graph.heatup(8)
    for member in graph.collector.env.simulators.members:
        assert np.ravel(member.internal_env.unwrapped.received).tolist() == expected


def test_one_list_mixes_controllers_tensorflow_and_actions_on_a_tensor_task(tmp_path):
    class InTurn(toys.Scripted):
        def act(self, observation, exploration):
            return tf.gather(
                tf.constant([0, 0, 1, 1, 2], tf.int64),
                tf.cast(observation.vector[:, 0], tf.int32) % 5,
            )

    skills = [
        Controller(lambda x: [500], max_steps=2),
        TensorSkill(lambda x: -x[:, :1], max_steps=2),
        [7.0],
    ]
    graph = build(skills, InTurn, toys.counter("tensor", actions=ACTIONS), max_frames=5)
    recording = Recording(with_observations=False)
    assert evaluate_graph(graph, 1, recording=recording).episodes[0]["length"] == 5
    assert np.ravel(recording.episode(0)[0]).tolist() == [100, 100, -2, -3, 7]
    policy = load_policy(version := export_policy(graph.policy, tmp_path), skills=skills)
    assert np.ravel(played(policy, ENV(), 5)).tolist() == [100, 100, -2, -3, 7]
    with pytest.raises(UsageError, match="Give load_policy what training had as skills="):
        played(load_policy(version), ENV())
    with pytest.raises(UsageError, match="trained with the controllers"):
        load_policy(version, skills=[Controller(Tally())])


@pytest.mark.parametrize("kind", [Controller, TensorSkill])
def test_a_dead_end_names_its_step(kind, tmp_path):
    skills = [kind(lambda x: x[..., :1], can_start=lambda x: time_of(x) != 4, max_steps=2)]
    graph = build(skills, "dqn")
    with pytest.raises(UsageError, match="No skill may start at step 4 of an episode of eval"):
        graph.evaluate(1)
    with pytest.raises(UsageError, match="No skill may start at step 4 of an episode of eval"):
        evaluate_graph(graph, 1, recording=Recording(with_observations=False))
    with pytest.raises(UsageError, match="No skill may start at step 4 of an episode of train"):
        graph.heatup(8)
    assert len(toys.simulator(graph).received) == 4
    with pytest.raises(UsageError, match="no skill may start in row 0"):
        played(load_policy(export_policy(graph.policy, tmp_path), skills=skills), ENV())


@pytest.mark.parametrize(
    ("skill", "message"),
    [
        (lambda x: np.clip(np.asarray(x)[:1], 0, 1), r"list it as Controller\(function\)"),
        (lambda x: tf.reshape(tf.numpy_function(np.sum, [x], tf.float32), [1]), "no export"),
        (Controller(lambda x: [1, 2], name="two"), "act of the controller 'two' gave"),
        (Controller(lambda x: [np.nan]), "which is no action of"),
        (Controller(lambda x: [1 / 0], name="bad"), "act of the controller 'bad' raised ZeroDiv"),
        (Controller(lambda x: [0], until=lambda x: x > 0), "It must give one bool"),
        ([500.0], r"lists the action \[500.0\], which is not in"),
    ],
)
def test_a_skill_that_cannot_work_gets_one_message(skill, message):
    with pytest.raises(UsageError, match=message):
        build([skill], "dqn").heatup(2)


def test_an_agent_without_mixed_actions_is_refused_over_arguments():
    with pytest.raises(UsageError, match="Use PDQNAgent or PPOAgent"):
        build(entries(Controller), "dqn")


class Script(gymnasium.Env):
    """Plays back rewards, and shows the time, whether a skill is done, and which may start."""

    observation_space, action_space = spaces.Box(0, 99, (4,)), ACTIONS
    steps = [(0.0, False, True, True)] * 9
    terminates = False

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.float32([0, 0, 1, 1]), {}

    def step(self, action):
        (reward, *flags), self.time = self.steps[self.time], self.time + 1
        over = self.time == len(self.steps)
        return np.float32([self.time, *flags]), reward, over and self.terminates, over, {}


@pytest.fixture(scope="module")
def scripted():
    skills = [
        Controller(
            lambda x: [0], until=lambda x: x[1], can_start=lambda x, i=i: x[2 + i], max_steps=3
        )
        for i in range(2)
    ]
    agent = partial(PDQN, discount=0.9, batch_size=64, advantage_weight=0.5)
    graph = build(skills, agent, Script, eager=False)
    critics = graph.levels[0].agent.critics
    critics.target_weights.assign(Rng(1).normal(critics.weights.shape))
    return graph, tf.function(lambda: targets_in(graph))


def targets_in(graph):
    trainer, agent = graph.collector.trainers["level_0"], graph.levels[0].agent
    sample = trainer.draw()
    batch = trainer.as_batch(sample._replace(experience=trainer.score(*sample[:2])))
    nothing, sides = tf.zeros([64, 1, 0]), (batch.observation, batch.next_observation)
    q = [net(x, nothing)[0, :, 0] for x in sides for net in (agent.critics, agent.critics.target)]
    return batch.observation.vector[:, 0], batch.action, agent.targets(batch), *q


MASKS = st.sampled_from([(True, True), (True, False), (False, True)])
STEPS = st.builds(
    lambda r, done, mask: (float(r), done, *mask), st.integers(-3, 3), st.booleans(), MASKS
)


@settings(max_examples=20)
@given(steps=st.lists(STEPS, min_size=1, max_size=9), terminates=st.booleans())
def test_the_managers_targets_equal_a_plain_loops(scripted, steps, terminates):
    graph, targets = scripted
    env, collector = toys.simulator(graph), graph.collector
    env.steps, env.terminates = steps, terminates
    collector.trainers["level_0"].memory.ring.count.assign([0])
    graph.heatup(len(steps))

    turns, start, reward, mask = {}, 0, 0.0, (True, True)
    for time, (paid, done, *following) in enumerate(steps):
        reward += 0.9 ** (time - start) * paid
        if done or time - start == 2 or time == len(steps) - 1:
            weight = 0 if terminates and time == len(steps) - 1 else 0.9 ** (time + 1 - start)
            turns[start] = reward, weight, np.array(mask), np.array(following)
            start, reward, mask = time + 1, 0.0, following
    for time, action, target, _, now, online, later in zip(*map(np.array, targets()), strict=True):
        reward, weight, mask, following = turns[time]
        best = np.where(following, online, -np.inf).argmax()
        assert mask[action]
        expected = reward + weight * later[best] - 0.5 * (now[mask].max() - now[action])
        assert target == pytest.approx(expected, abs=1e-4)


class Routes(gymnasium.Env):
    """Pays 1 on reaching 6, whatever the time that it took."""

    observation_space, action_space = spaces.Box(0, 6, (1,)), spaces.Box(0, 3, (1,))

    def reset(self, *, seed=None, options=None):
        self.place = np.zeros(1, np.float32)
        return self.place, {}

    def step(self, action):
        self.place = np.minimum(self.place + action, 6)
        return self.place, float(self.place[0] == 6), self.place[0] == 6, False, {}


def slow(observation):
    return [0.5]


def quick(observation):
    return [3]


# Counted in turns, the slow one would win: it needs one, and the quick one two.
ROUTES = [Controller(slow, max_steps=12), Controller(quick, max_steps=1)]
CONFIG = f"""
include 'options'
import {__name__}
EnvironmentParameters.env = %{__name__}.Routes
EnvironmentParameters.max_frames = 20
Skills.skills = %{__name__}.ROUTES
PDQNAgent.hidden_sizes = [16]
PDQNAgent.batch_size = 32
PDQNAgent.tau = 0.2
AgentParameters.n_step = 1  # Longer returns would count exploration into the values.
ScheduleParameters.heatup_steps = 100
ScheduleParameters.evaluation_steps = 0
"""


@pytest.mark.slow
def test_the_quicker_route_wins_and_the_run_resumes_is_traced_drawn_and_fine_tuned(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "routes.gin").write_text(CONFIG)
    assert command("train", "--gin_file=routes.gin", "--root_dir=whole", "--max_steps=3000") == 0
    with closing(tf_hrl.Model("routes.gin")) as model:
        model.train(1004, progress_bar=False)
        model.save("parts")
    assert command("train", "--root_dir=parts", "--max_steps=3000") == 0
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    assert (tmp_path / "whole/report/timeline.png").exists()

    assert command("evaluate", "--root_dir=whole", "--episodes=1", "--trace=why.jsonl") == 0
    first, second = map(json.loads, (tmp_path / "why.jsonl").read_text().splitlines())
    assert (first["choice"], second["choice"]) == ("quick", "quick")
    assert first["values"] == pytest.approx({"quick": 0.95, "slow": 0.95**11}, abs=0.1)
    assert command("evaluate", "--root_dir=whole", "--episodes=2") == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["episode_length"] == 2

    with closing(tf_hrl.Model(init_from="whole", settings={"PDQNAgent.tau": 0.5})) as model:
        assert (model.env_steps, model.graph.levels[0].agent.tau) == (0, 0.5)
        assert model.act(np.float32([0]), is_first=True) == [3]
