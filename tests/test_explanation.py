"""A trace as a figure, a page and a few lines of text. What is drawn is what the model computed."""

import itertools
import re
from dataclasses import replace
from html.parser import HTMLParser

import nbformat
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.patches import Rectangle
from matplotlib.text import Text
from PIL import Image

import nmtree
from nmtree import report
from nmtree.data.records import Regions
from nmtree.experiment.reproduce import notebooks
from nmtree.explain.figure import as_figure
from nmtree.explain.style import MODULE_COLOURS, encoded
from nmtree.explain.view import View
from nmtree.models.trace import Node, Trace
from nmtree.plus.page import as_html
from nmtree.plus.result import AnswerView
from test_ground import BOXES, PHOTO

# The parents of 22 words
TREES = {
    "parsed": [-1, 0, 3, 1, 0, 4, 7, 5, 7, 10, 8, 4, 11, 14, 12, 17, 17, 14, 19, 17, 17, 20],
    "chain": list(range(-1, 21)),
    "bushy": [-1, *(n // 2 for n in range(21))],
}
CELLS = np.array([[x, y, x + 60, y + 60] for y in (20, 120, 220) for x in (20, 120, 220, 320)])


def made_up(parents, word="motorcycle", title=None, image=None, **options):
    """Random scores over a grid of regions, with a top-down view that disagrees with them."""
    rng, nodes = np.random.default_rng(0), []
    for number, parent in enumerate(parents):
        scores, context, belief = rng.dirichlet(np.ones(len(CELLS)), 3).tolist()
        is_inner = parent >= 0 and number in parents
        module = ("Sum", "Comp")[number % 2] if is_inner else "Single"
        context = context if module == "Comp" else None
        nodes.append(
            Node(f"{word}{number}"[-10:], "NN", "", parent, module, scores, context, belief)
        )
    title, scores = title or " ".join(node.word for node in nodes), nodes[0].scores
    trace = Trace("nmtree", title, nodes, scores, int(np.argmax(scores)))
    image = image or Image.new("RGB", (400, 300), "red")
    return View(title, image, Regions(CELLS, ("teddy bear",) * len(CELLS)), trace, **options)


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


def framed(axes, boxes):
    """The regions at the middle of the frames on a picture."""
    middles = (boxes[:, :2] + boxes[:, 2:]) / 2
    frames = [patch for patch in axes.patches if isinstance(patch, Rectangle)]
    return [int(np.abs(middles - each.get_center()).sum(1).argmin()) for each in frames]


def assert_shows(axes, scores):
    """On a red picture, how red a cell is."""
    pixels = axes.images[0].get_array()
    x, y = ((CELLS[:, :2] + 30) * pixels.shape[1] // 400).T
    assert list(pixels[y, x, 0] - pixels[y, x, 1]) == pytest.approx(
        scores / np.max(scores), abs=0.01
    )
    assert framed(axes, CELLS) == [np.argmax(scores)]


def test_a_figure_has_every_word_with_its_own_scores_and_its_edge():
    view = made_up(TREES["parsed"], "w")
    figure = as_figure(view)
    corner, *maps = figure.axes
    by_word = {axes.get_title(): axes for axes in maps}
    assert len(by_word) == 22 and framed(corner, CELLS) == [view.trace.index]
    for node in view.trace.nodes:
        assert_shows(by_word[node.word], node.scores)
        assert to_hex(by_word[node.word].title.get_color()).upper() == MODULE_COLOURS[node.module]

    def touched(at):
        return next(word for word, axes in by_word.items() if axes.bbox.padded(2).contains(*at))

    ends = [(e.coords2.transform(e.xy2), e.coords1.transform(e.xy1)) for e in figure.artists]
    edges = {tuple(map(touched, each)) for each in ends}
    assert edges == {(f"w{parent}", f"w{n}") for n, parent in enumerate(TREES["parsed"]) if n}


def test_the_text_and_the_page_have_each_nodes_own_best():
    view = made_up(TREES["parsed"], "w")
    for form in (view.text(), Page(as_html(view)).text):
        for node in view.trace.nodes:
            best = f"#{np.argmax(node.scores)} teddy bear, {max(node.scores):.0%}"
            if node.context:
                best += (
                    f" (context: #{np.argmax(node.context)} teddy bear, {max(node.context):.0%})"
                )
            assert re.search(rf"{node.word} +{node.module}:? +{re.escape(best)}", form)
        assert "Top-down" not in form


def test_the_top_down_view_is_named_as_ours():
    view = made_up([-1, 0, 1], "w", top_down=True)
    figure = as_figure(view)
    for axes, node in zip(figure.axes[1:], view.trace.nodes, strict=True):
        assert_shows(axes, node.belief)
    said = " ".join(text.get_text() for text in figure.findobj(Text))
    assert all("Top-down view (ours" in form for form in (said, view.text(), as_html(view)))


def test_figure_6_has_the_context_the_output_and_the_part_of_the_tree():
    view = made_up([-1, 0, 1, 1], "w")
    _, context, output, part = report.plot_comp([view]).axes
    assert_shows(context, view.trace.nodes[1].context)
    assert_shows(output, view.trace.nodes[1].scores)
    colours = {text.get_text(): text.get_color() for text in part.texts}
    assert colours["w1"] == MODULE_COLOURS["Comp"] != colours["w0"]
    assert colours["w2"] == colours["w3"] == MODULE_COLOURS["Sum"] != colours["w0"]


@pytest.mark.parametrize("tree", TREES)
def test_22_words_are_legible_on_a_page_and_nothing_overlaps(tree):
    figure = as_figure(made_up(TREES[tree], title="a title"))
    renderer = FigureCanvasAgg(figure).get_renderer()
    assert figure.get_figwidth() <= 7 and figure.get_figheight() <= 8
    assert min(text.get_size() for text in figure.findobj(Text) if text.get_text()) >= 8
    extents = [text.get_window_extent(renderer) for text in figure.texts]
    extents += [axes.get_tightbbox(renderer).padded(-1) for axes in figure.axes]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(extents, 2))
    assert all(figure.bbox.contains(*point) for each in extents for point in each.corners())


@pytest.mark.parametrize(
    ("parents", "size"), [([-1], (1, 1)), ([-1, 0, 0], (4000, 9)), (range(-1, 70), (9, 4000))]
)
def test_any_picture_and_any_length_can_be_drawn(parents, size):
    view = made_up(parents, image=Image.new("RGB", size))
    boxes = CELLS / (400, 300, 400, 300) * (*size, *size)
    view = replace(view, regions=replace(view.regions, boxes=boxes))
    assert encoded(as_figure(view)) and "<svg" in as_html(view)


def test_a_mask_leaves_its_shapes_colour():
    mask = np.zeros((300, 400), bool)
    mask[120:180, 120:180] = True
    view = made_up([-1], masks=[mask] * len(CELLS), true_mask=mask)
    pixels = as_figure(view).axes[0].images[0].get_array()
    is_red = (pixels == (255, 0, 0)).all(2)
    assert is_red[181:269, 181:269].all() and not is_red[170:180, 200].any()


def test_only_a_model_that_judges_presence_says_found():
    view = made_up([-1, 0])
    for form in (view.text(), as_html(view)):
        assert "Best of 12 regions" in form and "assumes that the thing is there" in form
        assert "Found" not in form
    shown = view.title, view.picture, view.regions, view.trace
    view = AnswerView(*shown, indices=view.indices, judges_presence=True)
    assert view.text().startswith("Found: #")
    assert replace(view, headline="Partly found").text().startswith("Partly found: #")


def test_a_page_is_small_and_needs_nothing_else():
    noise = np.random.default_rng(0).integers(0, 255, (1800, 2400, 3), np.uint8)
    html = as_html(made_up(TREES["parsed"], image=Image.fromarray(noise)), standalone=True)
    page = Page(html)
    assert len(html.encode()) < 1e6 and "script" not in page.tags
    assert page.addresses and all(address.startswith("data:") for address in page.addresses)


def test_a_users_text_stays_text():
    title = "</title><marquee>motorcycle</marquee> $\\frac{ \x1b[2J {{ 1 + 1 }} $"
    view = made_up([-1, 0], "$\\frac{$\x1b", title)
    page = Page(as_html(view, standalone=True))
    assert "marquee" not in page.tags and title in page.text
    assert "\x1b" not in view.text() and encoded(as_figure(view))


@pytest.mark.parametrize("countings", [[], ["_first", "$\\frac{$"]])
def test_the_word_plots_keep_dollars_and_underscores(countings):
    counts = pd.DataFrame({"module": ["Sum", "Comp", "Comp"], "word": ["$\\x$", "$\\x$", "_of"]})
    counts = counts.assign(dataset="_$\\y$.csv", nodes=[1, 3, 4])
    if countings:
        counts = pd.concat([counts.assign(counting=each) for each in countings])
    clouds, shares = report.plot_wordclouds(counts), report.plot_comp_shares(counts)
    assert encoded(clouds) and encoded(shares)
    assert sum(len(axes.images) for axes in clouds.axes) == 2 * max(1, len(countings))
    assert {bar.get_width() for bar in shares.axes[0].patches} == {75, 100}
    said = " ".join(text.get_text() for each in (clouds, shares) for text in each.findobj(Text))
    assert all(text in said for text in ["$\\x$", "_of", *countings])


def test_the_word_counts_are_saved_and_never_replaced_with_less(shapes_study, capsys):
    def run_notebook(study):
        """Each cell twice, with `study` for the parameters' own."""
        cells = nbformat.read(notebooks() / "06_wordclouds.ipynb", 4).cells
        _, first, *others = (cell.source for cell in cells if cell.cell_type == "code")
        names = {"display": lambda *_: None, "study": study}
        exec(first.partition("check_parameters(globals())")[0], names)
        for cell in others:
            exec(cell, names)
            exec(cell, names)
        return pd.read_csv(study.results / "word_counts.csv.xz")

    study = shapes_study.select(["nmtree"], ["nested_shapes"], 1)
    counts = run_notebook(study)
    paper, code, control = (own for _, own in counts.groupby("counting", sort=False))
    inner, words = study.assembly(), study.predictions().query("regions == 'gt'").words.sum()
    assert (paper.nodes.sum(), code.nodes.sum(), control.nodes.sum()) == (len(inner), words, words)
    as_comp = [own.query("module == 'Comp'").nodes.sum() for own in (paper, code, control)]
    assert as_comp == [(inner.module == "Comp").sum()] * 2 + [len(inner)]
    assert "saved" not in capsys.readouterr().out

    (study.figure_folder() / "wordclouds.png").unlink()
    assert run_notebook(study.select(["cmn"])).equals(counts)
    assert "Drawn from the saved" in capsys.readouterr().out
    assert (study.figure_folder() / "wordclouds.png").exists()


def test_a_trained_tree_is_drawn_as_it_computed(shapes_study):
    (run,) = shapes_study.select(["nmtree"], ["nested_shapes"], 1).runs()
    for i in range(3):
        example, tensors = run.example(i), run.tensors(i)
        drawn = [
            (axes.get_title(), *framed(axes, example.regions.boxes))
            for axes in example.figure().axes[1:]
        ]
        best = tensors["scores"].argmax(1).tolist()
        assert sorted(drawn) == sorted(zip(example.tree.words, best, strict=True))
        assert "Found" not in example.explain() and "Top-down" not in example.explain()
    assert "Top-down" in example.explain(top_down=True)


def test_cmn_shows_its_attentions_its_subject_and_its_object(shapes_study):
    (run,) = shapes_study.select(["cmn"], ["nested_shapes"], 1).runs()
    example = run.example(0)
    trace, parts = example.trace, ("subject", "relation", "object")
    weights = [[node.attention[part] for node in trace.nodes] for part in parts]
    _, photo, plot = example.figure().axes
    assert plot.images[0].get_array().tolist() == weights
    assert framed(photo, example.regions.boxes) == [trace.object, trace.index]
    page = Page(as_html(example)).text
    for form in (example.explain(), page):
        assert re.search(rf"Subject: #{trace.index}\b.*Its object: #{trace.object}\b", form)
    first = trace.nodes[0]
    assert "\n".join([first.word, *(f"{first.attention[part]:.0%}" for part in parts)]) in page
    for part, own in zip(parts, weights, strict=True):
        most = f"{trace.nodes[np.argmax(own)].word} {max(own):.0%}"
        assert re.search(f"{part} attends to: .*{most}", example.explain())


def test_cmns_figure_3_scores_a_cell_by_its_best_pair(shapes_study):
    runs = {run.method: run for run in shapes_study.select(datasets=["shapes"], seeds=1).runs()}
    alone, full = runs["cmn_loc"], runs["cmn"]
    pairs = full.tensors(0)["pair_scores"]
    figure = report.plot_cell_scores([alone.example(0)], [full.example(0)])
    wanted = alone.tensors(0)["answer"], pairs.amax(1), pairs.amax(0)
    for axes, scores in zip(figure.axes[1:4], wanted, strict=True):
        drawn = axes.images[0].get_array().flatten().tolist()
        assert drawn == pytest.approx(scores.softmax(0).tolist(), abs=1e-5)


def test_a_sample_prefers_photos_and_then_long_expressions():
    number = np.arange(40)
    rows = pd.DataFrame({"example": number, "image": number % 5, "words": number // 4})
    rows = rows.assign(correct=number % 2 == 0, prediction=number - 1)
    chosen = report.sample(rows, right=3, wrong=1, prefer={0})
    assert set(chosen[:2]) == {20, 30} and chosen[2] == 10 and chosen[3] in (25, 35)
    assert len(report.sample(rows, 99, 99)) == 39  # one had no candidate


def test_each_form_names_phrases_findings_and_unknown_words(plus_weights, tmp_path):
    text, labels = "the dog left of the zorblat car", ["dog", "car", "dog"]
    found = nmtree.ground(PHOTO, text, boxes=BOXES, labels=labels, weights=plus_weights)
    for name in ("out.svg", "out.html"):
        found.save(tmp_path / name)
    forms = [Page((tmp_path / name).read_text()).text for name in ("out.svg", "out.html")]
    for form in (found.explain(), *forms):
        assert "left of" in form and f"#{found.index} " in form and "does not know: zorblat" in form
