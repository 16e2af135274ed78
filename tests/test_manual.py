"""The manual refers only to pages, headings, settings, flags and presets that exist."""

import re
import shlex
from pathlib import Path

import pytest

from tf_hrl.cli.main import _parser
from tf_hrl.config.presets import presets
from tf_hrl.config.registry import built_ins

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
FENCED = re.compile(r"^ *```.*?^ *```$", re.DOTALL | re.MULTILINE)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    return re.findall(r"\]\((?!\w+://)([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def broken_links(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_a_missing_page_or_heading_is_noticed(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# HIRO's `cond_fn.py`\n[a](#hiros-cond_fnpy) [b](b.md) [c](a.md#c) `x[0](1)`")
    assert list(broken_links(page)) == ["b.md", "a.md#c"]


def test_every_link_resolves():
    assert [(page.name, link) for page in PAGES for link in broken_links(page)] == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


def test_every_setting_that_is_named_exists():
    known = {each.name: each for each in built_ins()}
    unknown = [
        (page.name, f"{owner}.{name}")
        for page in PAGES
        if page.name not in ("porting.md", "CHANGELOG.md")  # which name others, and past ones
        for owner, name in re.findall(r"`(?:\w+/)?(\w+)\.(\w{2,})[` ]", prose(page))
        if owner in known and name not in (*known[owner].parameters, *dir(known[owner].target))
    ]
    assert unknown == []


@pytest.mark.parametrize(
    "page", ["algorithms", "planner", "learned", "datasets", "sweeps", "workers"]
)
def test_the_commands_have_real_flags_and_presets(page):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8").replace("\\\n", "")
    commands = re.findall(r"^tf-hrl (.*)", text, re.MULTILINE)
    assert commands
    for command in commands:
        arguments = _parser().parse_args(shlex.split(command, comments=True))
        files = set(getattr(arguments, "gin_file", ())) - set(presets())
        assert all((ROOT / name).is_file() for name in files)
