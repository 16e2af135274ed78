"""Compiled programs are given back. Each takes memory mappings, of which Linux allows 65,530."""

from pathlib import Path

import pytest
import tensorflow as tf

import tf_hrl
from tests.api.tiny import SETTINGS
from tf_hrl.core.tensors import as_count, compiled
from tf_hrl.xla import memory

MAPS = Path("/proc/self/maps")
needs_linux = pytest.mark.skipif(not MAPS.exists(), reason="It counts Linux's mappings.")


def code_mappings():
    """Those of machine code that comes from no file."""
    return sum(
        fields[1] == "r-xp" and len(fields) == 5
        for fields in map(str.split, MAPS.read_text().splitlines())
    )


class Owner:
    def __init__(self, owners):
        self.program = compiled(lambda x: tf.sin(x) * 2)
        with owners.working(self):
            assert self.program(tf.zeros([3])).numpy().tolist() == [0, 0, 0]


@needs_linux
def test_many_owners_leave_no_mappings_and_one_that_stays_open_still_works():
    owners = memory.ProgramOwners()
    owners.release(Owner(owners))
    before = code_mappings()
    lasting, counts = Owner(owners), []
    each = code_mappings() - before
    for _ in range(30):
        owners.release(Owner(owners))
        counts.append(code_mappings() - before)
    assert 0 < max(counts) <= 9 * each
    assert lasting.program(tf.zeros([3])).numpy().tolist() == [0, 0, 0]
    owners.release(lasting)
    owners.release(Owner(owners))
    assert code_mappings() == before


@needs_linux
def test_nothing_is_freed_while_a_program_may_be_running():
    owners = memory.ProgramOwners()
    owner = Owner(owners)
    before = code_mappings()
    with owners.working(owner):
        owners.release(owner)
        assert code_mappings() == before


@needs_linux
@pytest.mark.slow
def test_closed_models_leave_no_mappings(monkeypatch):
    monkeypatch.setattr("tf_hrl.graph.graph_manager.OWNERS", memory.ProgramOwners())
    settings, counts = SETTINGS | {"TaskParameters.eager": False}, []
    for seed in range(2):
        model = tf_hrl.Model("td3", seed=seed, settings=settings)
        model.train(4)
        when_open = code_mappings()
        model.close()
        counts.append(code_mappings())
    assert counts[0] == counts[1] < when_open - 50


def test_only_the_users_operations_remember_where_they_were_made():
    with memory.without_own_tracebacks():
        traced = compiled(lambda x: as_count(tf.sin(x))).get_concrete_function(tf.zeros([]))
    stacks = {x.type: x.traceback for x in traced.graph.get_operations()}
    assert __file__ in [frame.filename for frame in stacks["Sin"]]
    assert not stacks["Cast"]
