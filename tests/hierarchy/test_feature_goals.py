import json
from contextlib import closing

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

from tests import toys
from tests.commands import command
from tf_hrl.agents import AgentSpaces, DQNAgent, MultiGoalDQNAgent, Recurrence
from tf_hrl.agents.multi_goal_dqn import GoalOutcomes
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.tensors import spec
from tf_hrl.core.transitions import FeatureEntry, Features, Transition
from tf_hrl.envs.factory import as_batch
from tf_hrl.envs.tasks.key_door import KeyDoor
from tf_hrl.graph import AgentParameters
from tf_hrl.hierarchy import AllGoals, FeatureGoals, LevelManager, estimates
from tf_hrl.hierarchy.directives import Evidence, Steps
from tf_hrl.memory.memory import Experience
from tf_hrl.runs.loading import load_settings

X, KEY = ("observation", 0), ("observation", 2)


def chosen(space, seen, **options):
    env = toys.Noise(space, spaces.Discrete(2))
    seen = tf.nest.map_structure(tf.constant, seen)
    with closing(as_batch(env)) as batch:
        evidence = Evidence(lambda: [Steps(seen, seen, None, None)], list, None, 0, 3)
        found = FeatureGoals(**options).fitted(batch).estimate(evidence)
        return FeatureGoals(**options, **found).fitted(batch)


def test_declared_values_are_goals_even_if_unseen_and_the_rarest_are_kept():
    space, seen = spaces.MultiDiscrete([3, 2], start=[5, 0]), np.array([[5, 0], [5, 0], [6, 0]])
    names = [f"observation[0] = {x}" for x in (5, 6, 7)] + ["observation[1] = 1"]
    assert chosen(space, seen).names() == [*names, "the task's reward"]
    assert chosen(space, seen, max_goals=3, task_goal=False).names() == names[1:]


def test_codes_give_the_values_seen_and_floats_give_intervals_and_pictures_nothing():
    picture = spaces.Box(0, 255, (16, 16), np.uint8)
    space = spaces.Dict(
        codes=spaces.Box(0, 255, (2,), np.uint8), speed=spaces.Box(-4, 4, ()), view=picture
    )
    seen = {
        "codes": np.float32([[1, 3], [9, 4], [9, 4], [1, 3]]),  # the second repeats the first
        "speed": np.float32([0.5, 0.5, 0.5, 1.5]),
        "view": np.arange(4 * 256).reshape(4, 16, 16).astype(np.uint8),
    }
    goals = chosen(space, seen, task_goal=False)
    assert goals.summary() == ("goals", "2 for codes[0], 8 for speed")
    assert goals.names()[1:4] == ["codes[0] = 9", "speed <= -3", "speed from -3 to -2"]
    met = goals.achieved(tf.nest.map_structure(tf.constant, seen | {"speed": np.float32([9] * 4)}))
    assert np.flatnonzero(met[1]).tolist() == [1, 9]
    with pytest.raises(UsageError, match="no goals of an image's pixels"):
        chosen(picture, seen["view"])


@pytest.mark.parametrize(
    "goal", [(*X, 2, 1), ("x", 0, 1, 1), ("observation", 3, 1, 1), (*X, "a", 1), 4]
)
def test_a_bad_goal_is_explained(goal):
    with pytest.raises(UsageError, match="'observation' has 3"):
        FeatureGoals([goal]).fitted(as_batch(KeyDoor()))


def test_a_transition_is_scored_under_every_goal():
    goals = FeatureGoals([(*X, 1, 1), (*KEY, 1, None)])
    worker = AgentParameters(MultiGoalDQNAgent, in_action_space=goals, relabellers=[AllGoals()])
    level = LevelManager(worker, KeyDoor())
    after = level.in_action_space.achieved(tf.constant([[1, 0, 0], [2, 0, 1], [2, 0, 0]]))
    paid, ended = tf.constant([0.0, -0.5, 7.0]), tf.constant([False, False, True])
    stored = Experience({}, (), paid, {}, ended, (), (), tf.zeros([3, 3]), after)
    reward, terminal = level.relabellers[0].rescore(stored, stored, Rng(0)).annotations
    assert reward.numpy().tolist() == [[1, 0, 0], [0, 1, -0.5], [0, 0, 1]]
    assert terminal.numpy().tolist() == [[1, 0, 0], [0, 1, 0], [1, 1, 1]]


def test_experience_under_one_goal_teaches_the_values_of_all():
    """Three cells in a row, with actions left and right. The goals are the two ends."""
    entries = FeatureEntry("cell", (3,)), FeatureEntry("directive", (2,), is_directive=True)
    offered = AgentSpaces(Features(spec(5)), spaces.Discrete(2), entries=entries)
    settings = {"discount": 0.5, "learning_rate": 0.02, "target_update_period": 10}
    agent = MultiGoalDQNAgent(offered, hidden_sizes=[], **settings)

    def features(cells, goal):
        return Features(tf.concat([tf.one_hot(cells, 3), tf.one_hot([goal] * len(cells), 2)], 1))

    after = np.array([0, 1, 0, 2, 1, 2])
    reached = tf.constant(after[:, None] == [0, 2])
    outcomes = GoalOutcomes(tf.cast(reached, tf.float32), reached)
    actions = tf.constant([0, 1] * 3, tf.int64)
    batch = Transition(
        features([0, 0, 1, 1, 2, 2], 0),
        actions,
        (),
        features(after, 0),
        (),
        outcomes,
        tf.fill([6], 0.5),
    )
    learn = tf.function(lambda: agent.learn_from_batch(batch, Rng(0)))
    for _ in range(400):
        learn()
    to_the_right = agent.q_values(features([0, 1, 2], 1))[0]
    np.testing.assert_allclose(to_the_right, [[0.25, 0.5], [0.25, 1], [0.5, 1]], atol=0.02)
    assert [int(agent.act(features([1], goal), None)[0]) for goal in (0, 1)] == [0, 1]
    with pytest.raises(UsageError, match=r"Add @AllGoals\(\)"):
        agent.targets(batch._replace(annotations=()))
    with pytest.raises(UsageError, match="needs FeatureGoals or a GoalList"):
        LevelManager(AgentParameters(MultiGoalDQNAgent), KeyDoor())
    with pytest.raises(UsageError, match="cannot be recurrent"):
        MultiGoalDQNAgent(offered, recurrence=Recurrence())
    with pytest.raises(UsageError, match="AllGoals needs a list of goals"):
        LevelManager(AgentParameters(DQNAgent, relabellers=[AllGoals()]), KeyDoor())


def test_the_preset_prints_stores_and_reports_its_goals(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(estimates, "_RANDOM_STEPS", 80)
    monkeypatch.setattr(estimates, "_HELD_STEPS", 8)
    bindings = [
        "EnvironmentParameters.kwargs = {'layout': ['KRDG']}",
        "ScheduleParameters.heatup_steps = 2",
        "EnvironmentEpisodes.num_steps = 1",
    ]
    flags = [x for binding in bindings for x in ("--gin_param", binding)]
    flags += ["--gin_file", "hdqn", "--num_envs", 1, "--max_steps", 12, "--eager"]
    assert command("train", "--root_dir", tmp_path, *flags) == 0
    summary = "4 for observation[0], 2 for observation[2], 1 for the task's reward."
    assert f"Estimated the goals of level_1: {summary}" in capsys.readouterr().out
    stored = load_settings(tmp_path).graph_manager.agents_params[1].in_action_space
    assert [goal[:3] for goal in stored.goals][:4] == [(*X, x) for x in (-1, 0, 1, 2)]
    paths = json.loads((tmp_path / "report/paths.json").read_text())
    assert paths["goals"]["level_1"]["names"][0] == "observation[0] = -1"
    assert paths["episodes"][0]["positions"][0] == [0, 0]
    assert (tmp_path / "report/goals.png").exists()
