"""Write one HTML page and its figures, on a run, on several, or on a sweep."""

import argparse
from pathlib import Path

from tf_hrl.core.errors import UsageError
from tf_hrl.core.process import import_tensorflow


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
    parser.add_argument(
        "--trust",
        action="store_true",
        help="play the exports whose maps are not stored, which imports and runs the runs' code",
    )


def run(args: argparse.Namespace) -> int:
    from tf_hrl.report import writing
    from tf_hrl.report.comparison import Comparison
    from tf_hrl.report.records import FOLDER_NAME, read_groups

    groups = read_groups(args.root_dir)
    default = Path(args.root_dir[0] if len(args.root_dir) == 1 else "runs", FOLDER_NAME)
    output = Path(args.output_dir or default).expanduser()
    if any(path.is_file() for path in (output, *output.parents)):
        raise UsageError(f"{output} is a file, or lies in one. Give a folder as --output_dir.")
    if args.trust:
        import_tensorflow()
        for each in writing.mapped_runs(groups):
            if not writing.has_stored_paths(each):
                writing.store_paths(each.folder)
        groups = read_groups(args.root_dir)
    comparison = Comparison.read(default.parent.expanduser()) if len(args.root_dir) == 1 else None
    writing.announce_report(groups, output, comparison)
    return 0
