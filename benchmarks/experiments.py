"""What the benchmarks of learning share: named groups of runs that can be stopped and resumed."""

import argparse
import fnmatch
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness import REPOSITORY, around_markers, exit_status, publish

from tf_hrl.report.tables import number
from tf_hrl.sweep import pool
from tf_hrl.sweep.summary import Summary
from tf_hrl.sweep.trials import Trial, Variant, fingerprint, parse_seeds, trials_of


class Experiment(NamedTuple):
    """A preset with some settings. `prepare` makes any files that its runs need."""

    name: str
    preset: str
    seeds: Sequence[int]
    settings: Mapping[str, Any]
    gin_params: Sequence[str] = ()
    prepare: Callable[[], Any] = bool

    def trials(self, root: Path) -> list[Trial]:
        """One whose bindings have changed starts afresh, in a folder of its own."""
        overrides = {"train.report": False, **self.settings}
        variant = Variant(self.name, [self.preset], self.gin_params, overrides=overrides)
        return trials_of(variant, self.seeds, root / f"{self.name}-{fingerprint(variant.config())}")

    def results(self, root: Path) -> list[dict[str, Any]]:
        """Those of the seeds that have finished."""
        return Summary.of(self.trials(root)).results

    def listed(self, root: Path, key: str = "value", missing: str = "never") -> str:
        """One figure of each seed, in order."""
        found = {
            x["seed"]: "failed" if "error" in x else missing if x[key] is None else number(x[key])
            for x in self.results(root)
        }
        return "; ".join(found.get(seed, "not run") for seed in self.seeds) if found else "not run"


def main(
    name: str,
    page: str,
    description: str,
    experiments: Callable[[Path], Sequence[Experiment]],
    tables: Callable[[Path], str],
    draw: Callable[[Path, Path], None] | None = None,
) -> int:
    """Runs the experiments that the flags choose, and writes the tables into `docs/page`.

    `draw` takes the folder of the runs and that of the page's pictures.
    """
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("only", nargs="*", default=["*"], help="run only the experiments with such names, as a*")
    add("--seeds", nargs="+", default=["0-9"], help="run only these of the seeds")
    add("--jobs", type=int, default=pool.available_cores(), help="runs at a time")
    add("--table_only", action="store_true", help="run nothing, and write the tables")
    add("--root_dir", type=Path, default=REPOSITORY / "runs" / name)
    add("--page", type=Path, default=REPOSITORY / "docs" / page)

    def run(args: argparse.Namespace) -> int:
        root, seeds = args.root_dir.resolve(), parse_seeds(args.seeds)
        around_markers(args.page, name)  # Refused now, rather than after hours.
        # The runs' processes import tasks from this folder.
        paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        for each in [] if args.table_only else experiments(root):
            if any(fnmatch.fnmatch(each.name, pattern) for pattern in args.only):
                trials = [x for x in each.trials(root) if x.seed in seeds and not x.is_done()]
                if trials:
                    each.prepare()
                    if signal := pool.run_trials(trials, max(args.jobs, 1)):
                        return 128 + signal
        publish(args.page, name, tables(root))
        if draw:
            draw(root, args.page.parent / "images")
        return 0

    return exit_status(run, parser.parse_args())
