import re
import shlex
from dataclasses import replace
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

import uajax
from tests.browsers import BROWSERS
from uajax import report
from uajax.cli import main
from uajax.report import explaining
from uajax.runs.predictions import prediction_columns

HOSTILE = "<b>x</b></script><img src=x>$\\frac$ &id=1+%"
PRESSURES = ["MAP", "SysABP"]
in_both = pytest.mark.parametrize("visit", BROWSERS, indirect=True)


def hostile(run, data):
    """A run and data in which a variable, a category and an id look like markup."""
    names = {"HR": HOSTILE}
    scales = {names.get(name, name): own for name, own in run.preprocessor.scales.items()}
    data = replace(
        data,
        variables=tuple(names.get(name, name) for name in data.variables),
        ids=np.array([HOSTILE, *data.ids[1:]]),
        category_names={"Gender": {"0": HOSTILE, "1": "male"}},
    )
    preprocessor = replace(run.preprocessor, scales=scales, groups=[PRESSURES])
    return replace(run, preprocessor=preprocessor), data


@pytest.fixture(scope="module")
def clinical(event_run, tmp_path_factory):
    """A report of more cases than one block holds, its run and data, and what `predict` writes."""
    run, data = hostile(event_run, uajax.data.simulate(130, seed=4)[0])
    data = replace(data, labels=np.where(np.arange(130) == 7, np.nan, data.labels))
    with pytest.warns(uajax.UajaxWarning, match="left out 1 of 130"):
        report.write_report(path := tmp_path_factory.mktemp("page") / "report.html", run, data)
    table = pd.DataFrame(prediction_columns(run, data, run.predict(data)))
    return path, run, data, table.assign(truth=data.labels).set_index("id")


def listed(page):
    """Every id of the list and its risk, page after page."""
    script = "[...document.querySelectorAll('#list button')].map((b) => [b.value, b.innerText])"
    found = page.evaluate(script)
    while page.all('#next[aria-disabled="false"]'):
        page.click("#next")
        found += page.evaluate(script)
    return {case: number(text.split(" · ")[-1]) / 100 for case, text in found}


def number(text):
    return float(re.search(r"[−+]?\d+\.?\d*", text)[0].replace("−", "-"))


def link(case):
    return f"#case={quote(case, safe='')}"


@in_both
def test_the_lists_risks_and_answers_are_those_of_predict(clinical, visit):
    path, _, _, table = clinical
    page, decision = visit(path), table["decision"]
    wanted = {
        "declined": decision == "unknown",
        "confident": decision != "unknown",
        "missed": (decision == "0") & (table["truth"] == 1),
        "alarms": (decision == "1") & (table["truth"] == 0),
        "all": decision == decision,
    }
    for name, member in wanted.items():
        page.select_option("#group", name)
        risks = table["probability"][member].sort_values(ascending=False, kind="stable")
        shown = listed(page)
        assert list(shown) == list(risks.index)
        np.testing.assert_allclose(list(shown.values()), risks, atol=0.0051)
    answers = {"0": "no mortality", "1": "mortality", "unknown": "“I don’t know”"}
    for case in [*table.groupby("decision").head(1).index, table.index[7], table.index[-1]]:
        page.evaluate("location.assign(arguments[0])", link(case))
        page.wait_for_case(case)
        own, text = table.loc[case], page.inner_text("#summary")
        figures = [float(found) / 100 for found in re.findall(r"([\d.]+)%", text)[:4]]
        assert figures == pytest.approx([own.probability, 0.9, own.low, own.high], abs=0.0051)
        assert f"Answer: {answers[own.decision]}." in text
        assert ("Declined because" in text) == (own.decision == "unknown")
        assert ("What happened" in text) == (case != table.index[7])
        assert page.texts("#path strong")[-1] == re.search(r"\S+%", text)[0]


@in_both
def test_the_address_names_what_is_shown_and_back_returns_to_it(clinical, visit):
    path, _, data, table = clinical

    def shown():
        return page.inner_text("#title"), page.evaluate("location.hash")

    page, riskiest = visit(path), table["probability"].idxmax()
    seen = [shown()]
    assert seen[0] == (f"Case {riskiest}", link(riskiest)) and page.evaluate("scrollY") == 0
    page.click("#list button:nth-child(3)")
    seen.append(shown())
    page.select_option("#group", "declined")
    seen.append(shown())
    page.click('nav [href="#calibration"]')
    seen.append(shown())
    assert seen[3] == (seen[2][0], seen[2][1] + "&section=calibration")
    assert (
        abs(page.evaluate("document.getElementById('calibration').getBoundingClientRect().top")) < 2
    )
    page.fill("#search", "nobody")
    assert page.inner_text("#title") == "No case matches" and not page.all("#path li")
    assert len(set(seen)) == 4 and all(title[5:] in address for title, address in seen)
    for earlier in reversed(seen):
        page.travel(-1)
        assert shown() == earlier
    page.travel(2)
    assert (
        shown() == seen[2] and page.evaluate("document.getElementById('group').value") == "declined"
    )

    page = visit(path, link(HOSTILE))
    assert shown() == (f"Case {HOSTILE}", link(HOSTILE)) and not page.all("b")
    assert abs(page.evaluate("document.getElementById('case').getBoundingClientRect().top")) < 30
    for page in (visit(path, link("0")), visit(path, link(data.ids[1][:-1]))):
        assert page.inner_text("#title").startswith("This page has no case with the id")
        assert not page.all("#path li, #map details, [aria-selected=true]")


def test_a_filter_says_what_it_hides(clinical, visit):
    path, _, _, table = clinical
    page = visit(path, "#show=confident")
    page.fill("#search", table.index[1:][table["decision"][1:] == "unknown"][0])
    assert "the filter hides 1 that matches" in page.inner_text("#count")


_FOCUS_IS_SEEN = """(() => {
  const [node, box] = [document.activeElement, document.activeElement.getBoundingClientRect()];
  const above = document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2);
  return node.contains(above) && getComputedStyle(node).outlineStyle !== "none";
})()"""
_OUT_OF_SIGHT = """[...document
  .querySelectorAll(".name, .figure, .chart, .wide td:first-child")]
  .map((node) => node.getBoundingClientRect())
  .filter((box) => box.left < 0 || box.right > innerWidth).length"""


@in_both
def test_on_a_phone_the_keyboard_reaches_every_case_and_reading_in_plain_sight(clinical, visit):
    path, _, data, _ = clinical
    page, ids = visit(path, "#sort=id"), data.ids[1:]
    page.resize(390)
    page.focus("#search")
    page.press("TAB", "END", "ARROW_LEFT", "PAGE_UP")
    case = page.inner_text("#title")[5:]
    assert case in ids[[-42, -41]] and page.evaluate("document.activeElement.value") == case
    assert page.inner_text("#count") == "81 to 120 of 130 cases"
    assert page.evaluate("location.hash") == f"{link(case)}&sort=id"
    for _ in ("previous", "next", "the link", "open all"):
        page.press("TAB")
        assert page.evaluate(_FOCUS_IS_SEEN)
    page.press("ENTER")
    while not page.all(".chart:focus"):
        page.press("TAB")
        assert page.evaluate(_FOCUS_IS_SEEN)
    seen = set()
    for key in ("HOME", "ARROW_RIGHT", "END"):
        page.press(key)
        seen.add(page.inner_text(".chart:focus + .detail"))
    assert len(seen) == 3 and all("Contribution" in text for text in seen)
    page.evaluate("document.querySelectorAll('.wide').forEach((node) => (node.scrollLeft = 999))")
    assert page.evaluate(_OUT_OF_SIGHT) == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@in_both
def test_a_group_comes_first_and_its_members_and_readings_are_one_step_away(clinical, visit):
    path, run, data, _ = clinical
    case, explained = data.ids[-1], run.explain(data, noise_samples=run.outcome.report_draws)
    page, rows = visit(path, link(case)), explained.groups(case)[1:]
    totals = [number(text) for text in page.texts("summary .figure")]
    np.testing.assert_allclose(totals, [row["mean"] for row in rows], atol=0.006)
    place = [row["group"] for row in rows].index("MAP + SysABP")
    group = f"#map details:nth-child({place + 1})"
    assert not page.all(f"{group} .member")
    page.click(f"{group} summary")
    page.wait_for_selector(f"{group} .member")
    parts = [number(text) for text in page.texts(f"{group} .member .figure")]
    assert len(parts) == 4 and sum(parts) == pytest.approx(totals[place], abs=0.03)

    page.click("#unfold")
    assert len(page.all("#map .mark")) == np.sum(data.events.case == len(data) - 1)
    own = [row for row in explained.measurements(case) if row["feature"] == HOSTILE][:-1]
    page.focus('.chart[aria-label*="<b>"]')
    page.press("END")
    what, figure = page.inner_text(".chart:focus + .detail").split(". Contribution ")
    assert what.startswith(f"{HOSTILE} {own[-1]['value']:g}") and not page.all("b")
    assert number(figure) == pytest.approx(own[-1]["mean"], abs=0.001)


def test_the_report_opens_in_plain_words_and_names_its_categories(clinical, visit):
    path, _, _, table = clinical
    page, ill = visit(path), table["decision"][table["truth"] == 1]
    text = page.inner_text("#summary-of-results")
    assert f"Of 129 cases, {table['truth'].mean():.0%} had the outcome (mortality)" in text
    assert f"found {np.sum(ill == '1')}, missed {np.sum(ill == '0')} and" in text
    links = page.evaluate("[...document.querySelectorAll('nav a')].map((link) => link.hash)")
    assert len(links) == 9 and all(len(page.all(own)) == 1 for own in links)
    text = page.inner_text("body")
    assert "research tool" in text and "patient-level" in text and "All 130 cases" in text
    assert f"Gender = {HOSTILE}" in text and "Gender = male" in text and not page.all("b")
    assert all(page.evaluate("[...document.images].map((image) => image.naturalWidth)"))
    assert len(page.all(".curves img")) >= 8


def test_a_print_holds_one_case_whole(clinical, visit):
    path, _, data, _ = clinical
    page = visit(path, link(data.ids[3]))
    page.resize(700)  # A4 within its margins
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    text, marks = page.inner_text("body"), len(page.all("#map .mark"))
    overflows = "[...document.querySelectorAll('body, .wide')].filter((e) => e.scrollWidth > e.clientWidth + 1)"  # noqa: E501
    overflows = page.evaluate(overflows)
    page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    assert [case for case in data.ids[1:] if case in text] == [data.ids[3]]
    assert marks == np.sum(data.events.case == 3) and not overflows


@in_both
def test_a_model_of_steps_is_drawn_as_tiles_in_the_users_unit(run, unseen, visit, tmp_path):
    run, data = hostile(run, replace(unseen, time_unit="days"))
    report.write_explanation(tmp_path / "case.html", run, data, HOSTILE)
    page, explained = visit(tmp_path / "case.html"), run.explain(data.take([0]))
    page.click("#unfold")
    assert len(page.all("#map .tile")) == 12 * 6 and not page.all("b")
    page.focus('.chart[aria-label*="<b>"]')
    f, shown = explained.features.index(HOSTILE), page.texts(".chart:focus .tile")
    np.testing.assert_allclose([*map(float, shown)], explained.values[0, :, f], rtol=0.01)
    page.press("END")
    what, figure = page.inner_text(".chart:focus + .detail").split(". Contribution ")
    assert number(figure) == pytest.approx(explained.terms.contributions.mean[0, 5, f], abs=0.001)
    assert "days 1.67 to 2:" in what and "hours" not in page.inner_text("#case")


def test_past_the_limit_a_case_keeps_its_reasons_and_gets_a_command_that_works(
    run, run_folder, files, visit, tmp_path, monkeypatch
):
    data = uajax.data.read(files / "set-b")
    monkeypatch.setattr(explaining, "MOST_MARKS", 3_000)
    report.write_report(tmp_path / "report.html", run, data)
    page = visit(tmp_path / "report.html")
    assert set(listed(page)) == set(data.ids) and "have a command" in page.inner_text("#cases")
    page.click("#list button")
    while not page.all("#elsewhere:not([hidden])"):
        page.press("ARROW_LEFT")
    names = {"RUN": str(run_folder), "DATA": str(files / "set-b")}
    command = [names.get(word, word) for word in shlex.split(page.inner_text("#command"))]
    title, risks = page.inner_text("#title"), page.texts("#path strong")
    assert len(risks) > 6 and not page.all("#map details")
    monkeypatch.chdir(tmp_path)
    assert main(command[1:]) == 0
    page = visit(tmp_path / "case.html")
    assert (page.inner_text("#title"), page.texts("#path strong")[-1]) == (title, risks[-1])
    assert page.all("#map details")


def test_no_cases_leaves_out_every_id_and_value(run, unseen, tmp_path):
    report.write_report(tmp_path / "report.html", run, unseen, cases=False)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in text and "Subgroups" in text and "What the model learnt" in text
    assert not any(case in text for case in unseen.ids)


def test_subgroups_match_scikit_learn(run, unseen):
    prediction = run.predict(unseen)
    rows = {g["name"]: g for g in report.subgroups(run, unseen, prediction)}
    member, row = unseen.static["Gender"] == "1", rows["Gender = 1"]
    expected = roc_auc_score(unseen.labels[member], prediction.mean[member])
    assert row["interval"][0] < row["score"] == pytest.approx(expected, abs=1e-5)
    assert sum(g["n"] for name, g in rows.items() if "Age" in name) == 90
    assert min(g["n"] for g in rows.values()) >= 20


def test_figures_draw_their_data_on_the_given_axes(run, unseen):
    first, second = Figure().subplots(2)
    report.plot_reliability(first, [0.15, 0.15, 0.85], [0, 1, 1])
    np.testing.assert_allclose(first.lines[1].get_xydata(), [[0.15, 0.5], [0.85, 1]], atol=1e-6)
    explained = run.explain(unseen)
    report.plot_contributions(second, explained, unseen.ids[2])
    expected = np.r_[explained.terms.contributions.mean[2].ravel(), explained.terms.static.mean[2]]
    np.testing.assert_array_equal(np.sort(second.collections[0].get_array()), np.sort(expected))


def test_a_picture_draws_every_reading_in_the_users_unit(clinical, run, unseen, tmp_path):
    _, events, data, _ = clinical
    case = replace(data.take([0]), time_unit="days")
    report.plot_readings(ax := Figure().add_subplot(), events.explain(case), HOSTILE, top=99)
    days = np.concatenate([own.get_offsets()[:, 0] for own in ax.collections[1::2]])
    np.testing.assert_allclose(np.sort(days), np.sort(case.events.time) / 24)
    assert ax.get_xlabel() == "days"
    for own in ((events, case), hostile(run, unseen)):
        report.write_explanation(tmp_path / "case.png", *own, HOSTILE)
        assert (tmp_path / "case.png").read_bytes().startswith(b"\x89PNG")
