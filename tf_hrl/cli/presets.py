"""List the presets, each with its purpose, its pass threshold and its expected time."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="only those that `sweep --quick` runs")


def run(args: argparse.Namespace) -> int:
    from tf_hrl.config.preset_headers import GROUPS, read_presets
    from tf_hrl.config.presets import presets_dir
    from tf_hrl.report.tables import MISSING, plain_table

    shown = [each for each in read_presets().values() if each.is_quick or not args.quick]
    rows = [
        [x.name, x.group, str(x.mark) if x.is_tuned else MISSING, x.time or MISSING, x.purpose]
        for x in sorted(shown, key=lambda each: GROUPS.index(each.group))
    ]
    print(plain_table([["preset", "group", "threshold", "time", "purpose"], *rows]))
    print(f"\nTrain one with `train --gin_file PRESET`. The files are in {presets_dir()}.")
    return 0
