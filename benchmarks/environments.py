"""Do the stock presets run on ordinary environments? Trains and evaluates each with the commands.

    python -m benchmarks.environments [NAME...]

Prints a Markdown table with a row for each case in tests/cases/catalog.py, and fails if a command
fails or a return is out of its range. It needs the packages in requirements.txt.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.cases.catalog import SMALL, THIRD_PARTY, Case

REPOSITORY = Path(__file__).resolve().parents[1]
CASES = SMALL | THIRD_PARTY


def command(name: str, *arguments: object) -> str:
    """Runs a command and returns its output."""
    line = [sys.executable, REPOSITORY / "scripts" / f"{name}.py", *map(str, arguments)]
    return subprocess.run(line, cwd=REPOSITORY, capture_output=True, text=True, check=True).stdout


def exported_return(case: Case, episodes: int) -> float:
    """The mean return of the policy that a run of the case exports."""
    with tempfile.TemporaryDirectory() as root:
        command("train", "--root_dir", root, "--max_steps", case.steps, *case.flags())
        output = command("evaluate", "--root_dir", root, "--episodes", episodes)
    return json.loads(output.splitlines()[-1])["return_mean"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    names = parser.parse_args().names or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"There is no case {unknown.pop()}. The cases are {', '.join(CASES)}.")
    print("| Case | Preset | Steps | Return | Required |\n|---|---|---|---|---|")
    failed = False
    for name in names:
        case = CASES[name]
        try:
            value = exported_return(case, episodes=20 if name in SMALL else 2)
        except subprocess.CalledProcessError as error:
            print(error.stderr, file=sys.stderr)
            value = float("nan")
        failed |= not case.low <= value <= case.high
        cells = name, case.preset, f"{case.steps:,}", f"{value:.4g}", f"{case.low} to {case.high}"
        print(f"| {' | '.join(cells)} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
