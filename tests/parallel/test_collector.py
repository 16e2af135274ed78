"""Two real processes on loopback play the scenarios in scenarios.py."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tf_hrl.parallel.cluster import Cluster
from tf_hrl.parallel.launcher import free_addresses

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def seen():
    addresses = free_addresses(2)
    pair = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.parallel.scenarios"],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"TF_CONFIG": Cluster(addresses, place).as_tf_config()},
            stdout=subprocess.PIPE,
            text=True,
        )
        for place in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=600)[0] for process in pair]
    finally:
        for process in pair:
            process.kill()
    assert [process.returncode for process in pair] == [0, 0]
    return json.loads(outputs[0])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux ties sockets")
def test_local_workers_listen_on_loopback_alone(seen):
    assert seen["interfaces"] == [["lo"], ["lo"]]


def test_arrays_pass_between_workers_unchanged(seen):
    assert seen["shared_intact"]


def test_workers_with_other_seeds_start_from_the_chiefs_parameters(seen):
    assert seen["start"] == []


def test_an_averaged_update_equals_one_update_on_the_joined_batch(seen):
    together, alone = seen["one_update"]
    assert np.abs(alone[1]).max() > 1e-3  # Adam's first moment is a tenth of the gradient.
    np.testing.assert_allclose(together, alone, atol=1e-6)


@pytest.mark.parametrize("scenario", ["flat", "off_policy", "on_policy", "cut_round"])
def test_workers_learn_and_end_with_identical_weights(seen, scenario):
    assert any(name.endswith("/weights") for name in seen[scenario]["moved"])
    assert seen[scenario]["differing"] == []


def test_counts_and_figures_are_over_both_workers(seen):
    line = seen["flat"]["line"]
    assert (line["env_steps"], line["levels"][0]["updates"]) == (12, 6)
    # Only the second worker has ended episodes: three, which pay 1 + 2.
    assert (line["episodes"], line["return_mean"]) == (3, 3)


@pytest.mark.parametrize("scenario", ["flat", "cut_round"])
def test_the_normalizer_has_the_statistics_of_all_samples(seen, scenario):
    samples = [*range(7), 0, 1, 0, 1, 0, 1, 0]
    count, mean, variance = seen[scenario]["weights"].values()
    assert count == len(samples)
    np.testing.assert_allclose([mean[0], variance[0]], [np.mean(samples), np.var(samples)], 1e-5)


def test_levels_that_store_unequal_numbers_take_the_mean_number_of_updates(seen):
    assert seen["off_policy"]["stored"] == [2, 6]
    assert seen["off_policy"]["line"]["levels"][0]["updates"] == 4


def test_an_on_policy_level_learns_when_any_workers_rollout_is_full(seen):
    assert seen["on_policy"]["line"]["levels"][0]["updates"] == 2


def test_a_state_from_within_a_round_goes_on_as_if_unbroken(seen):
    assert seen["interrupted"]["apart"]
    assert seen["interrupted"]["changed"] == seen["interrupted"]["differing"] == []


def test_by_default_they_average_after_256_updates_or_one_rollout(seen):
    assert seen["automatic"] == [256, 3]


def test_weights_that_drift_apart_are_noticed(seen):
    assert "Worker 1 and the chief no longer hold the same level_0/agent" in seen["drift"]


def test_an_agent_whose_gradients_cannot_be_pooled_is_refused(seen):
    assert "Set TaskParameters.average_every" in seen["own_optimizer"]


def test_every_copy_of_a_learner_observes_the_actions_of_all_workers(seen):
    assert seen["observed"] == [(1 + 2 + 3 + 4 + 5 + 6) + 3 * (1 + 2), []]


def test_all_workers_build_one_planners_graph_from_the_steps_of_all(seen):
    assert seen["planned"] == [16, []]
