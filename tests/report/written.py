"""Run folders written from formulas, so that no training is needed."""

import json

from tf_hrl.runs.folder import RunFolder

CONFIG = """EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'
PresetValidationParameters.metric = 'success_rate'
PresetValidationParameters.threshold = 0.9
"""
# Each is a function of the share of the run that has passed.
HEALTHY = {
    "return_mean": lambda t: -100 + 80 * t,
    "success_rate": lambda t: t,
    "level_0/q": lambda t: -9 + 5 * t,
    "level_0/discounted_return": lambda t: -10 + 6 * t,
    "level_0/at_bounds": lambda t: 0.2,
    "level_0/relabel_rate": lambda t: 0.6,
    "level_0/updates": lambda t: 100 * t,
    "level_1/goal_distance": lambda t: 3 - 2 * t,
    "level_1/reach_rate": lambda t: 0.5 * t,
    "level_1/at_bounds": lambda t: 1.0,
}


def write_run(root, changes=None, seed=0, config="", periods=12):
    folder = RunFolder(root)
    seconds = {"train": 30.0, "compile": 8.0}
    folder.write_record({"seed": seed, "finished": True, "wall_seconds": 42.0, "seconds": seconds})
    folder.config.write_text(f"{CONFIG}train.seed = {seed}\n{config}", encoding="utf-8")
    lines = []
    for period in range(1, periods + 1):
        line = {"env_steps": 1000 * period, "levels": [{"name": "level_0"}, {"name": "level_1"}]}
        line["wall_seconds"] = (3 + seed) * period
        for figure, formula in (HEALTHY | (changes or {})).items():
            level, _, name = figure.rpartition("/") if "level_" in figure else ("", "", figure)
            (line["levels"][int(level[-1])] if level else line)[name] = formula(period / periods)
        lines += [json.dumps(line | {"phase": phase}) + "\n" for phase in ("train", "eval")]
    folder.metrics.write_text("".join(lines))
    return root
