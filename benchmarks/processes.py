"""Measures how much faster eight slow simulators collect in eight processes than in one.

Both figures come from the `train` command, with learning off. The exit status is 1 if a run fails
or the mark is missed.
"""

import argparse
import sys
from contextlib import ExitStack

import harness
from scaling import RARE_LINES, median_rates

from tf_hrl.report.tables import markdown_table

COPIES, MARK = 8, 6.0
BINDINGS = [
    "EnvironmentParameters.env = 'slow_simulator:SlowCartPole-v0'",
    f"EnvironmentParameters.num_envs = {COPIES}",
    f"ScheduleParameters.heatup_steps = {COPIES}",
    "AgentParameters.updates_per_step = 0",
    RARE_LINES,
]


def measure(args: argparse.Namespace) -> list[float]:
    """Steps per second in one process, and with a process for each copy."""
    with ExitStack() as stack:
        contenders = []
        for count in (1, COPIES):
            bindings = [*BINDINGS, f"EnvironmentParameters.processes = {count}"]
            contenders.append(harness.start_ours(stack, "dqn", bindings, learns=False))
            contenders[-1].start_up()
        return median_rates(contenders, args)


def run(args: argparse.Namespace) -> int:
    results = harness.Results(args.results)
    if not (args.table_only and results):
        try:
            results.keep("rates", measure(args))
        except harness.ContenderError as error:
            print(error, file=sys.stderr)
            return 1
    one, many = results["rates"]
    is_met = many >= MARK * one
    verdict = f"{MARK:g}×, {'met' if is_met else '**missed**'}"
    rows = [
        ["`processes`", "Steps a second", "Against one", "Mark"],
        ["1", f"{one:,.0f}", "", ""],
        [str(COPIES), f"{many:,.0f}", f"{many / one:.1f}×", verdict],
    ]
    harness.publish(args.page, "processes", markdown_table(rows))
    return int(not is_met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    harness.add_arguments(parser, "processes")
    parser.set_defaults(page=harness.REPOSITORY / "docs" / "simulators.md")
    return harness.exit_status(run, parser.parse_args())


if __name__ == "__main__":
    sys.exit(main())
