"""A trace as a figure, a page and a few lines of text."""

import itertools
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

import nmtree
from nmtree.explain.figure import as_figure
from nmtree.explain.text import as_text
from nmtree.explain.view import View
from nmtree.models.synthetic import forest
from nmtree.models.trace import Node, Trace
from nmtree.plus.page import as_html
from test_ground import BOXES, PHOTO


def crowded(seed, title="motorcycle " * 25, image=None):
    """25 words over 75 regions."""
    rng = np.random.default_rng(seed)
    parents = forest(rng, 1, lengths=np.array([25])).parent[:25].tolist()
    scores, corners = rng.dirichlet(np.ones(75), 25).tolist(), rng.uniform(0, 300, (75, 2))
    nodes = [
        Node("motorcycle", "NN", "dep", parent, "Comp", own, context=own[::-1])
        for parent, own in zip(parents, scores, strict=True)
    ]
    trace = Trace("nmtree", title, nodes, scores[0], int(np.argmax(scores[0])))
    boxes, image = np.hstack([corners, corners + 80]), image or Image.new("RGB", (640, 480))
    return View(title, image, boxes, ["teddy bear"] * 75, trace, [trace.index])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("seed", range(2))
def test_a_figures_text_is_legible_and_never_overlaps(seed):
    figure = as_figure(crowded(seed))
    renderer = FigureCanvasAgg(figure).get_renderer()
    assert figure.get_figwidth() <= 7
    assert min(text.get_size() for text in figure.findobj(Text) if text.get_text()) >= 8
    parts = [*figure.axes[0].texts, *figure.axes[1:]]
    extents = [part.get_window_extent(renderer).padded(-1) for part in parts]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))
    assert max(extent.x1 for extent in extents) <= figure.bbox.x1


def test_a_page_is_small_and_needs_nothing_else():
    noise = np.random.default_rng(0).integers(0, 255, (1800, 2400, 3), np.uint8)
    html = as_html(crowded(0, image=Image.fromarray(noise)), standalone=True)
    page = Page(html)
    assert len(html.encode()) < 1e6 and "script" not in page.tags
    assert page.addresses and all(address.startswith("data:") for address in page.addresses)


def test_a_users_text_stays_text():
    title = "</title><marquee>motorcycle</marquee> $\\frac{ \x1b[2J {{ 1 + 1 }}"
    view = crowded(0, title)
    page = Page(as_html(view, standalone=True))
    assert "marquee" not in page.tags and title in page.text
    assert "\x1b" not in as_text(view)


def test_each_form_names_phrases_findings_and_unknown_words(plus_weights, tmp_path):
    text, labels = "the dog left of the zorblat car", ["dog", "car", "dog"]
    found = nmtree.ground(PHOTO, text, boxes=BOXES, labels=labels, weights=plus_weights)
    for name in ("out.svg", "out.html"):
        found.save(tmp_path / name)
    forms = [Page((tmp_path / name).read_text()).text for name in ("out.svg", "out.html")]
    for form in (found.explain(), *forms):
        assert "left of" in form and "#1 " in form and "does not know: zorblat" in form
