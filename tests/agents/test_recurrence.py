"""Stored states, burn-in and resets against plain loops, and whole recurrent hierarchies."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from tests import toys
from tests.agents.batches import CONTINUOUS, DISCRETE
from tests.hierarchy.test_masks import DIALS, OneWay
from tf_hrl.agents import DQNAgent, PPOAgent, Recurrence, SACAgent, TD3Agent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import compiled, zeros
from tf_hrl.hierarchy import GoalSpace, HindsightActions, HindsightGoals
from tf_hrl.networks.recurrent import CELLS

SIZE, LENGTH, BURN_IN, N_STEP, HELD, ROWS = 3, 4, 2, 2, 9, 2
SMALL = {"hidden_sizes": [], "batch_size": 4}
GOALS = GoalSpace([0], -8, 8, reward="sparse", threshold=0.5)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gru_step(weights, x, last_action, state):
    embedding, offset, kernel, recurrent_kernel, bias = weights
    x = np.maximum(np.concatenate([x, last_action]) @ embedding + offset, 0)
    x, h = np.split(x @ kernel + bias, 3), np.split(state @ recurrent_kernel, 3)
    keep, reset = sigmoid(x[0] + h[0]), sigmoid(x[1] + h[1])
    return keep * state + (1 - keep) * np.tanh(x[2] + reset * h[2])


@pytest.mark.parametrize(
    ("name", "theirs", "biases"),
    [
        ("gru", keras.layers.GRU, lambda bias: np.stack([bias, 0 * bias])),
        ("lstm", keras.layers.LSTM, lambda bias: bias + np.repeat([0, 1, 0, 0], SIZE)),
    ],
)
def test_a_cell_computes_what_that_of_keras_does(name, theirs, biases):
    cell, x = CELLS[name](2, SIZE), Rng(0).normal([5, 2])
    cell.bias.assign(Rng(1).normal(cell.bias.shape))
    layer = theirs(SIZE, return_sequences=True, unroll=True)
    layer.build([1, 5, 2])
    layer.set_weights([cell.kernel, cell.recurrent_kernel, biases(cell.bias.numpy())])
    blank = tf.zeros([5, cell.state_size])
    states = cell.unroll(x, blank, tf.zeros([5, 1], tf.bool), blank[:1])
    np.testing.assert_allclose(states[:, :SIZE], layer(x[None])[0], atol=1e-5)


@pytest.fixture(scope="module")
def replay():
    """A worker with hindsight goals, and a function that samples its encoder's outputs."""
    recurrence = Recurrence("gru", SIZE, LENGTH, BURN_IN)
    agent = partial(DQNAgent, hidden_sizes=[], batch_size=8 * LENGTH, recurrence=recurrence)
    options = {"relabellers": [HindsightGoals()], "n_step": N_STEP, "memory_size": ROWS * HELD}
    levels = [toys.level(toys.Scripted), toys.level(agent, in_action_space=GOALS, **options)]
    env = toys.counter("tensor", actions=spaces.Discrete(2))
    collector = toys.build(levels, env, limits=5, num_envs=ROWS).collector
    trainer, specs = collector.trainers["level_1"], collector.recorders["level_1"].experience_spec
    ((encoder, _),) = trainer.level.agent.encoders._recurrent

    def sample():
        drawn = trainer.draw()
        batch = trainer.as_batch(drawn._replace(experience=trainer.score(*drawn[:2])))
        return encoder(batch.observation), encoder(batch.next_observation), batch.observation.vector

    add = compiled(trainer.memory.add, xla=False)
    return (
        trainer.memory,
        zeros(specs, ROWS),
        add,
        encoder.get_weights(),
        compiled(sample, xla=False),
    )


@given(
    starts=st.lists(st.lists(st.booleans(), min_size=1, max_size=14), min_size=ROWS, max_size=ROWS)
)
def test_stored_states_burn_in_and_restarts_match_a_loop(replay, starts):
    memory, blank, add, weights, sample = replay
    starts, rng = [[True, *row[1:]] for row in starts], np.random.default_rng(0)
    stored, last_actions = (np.float32(rng.normal(size=(ROWS, 14, n))) for n in (SIZE, 2))
    actions = rng.integers(2, size=(ROWS, 14))
    for ring in memory.rings():
        ring.count.assign([0] * ROWS)
    for i in range(max(map(len, starts))):
        seen = np.float32([[row, i] for row in range(ROWS)])
        experience = blank._replace(
            observation={"observation": seen},
            action=actions[:, i],
            next_observation={"observation": seen + np.float32([0, 0.5])},
            starts_run=np.array([any(row[i : i + 1]) for row in starts]),
            next_achieved=seen[:, 1:],
            agent_state={"q": stored[:, i], "last_action": last_actions[:, i]},
        )
        add(experience, np.array([i < len(row) for row in starts]))

    def state_after(row, first, last):
        begin = max(first - BURN_IN, len(starts[row]) - HELD, 0)
        for i in range(begin, last + 1):
            if i == begin or starts[row][i]:
                state = stored[row, i]
            state = gru_step(weights, [row, i], last_actions[row, i], state)
        return state

    now, later, features = (np.reshape(x, [LENGTH, 8, -1]) for x in sample())
    for t, b in np.ndindex(LENGTH, 8):
        (row, i), first, goal = (
            map(int, features[t, b, :2]),
            int(features[0, b, 1]),
            features[t, b, 2],
        )
        assert len(starts[row]) - HELD <= i < len(starts[row])
        assert i == first + t or len(starts[row]) < LENGTH
        np.testing.assert_allclose(
            now[t, b], [row, i, *state_after(row, first, i), goal], atol=1e-5
        )
        end = i + (starts[row][i + 1 : i + N_STEP] == [False])
        seen, taken = [row, end + 0.5], np.eye(2)[actions[row, end]]
        state = gru_step(weights, seen, taken, state_after(row, first, end))
        np.testing.assert_allclose(later[t, b], [*seen, *state, goal], atol=1e-5)


class CheckedPPO(PPOAgent):
    """Notes how far each minibatch's log-probabilities are from those with which it acted."""

    def _loss(self, network, samples):
        output, log_std, _ = network(samples.observation)
        logp = self._logp_and_entropy(output, log_std, samples.action)[0]
        self.errors.append(np.abs(logp - samples.old_logp).max())
        return super()._loss(network, samples)


def test_ppo_recomputes_the_policy_that_acted_on_rows_of_unequal_length():
    manager = partial(
        CheckedPPO,
        **SMALL,
        rollout_steps=5,
        epochs=1,
        learning_rate=1e-12,
        recurrence=Recurrence("lstm", SIZE, sequence_length=2),
    )
    levels = [toys.level(manager), toys.level(toys.Scripted, in_action_space=GOALS)]
    graph = toys.build(levels, toys.counter("tensor", [3, 99]), limits=[1, 2], num_envs=2)
    agent = graph.levels[0].agent
    agent.errors = []
    agent.network.weights.assign(0.5 * Rng(1).normal(agent.network.weights.shape))
    graph.train_and_act(16)
    assert len(agent.errors) == 3
    assert max(agent.errors) < 1e-4


def test_the_state_holds_the_random_action_of_heatup_and_every_weight_learns():
    agent = partial(SACAgent, **SMALL, recurrence=Recurrence(size=SIZE, sequence_length=2))
    graph = toys.build([toys.level(agent)], toys.counter("tensor", [3]))
    graph.heatup(4)
    stored = toys.stored(graph)
    wanted = [0, *stored.action[:2, 0], 0]
    np.testing.assert_array_equal(stored.agent_state["last_action"][:, 0], wanted)
    before = graph.get_weights()
    graph.train_and_act(1)
    for name in ("actor", "critics"):
        network = getattr(graph.levels[0].agent, name)
        change = network.weights - before[f"level_0/agent/{name}/weights"]
        assert all(np.any(piece) for piece in network.unflatten(change))


def test_recurrent_ppo_obeys_a_mask_on_each_element_and_remembers_each_choice():
    agent = partial(toys.SMALL_AGENTS["ppo"], rollout_steps=3, recurrence=Recurrence(size=SIZE))
    graph = toys.build([toys.level(agent)], partial(OneWay, DIALS))
    graph.train_and_act(3)
    allowed = np.eye(3)[toys.simulator(graph).allowed(3)].ravel()
    state = graph.collector.states.read()[0].carry.agent
    np.testing.assert_array_equal(state["last_action"][0], allowed)
    assert graph.levels[0].agent.network.optimizer.steps == 1


def test_an_environments_goal_goes_past_the_cell_only_under_hindsight():
    def state_for(level, goal):
        entries = {name: tf.ones([1, *row.shape]) for name, row in level.view_spec.items()}
        view = entries | {"observation_desired_goal": tf.fill([1, 2], goal)}
        features = level.input.features(view)
        return level.agent.step(features, zeros(level.agent.state_spec, 1), None)

    agent = partial(TD3Agent, **SMALL, recurrence=Recurrence(size=SIZE))
    for relabellers in ([], [HindsightGoals()]):
        graph = toys.build([toys.level(agent, relabellers=relabellers)], "tf_hrl/PointMaze-v0")
        (action, state), (other_action, other) = (state_for(*graph.levels, x) for x in (0.0, 5.0))
        assert np.all(action != other_action)
        assert np.all(state["actor"] == other["actor"]) == bool(relabellers)


def test_a_recurrent_hierarchy_resumes_exactly_and_its_export_plays_as_training_does(tmp_path):
    until_20 = keras.optimizers.schedules.PiecewiseConstantDecay([20], [0.05, 0.0])
    manager = partial(
        TD3Agent,
        **SMALL,
        actor_learning_rate=until_20,
        exploration_noise=until_20,
        policy_delay=1,
        torso=lambda: keras.Sequential([keras.layers.Dense(4), keras.layers.Dropout(0.2)]),
        recurrence=Recurrence("gru", SIZE, 2, 0),
    )
    worker = partial(DQNAgent, **SMALL, recurrence=Recurrence("lstm", SIZE, 2, 1))
    levels = [
        toys.level(manager, relabellers=[HindsightActions()]),
        toys.level(worker, in_action_space=GOALS, n_step=2),
    ]
    graph = toys.build(levels, OneWay, limits=[1, 2], eager=False)  # It insists on its masks.
    graph.train_and_act(10)
    halfway = graph.get_state()
    graph.train_and_act(22)
    end = graph.get_weights()
    graph.set_state(halfway)
    graph.train_and_act(22)
    assert toys.changed(end, graph.get_weights()) == []

    policy, env, directives = toys.exported(graph, tmp_path), OneWay(), []
    for _ in range(2):
        observation, _ = env.reset()
        for t in range(4):
            observation, *_ = env.step(policy.act(observation, t == 0, env.action_masks()))
            directives.append(policy.directives["directive_1"])
    trained = graph.levels[0].output(toys.stored(graph).action[-4:])
    np.testing.assert_allclose(np.ravel(directives)[::2], trained[:, 0], atol=1e-5)
    forgetful = policy.act(np.float32([2, 0]), True, [True] * 3), policy.directives["directive_1"]
    assert forgetful[1] != pytest.approx(directives[2], abs=1e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Recurrence("rnn"), "Recurrence.cell must be one of 'gru', 'lstm'"),
        (lambda: SACAgent(CONTINUOUS, recurrence="gru"), r"SACAgent.recurrence .*@Recurrence\(\)"),
        (lambda: PPOAgent(DISCRETE, recurrence=Recurrence(burn_in=4)), "PPOAgent .* no burn-in"),
        (lambda: DQNAgent(DISCRETE, recurrence=Recurrence(size=10**6)), "Lower Recurrence.size"),
    ],
)
def test_what_cannot_work_is_refused_by_name(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_a_torso_cannot_show_a_hindsight_goal_to_the_cell():
    def torso():
        goal = keras.Input([1], name="directive")
        return keras.Model({"directive": goal}, -goal)

    agent = partial(TD3Agent, **SMALL, torso=torso, recurrence=Recurrence())
    worker = toys.level(agent, in_action_space=GOALS, relabellers=[HindsightGoals()])
    with pytest.raises(UsageError, match="with hindsight goals, 'directive' goes past"):
        toys.build([toys.level(toys.Scripted), worker], toys.Counter, limits=2)
