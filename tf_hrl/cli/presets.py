"""List the presets, each with its purpose, its mark and its expected time."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quick", action="store_true", help="only those that `sweep --quick` runs")


def run(args: argparse.Namespace) -> int:
    from tf_hrl.config.preset_headers import read_presets
    from tf_hrl.config.presets import presets_dir
    from tf_hrl.report.tables import MISSING, plain_table

    rows = [
        [name, str(each.mark) if each.is_tuned else MISSING, each.time or MISSING, each.purpose]
        for name, each in read_presets().items()
        if each.is_quick or not args.quick
    ]
    print(plain_table([["preset", "mark", "time", "purpose"], *rows]))
    print(f"\nTrain one with `train --gin_file PRESET`. The files are in {presets_dir()}.")
    return 0
