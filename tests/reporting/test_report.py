import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

import mgce_ray
from mgce_ray.datasets import UNITS, make_scores

HOSTILE = "<b>x</b></script><img src=x>"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, path, width=1000):
    page, problems = browser.new_page(viewport={"width": width, "height": 800}), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    page.goto(Path(path).as_uri())
    page.wait_for_selector(".main-svg")
    assert problems == [] and page.evaluate("document.documentElement.scrollWidth") <= width
    return page


def test_findings_come_from_the_data_and_names_stay_text(browser, tmp_path):
    scores, tags, _ = make_scores(strategies=4, scenarios=8)
    scores = scores.assign(score=scores["score"] + 2 * (scores["strategy"] == "s00"), environment="base")
    shifted = scores.assign(environment="=1+1", score=scores["score"] - (scores["strategy"] == "s02"))
    mgce_ray.fit(pd.concat([scores, shifted[:-1]]).replace("s00", HOSTILE), tmp_path, tags=tags)
    page = opened(browser, mgce_ray.report(tmp_path))
    findings = page.inner_text("#findings")
    assert f"Overall, {HOSTILE} scores highest" in findings and f"At k2, {HOSTILE} is clearly best." in findings
    assert "Under =1+1 (predicted)" in findings and "s02 clearly loses" in findings
    assert "63 were measured and 1 predicted" in findings
    assert page.locator(".heatmaplayer image").count() == 3  # the scores in both environments, and their change
    assert HOSTILE in page.locator(".legendtext").all_text_contents()
    assert HOSTILE in page.locator("td").all_text_contents() and page.locator("b, img").count() == 0
    for kind, start in (("SVG", b"<svg"), ("PNG", b"\x89PNG")):
        with page.expect_download() as download:
            page.get_by_role("button", name=kind).first.click()
        assert Path(download.value.path()).read_bytes().startswith(start)


def test_a_radar_is_drawn_only_for_strategies_with_strengths_of_their_own():
    scores, tags, _ = make_scores(strategies=4, scenarios=12)
    level = scores["strategy"].str[1:].astype(int)
    is_own = scores.merge(tags.drop_duplicates("scenario"), how="left")["capability"].str[1:].astype(int) == level
    nested, distinct = (
        mgce_ray.fit(scores.assign(score=score), tags=tags, model="mgce") for score in (level, 1.0 * is_own)
    )
    assert "capabilities" not in mgce_ray.figures(nested)
    assert [trace.type for trace in mgce_ray.figures(distinct)["capabilities"].data] == ["scatterpolar"] * 4


def test_no_claim_rests_on_cells_that_were_not_played(tmp_path):
    scores, tags, _ = make_scores(strategies=4, scenarios=8)
    glimpse = scores.head(1).assign(strategy="new", score=3.0)
    mgce_ray.fit(pd.concat([scores, glimpse]), tmp_path, tags=tags)
    findings = Path(mgce_ray.report(tmp_path)).read_text().partition('id="findings"')[2].partition("</ul>")[0]
    assert "Too few scenarios were measured to rank new." in findings and "new scores highest" not in findings
    assert all(f"At k{k}, s0" in findings for k in (1, 2, 3))


def test_a_shifts_leader_is_clear_only_if_it_is_and_strategies_without_scores_are_named(tmp_path):
    def findings(after):
        scores = pd.DataFrame({"strategy": [*"abcd", *"abc"], "environment": ["base"] * 4 + ["fog"] * 3})
        mgce_ray.stats(scores.assign(score=[1, 1, 1, 1, *after], scenario="x", stderr=0.01, episodes=99), tmp_path)
        return (tmp_path / "report.html").read_text()

    assert "There a is tied with b." in findings([0.5, 0.49, 0.3])
    assert all(text in findings([0.5, 0.4, 0.3]) for text in ("There a has the best", "leaving out d,", "c loses most"))


def test_figures_are_written_at_print_size(browser, tmp_path):
    figures = mgce_ray.figures(make_scores(strategies=3, scenarios=4).scores, tmp_path, format="png")
    widths = {Image.open(tmp_path / f"{name}.png").width / 300 for name in figures}
    assert widths == {3.25, 6.75}


def test_stats_writes_figures_with_its_own_options(browser, tmp_path):
    scores = make_scores(strategies=2, scenarios=2).scores.rename(columns={"score": "cost"})
    mgce_ray.stats(scores, tmp_path, score="cost", lower_is_better=True, figures="svg")
    assert "normalised cost" in (tmp_path / "figures/overall-interquartile-mean.svg").read_text()


def test_a_large_heatmap_names_its_colours_in_the_scores_own_units():
    scores = make_scores(strategies=2, scenarios=30).scores.assign(game="g", score=range(100, 160))
    assert mgce_ray.figures(scores)["scores-base"].data[0].colorbar.ticktext == ("100", "159")


@pytest.mark.slow
def test_200_strategies_stay_readable_on_a_narrow_screen(browser, tmp_path):
    scores, tags, _ = make_scores(strategies=200, scenarios=8)
    mgce_ray.fit(scores, tmp_path, tags=tags, model="mgce")
    page = opened(browser, mgce_ray.report(tmp_path), width=380)
    assert max(figure.bounding_box()["height"] for figure in page.locator("figure").all()) < 1100
    assert "first 25 and last 5 of 200" in page.inner_text("body") and len(page.inner_text("#findings")) < 1500


def test_a_run_replays_episodes(browser, tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/format_1/run", tmp_path / "run")
    page = opened(browser, mgce_ray.report(run))
    assert [caption.split(":")[0] for caption in page.locator(".replay figcaption").all_inner_texts()] == [
        "Typical",
        "Worst",
    ]
    disc = page.locator(".replay circle").first
    places = {
        page.evaluate(
            "([d, t]) => (d.ownerSVGElement.setCurrentTime(t), d.getBoundingClientRect().x)", [disc.element_handle(), t]
        )
        for t in (0, 0.6)
    }
    assert len(places) == 2 and "Predicted against measured" in page.inner_text("body")


def test_a_battle_model_gets_findings_heatmaps_and_curves(browser, tmp_path, battle_model):
    battle_model.save(tmp_path)
    page = opened(browser, mgce_ray.report(tmp_path), width=380)
    assert page.locator(".heatmaplayer:has(.hm)").count() == 2  # suppression and cooperation
    assert page.locator(".scatterlayer .trace").count() == 2 + 5
    strongest = (
        page.inner_text("#findings").partition("The strongest counters are ")[2].split(",")[0].split(" against ")
    )
    assert UNITS.index(strongest[1]) == (UNITS.index(strongest[0]) + 1) % len(UNITS)
