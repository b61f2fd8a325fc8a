"""NMTree+: its grammar, its modules against plain readings, and the pass as a whole."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import plus_reference as reference
from nmtree.config import DataConfig, ModelConfig
from nmtree.data.records import Expression, Regions, Scene
from nmtree.models.batch import Batch, Evidence
from nmtree.models.inputs import Sizes
from nmtree.plus import geometry
from nmtree.plus.encoders import MemoryStore
from nmtree.plus.evidence import CLOSE_UP, FOUND, SOURCES
from nmtree.plus.geometry import Geometry
from nmtree.plus.grammar import LINK_HEADS, NOUN_HEADS, parse_phrases
from nmtree.plus.method import TREES_ALONE, PhraseTrace
from nmtree.plus.model import NMTreePlus
from nmtree.plus.modules import Count
from nmtree.plus.phrases import Phrases
from nmtree.plus.queries import PhraseTree
from nmtree.prepare.build import describe
from nmtree.prepare.spec import Spec
from nmtree.vision.encoders import Encoders
from test_models import CLOSE, CPU, gradients, rows_of, whole

TEXTS = [
    "cup",
    "the second red cup from the left",
    "the dog that is not next to a cup",
    "man, blue shirt, between the dog and the cup closest to the largest car",
]


def outline(text):
    """Each phrase, with those under it in brackets."""
    (tree,) = parse_phrases([text], MemoryStore)
    phrases = PhraseTrace.phrases_of(tree)

    def below(head):
        own = [below(n) for n, up in enumerate(tree.parents) if up == head and phrases[n]]
        return phrases[head] + (f"[{', '.join(own)}]" if own else "")

    return below(tree.parents.index(-1))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("the chair left of the woman", "chair[left of[woman]]"),
        ("the second red cup from the left", "second cup[red, from left]"),
        ("the man who is not on the left", "man[who is not on left]"),
        ("the man without a hat", "man[without[hat]]"),
        ("the cup between the dog and the cat", "cup[between[dog, cat]]"),
        ("vase closest to the cup above the sink", "vase[closest to[cup[above[sink]]]]"),
        ("man in a red shirt on the left", "man[in[shirt[red]], on left]"),
        ("the horse the woman is riding", "horse[is riding[woman]]"),
        ("the man's hat", "hat['s[man]]"),
        ("the bigger of the two trains", "bigger of two trains"),
        ("both of the dogs", "both dogs"),
        ("the woman in orange on the left", "woman[in[orange], on left]"),
        ("the light blue suitcase", "suitcase[light blue]"),
        ("the navy blue suv", "suv[navy blue]"),
        ("the baby blue car", "car[baby blue]"),
        ("the metal frying pan", "pan[metal frying]"),
        ("the blonde eating pizza", "blonde[eating[pizza]]"),
        ("the street light next to the tree", "light[street, next to[tree]]"),
        ("lady white shirt", "lady[shirt[white]]"),
        ("man left with a hat on", "man[left, with[hat]]"),
        ("the lady with her mouth open", "lady[with[mouth[open]]]"),
        ("the person in a white top", "person[in[top[white]]]"),
        ("the white top shelf", "top shelf[white]"),
        ("the man facing the camera", "man[facing camera]"),
        ("the man holding a camera", "man[holding[camera]]"),
        ("the picture above the bed", "picture[above[bed]]"),
        ("the man on the left of the picture", "man[on left of picture]"),
        ("the hand holding the phone", "hand[holding[phone]]"),
        ("the cup on the right hand side", "cup[on right hand side]"),
        ("the bench closest to a trash can", "bench[closest to[can[trash]]]"),
        ("the elephant you can barely see", "elephant[you can barely see]"),
        ("a very old looking dog", "dog[very old looking]"),
        ("the bowl not on the counter nor the stove", "bowl[not on[counter, stove]]"),
        ("the T.V. on the right", "tv[on right]"),
        ("the St. Bernard on the left", "bernard[st, on left]"),
        ("the man with a hat. He is on the left.", "man[with[hat], is on left]"),
        ("The man has a hat. Where is he?", "man[has[hat]]"),
        ("Look for a woman. This woman is on the right.", "woman[is on right]"),
        ("Find a woman. That tall lady is on the right.", "woman[tall, is on right]"),
        ("A man is next to a dog. The dog is on the left.", "man[is next to[dog[is on left]]]"),
        ("a man. The other man is on the left", "man[man[other, is on left]]"),
        ("the man w/o a backpack", "man[without[backpack]]"),
        ("the man without an umbrella, backpack or tie", "man[without[umbrella, backpack, tie]]"),
        ("the bench that a man and a woman are sitting on", "bench[are sitting on[man, woman]]"),
        ("the twenty-first cup from the left", "21st cup[from left]"),
        ("each of the dogs", "each dogs"),
        ("everybody but the girl", "everybody[but[girl]]"),
        ("the first man among those wearing hats", "first man[wearing[hats]]"),
    ],
)
def test_an_expression_is_a_noun_phrase(text, wanted):
    assert outline(text) == wanted


@pytest.mark.parametrize(
    "form",
    [
        "Where is {}?",
        "find {}",
        "Can you show me {}, please?",
        "I am in a kitchen. Find {}. Thanks!",
    ],
)
def test_questions_and_commands_change_nothing(form):
    assert outline(form.format("the cup next to the dog")) == "cup[next to[dog]]"


@pytest.mark.parametrize(("link", "category"), [("in", ""), ("holding an", "orange")])
def test_orange_is_a_colour_or_a_fruit(link, category):
    (tree,) = parse_phrases([f"the woman {link} orange"], MemoryStore)
    assert PhraseTree(*tree).named[len(tree.words) - 1] == category


@pytest.mark.parametrize(
    ("text", "denied"),
    [
        ("the man not wearing a hat or holding a cup", [True, True]),
        ("the chair that is neither next to the wall nor closest to the camera", [True, True]),
        ("the man wearing a hat or holding a cup", [False, False]),
        ("the man not wearing a hat and holding a cup", [True, False]),
    ],
)
def test_a_negation_carries_over_or_and_nor(text, denied):
    (tree,) = parse_phrases([text], MemoryStore)
    links = [n for n, label in enumerate(tree.dependencies) if label in LINK_HEADS]
    assert [PhraseTree(*tree).is_negated(link) for link in links] == denied
    assert {tree.parents[link] for link in links} == {0}


@pytest.mark.parametrize("text", ["the animal that is a dog", "the animal that isn't a dog"])
def test_what_a_thing_is_is_no_context(text):
    data, model = scenes_and_model([text], counts=[5])
    model.assembler[-1].bias.data = torch.tensor([-9.0, 9.0]).double()
    assert not model(whole(data), trace=True).internals.context.any()


WORDS = "the cup dog left of not and , 's that is second between red holding two from one".split()
WORDS += "top hand camera light or nor can you see with on among those partly".split()


@settings(max_examples=300)
@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=9).filter(lambda w: "cup" in w))
def test_any_words_give_one_tree_that_the_model_can_read(words):
    data, model = scenes_and_model([" ".join(words)], counts=[3])
    assert (data.parent < 0).sum() == 1 and model(whole(data)).scores.isfinite().all()


def random_evidence(prepared, rng, views, share=0.7):
    """Like the real, it leaves out some phrases."""
    regions = prepared.region_count[prepared.image]
    counts = np.concatenate([regions, regions.repeat(prepared.node_count)])
    starts = np.where(rng.random(len(counts)) < share, np.cumsum(counts) - counts, -1)
    values = rng.normal(size=(counts.sum(), views)).astype(np.float16)
    return Evidence(values, starts[len(regions) :], starts[: len(regions)])


def scenes_and_model(texts=TEXTS, counts=(6, 1, 9), order=slice(None), found=False, **settings):
    rng, scenes = np.random.default_rng(0), []
    for count in counts:
        corners = rng.uniform(0, 200, (count, 2))
        boxes = np.hstack([corners, corners + rng.uniform(9, 99, (count, 2))]).astype(np.float32)
        names = rng.choice(["cup", "dog", "car"], count)
        said = tuple(Expression(text, "train", 0, kind="looks" * (count == 6)) for text in texts)
        scenes.append(Scene("", 400, 300, Regions(boxes[order], tuple(names[order])), said))
    spec = Spec("scenes", None, DataConfig("layout"), preprocessing=TREES_ALONE)
    _, prepared = describe(scenes, spec, Encoders(MemoryStore))
    if "appearance" in settings:
        prepared.evidence = {n: random_evidence(prepared, rng, s[0]) for n, s in SOURCES.items()}
    if found:
        values, starts, none = random_evidence(prepared, rng, 1, share=0.4)
        is_noun = np.isin(prepared.spelt("dependency"), NOUN_HEADS)
        prepared.evidence[FOUND] = Evidence(values > 0, np.where(is_noun, starts, -1), none)
    vocabularies = {name: ["", *own] for name, own in prepared.symbols.items()}
    vocabularies["word"] = [word for word in vocabularies["word"] if word != "blue"]
    torch.manual_seed(0)
    sizes = Sizes(*(len(vocabularies[n]) for n in ("word", "tag", "dependency", "category")), 0)
    model = NMTreePlus(sizes, ModelConfig(6, 3, 5, 4, phrases=True, region_mlp=8, **settings))
    for weights in model.parameters():  # so that no module starts out silent
        weights.data += 0.2 * torch.randn_like(weights)
    return prepared.for_model(vocabularies, CPU), model.double().eval()


EVERY_TERM = [
    *TEXTS,
    "the animal that is not a dog",
    "the third cup not on the left and not next to the second dog",
    "man in a red shirt with a cup not left of the car",
]


@pytest.mark.parametrize("found", [False, True])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("to_comp", [-0.5, 0.5])
def test_scores_and_gradients_equal_the_plain_reading(found, training, to_comp):
    data, model = scenes_and_model(
        EVERY_TERM, found=found, appearance="phrases", closer_look=True, depth=True, prior_phrases=2
    )
    model.assembler[-1].bias.data[1] += 4 * to_comp
    model.training, batch = training, whole(data)  # the noise of the assembly, but no dropout
    # Under some noise, an image of one region lies on a kink, where rounding picks the gradient.
    torch.manual_seed(2)
    fast = model(batch).scores
    torch.manual_seed(2)
    plain = torch.cat(list(reference.ground_batch(model, batch, sample=training)))
    close = {"rtol": 1e-6, "atol": 1e-6}  # the evidence is in single precision
    torch.testing.assert_close(fast, plain, **close)
    torch.testing.assert_close(of_fast := gradients(model, fast), gradients(model, plain), **close)
    if training and to_comp > 0:  # then no term is silent
        trained = [name for name, weights in model.named_parameters() if weights.requires_grad]
        assert [name for name, own in zip(trained, of_fast, strict=True) if not own.any()] == []


@pytest.mark.parametrize("settings", [{"counting": False}, {"appearance": "whole"}])
def test_the_ablations_equal_the_plain_reading(settings):
    data, model = scenes_and_model(EVERY_TERM, **settings)
    plain = torch.cat(list(reference.ground_batch(model, whole(data))))
    torch.testing.assert_close(model(whole(data)).scores, plain, **CLOSE)


def test_weights_from_before_the_close_ups_give_them_no_trust():
    data, model = scenes_and_model(appearance="phrases", closer_look=True)
    stored = {name: own.clone() for name, own in model.state_dict().items()}
    for name in stored:
        if name.startswith("appearance"):
            stored[name] = stored[name][: -SOURCES[CLOSE_UP][0] if "views" in name else -1]
    model.load_state_dict(stored)
    with_close_ups = model(whole(data)).scores
    del data.evidence[CLOSE_UP]
    torch.testing.assert_close(with_close_ups, model(whole(data)).scores)


def test_batch_mates_change_nothing():
    data, model = scenes_and_model()
    batch = whole(data)
    for row, scores in rows_of(model(batch).scores, batch).items():
        torch.testing.assert_close(model(Batch(data, np.array([row]), CPU)).scores, scores, **CLOSE)


def test_region_order_changes_nothing():
    order = np.random.default_rng(1).permutation(7)
    (data, model), (moved, _) = (scenes_and_model(counts=[7], order=o) for o in (slice(7), order))
    before, after = (model(whole(each)).scores.view(-1, 7) for each in (data, moved))
    torch.testing.assert_close(before[:, order], after, **CLOSE)


def test_working_in_pieces_changes_nothing(monkeypatch):
    data, model = scenes_and_model()
    at_once = model(whole(data)).scores
    monkeypatch.setattr(geometry, "_PAIRS_AT_ONCE", 50)
    in_pieces = model(whole(data)).scores
    torch.testing.assert_close(in_pieces, at_once, **CLOSE)
    torch.testing.assert_close(gradients(model, in_pieces), gradients(model, at_once), **CLOSE)


def test_the_trace_holds_the_whole_answer():
    data, model = scenes_and_model(
        ["the cup on the left next to the dog"], counts=[6], counting=False
    )
    batch = whole(data)
    output = model(batch, trace=True)
    scores, belief = (v.view(-1, 6) for v in (output.internals.scores, output.internals.belief))
    links = torch.tensor(batch.parent == 0)  # with the root's own words, they make up the answer
    parts = output.internals.single[:6] + scores[links].sum(0)
    torch.testing.assert_close(parts, model(batch).scores)
    torch.testing.assert_close(belief.sum(1), torch.ones(len(belief), dtype=torch.double))
    flipped = model(batch, flip=torch.ones(len(batch.nodes), dtype=torch.bool))
    assert not torch.allclose(flipped.scores, output.scores)


def test_a_noun_does_not_hear_what_is_denied_of_it():
    data, model = scenes_and_model(["cup not on the left", "cup not on the right"], counts=[4])
    left, right = model(whole(data), trace=True).internals.y[:2]
    torch.testing.assert_close(left, right)


def test_ranks_count_the_members_that_come_before():
    data, _ = scenes_and_model(["cup"], counts=[5])
    location = data.location.copy()
    location[:, 0] = np.array([3, 0, 4, 1, 2]) / 3 - 1
    location[:, 2] = location[:, 0] + 0.2
    batch = whole(replace(data, location=location))
    members = torch.tensor([1.0, 1, 1, 0, 1])
    (pairs,) = Geometry(Phrases(batch), torch.float32, depth=False).pairs(np.array([True]))
    ranks = pairs.ranks(members, torch.zeros(5))
    assert ranks[:, 0].tolist() == pytest.approx([2, 0, 3, 1, 1], abs=1e-3)


def test_counting_never_favours_what_is_no_member():
    data, _ = scenes_and_model(["cup"], counts=[5])
    regions, members = whole(data).candidates, torch.tensor([1.0, 0, 1, 0, 0])
    torch.manual_seed(0)
    count = Count(4)
    torch.nn.init.normal_(count.worth.weight)
    for _ in range(20):
        scores = count(torch.randn(1, 4), torch.zeros(1), members, 2 * torch.rand(5, 9), regions)
        assert scores[members == 0].max() <= scores[members == 1].mean() + 1e-3
