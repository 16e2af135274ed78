from functools import partial

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces
from tf_agents.policies import PolicySaver, TFPolicy
from tf_agents.policies.random_tf_policy import RandomTFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import PolicyStep, time_step_spec

from tests import toys
from tests.serving import hierarchies
from tests.serving.hierarchies import PLANE, Drift, PlainDrift, Screen, level
from tests.tfagents.tasks import Corridor
from tf_hrl.agents import DQNAgent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.spaces import split
from tf_hrl.graph import AgentParameters
from tf_hrl.hierarchy import GoalSpace, Skills
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import export_policy
from tf_hrl.tfagents import PolicySkill, policy_level, to_gymnasium
from tf_hrl.tfagents.specs import spec_of

GOALS = GoalSpace(low=[-4, 0], high=[2, 8])
POSITION = np.float32([1, 2])


def specs(observation_space, action_space):
    return time_step_spec(tensor_spec.from_spec(spec_of(observation_space))), spec_of(action_space)


class Formula(TFPolicy):
    def __init__(self, formula, observation_space, action_space=Drift.action_space):
        super().__init__(*specs(observation_space, action_space))
        self._formula = formula

    def _action(self, time_step, policy_state, seed):
        return PolicyStep(self._formula(time_step.observation))


class Ramp(TFPolicy):
    """Counts its steps in its state, and plays a tenth of the count."""

    def __init__(self):
        state_spec = {"count": tf.TensorSpec((), tf.int32)}
        super().__init__(*specs(PLANE, Drift.action_space), state_spec)
        self._gain = tf.Variable(0.1)

    def _action(self, time_step, policy_state, seed):
        count = policy_state["count"] + 1
        action = self._gain * tf.cast(count, tf.float32)[:, None] * [1.0, 1.0]
        return PolicyStep(action, {"count": count})


class MostlyRight(TFPolicy):
    """For a corridor. Its mode always goes right, and its samples often do not."""

    def _distribution(self, time_step, policy_state):
        logits = tf.zeros_like(time_step.reward)[:, None] + [0.0, 0.1]
        return PolicyStep(tfp.distributions.FiniteDiscrete([1, 2], logits))


def first_step(graph, observation):
    inputs = split(graph.policy.observation_space, observation)
    inputs = {name: tf.constant(np.asarray(value)[None]) for name, value in inputs.items()}
    outputs = graph.policy.step(inputs, tf.constant([True]), tf.zeros([1, graph.policy.state_size]))
    return {name: value.numpy()[0] for name, value in outputs.items()}


@pytest.mark.parametrize("is_saved", [False, True], ids=["live", "saved"])
def test_a_skill_keeps_its_state_for_one_run_and_is_exported(is_saved, tmp_path):
    policy = Ramp()
    if is_saved:
        PolicySaver(policy).save(str(tmp_path / "saved"))
    skills = Skills([PolicySkill(tmp_path / "saved" if is_saved else policy)])
    graph = hierarchies.build(
        PlainDrift, [level(DQNAgent), AgentParameters(in_action_space=skills)]
    )
    exported = load_policy(export_policy(graph.policy, tmp_path / "policy"))
    actions = [exported.act(POSITION, step == 0)[0] for step in range(5)]
    assert actions == pytest.approx([0.1, 0.2, 0.3, 0.1, 0.2])


@pytest.mark.parametrize(
    "worker",
    [
        Formula(lambda x: (x["desired_goal"] - x["observation"]) / 20, Drift.observation_space),
        Formula(lambda x: (x[:, 4:] - x[:, 2:4]) / 20, spaces.Box(-10, 10, (6,))),
    ],
    ids=["dict", "vector"],
)
def test_frozen_levels_pass_goals_and_actions_in_real_units(worker):
    manager = Formula(lambda x: x["desired_goal"], Drift.observation_space, PLANE)
    graph = hierarchies.build(Drift, [policy_level(manager), policy_level(worker, GOALS)])
    observation = {"observation": POSITION, "achieved_goal": -POSITION}
    outputs = first_step(graph, observation | {"desired_goal": np.float32([-9, 7])})
    assert outputs["directive_1"].tolist() == [-4, 7]
    assert outputs["action"] == pytest.approx([-5 / 20, 5 / 20])


def test_a_frozen_level_reads_images_and_categories():
    def formula(x):
        return x["room"] + tf.cast(x["Front Camera"][:, 0, 0, 0], tf.int64)

    policy = Formula(formula, Screen.observation_space, Screen.action_space)
    graph = hierarchies.build(Screen, [policy_level(policy)])
    observation = {"room": 2, "Front Camera": np.ones((24, 24, 3), np.uint8)}
    assert first_step(graph, observation)["action"] == 3


def test_a_manager_trains_over_a_tf_agents_skill_in_a_tf_agents_environment():
    corridor = Corridor()
    right = PolicySkill(MostlyRight(corridor.time_step_spec(), corridor.action_spec()))
    graph = hierarchies.build(
        partial(to_gymnasium, Corridor),
        [level(DQNAgent), AgentParameters(in_action_space=Skills([right]))],
    )
    before = graph.get_weights()
    graph.train_and_act(300)
    assert any(not np.array_equal(x, before[name]) for name, x in graph.get_weights().items())
    figures = graph.collector.figures()
    assert (figures["return_mean"], figures["success_rate"]) == (1, 1)


def skill_in_drift(policy):
    PolicySkill(policy).build(PLANE, Drift.action_space)


def level_in_drift(policy):
    hierarchies.build(PlainDrift, [policy_level(policy)])


IDENTITY = Formula(lambda x: x, PLANE)
NARROW = Formula(lambda x: x * [1.0, 1.0], spaces.Box(0, 1, (1,)))
DISCRETE = Formula(lambda x: tf.argmax(x, 1), PLANE, spaces.Discrete(2))


@pytest.mark.parametrize(
    ("use", "policy", "message"),
    [
        (PolicySkill, RandomTFPolicy(*specs(PLANE, PLANE)), "acts at random"),
        (PolicySkill, "nowhere", "a folder that PolicySaver wrote"),
        (PolicySkill, len, "must be a TFPolicy"),
        (skill_in_drift, NARROW, "reads observation of shape"),
        (skill_in_drift, DISCRETE, "acts in Discrete"),
        (level_in_drift, NARROW, "level_0: .* reads 1 values"),
        (level_in_drift, DISCRETE, "takes 2 continuous values"),
        (policy_level, Ramp(), "without state"),
        (partial(policy_level, in_action_space=GoalSpace()), IDENTITY, "`low` and `high`"),
    ],
)
def test_a_policy_that_does_not_fit_is_explained(use, policy, message):
    with pytest.raises(UsageError, match=message):
        use(policy)


def test_a_frozen_level_is_never_given_centred_observations():
    with pytest.raises(UsageError, match="would read observation less its origin"):
        toys.build([policy_level(IDENTITY)], PlainDrift, origins={"observation": [5e6, 0.0]})
