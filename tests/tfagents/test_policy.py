import numpy as np
import pytest
import tensorflow as tf
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.drivers.tf_driver import TFDriver
from tf_agents.environments import TFPyEnvironment
from tf_agents.metrics import py_metrics, tf_metrics
from tf_agents.policies import PolicySaver
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.replay_buffers import TFUniformReplayBuffer
from tf_agents.replay_buffers.py_uniform_replay_buffer import PyUniformReplayBuffer

from tests.serving import hierarchies
from tests.serving.hierarchies import Drift
from tf_hrl.core.errors import UsageError
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import export_policy
from tf_hrl.tfagents import to_py_environment, to_tf_policy

LENGTH, EPISODES = 5, 2


@pytest.fixture(scope="module")
def graph():
    graph = hierarchies.build(*hierarchies.two_levels())
    hierarchies.scramble(graph)
    return graph


@pytest.fixture(scope="module")
def version(graph, tmp_path_factory):
    return export_policy(graph.policy, tmp_path_factory.mktemp("policy"))


@pytest.fixture(scope="module")
def policy(graph):
    return to_tf_policy(graph)


@pytest.fixture(scope="module")
def expected_return(version):
    """The mean over two episodes, played without tf-agents."""
    policy, env, total = load_policy(version), Drift(), 0.0
    for seed in (0, None):
        observation, _ = env.reset(seed=seed)
        for step in range(LENGTH):
            observation, reward, *_ = env.step(policy.act(observation, is_first=step == 0))
            total += reward
    return pytest.approx(total / EPISODES, rel=1e-4)


def py_environment():
    return to_py_environment(Drift(), max_frames=LENGTH, seed=0)


@pytest.mark.parametrize(
    "make_driver",
    [
        lambda *parts: DynamicStepDriver(*parts, num_steps=EPISODES * LENGTH),
        lambda *parts: DynamicEpisodeDriver(*parts, num_episodes=EPISODES),
        lambda *parts: TFDriver(*parts, max_episodes=EPISODES),
    ],
    ids=["DynamicStepDriver", "DynamicEpisodeDriver", "TFDriver"],
)
def test_graph_drivers_fill_buffers_and_metrics(policy, expected_return, make_driver):
    env = TFPyEnvironment(py_environment())
    buffer = TFUniformReplayBuffer(policy.collect_data_spec, env.batch_size, 20)
    returns = tf_metrics.AverageReturnMetric()
    driver = make_driver(env, policy, [buffer.add_batch, returns])
    tf.function(driver.run, autograph=False)(env.reset(), policy.get_initial_state(1))
    assert returns.result().numpy() == expected_return

    targets = buffer.gather_all().policy_info["directive_1"][0].numpy()
    changes = np.flatnonzero(np.diff(targets[:10], axis=0).any(axis=1)) + 1
    assert changes.tolist() == [3, 6, 9]  # the limit, the next episode, and its limit


def test_py_driver(policy, expected_return):
    env, py_policy = py_environment(), PyTFEagerPolicy(policy)
    buffer = PyUniformReplayBuffer(py_policy.trajectory_spec, capacity=20)
    returns = py_metrics.AverageReturnMetric()
    observers = [returns, lambda step: buffer.add_batch(tf.nest.map_structure(_batch, step))]
    PyDriver(env, py_policy, observers, max_episodes=EPISODES).run(env.reset())
    assert returns.result() == expected_return
    assert buffer.size == EPISODES * (LENGTH + 1)


def _batch(array):
    return np.asarray(array)[None]


@pytest.mark.parametrize("source", ["graph", "version"])
def test_policy_saver(source, expected_return, tmp_path, request):
    PolicySaver(to_tf_policy(request.getfixturevalue(source))).save(str(tmp_path))
    saved, env, total = tf.saved_model.load(str(tmp_path)), TFPyEnvironment(py_environment()), 0.0
    time_step, state = env.reset(), saved.get_initial_state(1)
    for _ in range(EPISODES * (LENGTH + 1)):
        action, state, _ = saved.action(time_step, state)
        time_step = env.step(action)
        total += time_step.reward.numpy()[0]
    assert total / EPISODES == expected_return


def test_a_live_policy_follows_the_graphs_weights(graph, policy):
    time_step, weights = TFPyEnvironment(py_environment()).reset(), graph.get_weights()
    before = policy.distribution(time_step, policy.get_initial_state(1)).action.mode()
    for variable in policy.variables():
        variable.assign(tf.ones_like(variable))
    after = policy.action(time_step).action
    graph.set_weights(weights)
    assert not np.allclose(before, after)
    np.testing.assert_array_equal(policy.action(time_step).action, before)


def test_a_wrong_source_is_explained(tmp_path):
    with pytest.raises(UsageError, match="after create_graph"):
        to_tf_policy(object())
    with pytest.raises(UsageError, match="holds no exported policy"):
        to_tf_policy(tmp_path)
