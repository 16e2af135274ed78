"""Writes a report's page and figures."""

import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from tf_hrl.report.diagnoses import diagnose
from tf_hrl.report.paths import Paths, load_paths
from tf_hrl.report.records import Group, read_groups
from tf_hrl.runs.files import replacing

FOLDER_NAME = "report"
PAGE_NAME = "index.html"
_OUR_FIGURES = re.compile(
    r"(learning|paths|graph|embedding|skills|time|level_\d+|goals(_\d+)?)\.png"
)
_MOST_MAPS = 6


def write_report(groups: Sequence[Group], output: Path) -> Path:
    """Writes the page and the figures into the folder `output`, and returns the page."""
    maps, notes = _maps(groups, output)

    import matplotlib.style

    from tf_hrl.report import charts, page, sections

    with matplotlib.style.context(["default", charts.STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page has the name in full.
        drawn = list(sections.sections(groups, maps))
    files = {f"{section.name}.png": section.png for section in drawn}
    files[PAGE_NAME] = page.render_page(groups, drawn, notes).encode(errors="replace")
    if is_report(output / PAGE_NAME):
        for path in output.iterdir():
            if _OUR_FIGURES.fullmatch(path.name):
                path.unlink()
    for name, data in files.items():
        with replacing(output / name) as file:
            file.write(data)
    return output / PAGE_NAME


def is_report(page: Path) -> bool:
    """Whether a file is the page of an earlier report."""
    return page.is_file() and b" - tf_hrl report</title>" in page.read_bytes()


def announce_report(groups: Sequence[Group], output: Path) -> None:
    """Writes a report, and prints its findings and where it is."""
    page = write_report(groups, output)
    runs = [run for group in groups for run in group.runs]
    titles = [finding.title for run in runs for finding in diagnose(run)]
    for title in dict.fromkeys(titles):
        where = f" ({titles.count(title)} of {len(runs)} runs)" if len(runs) > 1 else ""
        print(f"Diagnosis: {title}{where}.")
    print(f"The report is {page}", flush=True)


def report_at_the_end(runs: Sequence[Path], root: Path) -> None:
    """Reports on work that is done and saved, so that no failure here may count against it."""
    try:
        announce_report(read_groups(runs), root / FOLDER_NAME)
    except Exception as error:
        print(f"No report was written: {error!r}. `report` can try again.", file=sys.stderr)


def _maps(groups: Sequence[Group], output: Path) -> tuple[list[tuple[str, Paths]], list[str]]:
    """The paths of the first seeds of each group, and why any are missing."""
    maps, notes = [], []
    for run in (run for x in groups for run in x.runs[: max(_MOST_MAPS // len(groups), 1)]):
        own = run.folder.root / FOLDER_NAME
        try:
            paths = load_paths(run.folder, own, keep=own == output.resolve())
        except Exception as error:  # Such as an environment that is not installed here.
            notes.append(f"{run.name} has no map, because it could not be played: {error}")
            continue
        run.paths.update(paths)
        maps.append((run.name, paths))
    return maps, notes
