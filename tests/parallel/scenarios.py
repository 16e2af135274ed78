"""What both processes of test_collector.py run. The chief prints what it saw, as JSON."""

import json
import os
import socket
import sys
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tests.hierarchy.test_learners import Summing
from tests.hierarchy.test_planning import Rooms, planning_levels
from tests.toys import SMALL_AGENTS, Counter, Lines, Milestone, Scripted, changed, level
from tf_hrl.core.errors import UsageError
from tf_hrl.core.random import Rng
from tf_hrl.core.transitions import Features, Transition
from tf_hrl.filters import ObservationNormalization
from tf_hrl.graph import (
    BasicRLGraphManager,
    EnvironmentParameters,
    HRLGraphManager,
    ScheduleParameters,
    TaskParameters,
)
from tf_hrl.parallel import collector
from tf_hrl.parallel.cluster import Cluster
from tf_hrl.parallel.workers import Workers
from tf_hrl.training.snapshot import with_prefix

LENGTHS = (100, 2)  # of each worker's episodes, so that their managers act at different rates
SCHEDULE = ScheduleParameters(0, 10**6, 10**6, 0)


def flat(workers, agent="dqn", **options):
    task = partial(Counter, [LENGTHS[workers.index]], actions=spaces.Discrete(2))
    parameters = level(agent, input_filter=[ObservationNormalization()], **options)
    return BasicRLGraphManager(parameters, EnvironmentParameters(task), SCHEDULE)


def two_levels(workers, manager):
    levels = [level(manager), level(partial(Scripted), in_action_space=Milestone(), frozen=True)]
    env = EnvironmentParameters(partial(Counter, [LENGTHS[workers.index]]))
    return HRLGraphManager(levels, env, SCHEDULE, None, [1, 6])


def lead(workers, graph, chief_does, **task):
    """Builds `graph` on both workers, and returns what the chief makes of it."""
    task = TaskParameters(**{"eager": True, **task})
    if not workers.is_chief:
        next(workers.orders())
        return graph.create_graph(task, workers).follow()
    result = chief_does(graph.create_graph(task, workers))
    workers.leave()
    workers.in_step = True  # for the next scenario
    return result


def differing_weights(graph):
    state, weights = graph.get_state(), graph.get_weights()
    theirs = with_prefix(state, "worker_1/")
    return changed(weights, {name: theirs[name] for name in weights})


def after_steps(steps):
    def train(graph):
        lines, before = Lines(), graph.get_weights()
        graph.improve([lines], steps)
        state = graph.get_state()
        stored = "training/trainers/level_0/memory/ring/count"
        return {
            "line": lines[-1],
            "stored": [int(state[prefix + stored][0]) for prefix in ("", "worker_1/")],
            "differing": differing_weights(graph),
            "moved": changed(before, graph.get_weights()),
            "weights": {n: x.tolist() for n, x in graph.get_weights().items() if "/input/" in n},
        }

    return train


def observed(graph):
    graph.improve(max_steps=12)
    return [float(graph.levels[0].learners[0].total), differing_weights(graph)]


def planning(workers):
    levels = planning_levels(max_nodes=16)
    return HRLGraphManager(levels, EnvironmentParameters(Rooms), SCHEDULE, None, [1, 2])


def planned(graph):
    graph.improve(max_steps=16)
    return [int(graph.levels[0].graph.successes.numpy().sum()), differing_weights(graph)]


def one_update(workers):
    """An update from each worker's half of a batch, and one from the whole batch alone."""
    together = flat(workers)
    lead(workers, together, lambda _: None)
    alone = flat(workers).create_graph(TaskParameters(eager=True))
    draw = np.random.default_rng(0)
    seen, following = draw.normal(size=(2, 8, 2)).astype("f4")
    reward, action = draw.normal(size=8).astype("f4"), draw.integers(2, size=8)
    batch = Transition(Features(seen, ()), action, reward, Features(following, ()), reward > 1, ())
    half = slice(4 * workers.index, 4 * workers.index + 4)
    results = []
    for graph, rows in ((together, half), (alone, slice(None))):
        agent = graph.levels[0].agent
        part = tf.nest.map_structure(lambda x, rows=rows: tf.constant(x[rows]), batch)
        agent.learn_from_batch(part, Rng(0))
        held = (agent.network.weights, agent.network.optimizer.mean)
        results.append([x.numpy().tolist() for x in held])
    return results


def interrupted(graph):
    """Goes back to a state from the middle of a round, and on again in the shortest calls."""

    class Keep(Lines):
        def on_finish(self, graph):
            self.state = graph.get_state()

    first, middle, unbroken, resumed = graph.get_state(), Keep(), Keep(), Keep()
    graph.improve([unbroken], 16)
    graph.set_state(first)
    graph.improve([middle], 10)
    collector.SECONDS_PER_CALL = 0
    graph.set_state(middle.state)
    apart = differing_weights(graph)
    graph.improve([resumed], 16)
    return {
        "apart": apart,
        "differing": differing_weights(graph),
        "changed": changed(unbroken.state, resumed.state),
    }


def refusal(workers, graph, chief_does):
    try:
        lead(workers, graph, chief_does)
    except UsageError as error:
        workers.in_step = True  # Both have raised at the same point.
        return str(error)


def drift(graph):
    graph.levels[0].agent.network.weights.assign_add(graph.levels[0].agent.network.weights)
    graph.improve(max_steps=2)


def listening_interfaces():
    """The interface to which each of this process's listeners is tied."""
    found = []
    for name in os.listdir("/proc/self/fd") if sys.platform == "linux" else ():
        if Path("/proc/self/fd", name).is_socket():
            with socket.socket(fileno=os.dup(int(name))) as copy:
                if copy.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
                    found.append(copy.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16))
    return [name.decode().rstrip("\0") for name in found]


def main():
    workers = Workers(Cluster.from_tf_config(os.environ["TF_CONFIG"]), "cpu")
    large = np.arange(300_000, dtype=np.float32) * -0.5  # over one piece
    received = workers.share_arrays({"a/b": large} if workers.index else {}, source=1)
    ppo = partial(SMALL_AGENTS["ppo"], rollout_steps=3)
    seen = {
        "interfaces": workers.gather(listening_interfaces()),
        "shared_intact": np.array_equal(received["a/b"], large),
        "start": lead(workers, flat(workers), differing_weights, seed=workers.index),
        "one_update": one_update(workers),
        "flat": lead(workers, flat(workers), after_steps(12)),
        "off_policy": lead(workers, two_levels(workers, "td3"), after_steps(24)),
        "on_policy": lead(workers, two_levels(workers, ppo), after_steps(24), eager=False),
        "cut_round": lead(workers, flat(workers), after_steps(12), average_every=4),
        "interrupted": lead(workers, flat(workers), interrupted, average_every=4),
        "observed": lead(workers, flat(workers, learners=[Summing()]), observed, average_every=4),
        "planned": lead(workers, planning(workers), planned),
        "automatic": [
            lead(workers, graph, lambda x: x.collector.round_length, average_every="auto")
            for graph in (flat(workers), flat(workers, ppo))
        ],
        "drift": refusal(workers, flat(workers), drift),
        "own_optimizer": refusal(workers, flat(workers, Scripted), None) if workers.is_chief else 0,
    }
    if workers.is_chief:
        print(json.dumps(seen))
    workers.share(None)


if __name__ == "__main__":
    main()
