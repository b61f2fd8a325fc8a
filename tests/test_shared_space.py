"""Words and regions in one space: the papers' equations stay, and can see from the start."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import reference
import tiny_data
from nmtree import InputError, methods
from nmtree.checkpoint import Checkpoint
from nmtree.config import ModelConfig, TrainConfig
from nmtree.experiment import Study
from nmtree.models.inputs import Sizes
from nmtree.models.nmtree import PairScore, Score, SingleScore
from nmtree.train import Stepper
from nmtree.vision.region_head import RegionHead, fit_basis
from synthetic import forest
from test_models import CLOSE, CPU, rows_of, whole

SHARED = 64


def seeing(method):
    """Every word is unknown to the vocabulary, and looks just like its expression's target."""
    rng = np.random.default_rng(0)
    data = forest(rng, 8)
    looks = rng.normal(size=(len(data.location), SHARED + 1)).astype(np.float32)
    targets = data.region_start[data.image] + data.target
    data = replace(
        data,
        word=0 * data.word,
        tag=0 * data.tag,
        dependency=0 * data.dependency,
        role=0 * data.role,
        feature_table=looks,
        feature_row=np.arange(len(looks)),
        feature_size=SHARED + 1,
        word_looks=looks[:, :SHARED],
        source=replace(data, word=targets.repeat(data.node_count)),
    )
    torch.manual_seed(0)
    config = ModelConfig(6, 3, 5, 4, score_scale=3.0, region_mlp=8, shared_size=SHARED)
    return data, methods.get(method).builder(Sizes(2, 2, 2, 5, SHARED + 1), config)


@pytest.mark.parametrize("method", methods.PAPERS)
def test_every_method_sees_before_any_training_and_then_learns(method):
    data, model = seeing(method)
    batch = whole(data)
    found = rows_of(model.eval()(batch).scores, batch)
    assert np.mean([scores.argmax() == data.target[row] for row, scores in found.items()]) > 0.9
    step = Stepper(model.train(), TrainConfig(), CPU)
    losses = [float(step(batch, 1e-2)) for _ in range(5)]
    assert losses[-1] < losses[0]


def with_whole_matrices(score, regions):
    """The paper's own score function, with the weights that `score` stands for."""
    shared = score.shared_embed * torch.eye(score.shared).double()
    first, *second = score.embed.weight.chunk(regions, dim=1)
    blocks = [torch.block_diag(shared, first), *(torch.block_diag(0 * shared, b) for b in second)]
    weight, bias = torch.cat(blocks, 1), torch.cat([0 * shared[0], score.embed.bias])
    plain = Score(weight.shape[1], len(weight), ModelConfig(score_scale=score.scale)).double()
    plain.load_state_dict({"embed.weight": weight, "embed.bias": bias, "out.weight": score.w / 2})
    return plain


def test_the_scores_are_eq_8_and_9_with_block_matrices():
    batch = whole(forest(np.random.default_rng(0), 1, np.array([5])))
    x, y, regions = torch.randn(5, 9).double(), torch.randn(7, 6).double(), batch.candidates
    config = ModelConfig(word_size=2, tag_size=0, score_scale=2.0, shared_size=4)
    single, pair = SingleScore(9, 6, config).double(), PairScore(9, config).double()
    wanted = reference.score(with_whole_matrices(single, 1), x, y[:, None])
    torch.testing.assert_close(single(x, y, regions), wanted.flatten(), **CLOSE)

    beta = torch.rand(7, 5).double().softmax(1)
    both = torch.cat([x.expand(7, -1, -1), (beta @ x)[:, None].expand(-1, 5, -1)], 2)
    wanted = reference.score(with_whole_matrices(pair, 2), both, y[:, None])
    (terms,) = pair.terms(x, y, regions, [7])
    torch.testing.assert_close(pair(beta.flatten(), terms), wanted.flatten(), **CLOSE)


def test_a_word_is_nearest_to_the_region_that_has_its_vector():
    words = np.random.default_rng(0).normal(size=(40, 24)).astype(np.float32)
    fitted = fit_basis(words, [*range(1, 41)])
    fitted["mean"] = torch.from_numpy(3 + words.mean(0)).repeat(2)  # regions lie apart from texts
    head = RegionHead((), fitted)
    regions = head.shared_regions(3 + words[:, None].repeat(6, 1), 32)
    similarity = head.shared_words(words, 32).astype(float) @ regions.T
    assert (similarity.argmax(1) == np.arange(40)).all()


def test_photos_gives_it_to_the_papers_methods_and_says_so(photos_study):
    part = photos_study.select(["chain", "nmtree", "cmn"])
    runs = [run for run in part.measurements().runs if run["dataset"] == "refcoco"]
    assert len(runs) == 3 and all("shared_size = 192" in run["departures"] for run in runs)
    assert set(part.metrics().regions) == {"gt", "gt_boxes", "det"}
    (plus,) = photos_study.select(["nmtree_plus"]).runs()
    assert plus.checkpoint.config.shared_size == 0
    with pytest.raises(InputError, match="limit of 256"):
        Study("photos", settings="shared_size=257")


def test_xaviers_start_zeroes_the_biases_alone(photos_study):
    job = photos_study.select(methods=["cmn"]).jobs()[0]
    settings = job.settings._replace(train=replace(job.settings.train, xavier=True))
    model = Checkpoint.new("cmn", settings, job.training.load()).model
    is_zero = {name: not values.any() for name, values in model.named_parameters()}
    assert any("shared" in name for name in is_zero)
    assert is_zero == {name: "bias" in name for name in is_zero}


def test_fewer_training_photos_leave_the_evaluation_as_it_was(root, hub):
    sizes = []
    for photos in (0, 4):
        settings = tiny_data.SMALL | hub | {"training_photos": photos}
        (job,) = Study("photos", "refcoco", "chain", root, 1, settings=settings).jobs()
        sizes.append({row["split"]: row["photos"] for row in job.training.load().summary()})
    assert sizes[0].pop("train") > sizes[1].pop("train") == 4 and sizes[0] == sizes[1]
