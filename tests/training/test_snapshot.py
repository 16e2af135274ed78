"""A graph's whole state, on its way into another graph."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import toys
from tf_hrl.agents import Agent
from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import SavedArrays
from tf_hrl.memory.memory import Position
from tf_hrl.training import collector, recorder


class KerasAgent(Agent):
    """Neither its layer nor its optimiser is built until it is used."""

    def __init__(self, spaces):
        super().__init__(spaces, batch_size=2)
        self.dense, self.adam = keras.layers.Dense(1), keras.optimizers.Adam(0.1)

    def act(self, observation, exploration):
        return tf.tanh(self.dense(observation.vector))

    def learn_from_batch(self, batch, rng):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((self.dense(batch.observation.vector) - 1) ** 2)
        self.adam.apply(tape.gradient(loss, self.dense.weights), self.dense.weights)
        return {}


def build(agent, **options):
    return toys.build([toys.level(agent, **options)], toys.counter("gymnasium", [3]))


def swapped(kind, first, second):
    fields = [{first: second, second: first}.get(name, name) for name in kind._fields]
    return collections.namedtuple(kind.__name__, fields, defaults=kind._field_defaults.values())


@pytest.fixture(scope="module")
def trained():
    graph = build(KerasAgent)
    graph.train_and_act(4)
    return graph


def test_an_optimiser_and_a_layer_that_are_not_yet_built_are_restored_whole(trained):
    weights = trained.get_weights()
    assert sum("/adam/" in name for name in weights) == 6

    resumed, reloaded = build(KerasAgent), build(KerasAgent)
    resumed.set_state(trained.get_state())
    reloaded.set_weights(weights)
    own = {name.removeprefix("level_0/"): x for name, x in weights.items()}
    as_level = build(KerasAgent, initial_weights=own, frozen=True)
    for graph in (resumed, reloaded, as_level):
        assert not toys.changed(weights, graph.get_weights())


@pytest.mark.parametrize("name", ["level_0/agent/extra", "training/extra"])
def test_a_missing_or_unclaimed_entry_is_refused_by_name(trained, name):
    state = trained.get_state()
    with pytest.raises(UsageError, match=f"claims the saved '{name}'"):
        trained.set_state(state | {name: np.zeros(1)})
    ring = "training/trainers/level_0/memory/ring/items"
    with pytest.raises(UsageError, match=f"have no '{ring}'"):
        trained.set_state({key: x for key, x in state.items() if key != ring})
    assert not toys.changed(state, trained.get_state())


def test_a_state_that_went_through_a_file_loads_rightly_after_fields_swap_places(
    trained, monkeypatch, tmp_path
):
    np.savez(tmp_path / "state.npz", **trained.get_state())
    monkeypatch.setattr(collector, "_Counts", swapped(collector._Counts, "kept_steps", "episodes"))
    monkeypatch.setattr(
        recorder, "Experience", swapped(recorder.Experience, "terminal", "starts_run")
    )
    graph = build(KerasAgent)
    graph.set_state(np.load(tmp_path / "state.npz"))

    counts = graph.collector.counts.read()
    assert (counts._fields[0], counts.episodes[0], counts.kept_steps[0]) == ("episodes", 1, 4)
    memory = graph.collector.trainers["level_0"].memory
    experience = memory.read(Position(np.zeros(4, np.int64), np.arange(4)))
    assert experience.terminal.numpy().tolist() == [False, False, True, False]
    assert experience.starts_run.numpy().tolist() == [True, False, False, True]


def test_a_network_of_the_same_size_and_other_shapes_is_refused_by_name():
    weights = build("td3").get_weights()
    name = "level_0/agent/actor/optimizer/mean"
    kernel, *others = weights.columns[name]
    assert [column.shape for column in weights.columns[name]] == [(2, 8), (8,), (8, 1), (1,)]
    columns = weights.columns | {name: [kernel._replace(shape=(8, 2)), *others]}
    with pytest.raises(UsageError, match=f"column '0' of the saved '{name}'"):
        build("td3").set_weights(SavedArrays(weights, columns))
