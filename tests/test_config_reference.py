import runpy
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def test_the_config_reference_is_current():
    page = runpy.run_path(str(DOCS / "make_config.py"))["render"]()
    assert "| `num_envs` | `1` | Copies that training steps together. |" in page
    written = (DOCS / "config.md").read_text(encoding="utf-8")
    assert written == page, "Run `python docs/make_config.py`."
