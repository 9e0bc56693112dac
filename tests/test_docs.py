"""The manual's links lead somewhere, and its API reference is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "cluster/README.md", *sorted(ROOT.glob("docs/*.md"))]


def without_code_blocks(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub derives them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", without_code_blocks(page))
    return {re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings}


def relative_links(page):
    """Each link or image as its file, and its anchor or an empty string."""
    for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', without_code_blocks(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_relative_link_and_anchor_resolves(page):
    broken = [
        (target, anchor)
        for target, anchor in relative_links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} <= {target for target, _ in relative_links(PAGES[0])}


def test_the_api_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/api_reference.py"))
    current = script["PAGE"].read_text(encoding="utf-8") == script["reference"]()
    assert current, "docs/api.md is out of date. Run: python scripts/api_reference.py"
