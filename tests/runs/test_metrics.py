import resource

import numpy as np
import pytest

from tf_hrl.runs.metrics import MetricsLog, read_metrics, to_json


def test_opening_drops_whatever_came_after_the_checkpoints_lines(tmp_path):
    path = tmp_path / "metrics.jsonl"
    path.write_text('{"n": 1}\n{"n": 2}\n{"n"')
    assert read_metrics(path) == [{"n": 1}, {"n": 2}]
    MetricsLog(path, ['{"n": 1}']).append({"n": 2})
    assert path.read_text() == '{"n": 1}\n{"n": 2}\n'


def test_a_line_that_only_half_fits_is_taken_back(tmp_path):
    path = tmp_path / "metrics.jsonl"
    log = MetricsLog(path, ['{"n": 1}'])
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (12, limits[1]))
    try:
        with pytest.raises(OSError, match="metrics.jsonl"):
            log.append({"n": 2})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == '{"n": 1}\n'


def test_figures_become_strict_json():
    line = {"steps": np.int64(3), "levels": [{"loss": np.float32("nan"), "q": np.float32(0.5)}]}
    assert repr(to_json(line)) == "{'steps': 3, 'levels': [{'loss': None, 'q': 0.5}]}"
