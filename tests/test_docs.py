import re
from dataclasses import fields
from pathlib import Path

import pytest

import uajax
from experiments import tables
from tests import api_page
from uajax.cli.flags import SETTINGS

ROOT = Path(__file__).parents[1]
README, MANUAL = ROOT / "README.md", sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *MANUAL]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def test_every_setting_and_flag_is_documented():
    text = (ROOT / "docs" / "commands.md").read_text(encoding="utf-8")
    names = [field.name for field in fields(uajax.Settings)]
    words = [f"--{name.replace('_', '-')}" if name in SETTINGS else name for name in names]
    assert [word for word in words if f"`{word}`" not in text.partition("## Settings")[2]] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_those_of_the_result_files(page):
    assert tables.refreshed(page) == page.read_text(encoding="utf-8")


def test_every_result_file_is_shown():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    shown = set(re.findall(r"<!-- table: (\S+) -->", text))
    assert shown == {file.stem for file in tables.RESULTS.glob("*.json")}


def test_the_api_page_is_that_of_the_code():
    assert api_page.PAGE.read_text(encoding="utf-8") == api_page.page(), "python -m tests.api_page"


def test_the_readme_shows_an_example_of_the_tutorial():
    (example,) = examples(README)
    assert example in examples(ROOT / "docs" / "tutorial.md")


@pytest.mark.parametrize("page", [*filter(examples, MANUAL)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": __name__}
    for example in examples(page):
        exec(compile(example, page.name, "exec"), names)
    if page.name == "tutorial.md":
        assert uajax.metrics.auroc(names["risks"], names["y"]) > 0.9
        assert uajax.metrics.auroc(names["bagged"].mean, names["y"]) > 0.9
        assert min(names["accuracy"], names["detection"]) > 0.9 and Path("sweep/sweep.png").exists()
        assert max(len(example.splitlines()) for example in examples(page)) < 60
    if page.name == "models.md":
        assert 0 < names["before"] < 0.2 and 0 < names["after"] < 0.2
        assert "ECE before" in capsys.readouterr().out


def test_the_conversion_takes_under_forty_lines():
    (example,) = (own for own in examples(ROOT / "docs" / "models.md") if "load_digits" in own)
    assert len(example.splitlines()) < 40
