import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

import uajax
from experiments import tables
from uajax.cli.parser import SETTINGS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)


def test_importing_changes_no_setting_and_loads_no_plotting():
    result = python(
        "import sys, jax; before = dict(jax.config.values); import uajax\n"
        "[getattr(uajax, name) for name in uajax.__all__ if name != 'report']\n"
        "print({k: jax.config.values[k] for k in before} == before,"
        " {'pandas', 'matplotlib'} & set(sys.modules))"
    )
    assert result.stdout == "True set()\n", result.stderr


def test_help_does_not_wait_for_jax():
    result = python(
        "import atexit, sys; atexit.register(lambda: print('jax' in sys.modules))\n"
        "from uajax.cli import main; main(['train', '--help'])"
    )
    assert "--max-risk" in result.stdout and result.stdout.endswith("False\n")


def test_imports_go_one_way():
    result = python("from importlinter.cli import lint_imports as f; exit(f(no_cache=True))")
    assert result.returncode == 0, result.stdout


def test_every_setting_and_flag_is_documented():
    text = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    flags = [f"--{name.replace('_', '-')}" for group in SETTINGS.values() for name in group]
    names = [field.name for field in fields(uajax.Settings)]
    assert [name for name in names + flags if f"`{name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_those_of_the_result_files(page):
    assert tables.refreshed(page) == page.read_text(encoding="utf-8")


def test_the_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = (ROOT / "docs" / "python.md").read_text(encoding="utf-8"), {}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert names["spreads"][0] < names["spreads"][2] and names["weights"].shape == (30, 2, 5)
