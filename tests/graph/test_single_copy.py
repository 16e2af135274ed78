"""An environment that can exist only once is trained on and evaluated in turn."""

from contextlib import closing

import pytest

from tests import toys
from tests.envs.simulators import Exclusive, Wheel
from tf_hrl.graph import EnvironmentEpisodes, ScheduleParameters
from tf_hrl.hierarchy import GoalSpace

SCHEDULE = ScheduleParameters(0, 12, 2, EnvironmentEpisodes(2))


@pytest.mark.parametrize("eager", [True, False])
def test_evaluation_waits_for_the_end_of_the_training_episode(tmp_path, eager, caplog):
    options = {"kwargs": {"lock": tmp_path / "lock"}, "max_frames": 9, "eager": eager}
    with closing(toys.build([toys.level("dqn")], Exclusive, schedule=SCHEDULE, **options)) as graph:
        graph.improve([lines := toys.Lines()])
        evaluations = [(x["env_steps"], x["return_mean"]) for x in lines if x["phase"] == "eval"]
        assert evaluations == [(3, 3), (6, 3), (9, 3), (12, 3)]
        assert toys.stored(graph).terminal.numpy().tolist() == [False, False, True] * 4
        assert "FileExistsError" in caplog.text
    assert not (tmp_path / "lock").exists()


def test_an_episode_that_evaluation_breaks_into_is_not_joined_to_the_next():
    options = {"single_copy": True, "max_eval_frames": 5}
    graph = toys.build(toys.scripted_levels([]), toys.GymCounter, schedule=SCHEDULE, **options)
    graph.improve(max_steps=4)
    stored = toys.stored(graph)
    assert stored.next_observation["observation"][:, 0].numpy().tolist() == [1, 2, 1, 2]
    assert stored.starts_run.numpy().tolist() == [True, False, True, False]


def test_goal_bounds_are_estimated_on_the_one_copy_with_allowed_actions():
    levels = [toys.level("td3"), toys.level("dqn", in_action_space=GoalSpace(relative=True))]
    graph = toys.build(levels, Wheel, limits=2, single_copy=True)
    assert [graph.estimates["level_1"][end] for end in ("low", "high")] == [[-3], [3]]
