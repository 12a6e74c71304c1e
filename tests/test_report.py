from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from uajax import report
from uajax.decisions import UNKNOWN
from uajax.report import cases

HOSTILE = "<b>x</b></script><img src=x>$\\frac$"


@pytest.fixture(scope="module")
def hostile(run, unseen):
    """A run and data in which a variable, a category and an id look like markup."""

    def rename(name):
        return HOSTILE if name == "HR" else name

    scales = {rename(name): scale for name, scale in run.preprocessor.scales.items()}
    data = replace(
        unseen,
        variables=tuple(map(rename, unseen.variables)),
        ids=np.array([HOSTILE, *unseen.ids[1:]]),
        static={**unseen.static, "Ward": np.full(90, HOSTILE)},
    )
    return replace(run, preprocessor=replace(run.preprocessor, scales=scales)), data


@pytest.mark.filterwarnings("ignore:.*left out the static Ward")
def test_the_report_in_a_browser(hostile, visit, tmp_path):
    run, data = hostile
    report.write_report(tmp_path / "report.html", run, data)
    page = visit(tmp_path / "report.html")
    page.wait_for_selector("#map .tile")
    text = page.inner_text("body")
    assert "research tool" in text and "patient-level" in text and f"Ward = {HOSTILE}" in text
    assert page.evaluate("[...document.images].map(i => i.naturalWidth > 0)") == [True] * 10

    decisions = run.rule(run.predict(data))
    answered = decisions != UNKNOWN
    groups = {"confident": answered, "declined": ~answered, "all": answered | True}
    wrong = {
        name: (decisions == d) & (data.labels != d) for d, name in enumerate(["missed", "alarms"])
    }
    for group, member in {**wrong, **groups}.items():
        page.select_option("#group", group)
        assert page.inner_text("#count").split()[-2] == str(member.sum())

    page.fill("#search", "<B>x")
    assert page.inner_text("#title") == f"Case {HOSTILE}" and page.locator("b").count() == 0
    explained = run.explain(data)
    f = explained.features.index(HOSTILE)
    tiles = page.locator("#map tr", has_text=HOSTILE).locator(".tile")
    shown = [float(value) for value in tiles.all_inner_texts()]
    np.testing.assert_allclose(shown, explained.values[0, :, f], rtol=0.01)
    tiles.nth(5).hover()
    mean = page.inner_text("#detail").split("Contribution ")[1].split()[0].replace("−", "-")
    assert float(mean) == pytest.approx(explained.terms.contributions.mean[0, 5, f], abs=0.005)
    page.fill("#search", "nobody")
    assert page.inner_text("#title") == "No case matches"


@pytest.mark.filterwarnings("ignore:.*left out the static Ward")
def test_one_explanation_as_a_page_and_a_picture(hostile, visit, tmp_path):
    for name in ("case.html", "case.png"):
        report.write_explanation(tmp_path / name, *hostile, HOSTILE)
    page = visit(tmp_path / "case.html")
    page.wait_for_selector("#map .tile")
    assert page.locator("#map .tile").count() == 12 * 6 + 3 and page.locator("b").count() == 0


def test_the_default_models_page_and_picture_draw_every_reading(event_run, unseen, visit, tmp_path):
    value, (first, *_) = unseen.events.value.copy(), np.flatnonzero(unseen.events.variable == 3)
    value[first], names = 820, {"HR": HOSTILE}
    scales = {names.get(name, name): own for name, own in event_run.preprocessor.scales.items()}
    run = replace(event_run, preprocessor=replace(event_run.preprocessor, scales=scales))
    data = replace(unseen, variables=tuple(scales), events=unseen.events._replace(value=value))
    report.write_report(tmp_path / "report.html", run, data)
    report.write_explanation(tmp_path / "case.png", run, data, data.ids[0])
    page = visit(tmp_path / "report.html")
    page.wait_for_selector("#map .mark")
    page.fill("#search", data.ids[0])
    assert page.locator("#map .mark").count() == np.sum(data.events.case == 0)
    assert f"mostly ignored: {HOSTILE} 820" in page.inner_text("#notes")
    assert "90% interval" in page.inner_text("#summary") and page.locator("b").count() == 0

    explained = run.explain(data, noise_samples=2)
    rows = [row for row in explained.measurements(data.ids[0]) if row["feature"] == "Lactate"][:-1]
    k = np.argmax([abs(row["mean"]) for row in rows])
    page.locator("#map tr", has_text="Lactate (").locator(".mark").nth(k).dispatch_event(
        "mouseenter"
    )
    what, figure = page.inner_text("#detail").replace("−", "-").split(". Contribution ")
    assert what.startswith(f"Lactate {rows[k]['value']:g} mmol/L")
    assert float(figure.split()[0]) == pytest.approx(rows[k]["mean"], abs=0.01)
    report.plot_readings(ax := Figure().add_subplot(), explained, data.ids[0], top=99)
    hours = np.concatenate([own.get_offsets()[:, 0] for own in ax.collections[1::2]])
    np.testing.assert_allclose(np.sort(hours), np.sort(data.events.time[data.events.case == 0]))


@pytest.fixture(scope="module")
def clinical(event_run, unseen, tmp_path_factory):
    report.write_report(path := tmp_path_factory.mktemp("page") / "report.html", event_run, unseen)
    return path


def test_the_report_opens_in_plain_words_and_a_declined_case_says_why(
    clinical, event_run, unseen, visit
):
    page, made = visit(clinical), event_run.rule(event_run.predict(unseen))
    text, ill = page.inner_text("#summary-of-results"), made[unseen.labels == 1]
    assert (
        f"Of 90 cases, {unseen.labels.mean():.0%} had the outcome (mortality)" in text
        and "stated risks" in text
    )
    assert f"found {np.sum(ill == 1)}, missed {np.sum(ill == 0)} and" in text
    links = page.eval_on_selector_all("nav a", "links => links.map(a => a.hash)")
    assert len(links) == 9 and all(page.locator(link).count() == 1 for link in links)
    assert "debiased" in page.inner_text("#details") and "±" not in page.inner_text("body")
    page.select_option("#group", "declined")
    low = page.inner_text("#declining").split("risk is below ")[1].split(",")[0]
    assert f"Declined because its risk lies between {low} and" in page.inner_text("#summary")
    assert (
        "What happened: " in page.inner_text("#summary") and page.locator("#scale svg").count() == 4
    )


def test_the_keyboard_reaches_every_case_and_contribution(clinical, unseen, visit):
    page = visit(clinical)
    page.select_option("#sort", "id")
    page.focus("#search")
    for key in ("Tab", "PageDown", "ArrowRight"):
        page.keyboard.press(key)
    assert page.inner_text("#title") == f"Case {unseen.ids[41]}"
    assert page.inner_text("#count") == "41 to 80 of 90 cases"
    for key in ("Tab", "Tab", "Tab", "Tab"):  # previous, next, the link, the map
        page.keyboard.press(key)
    seen = {page.inner_text("#detail")}
    for key in ("ArrowDown", "ArrowDown", "ArrowUp", "ArrowUp", "ArrowRight"):
        page.keyboard.press(key)
        seen.add(page.inner_text("#detail"))
    assert len(seen) >= 3 and all("Contribution" in text for text in seen)


def test_a_case_has_a_link_and_a_filter_says_what_it_hides(clinical, unseen, visit):
    page = visit(clinical)
    page.select_option("#group", "declined")
    title, link = page.inner_text("#title"), page.eval_on_selector("#link", "a => a.href")
    page.select_option("#group", "confident")
    page.fill("#search", title.split()[1])
    assert "the filter hides 1 that matches" in page.inner_text("#count")
    page.goto("about:blank")
    page.goto(link)
    page.wait_for_selector("#map .mark")
    assert page.inner_text("#title") == title


_OVERFLOWS = "[...document.querySelectorAll('body, .wide')].filter(e => e.scrollWidth > e.clientWidth + 1).length"  # noqa: E501


def test_a_print_holds_one_case_whole_and_a_narrow_window_stays_readable(clinical, unseen, visit):
    page = visit(clinical)
    page.wait_for_selector("#map .mark")
    page.set_viewport_size({"width": 500, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 500
    assert page.locator("td.meaning").first.bounding_box()["width"] > 400
    page.set_viewport_size({"width": 700, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print")
    text, title = page.inner_text("body"), page.inner_text("#title")
    assert [case for case in unseen.ids if case in text] == title.split()[1:]
    assert page.evaluate(_OVERFLOWS) == 0 and title in page.inner_text("#map thead")
    assert page.eval_on_selector(".swatch", "e => getComputedStyle(e).printColorAdjust") == "exact"


def test_no_cases_leaves_out_every_id_and_value(run, unseen, tmp_path):
    report.write_report(tmp_path / "report.html", run, unseen, cases=False)
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in text and "Subgroups" in text
    assert not any(case in text for case in unseen.ids)


def test_a_large_cohort_keeps_its_rare_kinds_of_case(monkeypatch):
    monkeypatch.setattr(cases, "MAX_CASES", 5)
    decisions = np.array([0] * 20 + [UNKNOWN] * 5 + [1])
    kept = decisions[cases.choose_cases(decisions == UNKNOWN, decisions == 1, 10)]
    assert kept.tolist() == [0, 0, UNKNOWN, UNKNOWN, 1]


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
