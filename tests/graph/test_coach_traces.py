"""Coach's recorded event orders, replayed through the training loop."""

import json
from pathlib import Path

import pytest

from tests import golden, toys
from tf_hrl import graph as graphs
from tf_hrl.graph import EnvironmentEpisodes, ScheduleParameters

SCHEDULES = json.loads((Path(golden.__file__).parent / "data/level_traces.json").read_text())[
    "schedule_cases"
]

# [phase, real steps, episodes]. Coach's differ where it resets the environment between phases
# and where it plays heatup to the end of an episode.
OUR_PHASES = {
    "steps_overshoot": [
        ["heatup", 10, 1],
        ["train", 4, 1],
        ["evaluate", 7, 1],
        ["train", 6, 0],
        ["evaluate", 7, 1],
    ],
    "episodes": [
        ["heatup", 0, 0],
        ["train", 14, 2],
        ["evaluate", 7, 1],
        ["train", 14, 2],
        ["evaluate", 7, 1],
    ],
    "training_steps": [["heatup", 9, 1], ["train", 13, 1], ["evaluate", 0, 0]],
}


@pytest.fixture(scope="module")
def shared_graph():
    """Builds once for each list of limits, and rewinds that graph. Only the first is compiled."""
    built = {}

    def get(case):
        limits = tuple(case["steps_limits"])
        if limits not in built:
            # Goals 100 steps ahead are never reached, so the cases without stopping fit too.
            levels = toys.scripted_levels(case["offsets"], stop_at_goal=True)
            graph = toys.build(levels, toys.Counter, limits, eager=bool(built))
            built[limits] = graph, graph.get_state()
        assert case["stop_at_goal"] or min(case["offsets"]) > case["episode_length"]
        graph, start = built[limits]
        graph.set_state(start)
        toys.simulator(graph).lengths.assign([case["episode_length"]])
        for level, offset in zip(graph.levels, case["offsets"], strict=False):
            level.agent.offset.assign(offset)
        return graph

    return get


@golden.each([{"id": case["name"], **case} for case in golden.cases("level_traces")])
def test_levels_take_turns_as_in_coach(case, shared_graph):
    graph = shared_graph(case)
    graph.train_and_act(EnvironmentEpisodes(case["episodes"]))

    depths = range(len(graph.levels))
    transitions = [toys.transitions(graph, index) for index in depths]
    assert transitions == case["transitions"]
    assert [[entry[0] for entry in level] for level in transitions] == case["acts_at"]
    figures = graph.collector.figures()
    assert [figures[f"level_{index}/episodes"] for index in depths] == case["agent_episodes"]
    counters = {
        name: graph.collector.count(getattr(graphs, name), False) for name in case["counters"]
    }
    assert counters == case["counters"]
    for index in depths[1:]:
        directives = [event[3] for event in case["events"] if event[:2] == ["act", index]]
        assert toys.stored(graph, index).target.numpy()[:, 0].tolist() == directives


@pytest.mark.parametrize("case", SCHEDULES, ids=lambda case: case["name"])
def test_phases_come_in_coachs_order(case, monkeypatch):
    lengths = {name: getattr(graphs, unit)(n) for name, (unit, n) in case["schedule"].items()}
    graph = toys.build(
        toys.scripted_levels([100]),
        toys.counter("tensor", [case["episode_length"]]),
        case["steps_limits"],
        schedule=ScheduleParameters(**lengths),
    )
    phases = []

    def watch(method, phase):
        def watched(length, run=getattr(graph, method)):  # noqa: B008
            steps, episodes = graph.env_steps, graph.collector.figures()["level_0/episodes"]
            result = run(length)
            steps = graph.env_steps - steps
            episodes = graph.collector.figures()["level_0/episodes"] - episodes
            if isinstance(result, dict):
                steps, episodes = result["episodes"] * result["episode_length"], result["episodes"]
            phases.append([phase, steps, episodes])
            return result

        monkeypatch.setattr(graph, method, watched)

    watch("heatup", "heatup")
    watch("train_and_act", "train")
    watch("evaluate", "evaluate")
    assert graph.improve()

    assert [phase[0] for phase in phases] == [phase[0] for phase in case["phases"]]
    assert phases == OUR_PHASES[case["name"]]
