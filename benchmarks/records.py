"""The committed results: one line of JSON for each run of a benchmark."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).resolve().parents[1]
sys.path.insert(1, str(REPOSITORY))  # The checkout need not be installed.

from tf_hrl.core.errors import UsageError  # noqa: E402
from tf_hrl.core.process import processor  # noqa: E402

FOLDER = REPOSITORY / "benchmarks" / "records"
MEASURED = ("tf_hrl", "gin")
SEEDS = (10, 11, 12)  # which no setting of any preset was chosen on

Record = dict[str, Any]


def commit() -> str:
    """Names the last commit that changed what is measured. Committing a record does not."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(REPOSITORY), *arguments, "--", *MEASURED]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    if changed := git("status", "--porcelain"):
        raise UsageError(
            f"A record names the commit that it measured, so first commit these:\n{changed}"
        )
    return git("log", "-1", "--format=%h", "--abbrev=7")


def add(table: str, row: str, seed: int | None, **figures: Any) -> None:
    """Appends one run's figures to the records of a table."""
    machine = f"{processor()}, {os.cpu_count()} cores"
    record = {"row": row, "seed": seed, "commit": commit(), "processor": machine, **figures}
    with (FOLDER / f"{table}.jsonl").open("a", encoding="utf-8") as file:
        print(json.dumps(record, ensure_ascii=False), file=file)


def measured(table: str, what: str, figure: str, seed: int | None = None) -> None:
    """Prints and records a figure that stands by itself."""
    print(f"{what}: {figure}", flush=True)
    add(table, what, seed, figure=figure)


def read(table: str) -> list[Record]:
    path = FOLDER / f"{table}.jsonl"
    return list(map(json.loads, path.read_text("utf-8").splitlines())) if path.exists() else []


def current(table: str) -> list[list[Record]]:
    """Groups a table's records into rows: the seeds of one experiment at one commit.

    Seeds of different commits never share a row. An older row stays until a later one has all of
    its seeds.
    """
    rows: dict[str, dict[str, dict[int | None, Record]]] = {}
    for record in read(table):
        rows.setdefault(record["row"], {}).setdefault(record["commit"], {})[record["seed"]] = record
    kept = []
    for by_commit in rows.values():
        newest_first = list(by_commit.values())[::-1]
        for index, runs in enumerate(newest_first):
            if not any(runs.keys() <= later.keys() for later in newest_first[:index]):
                kept.append([runs[seed] for seed in sorted(runs)])
    return kept
