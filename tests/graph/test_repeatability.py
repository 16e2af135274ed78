"""The same seed gives the same run, however it is executed, watched or interrupted."""

import itertools
import random

import numpy as np
import pytest

from tests import toys
from tf_hrl.filters import ObservationNormalization
from tf_hrl.graph import EnvironmentEpisodes, ScheduleParameters
from tf_hrl.hierarchy import GoalSpace, OffPolicyCorrection
from tf_hrl.xla.callbacks import XlaCallback


def hiro(env="tf_hrl/PointMaze-v0", **options):
    inputs = [ObservationNormalization()]
    goals = GoalSpace([0, 1], -1, 1, relative=True)
    levels = [
        toys.level("td3", input_filter=inputs, relabellers=[OffPolicyCorrection(2)]),
        toys.level("td3", input_filter=inputs, in_action_space=goals, updates_per_step=0.5),
    ]
    return toys.build(levels, env, [1, 2], num_envs=2, max_frames=5, **options)


@pytest.fixture(scope="module")
def compiled():
    graph = hiro(eager=False)
    return graph, graph.get_state()


@pytest.fixture
def graph(compiled):
    graph, start = compiled
    graph.set_state(start)
    graph.heatup(4)
    return graph


def test_eager_execution_gives_what_the_compiled_loop_does(graph):
    eager = hiro()
    eager.heatup(4)
    for each in (eager, graph):
        each.train_and_act(8)
    found = graph.get_state()
    assert found["training/trainers/level_0/updates"] == 6
    for name, values in eager.get_state().items():
        np.testing.assert_allclose(found[name], values, rtol=1e-3, atol=1e-4, err_msg=name)


def test_neither_evaluation_nor_a_periods_end_changes_training(graph):
    start = graph.get_state()
    graph.train_and_act(200)
    undisturbed = graph.get_state()

    graph.set_state(start)
    lines = []
    while graph.env_steps < undisturbed["training/batched_steps"] * 2:
        graph.train_and_act(1)
        before = graph.get_state()
        lines += [graph.evaluate(EnvironmentEpisodes(3)) for _ in range(2)]
        assert not toys.changed(before, graph.get_state())
    assert not toys.changed(undisturbed, graph.get_state())
    assert lines[-1] == lines[-2] != lines[0]
    assert graph.collector.loop.program.experimental_get_tracing_count() == 1


def test_seeds_decide_the_weights():
    first, again, other = (hiro(seed=seed).get_weights() for seed in (0, 0, 1))
    assert not toys.changed(first, again)
    assert "level_1/agent/actor/weights" in toys.changed(first, other)


@pytest.mark.parametrize("through_xla", [True, False])
def test_overlap_changes_no_result_and_resumes_exactly(through_xla, monkeypatch):
    def build(overlap):
        options = {"eager": False, "overlap": overlap, "num_envs": 2, "max_frames": 30}
        schedule = ScheduleParameters(8, 400, 200, 0)
        return toys.build([toys.level("td3")], "Pendulum-v1", schedule=schedule, **options)

    assert XlaCallback.is_available()  # which registers its handler
    monkeypatch.setattr(XlaCallback, "is_available", lambda: through_xla)
    graph, plain = build(overlap=True), build(overlap=False)
    start = graph.get_state()
    graph.improve()
    plain.improve()
    end = graph.get_state()
    assert end["training/trainers/level_0/updates"] == 400
    assert not toys.changed(end, plain.get_state())
    plain.close()

    graph.set_state(start)
    graph.improve(max_steps=150)
    middle = graph.get_state()
    graph.improve(max_steps=170)
    graph.set_state(middle)
    graph.improve()
    assert not toys.changed(end, graph.get_state())
    graph.close()


class Drifting(toys.GymCounter):
    """Never starts in the same state twice."""

    def __init__(self, starts):
        super().__init__()
        self.starts = starts

    def reset(self, *, seed=None, options=None):
        self.state = np.float32([0, next(self.starts)])
        return self.state, {}


def test_only_the_episodes_that_cannot_be_replayed_restart(caplog):
    envs = iter([toys.GymCounter(), Drifting(itertools.count())])
    graph = toys.build(toys.scripted_levels([100]), lambda: next(envs), [1, 3], num_envs=2)
    graph.improve(max_steps=4)
    graph.set_state(graph.get_state())
    assert "Restarted the episodes of 1 of 2 environments" in caplog.text
    graph.improve(max_steps=10)
    assert [toys.transitions(graph, 0, row) for row in (0, 1)] == [[[0, 100, 6, 3, False]]] * 2
    starts = [[entry[0] for entry in toys.transitions(graph, 1, row)] for row in (0, 1)]
    assert starts == [[0, 1, 2, 3, 4], [0, 1, 0, 1, 2]]


def test_building_a_graph_leaves_the_callers_generators_alone():
    def draws(build):
        random.seed(5)
        np.random.seed(5)  # noqa: NPY002
        build()
        return random.random(), np.random.random()  # noqa: NPY002

    assert draws(lambda: toys.build([toys.level("td3")], toys.Counter)) == draws(lambda: None)
