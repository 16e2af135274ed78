"""Writes a report's page and figures. Only `store_paths` imports or runs anything of a run's."""

import base64
import hashlib
import json
import logging
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from tf_hrl.core.errors import UsageError
from tf_hrl.report.comparison import Comparison
from tf_hrl.report.diagnoses import diagnose
from tf_hrl.report.records import FOLDER_NAME, PATHS_NAME, Group, Run, read_groups
from tf_hrl.runs.files import replacing, write_text
from tf_hrl.runs.folder import RunFolder
from tf_hrl.serving.versions import latest_version

logger = logging.getLogger(__name__)

PAGE_NAME = "index.html"
_MOST_MAPS = 6
_FIGURE = re.compile(r"learning|paths|graph|embedding|skills|time|(level|goals|timeline)(_\d+)?")


def store_paths(folder: RunFolder) -> None:
    """Plays a run's latest export, and stores what the maps need in the run's report folder."""
    from tf_hrl.report.paths import gather

    if version := latest_version(folder.policy):
        try:
            paths = gather(folder, version)
        except Exception as error:  # Such as an environment that is not installed here.
            paths = {"problem": str(error)}
        text = json.dumps({"export": [version.name]} | paths)
        write_text(folder.root / FOLDER_NAME / PATHS_NAME, text)


def has_stored_paths(run: Run) -> bool:
    """Whether the run has the paths of its latest export."""
    version, played = latest_version(run.folder.policy), run.paths.get("export")
    is_latest = version and isinstance(played, list) and played[:1] == [version.name]
    return bool(is_latest) and "problem" not in run.paths


def mapped_runs(groups: Sequence[Group]) -> list[Run]:
    """The first seeds of each group, which are those that get maps."""
    return [run for group in groups for run in group.runs[: max(_MOST_MAPS // len(groups), 1)]]


def write_report(
    groups: Sequence[Group], output: Path, comparison: Comparison | None = None
) -> Path:
    """Writes the page and the figures into the folder `output`, and returns the page."""
    import matplotlib.style

    from tf_hrl.report import charts, page, publishing, sections

    share_axes = not comparison or len(comparison.tasks) == 1
    runs = mapped_runs(groups) if share_axes else []
    notes = [note for run in runs if (note := _note_on_map(run))]
    with matplotlib.style.context(["default", charts.STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The page has the name in full.
        try:
            played = sections.played_sections([(run.name, run.paths) for run in runs])
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            played, notes = [], [f"There are no maps, since a {PATHS_NAME} is damaged: {error!r}."]
        usual = sections.sections(groups, played) if share_axes else ()
        # A figure's name may be that of a level, which is the run's own text.
        drawn = [x for x in usual if _FIGURE.fullmatch(x.name)]
        every_run = [run for group in groups for run in group.runs]
        opening, beside = publishing.publish(comparison, every_run) if comparison else ([], {})
    # The page comes first: a file is known for ours by being in it, whole or as a digest.
    text = page.render_page(groups, opening, drawn, notes)
    text += "".join(f"<!-- {_listing(*file)} -->\n" for file in beside.items())
    files = {PAGE_NAME: text.encode(errors="replace")} | beside
    files |= {f"{section.name}.png": section.png for section in drawn}
    earlier = _earlier_report(output)
    for path in (output / name for name in files):
        if path.exists() and path not in earlier:
            raise UsageError(
                f"{path} is not a report's, so it is left alone. Move it, or write the report to "
                "another folder."
            )
    for path in earlier[1:]:
        path.unlink()
    for name, data in files.items():
        with replacing(output / name) as file:
            file.write(data)
    return output / PAGE_NAME


def announce_report(
    groups: Sequence[Group], output: Path, comparison: Comparison | None = None
) -> None:
    """Writes a report, and prints its findings and where it is."""
    page = write_report(groups, output, comparison)
    runs = [run for group in groups for run in group.runs]
    titles = [finding.title for run in runs for finding in diagnose(run)]
    for title in dict.fromkeys(titles):
        where = f" ({titles.count(title)} of {len(runs)} runs)" if len(runs) > 1 else ""
        print(f"Diagnosis: {title}{where}.")
    print(f"The report is {page}", flush=True)


def report_at_the_end(
    runs: Sequence[Path], root: Path, plays: bool = False, comparison: Comparison | None = None
) -> None:
    """Reports on work that is done and saved, so that no failure here may count against it.

    If it `plays`, it first stores the runs' paths.
    """
    try:
        for run in runs if plays else ():
            store_paths(RunFolder(run))
        announce_report(read_groups(runs), root / FOLDER_NAME, comparison)
    except Exception as error:
        logger.warning("No report was written: %r. `report` can try again.", error)


def _earlier_report(output: Path) -> list[Path]:
    """The page of an earlier report in this folder, and the files that it holds or lists."""
    page = output / PAGE_NAME
    text = page.read_bytes() if page.is_file() else b""
    if b" - tf_hrl report</title>" not in text:
        return []
    held = {*re.findall(rb'"data:image/png;base64,(.*?)"', text)}
    figures = (x for x in output.glob("*.png") if _FIGURE.fullmatch(x.stem) and x.is_file())
    listed = {x.decode() for x in re.findall(rb"<!-- (\S+ \w+) -->", text)}
    others = (x for x in output.iterdir() if any(y.startswith(f"{x.name} ") for y in listed))
    return [
        page,
        *(x for x in figures if base64.b64encode(x.read_bytes()) in held),
        *(x for x in others if x.is_file() and _listing(x.name, x.read_bytes()) in listed),
    ]


def _listing(name: str, data: bytes) -> str:
    return f"{name} {hashlib.sha256(data).hexdigest()}"


def _note_on_map(run: Run) -> str | None:
    if has_stored_paths(run) or not latest_version(run.folder.policy):
        return None
    if "problem" in run.paths:
        return f"{run.name} has no map, because it could not be played: {run.paths['problem']}"
    return (
        f"{run.name} has {'only maps of an earlier export' if run.paths else 'no map'} stored. "
        "`tf-hrl report --trust` plays its latest export for one, which runs the run's code."
    )
