"""Recorded episodes as each level's experience, beside that of online training."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tests.datasets.files import D4RL, Line, saved, walks
from tests.hierarchy.test_learning import Corridor
from tf_hrl.agents import Recurrence
from tf_hrl.core.errors import UsageError
from tf_hrl.filters import BoxDiscretization
from tf_hrl.graph import DatasetParameters
from tf_hrl.hierarchy import (
    GoalList,
    GoalSpace,
    HindsightGoals,
    LearnedGoalSpace,
    OffPolicyCorrection,
    SampledGoals,
    Skills,
)
from tf_hrl.memory.memory import Position

GOALS = GoalSpace(low=-4, high=4, relative=True)


def recorded(graph, index=0):
    """All that one level holds of the dataset."""
    memory = graph.collector.trainers[f"level_{index}"].replay.recorded
    places = [(row, n) for row, size in enumerate(memory.sizes().numpy()) for n in range(size)]
    return memory.read(Position(*tf.constant(np.transpose(places))))


def build(levels, path, limits=2, env=Line, **options):
    options = {"pretraining_updates": 0} | options
    return toys.build(levels, env, limits, dataset=DatasetParameters(str(path), **options))


def listed(*columns):
    return np.column_stack(columns).tolist()


def test_a_manager_gets_its_actions_by_hindsight_and_its_worker_those_goals(tmp_path):
    manager = toys.level("td3", relabellers=[OffPolicyCorrection()])
    graph = build([manager, toys.level("td3", in_action_space=GOALS)], saved(tmp_path))
    top, bottom = recorded(graph), recorded(graph, 1)
    starts, ends = top.observation["observation"], top.next_observation["observation"]
    assert listed(starts, graph.levels[0].output(top.action), top.reward, ends, top.terminal) == [
        [0, 1.5, 1 + 2, 1.5, False],
        [1.5, 0.5, 3, 2, False],
        [10, -1, 4, 9, True],
    ]
    assert top.below.segment.action[0, :, 0].numpy().tolist() == [1, 0.5]
    assert listed(bottom.achieved, bottom.action, bottom.target, bottom.starts_run) == [
        [0, 1, 1.5, True],
        [1, 0.5, 1.5, False],
        [1.5, 0.5, 2, True],
        [10, -1, 9, True],
    ]


def test_three_levels_and_a_list_of_goals(tmp_path):
    goals = GoalList([[-5], [2], [9]], stop_at_goal=False)
    levels = [toys.level("dqn"), *(toys.level("td3", in_action_space=x) for x in (goals, GOALS))]
    graph = build(levels, saved(tmp_path), limits=[1, 2, 2])
    assert recorded(graph).action.numpy().tolist() == [1, 2]
    assert listed(recorded(graph, 1).target, recorded(graph, 1).action) == [
        [2, 1.5 / 4],
        [2, 0.5 / 4],
        [9, -1 / 4],
    ]


@pytest.mark.parametrize(("share", "count"), [(0.25, 2), (0.5, 4), (1.0, 8)])
def test_the_share_of_each_batch_is_recorded(tmp_path, share, count):
    agent = partial(toys.Scripted, batch_size=8)
    path = saved(tmp_path, rewards=[7.0] * 4)
    graph = build([toys.level(agent)], path, share=share)
    graph.train_and_act(3)
    batches = graph.levels[0].agent.batches
    assert [int((batch.reward == 7).sum()) for batch in batches] == [count] * 3
    assert not any("recorded" in name for name in graph.get_state())


def test_pretraining_comes_once_when_heatup_ends(tmp_path):
    graph = build([toys.level(toys.Scripted)], saved(tmp_path), pretraining_updates=5)
    graph.heatup(2)
    assert not graph.levels[0].agent.batches
    graph.train_and_act(2)
    assert len(graph.levels[0].agent.batches) == 5 + 2


def test_estimated_bounds_cover_the_demonstrated_turns(tmp_path):
    jumps = {key: np.multiply(D4RL[key], 10) for key in ("observations", "next_observations")}
    levels = [toys.level("td3"), toys.level("td3", in_action_space=GoalSpace(relative=True))]
    found = build(levels, saved(tmp_path, **jumps)).estimates["level_1"]
    assert (found["low"], found["high"]) == ([-15], [15])


def test_hindsight_goals_stay_within_a_recorded_turn(tmp_path):
    worker = toys.level(
        partial(toys.Scripted, batch_size=64),
        in_action_space=GOALS,
        relabellers=[HindsightGoals(share=1)],
    )
    graph = build([toys.level("td3"), worker], saved(tmp_path))
    graph.train_and_act(1)
    seen = graph.levels[1].agent.batches[0].observation.vector[:32]
    assert {(x, x + 4 * gap) for x, gap in seen.tolist()} == {
        (0, 1),
        (0, 1.5),
        (1, 1.5),
        (1.5, 2),
        (10, 9),
    }


@pytest.mark.parametrize(
    "level",
    [
        toys.level("bootstrapped", output_filter=[BoxDiscretization()], n_step=2),
        toys.level(
            partial(toys.SMALL_AGENTS["sac"], recurrence=Recurrence(size=2, sequence_length=2))
        ),
    ],
)
def test_any_off_policy_agent_learns_from_them(tmp_path, level):
    graph = build([level], saved(tmp_path))
    before = graph.get_weights()
    graph.train_and_act(2)
    assert any("weights" in name for name in toys.changed(before, graph.get_weights()))


def test_what_the_goal_does_not_explain_survives_relabelling(tmp_path):
    # The first step is still at the goal, and the second falls off a cliff.
    places, goals = np.float32([[0], [1], [2]]), np.float32([[0], [0]])
    arrays = {
        "actions": [[1.0], [1]],
        "rewards": [0.0, -101],
        "terminals": [0, 1],
        "timeouts": [0, 0],
    }
    for side, seen in (("observations", places[:2]), ("next_observations", places[1:])):
        arrays |= {f"{side}/{key}": seen for key in ("observation", "achieved_goal")}
        arrays[f"{side}/desired_goal"] = goals
    level = toys.level("td3", relabellers=[HindsightGoals()])
    graph = build([level], saved(tmp_path, arrays), env=Corridor)
    rows = recorded(graph)
    relabelled = graph.levels[0].with_target(rows, rows.next_achieved, tf.constant([True, True]))
    scored = graph.collector.trainers["level_0"].score(relabelled, rows)
    assert listed(scored.reward, scored.terminal) == [[0, False], [-100, True]]


def test_a_new_encoder_learns_from_the_dataset_before_it_names_the_directives(tmp_path):
    worker = toys.level("td3", in_action_space=LearnedGoalSpace(1, hidden_sizes=[8]))
    path = saved(tmp_path, walks(4, 4), rewards=[0.0] * 16, timeouts=[0] * 16)
    rows = recorded(build([toys.level("td3"), worker], path))
    moves = (rows.next_observation["observation"] - rows.observation["observation"])[:, 0]
    assert abs(np.corrcoef(moves, rows.action[:, 0])[0, 1]) > 0.9


def test_what_cannot_use_a_dataset_is_refused(tmp_path):
    with pytest.raises(UsageError, match="no level learns off-policy"):
        build([toys.level("ppo")], saved(tmp_path))
    skills = toys.level(None, in_action_space=Skills([lambda x: x * 0]))
    with pytest.raises(UsageError, match="level_1: A recorded turn does not show which directive"):
        build([toys.level("dqn"), skills], saved(tmp_path))
    with pytest.raises(UsageError, match="level_0: TD3Agent learns from the task's reward"):
        build([toys.level("td3")], saved(tmp_path, walks()))


class Tolerant(gymnasium.Env):
    """A goal is met within the tolerance that the step's info gives."""

    action_space = Line.action_space
    observation_space = gymnasium.spaces.Dict(
        dict.fromkeys(["observation", "achieved_goal", "desired_goal"], Line.observation_space)
    )

    def reset(self, *, seed=None, options=None):
        return {key: np.zeros(1, np.float32) for key in self.observation_space}, {}

    def step(self, action):
        return self.reset()[0], 1.0, False, False, {"tolerance": 1.0}

    def compute_reward(self, achieved, desired, info):
        return float(abs(achieved - desired)[0] < info["tolerance"])


def test_compute_reward_gets_the_recorded_info_or_the_dataset_is_refused(tmp_path):
    arrays = {"actions": [[0.0]] * 2, "rewards": [0.0, 0], "timeouts": [0, 1]}
    for side in ("observations", "next_observations"):
        arrays |= {f"{side}/{key}": [[0.0]] * 2 for key in ("observation", "achieved_goal")}
        arrays[f"{side}/desired_goal"] = [[9.0]] * 2
    level = toys.level("td3", relabellers=[HindsightGoals()])
    with pytest.raises(UsageError, match="compute_reward reads its info, but dataset .* has none"):
        build([level], saved(tmp_path, arrays), env=Tolerant)
    graph = build([level], saved(tmp_path, arrays | {"infos/tolerance": [1.0, 3]}), env=Tolerant)
    rows = recorded(graph)
    relabelled = graph.levels[0].with_target(rows, tf.fill([2, 1], 2.0), tf.constant([True, True]))
    scored = graph.collector.trainers["level_0"].score(relabelled, rows)
    assert scored.reward.numpy().tolist() == [0, 1]


def test_steps_in_no_order_serve_a_flat_agent_and_no_hierarchy(tmp_path):
    places = np.random.default_rng(0).integers(3, size=(2, 20, 1)).astype(float)
    arrays = dict(zip(("observations", "next_observations"), places, strict=True))
    path = saved(tmp_path, arrays, actions=places[0] * 0, rewards=[0] * 20, timeouts=[0] * 20)
    assert len(recorded(build([toys.level("td3")], path)).reward) == 20
    with pytest.raises(UsageError, match="their order cannot be found again"):
        build([toys.level("td3"), toys.level("td3", in_action_space=GOALS)], path)


@pytest.mark.parametrize(("last_reward", "is_lost"), [(4, False), (3, True)])
def test_only_a_termination_that_is_no_success_ends_short_of_other_goals(
    tmp_path, last_reward, is_lost
):
    goals = SampledGoals()
    worker = toys.level("td3", in_action_space=GOALS, relabellers=[goals])
    graph = build([toys.level("td3"), worker], saved(tmp_path, rewards=[1.0, 2, 3, last_reward]))
    rows, level = recorded(graph, 1), graph.levels[1]
    assert rows.terminal.numpy().tolist() == [False, False, False, is_lost]
    level.agent.discount = 0.9
    for goal, cost in ((0.0, 10 if is_lost else 1), (9.0, 1), (10.0, 0)):
        scored = level.relabellers[0].rescore(rows._replace(target=0 * rows.target + goal), rows, 0)
        assert scored.reward[-1].numpy() == pytest.approx(-cost)
        assert scored.terminal[-1].numpy() == (is_lost or not cost)


def test_a_success_without_its_result_is_not_paid_again_under_another_goal(tmp_path):
    places = np.float32([[0], [1]])
    arrays = {
        "actions": [[1.0], [1]],
        "rewards": [-1.0, 0],
        "terminals": [0, 1],
        "timeouts": [0, 0],
    }
    arrays |= {f"observations/{key}": places for key in ("observation", "achieved_goal")}
    arrays["observations/desired_goal"] = np.float32([[3], [3]])
    graph = build(
        [toys.level("td3", relabellers=[HindsightGoals()])], saved(tmp_path, arrays), env=Corridor
    )
    rows = recorded(graph)
    relabelled = graph.levels[0].with_target(rows, rows.target - 9, tf.constant([True, True]))
    scored = graph.collector.trainers["level_0"].score(relabelled, rows)
    assert listed(scored.reward, scored.terminal) == [[-1, False], [-1, False]]


def test_with_a_dataset_the_actions_keep_their_whole_range(tmp_path, monkeypatch):
    monkeypatch.setattr("tf_hrl.graph.building.safe_strength", lambda *_: 0.25)
    level = toys.level("td3", strength="auto")
    assert toys.build([level], Line).levels[0].parameters.strength == 0.25
    assert recorded(build([level], saved(tmp_path))).action[:, 0].numpy().tolist() == [
        1,
        0.5,
        0.5,
        -1,
    ]
