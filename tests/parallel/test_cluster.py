import json

import pytest

from tf_hrl.core.errors import UsageError
from tf_hrl.parallel.cluster import Cluster


def read(jobs, kind="worker", index=0):
    config = {"cluster": jobs, "task": {"type": kind, "index": index}}
    return Cluster.from_tf_config(json.dumps(config))


def test_a_chief_job_comes_before_the_workers():
    jobs = {"worker": ["b:2", "[::1]:3"], "chief": ["a:1"]}
    assert read(jobs, "chief") == Cluster(["a:1", "b:2", "[::1]:3"], 0)
    assert read(jobs, "worker", 1).place == 2


def test_one_process_is_no_cluster():
    assert [Cluster.from_tf_config(""), read({}), read({"worker": ["a:1"]})] == [None] * 3


def test_a_cluster_survives_the_way_through_the_variable():
    cluster = Cluster(["a:1", "b:2"], 1)
    assert Cluster.from_tf_config(cluster.as_tf_config()) == cluster


@pytest.mark.parametrize(
    ("jobs", "index"),
    [
        ({"worker": ["a:1", "b:2"]}, 2),
        ({"worker": ["a:1", "b:2"]}, -1),
        ({"worker": ["a:1", "a:1"]}, 0),
        ({"worker": ["a:1", "b"]}, 0),
        ({"worker": ["a:1", "b:70000"]}, 0),
        ({"worker": ["a:1", "b:2"], "ps": ["c:3"]}, 0),
        (["a:1"], 0),
    ],
)
def test_a_faulty_cluster_is_refused(jobs, index):
    with pytest.raises(UsageError, match="TF_CONFIG is"):
        read(jobs, index=index)
