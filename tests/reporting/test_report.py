import shutil
from pathlib import Path

import pytest
from helpers import known_scores
from playwright.sync_api import sync_playwright

import mgce_ray

HOSTILE = "<b>x</b></script><img src=x>"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


def opened(browser, path):
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("request", lambda request: request.is_navigation_request() or problems.append(request.url))
    page.goto(Path(path).as_uri())
    page.wait_for_selector(".legend")
    assert problems == []
    return page


def test_the_radar_and_predictions_draw_offline_and_names_stay_text(browser, tmp_path):
    scores, tags, _ = known_scores(strategies=4, scenarios=8)
    mgce_ray.fit(scores.replace("s00", HOSTILE)[:-1], tmp_path, tags=tags)
    page = opened(browser, mgce_ray.report(tmp_path))
    assert page.locator(".polar .scatterlayer .trace").count() == 4
    assert page.locator(".cartesianlayer .point").count() == 32
    assert HOSTILE in page.locator(".legendtext").all_text_contents()
    assert HOSTILE in page.locator("td").all_text_contents() and page.locator("b, img").count() == 0
    assert "31 cells were measured (filled marks) and 1 predicted" in page.inner_text("body")


def test_a_battle_model_gets_heatmaps_and_curves(browser, tmp_path, battle_model):
    battle_model.save(tmp_path)
    page = opened(browser, mgce_ray.report(tmp_path))
    assert page.locator(".heatmaplayer image").count() == 2 and page.locator(".scatterlayer .trace").count() == 2 + 5
