"""Masks, integer actions, odd keys and left-out entries, across the bridge."""

from contextlib import closing

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.environments import PyEnvironment, validate_py_environment
from tf_agents.metrics import py_metrics
from tf_agents.policies import TFPolicy
from tf_agents.policies.py_tf_eager_policy import PyTFEagerPolicy
from tf_agents.specs import ArraySpec, BoundedArraySpec, tensor_spec
from tf_agents.trajectories import PolicyStep, restart, time_step_spec

from tests.serving import hierarchies
from tests.serving.test_spaces import STEPS, Dial, Doors
from tf_hrl.agents import DQNAgent, TD3Agent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import left_out
from tf_hrl.graph import AgentParameters
from tf_hrl.hierarchy import Skills
from tf_hrl.serving.export import export_policy
from tf_hrl.tfagents import PolicySkill, to_gymnasium, to_py_environment, to_tf_policy


def mean_return(env, policy):
    assert tensor_spec.to_nest_array_spec(policy.action_spec) == env.action_spec()
    returns, policy = py_metrics.AverageReturnMetric(), PyTFEagerPolicy(policy)
    PyDriver(env, policy, [returns], max_episodes=2).run(env.reset())
    return returns.result()


@pytest.mark.parametrize("source", ["info", "entry"])
def test_a_hierarchy_obeys_the_mask_under_a_driver(source, tmp_path):
    graph = hierarchies.build(Doors, [hierarchies.level(DQNAgent)], kwargs={"source": source})
    env = to_py_environment(Doors(source), seed=0, observe_mask=True)
    validate_py_environment(env, episodes=1)
    policy = graph if source == "entry" else export_policy(graph.policy, tmp_path / "run[1]")
    assert mean_return(env, to_tf_policy(policy)) == STEPS


def test_a_mask_is_observed_only_on_request():
    assert "action_mask" not in to_py_environment(Doors()).observation_spec()
    with pytest.raises(UsageError, match="the environment gives none"):
        to_py_environment(Doors("nowhere"), observe_mask=True)


class FirstAllowed(TFPolicy):
    def _action(self, time_step, policy_state, seed):
        first, second = tf.split(tf.cast(time_step.observation["action_mask"], tf.int32), [3, 2], 1)
        return PolicyStep(tf.stack([tf.argmax(first, 1) + 1, tf.argmax(second, 1)], 1))


def test_a_skill_gets_the_mask_and_the_entries_that_it_names():
    env = to_py_environment(Doors(), seed=0, observe_mask=True)
    observed = env.observation_spec()
    observed = observed | {"observation": {"湿度": observed["observation"]["湿度"]}}
    policy = FirstAllowed(time_step_spec(tensor_spec.from_spec(observed)), env.action_spec())
    skills = AgentParameters(in_action_space=Skills([PolicySkill(policy)] * 2))
    graph = hierarchies.build(Doors, [hierarchies.level(DQNAgent), skills])
    assert mean_return(env, to_tf_policy(graph)) == STEPS


def test_integer_actions_stay_integers():
    with closing(hierarchies.build(Dial, [hierarchies.level(TD3Agent)], num_envs=1)) as graph:
        policy = to_tf_policy(graph)
    with closing(to_py_environment(Dial(), seed=0)) as env:
        assert env.action_spec() == BoundedArraySpec([2], np.int64, -2, 5)
        assert mean_return(env, policy) < 0
    PolicySkill(policy).build(Dial.observation_space, Dial.action_space)
    with pytest.raises(UsageError, match="must act in"):
        PolicySkill(policy).build(Dial.observation_space, spaces.Box(0, 7, (2,), np.int32))


class Talking(PyEnvironment):
    def observation_spec(self):
        return {"place": ArraySpec([1], np.float32), "mission": ArraySpec([], object)}

    def action_spec(self):
        return BoundedArraySpec([], np.int64, 0, 1)

    def _reset(self):
        return restart({"place": np.zeros(1, np.float32), "mission": np.array(b"go", object)})

    _step = _reset


def test_text_from_tf_agents_is_left_out_like_any_other():
    env = to_gymnasium(Talking())
    assert left_out(env.observation_space) == {"mission": "Text"}
    assert env.reset()[0]["mission"] == "go"
