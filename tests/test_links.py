"""Every link between the project's pages leads to a file, and to a heading of it."""

import re
from pathlib import Path

import nbformat

CHECKOUT = Path(__file__).parents[1]
PAGES = "*.md", "docs/**/*.md", "nmtree/**/*.md", "notebooks/*.*", "results/*.md", "results/*/*.md"


def prose(page):
    if page.suffix == ".ipynb":
        cells = nbformat.read(page, 4).cells
        return "\n".join(cell.source for cell in cells if cell.cell_type == "markdown")
    return re.sub(r"(?s)```.*?```", "", page.read_text()) if page.suffix == ".md" else ""


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_and_anchor_resolves():
    links = [
        (page, link)
        for pattern in PAGES
        for page in CHECKOUT.glob(pattern)
        for link in re.findall(r'(?:\]\(|src=")(?!https?:)([^)" ]+)', prose(page))
    ]
    dead = []
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(f"{page.relative_to(CHECKOUT)}: {link}")
    assert len(links) > 100 and dead == []
