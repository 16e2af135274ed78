"""Write one HTML page, and its figures as PNG, on a run or on several."""

import argparse
from pathlib import Path

from tf_hrl.core.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--root_dir",
        action="extend",
        nargs="+",
        required=True,
        metavar="DIR",
        help="runs, or folders that hold runs, such as a sweep's; repeatable",
    )
    parser.add_argument(
        "--output_dir",
        metavar="DIR",
        help="where to write (default: DIR/report, or runs/report for several)",
    )


def run(args: argparse.Namespace) -> int:
    from tf_hrl.report.records import read_groups
    from tf_hrl.report.writing import FOLDER_NAME, PAGE_NAME, announce_report, is_report

    groups = read_groups(args.root_dir)
    default = Path(args.root_dir[0] if len(args.root_dir) == 1 else "runs", FOLDER_NAME)
    output = Path(args.output_dir or default).expanduser()
    if any(path.is_file() for path in (output, *output.parents)):
        raise UsageError(f"{output} is a file, or lies in one. Give a folder as --output_dir.")
    if (output / PAGE_NAME).exists() and not is_report(output / PAGE_NAME):
        raise UsageError(
            f"{output / PAGE_NAME} is not a report, so it is left alone. Choose another "
            "--output_dir."
        )
    announce_report(groups, output)
    return 0
