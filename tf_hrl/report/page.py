"""A report as one HTML page that needs no other file."""

import base64
import html
from collections.abc import Iterable, Sequence

from tf_hrl.config.reading import read_text
from tf_hrl.report.diagnoses import Finding, diagnose, is_long_enough
from tf_hrl.report.records import Group, Run
from tf_hrl.report.sections import Section
from tf_hrl.report.tables import MISSING, Table, duration, number

_HEAD = """<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1d2330; background: white;
  max-width: 1050px; margin: 2em auto; padding: 0 1em; overflow-wrap: break-word }
h1 { margin-bottom: 0 }
h2 { margin: 1.8em 0 .2em; border-bottom: 1px solid #d8dce3 }
p { margin: .4em 0 }
img { width: 100% }
table { border-collapse: collapse; display: block; overflow-x: auto; margin-top: 1em }
th, td { padding: .25em 1.4em .25em 0; text-align: left; border-bottom: 1px solid #e8eaee }
th, dl, .quiet { color: #565e6d }
dl { display: grid; grid-template-columns: auto 1fr; gap: .1em 1em; font-size: 14px; margin: 0 }
dt { font-weight: 600 }
dd { margin: 0 }
pre { background: #f5f6f8; padding: 1em; overflow-x: auto; font-size: 13px }
summary { cursor: pointer }
.problem, .fine { border-left: 4px solid; padding: .4em 1em; margin: .8em 0 }
.problem { border-color: #d55e00; background: #fdf2e9 }
.fine { border-color: #009e73; background: #ebf7f3 }
</style>"""


class _Markup(str):
    """HTML. Any other string that goes into a tag is escaped."""

    __slots__ = ()


def _tag(name: str, *content: str, **attributes: str) -> _Markup:
    opening = name + "".join(f' {k.rstrip("_")}="{html.escape(v)}"' for k, v in attributes.items())
    inner = "".join(x if isinstance(x, _Markup) else html.escape(x) for x in content)
    return _Markup(f"<{opening}>" if name == "img" else f"<{opening}>{inner}</{name}>\n")


def render_page(
    groups: Sequence[Group],
    opening: Sequence[Table | Section],
    sections: Iterable[Section],
    notes: Sequence[str],
) -> str:
    runs = [run for group in groups for run in group.runs]
    title = groups[0].label if len(groups) == 1 else f"{len(groups)} configs, {len(runs)} runs"
    tasks = dict.fromkeys(str(run.config.value("EnvironmentParameters.env")) for run in runs)
    machines = dict.fromkeys(f"{x.record.get('processor')}, {x.record.get('device')}" for x in runs)
    body = [
        _tag("h1", title),
        _tag("p", f"{', '.join(tasks)} on {'; '.join(machines)}", class_="quiet"),
        *map(_section, opening),
        _tag("h2", "Runs") if opening else "",
        _overview(runs),
        _tag("h2", "Diagnosis"),
        *_diagnosis(runs),
        *(_tag("p", note, class_="quiet") for note in notes),
        *map(_section, sections),
        _tag("h2", "Config"),
        *(_config(group, opened=len(groups) == 1) for group in groups),
    ]
    head = _tag("head", _Markup(_HEAD), _tag("title", f"{title} - tf_hrl report"))
    return "<!doctype html>\n" + _tag("html", head, _tag("body", *body), lang="en")


def _table(rows: Sequence[Sequence[str]]) -> _Markup:
    cells = ([_tag("td" if index else "th", x) for x in row] for index, row in enumerate(rows))
    return _tag("table", *(_tag("tr", *row) for row in cells))


def _overview(runs: Sequence[Run]) -> _Markup:
    heading = ["Run", "Seed", "State", "Steps", "Time", "Best evaluation", "Last", "Threshold"]
    heading += ["Exported at", "Score", "Fresh episodes"]
    rows = [heading]
    for run in runs:
        last, mark = run.lines[-1] if run.lines else {}, run.mark
        values = run.series("eval", mark.metric).values
        finished = run.record.get("finished")
        cells = [
            run.name,
            str(run.record.get("seed")),
            "finished" if finished else "unfinished",
            number(last.get("env_steps")),
            duration((run.record if finished else last).get("wall_seconds")),
            f"{mark.metric} {number(values.max())}" if values.size else MISSING,
            number(values[-1]) if values.size else MISSING,
            MISSING if mark.threshold is None else f"at least {mark.threshold}",
            number(run.exported_step),
            *map(number, run.score),
        ]
        rows.append(cells)
    return _table(rows)


def _diagnosis(runs: Sequence[Run]) -> list[_Markup]:
    by_title: dict[str, list[tuple[Run, Finding]]] = {}
    for run in runs:
        for finding in diagnose(run):
            by_title.setdefault(finding.title, []).append((run, finding))
    boxes = [
        _tag(
            "div",
            _tag("strong", title),
            *(_tag("p", f"{run.name}: " * (len(runs) > 1), x.evidence) for run, x in found),
            _tag("p", found[0][1].advice, class_="quiet"),
            class_="problem",
        )
        for title, found in by_title.items()
    ]
    short = [run.name for run in runs if not is_long_enough(run)]
    if not boxes and len(short) < len(runs):
        text = (
            "None of the usual failures shows: a worker that never reaches its goals, goals stuck "
            "at their bounds, a diverging Q, a reward that never changes, or a collapse."
        )
        boxes.append(_tag("div", _tag("p", text), class_="fine"))
    if short:
        boxes.append(_tag("p", f"Too few lines of metrics to tell a trend: {', '.join(short)}."))
    return boxes


def _section(section: Table | Section) -> _Markup:
    if isinstance(section, Table):
        notes = (_tag("p", note, class_="quiet") for note in section.notes)
        return _tag("section", _tag("h2", section.title), _table(section.rows), *notes)
    source = "data:image/png;base64," + base64.b64encode(section.png).decode()
    terms = [x for term, text in section.legend for x in (_tag("dt", term), _tag("dd", text))]
    return _tag(
        "section",
        _tag("h2", section.title),
        _tag("p", section.summary),
        _tag("img", src=source, alt=section.title),
        _tag("dl", *terms) if terms else "",
    )


def _config(group: Group, opened: bool) -> _Markup:
    run = group.runs[0]
    text = read_text(run.folder.config)
    attributes = {"open": ""} if opened else {}
    return _tag(
        "details", _tag("summary", f"{run.name}/config.gin"), _tag("pre", text), **attributes
    )
