import numpy as np

from tests.report.written import write_run
from tf_hrl.report.records import Series, median_series, read_groups


def test_seeds_of_one_config_form_a_group(tmp_path):
    for name in ("a", "b"):
        for seed in (10, 2):
            write_run(tmp_path / name / f"seed{seed}", seed=seed, config=f"A.b = '{name}'")
    write_run(tmp_path / "a" / "seed2" / "sources" / "copy")
    groups = read_groups([tmp_path, tmp_path / "b"])
    assert [(label, [run.name for run in runs]) for label, runs in groups] == [
        ("a", ["a/seed2", "a/seed10"]),
        ("b", ["b/seed2", "b/seed10"]),
    ]


def test_a_series_skips_the_lines_that_lack_its_figure(tmp_path):
    write_run(tmp_path, {"level_1/q": lambda t: None if t < 0.6 else t}, periods=4)
    series = read_groups([tmp_path])[0].runs[0].series("eval", "level_1/q")
    np.testing.assert_equal(series, ([3000, 4000], [0.75, 1]))


def test_the_median_covers_the_steps_that_every_seed_has():
    seeds = [([0, 10, 20, 30], [0, 1, 2, 3]), ([0, 20], [10, 30]), ([5, 25], [900, 900])]
    middle = median_series([Series(*np.array(seed, float)) for seed in seeds])
    np.testing.assert_equal(middle, ([5, 10, 20], [15, 20, 30]))
    assert not median_series([middle, Series(np.zeros(0), np.zeros(0))]).steps.size


def test_a_number_from_the_info_is_no_levels_metric(tmp_path):
    write_run(tmp_path, {"info/speed": lambda t: t}, periods=2)
    series = read_groups([tmp_path])[0].runs[0].series("eval", "info/speed", "wall_seconds")
    np.testing.assert_equal(series, ([3, 6], [0.5, 1]))
