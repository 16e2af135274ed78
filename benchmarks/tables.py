"""Writes the manual's tables from the committed records. It trains and measures nothing."""

import math
import re
import statistics
from collections.abc import Callable, Sequence
from operator import itemgetter
from pathlib import Path

import records
from records import REPOSITORY, Record
from suite_tasks import PEER, RANDOM, TASKS

from tf_hrl.report.estimates import interquartile_mean
from tf_hrl.report.tables import MISSING, markdown_table, number
from tf_hrl.runs.files import write_text

PAGES = [REPOSITORY / "docs" / name for name in ("results.md", "performance.md")]
BLOCK = re.compile(r"(<!-- (\w+):begin -->\n).*?(<!-- \2:end -->)", re.DOTALL)

Runs = Sequence[Record]
Columns = dict[str, Callable[[Runs], str]]


def seeds(runs: Runs) -> str:
    numbers = [run["seed"] for run in runs]
    is_range = len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{numbers[0]}–{numbers[-1]}" if is_range else ", ".join(map(str, numbers))


def by_seed(key: str, absent: str = "never") -> Callable[[Runs], str]:
    def cell(run: Record) -> str:
        return "failed" if "error" in run else absent if run.get(key) is None else number(run[key])

    return lambda runs: "; ".join(map(cell, runs))


def median(key: str) -> Callable[[Runs], str]:
    """Counts a seed that never got there as later than all the others."""

    def cell(runs: Runs) -> str:
        # Some records from before per-seed figures were kept have only their row's median.
        values = [run.get(key, run.get(f"median_{key}")) for run in runs]
        middle = statistics.median(math.inf if x is None else x for x in values)
        return number(middle) if math.isfinite(middle) else MISSING

    return cell


def count(test: Callable[[Record], object]) -> Callable[[Runs], str]:
    return lambda runs: f"{sum(bool(test(run)) for run in runs)} of {len(runs)}"


def part_of_row(index: int) -> Callable[[Runs], str]:
    return lambda runs: runs[0]["row"].split(": ")[index]


def threshold(runs: Runs) -> str:
    return number(next((run["threshold"] for run in runs if "threshold" in run), None))


def passed(runs: Runs) -> str:
    has_threshold = any(run.get("threshold", 0) is not None for run in runs)
    return count(lambda run: run.get("passed"))(runs) if has_threshold else MISSING


def lead(runs: Runs) -> str:
    """Compares our rate with the fastest peer's in the same race."""
    ours, *peers = runs[0]["libraries"]
    best = max(peers, key=lambda x: x["rate"])
    overlaps = ours["low"] <= best["high"] and best["low"] <= ours["high"]
    return f"{ours['rate'] / best['rate']:.1f}×" + (", within the noise" if overlaps else "")


def of_libraries(template: str) -> Callable[[Runs], str]:
    return lambda runs: "<br>".join(template.format(**x) for x in runs[0]["libraries"])


def methods(runs: Runs) -> dict[str, list[Record]]:
    """Splits the runs of one task of the suite."""
    found: dict[str, list[Record]] = {}
    for run in runs:
        found.setdefault(run["row"].partition(": ")[2], []).append(run)
    return found


def took(runs: Runs) -> str:
    def cell(run: Record) -> str:
        return f"`{run.get('preset')}`" + (", raced" if run.get("race_steps") else "")

    cells = list(map(cell, methods(runs)["auto"]))
    return "; ".join(cells[:1] if len(set(cells)) == 1 else cells)


def others(runs: Runs) -> str:
    def line(name: str, own: Runs) -> str:
        title = name if name in (PEER, RANDOM) else re.sub(r"^\w+", r"`\g<0>`", name)
        text = f"{title}: {by_seed('score')(own)}"
        if name == PEER:
            text += f", mean {interquartile_mean([[x['score'] for x in own]])}"
        return text

    return "<br>".join(line(*x) for x in methods(runs).items() if x[0] != "auto")


def near_the_best(runs: Runs) -> str:
    """Counts `auto`'s seeds that go 90% of the way from random play to the best preset's mean."""
    found = methods(runs)
    floor, own = found.pop(RANDOM, [{"score": 0}])[0]["score"], found.pop("auto")
    presets = [x for name, x in found.items() if name != PEER and " at " not in name]
    if not any(run.get("race_steps") for run in own):  # Then its runs are those of one preset.
        presets.append(own)
    best = max(statistics.mean(run.get("score", floor) for run in each) for each in presets)
    return count(lambda run: run.get("score", -math.inf) - floor >= 0.9 * (best - floor))(own)


def by_task(everything: Runs) -> list[Runs]:
    """Joins the suite's records of each task. Of older commits, only `auto`'s are kept."""
    joined = []
    for task in TASKS:
        found = methods([run for run in everything if run["row"].startswith(f"{task.name}: ")])
        runs = [x for own in found.values() for x in own if x["commit"] == own[-1]["commit"]]
        earlier = [run for run in found.get("auto", []) if run not in runs]
        runs += [run | {"row": f"{run['row']} at {run['commit']}"} for run in earlier]
        if "auto" in found:
            joined.append([run | {"task": task} for run in sorted(runs, key=itemgetter("seed"))])
    return joined


def commits(runs: Runs) -> str:
    return ", ".join(dict.fromkeys(run["commit"] for run in runs))


EXPERIMENT: Columns = {"Task": part_of_row(0), "Method": part_of_row(1), "Seeds": seeds}
STEPS: Columns = {"Steps": median("steps")}
SCORES: Columns = {"Score by seed": by_seed("score", MISSING)}
PASSES: Columns = {"Threshold": threshold, "Passed": passed}
FIRST_PASS: Columns = {"Steps to pass": median("steps_to_pass")}
SCORED = EXPERIMENT | STEPS | PASSES | SCORES
MEASURED: Columns = {
    "What": lambda runs: runs[0]["row"],
    "Measured": lambda runs: "; ".join(run["figure"] for run in runs),
}
COLUMNS: dict[str, Columns] = {
    "suite": {
        "Task": lambda runs: f"`{runs[0]['task'].name}`",
        "Held out": lambda runs: "yes" if runs[0]["task"].is_held_out else "no",
        "Steps": lambda runs: number(runs[0]["task"].steps),
        "`auto` took": took,
        "Its score by seed": lambda runs: by_seed("score")(methods(runs)["auto"]),
        "The others": others,
        "Seeds at 90% of the best": near_the_best,
    },
    "goals": EXPERIMENT | PASSES | SCORES,
    "key_door": EXPERIMENT | STEPS | SCORES,
    "options": SCORED | {"Steps that an option lasts": by_seed("turn_length", MISSING)},
    "stages": SCORED,
    "exploration": SCORED | {"Steps by seed": by_seed("steps")},
    "arms": SCORED | {"Steps by seed": by_seed("steps")},
    "robots_in_mazes": SCORED | {"Steps by seed": by_seed("steps")},
    "cloning": SCORED,
    "tuned": SCORED | FIRST_PASS,
    "ants": SCORED | FIRST_PASS,
    "learned": EXPERIMENT | PASSES | SCORES | FIRST_PASS,
    "demonstrations": EXPERIMENT | SCORES | {"Steps to pass by seed": by_seed("steps_to_pass")},
    "offline": EXPERIMENT | SCORES,
    "play": SCORED,
    "memory": EXPERIMENT
    | {"Threshold": threshold, "Reached": count(lambda run: run.get("steps_to_pass"))}
    | {"Steps to reach it by seed": by_seed("steps_to_pass")},
    "deep_sea": EXPERIMENT | SCORES | {"Solved at episode": by_seed("bsuite_episode")},
    "time_to_score": {"Task": part_of_row(0), "Library": part_of_row(1)}
    | {"Seconds by seed": by_seed("seconds", "over"), "Median": median("seconds")}
    | {"Seconds allowed": median("patience")},
    "peers": {
        "Preset": lambda runs: f"`{runs[0]['row']}`",
        "Library": of_libraries("{name}"),
        "Steps/s (range)": of_libraries("{rate:,.0f} ({low:,.0f}–{high:,.0f})"),
        "Threads": of_libraries("{threads}"),
        "Start-up": of_libraries("{start_up:.1f} s"),
        "Peak memory": of_libraries("{megabytes:,.0f} MB"),
        "Against the fastest peer": lead,
    },
}


def table(name: str) -> str:
    """Formats a table's current records, with their commits and processors."""
    rows = by_task(records.read(name)) if name == "suite" else records.current(name)
    columns = COLUMNS.get(name, MEASURED) | {"Commit": commits}
    cells = [[column(runs) for column in columns.values()] for runs in rows]
    processors = dict.fromkeys(run["processor"] for runs in rows for run in runs)
    return f"{markdown_table([list(columns), *cells])}\n\nProcessor: {'; '.join(processors)}.\n"


def with_tables(page: Path) -> str:
    """Returns the page's text, with each marked table made anew."""
    return BLOCK.sub(lambda found: found[1] + table(found[2]) + found[3], page.read_text("utf-8"))


if __name__ == "__main__":
    for each in PAGES:
        write_text(each, with_tables(each))
