"""The NMTree authors' data root and feature files, made up from the description of their loader."""

import os
import pickle
import shutil
import struct

import numpy as np
import pytest
import torch

import tiny_data
from nmtree import InputError, prepared
from nmtree.experiment import Study
from nmtree.train import batches
from nmtree.vision import mattnet

# Within each image, in another order than that of their ids.
ANNOTATIONS = [a for n in (1, 2, 0) for a in tiny_data.instances()["annotations"][n::3]]
DETECTIONS = [
    {"box": a["bbox"], "image_id": a["image_id"], "category_name": "dog", "of": a["id"]}
    for a in (*ANNOTATIONS[::-1], *ANNOTATIONS[:24])  # one of each image's is found twice
    if a["image_id"] != 5
]
pytestmark = pytest.mark.filterwarnings("ignore:.*GPU")
SETTINGS = tiny_data.SMALL | {"features": "matt_res", "images_per_step": 4}


def features(regions):
    """A row is its sentence's id, its object's id, and whether the sentence means that object."""
    listed = [(a["image_id"], a["id"]) for a in ANNOTATIONS]
    if regions == "det":
        listed = [(each["image_id"], each["of"]) for each in DETECTIONS]
    return {
        7 * meant: np.float32([[7 * meant, n, n == meant] for own, n in listed if own == image])
        for image, meant in ((a["image_id"], a["id"]) for a in ANNOTATIONS)
        if any(own == image for own, _ in listed)
    }


def write(root, content, name="matt_res_gt"):
    path = tiny_data.save(root / "feats" / "refcocog_umd" / f"{name}_feats.pth", b"")
    torch.save(content, path, _use_new_zipfile_serialization=False)
    return path


@pytest.fixture
def theirs(root, tmp_path):
    """Without photos."""
    own = tmp_path / "data"
    shutil.copytree(root / "refer" / "refcocog", own / "datasets" / "refcocog")
    instances = tiny_data.instances() | {"annotations": ANNOTATIONS}
    tiny_data.save(own / "datasets" / "refcocog" / "instances.json", instances)
    shutil.copytree(root / "glove", own / "feats")
    detections = own / "detections" / "refcocog_umd" / "res101_coco_minus_refer_notime_dets.json"
    tiny_data.save(detections, DETECTIONS)
    for network in ("res", "vgg"):
        for regions in ("gt", "det"):
            write(own, features(regions), f"matt_{network}_{regions}")
    return own


def study(root, method="chain", **settings):
    return Study("paper", "refcocog", method, root, seeds=1, settings=SETTINGS | settings)


@pytest.mark.parametrize("regions", ["gt", "det"])
def test_each_region_gets_its_own_row_for_each_sentence(theirs, regions, monkeypatch):
    monkeypatch.setattr(prepared, "_HOST_BYTES", 0)  # as for a file of the true size
    (job,) = study(theirs).jobs()
    data = next(spec for spec in job.specs if spec.regions == regions).load()
    owner = np.arange(len(data.texts)).repeat(data.region_count[data.image])
    rows = np.flatnonzero(data.region_count[data.image])
    (batch,) = batches(data, rows, 1000, torch.device("cpu"))
    sentence, found, _ = data.visual(batch.regions).T
    assert sentence.tolist() == np.take(data.expression_ids, owner).tolist()
    images = np.array(data.images, int)[owner]
    assert found.tolist() == (10 * images + data.boxes[:, 0] // 32).tolist()


def test_a_step_has_all_sentences_of_so_many_images(theirs):
    data = study(theirs).jobs()[0].training.load()
    steps = batches(data, data.rows("train"), 6, torch.device("cpu"), np.random.default_rng(0))
    images = [np.take(data.images, data.image[batch.expressions]) for batch in steps]
    assert [(len(own), len(set(own))) for own in images] == [(18, 6)] * 3


@pytest.mark.parametrize("method", ["nmtree_released", "cmn", "nmtree_plus"])
def test_any_method_trains_on_them_and_is_scored_on_both_kinds_of_boxes(theirs, method):
    own = study(theirs, method, features="matt_vgg", vectors="spacy")
    metrics = own.train().query("metric == 'accuracy' and split == 'val'")
    assert metrics[["features", "regions", "n", "n_images"]].values.tolist() == [
        ["matt_vgg", regions, 9, 3] for regions in ("gt", "det")
    ]
    run = own.runs()[0]
    assert run.example(4).expression == run.predictions().expression[4]


def test_what_only_the_sentences_own_features_tell_is_learned(theirs):
    accuracies = []
    for strength in (0, 5):
        for regions in ("gt", "det"):
            is_meant = {key: strength * rows[:, 2:] for key, rows in features(regions).items()}
            write(theirs, is_meant, f"matt_res_{regions}")
        metrics = study(theirs, learning_rate=0.02).train()
        accuracies.append(metrics.query("metric == 'accuracy'").value)
    assert accuracies[0].mean() < 80 and accuracies[1].tolist() == [100] * 4


def test_paper_prefers_them_and_reads_a_file_once(theirs, work, monkeypatch):
    jobs = Study("paper", "refcocog", "nmtree", theirs, seeds=1).jobs()
    assert [job.settings.data.features for job in jobs] == ["matt_res", "matt_vgg"]
    jobs[0].training.load()
    monkeypatch.delattr(mattnet, "DataUnpickler")
    shutil.rmtree(work / "prepared")
    moved = shutil.move(theirs, theirs.with_name("moved"))
    assert study(moved).jobs()[0].training.load().feature_size == 3


class Python2Pickler(pickle._Pickler):
    """Python 2 writes an array's bytes, and all names, as its strings."""

    def save(self, value, *_):
        if not isinstance(value, bytes | str):
            return super().save(value)
        raw = value if isinstance(value, bytes) else value.encode()
        return self.write(pickle.BINSTRING + struct.pack("<i", len(raw)) + raw)

    def save_global(self, value, name=None):
        module = value.__module__.replace("numpy._core", "numpy.core")
        self.write(pickle.GLOBAL + f"{module}\n{value.__name__}\n".encode())


def test_a_file_from_python_2(theirs):
    with write(theirs, {}).open("wb") as file:
        for value in (torch.serialization.MAGIC_NUMBER, 1001, {"little_endian": True}):
            Python2Pickler(file, 2).dump(value)
        Python2Pickler(file, 2).dump(features("gt"))
    data = study(theirs).jobs()[0].training.load()
    assert data.visual(np.arange(3)).tolist() == [[70, 10, 1], [70, 11, 0], [70, 12, 0]]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({70: np.zeros((4, 3))}, r"sentence 70 .* each of 3 regions, and has the shape \(4, 3\)"),
        ({70: np.full((3, 3), np.nan)}, "sentence 70 needs a row of finite numbers"),
        ({70: np.zeros((3, 5))}, "dimension"),
        ({70: os.getcwd}, "getcwd, which could run code"),
    ],
)
def test_rows_that_do_not_fit_are_refused(theirs, change, cause):
    write(theirs, features("gt") | change)
    with pytest.raises(InputError, match=f"matt_res_gt_feats.pth .*{cause}"):
        study(theirs).prepare()


def test_other_detections_are_refused_also_after_the_conversion(theirs):
    study(theirs).prepare()
    tiny_data.save(
        next(theirs.rglob("*dets.json")), [each for each in DETECTIONS if each["of"] % 10 != 1]
    )
    with pytest.raises(InputError, match="matt_res_det_feats.pth .* each of 2 regions"):
        study(theirs).prepare()


def test_files_that_are_cut_short_or_lack_a_sentence_or_are_missing(theirs):
    path = write(theirs, {70: features("gt")[70]})
    with pytest.raises(InputError, match=r"it lacks \d+"):
        study(theirs).prepare()
    path.write_bytes(write(theirs, features("gt")).read_bytes()[:-2000])
    with pytest.raises(InputError, match="matt_res_gt_feats.pth is not"):
        study(theirs).prepare()
    path.with_name("matt_res_det_feats.pth").unlink()
    assert "no detected boxes" in study(theirs).jobs()[0].notes[0]
    path.unlink()
    with pytest.raises(InputError, match="Cannot find .*matt_res"):
        study(theirs).jobs()
