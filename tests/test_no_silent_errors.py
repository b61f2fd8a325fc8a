"""Results that could be overwritten, work that went stale, and models that are no models."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import nmtree
import tiny_data
import tiny_models
from nmtree import InputError, profiles, report
from nmtree import runtime as parallel
from nmtree.checkpoint import Checkpoint
from nmtree.cli import main
from nmtree.config import parse_settings
from nmtree.data.catalog import Dataset
from nmtree.experiment import Study
from nmtree.plus.photos import read_photo
from nmtree.prepared import Prepared
from nmtree.vision import detectors, features
from test_ground import BOXES, PHOTO, TEXT
from tiny_data import SMALL, save

RESULTS = Path(__file__).parents[1] / "results"


def small(**changes):
    return Study(
        "demo", "nested_shapes", "cmn_loc", seeds=1, settings=SMALL | {"scenes": 40} | changes
    )


def test_whatever_differs_from_the_profile_gets_a_folder_of_its_own(tmp_path):
    own = [save(tmp_path / name / "demo.toml", b'extends = "demo"') for name in "ab"]
    tables = [tiny_data.write_table(tmp_path / name, images=1) for name in "ab"]
    named = {"dataset": "nested_shapes", "method": "nmtree"}
    variants = [
        *({}, named, {"seeds": 1}, {"settings": "epochs=1"}, named | {"seeds": 2}),
        *(named | {"settings": text} for text in ("temperature=0.1", "dropout=0.5", "dropout=0.4")),
        *({"settings": {"vectors": tmp_path / name / "glove.txt"}} for name in "ab"),
        *({"profile": path} for path in own),
        *({"dataset": path} for path in tables),
        *({"dataset": "shapes", "weights": name} for name in ("shipped:cmn", "a/w.pt", "b/w.pt")),
    ]
    folders = [Study(**{"profile": "demo"} | each, results=tmp_path).results for each in variants]
    assert len(set(folders)) == len(variants)
    assert folders[:2] == [tmp_path / "demo", tmp_path / "demo" / "nested_shapes-nmtree"]
    assert {folder.parent for folder in folders[1:]} == {tmp_path / "demo"}
    same = [
        Study(settings=text).results for text in ("epochs=1;dropout=.5", "dropout=0.5;epochs=1")
    ]
    assert same[0] == same[1]


def test_a_data_root_with_less_than_the_saved_results_writes_beside_them(root, tmp_path):
    shutil.copytree(
        root, tmp_path / "data", ignore=shutil.ignore_patterns("refs(google).p", "*.zip")
    )
    for name in ("refcoco", "refcoco+", "refcocog"):
        for archive in root.rglob(f"{name}.zip"):
            shutil.unpack_archive(archive, tmp_path / "data")
    for path in (tmp_path / "data").rglob("refs(google).p"):
        path.unlink()
    assert Study("layout", data=tmp_path / "data", results=tmp_path).results == tmp_path / "layout"
    assert Study("layout", data=root, results=RESULTS).results == RESULTS / "layout"
    assert Study("layout", results=RESULTS).results == RESULTS / "layout"
    lacking = Study("layout", data=tmp_path / "data", results=RESULTS)
    assert lacking.results.parent == RESULTS / "layout" and lacking.changes == [
        "no refcocog_google"
    ]


def test_tables_of_one_name_are_not_blended(tmp_path):
    tables = [tiny_data.write_table(tmp_path / name, images=1) for name in ("first", "second")]
    with pytest.raises(InputError, match="share a name"):
        Study("layout").select(datasets=tables).train()


def test_no_command_overwrites_its_input(tmp_path, plus_weights):
    table, photo = tiny_data.write_table(tmp_path), str(tmp_path / "photo 1.png")
    before = table.read_bytes(), Path(photo).read_bytes()
    assert (
        main(["train", "--dataset", str(table), "--method", "chain", "--export", str(table)]) == 2
    )
    assert main(["ground", photo, "it", "--weights", str(plus_weights), "-o", photo]) == 2
    assert (table.read_bytes(), Path(photo).read_bytes()) == before


@pytest.mark.filterwarnings("ignore:Left out")
def test_whichever_file_of_work_is_lost_the_figures_stay(work):
    wanted, rng = small().train(), np.random.default_rng(0)
    kinds = {(p.relative_to(work).parts[0], p.suffix): p for p in sorted(work.rglob("*.*"))}
    for path in (path for path in kinds.values() if path.suffix != ".lock"):
        for kept in (None, rng.random()):
            if kept is None:
                path.unlink()
            elif path.exists():
                path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
            if "cache" in path.parts:  # so that it is needed
                shutil.rmtree(work / "prepared", ignore_errors=True)
                small().prepare()
            pd.testing.assert_frame_equal(small().train(), wanted, obj=str(path))


def test_new_weights_in_the_same_folder_give_new_detections(tmp_path, plus_weights):
    for sure in (True, False):
        folder = tiny_models.save(tiny_models.detr(sure), tmp_path / "detector")
        found = nmtree.ground(PHOTO, "the left one", weights=plus_weights, detector=folder)
        assert (found.box is not None) == sure


def test_features_fall_back_only_while_their_network_cannot_be_had(work, monkeypatch):
    settings = {"features": "random:resnet10t or pixels", "scenes": 10}
    study = Study("demo", "shapes", "cmn", settings=settings)
    with monkeypatch.context() as patch:
        patch.setattr(features, "is_available", lambda *_: False)
        sizes = study.prepare()
        assert set(sizes.features) == {"pixels"} and "could not be had" in sizes.attrs["notes"][0]
    assert set(study.prepare().features) == {"random:resnet10t"}


def test_a_diverged_run_and_nan_weights_give_no_answer(plus_weights, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        small(learning_rate=1e30, optimizer="sgd", epochs=3).train()
    checkpoint = Checkpoint.load(plus_weights)
    checkpoint.model.exclusion.data.fill_(torch.nan)
    checkpoint.save(tmp_path / "nan.pt")
    with pytest.raises(InputError, match="NaN"):
        nmtree.ground(PHOTO, TEXT, boxes=BOXES, weights=tmp_path / "nan.pt")


def test_epochs_and_steps_mean_what_they_say():
    stepped = small(epochs=0, max_steps=3)
    stepped.train()
    assert len(stepped.curves())
    (job,) = Study("paper", "refcoco", "cmn", seeds=1, settings="epochs=1").jobs()
    assert job.settings.train.max_steps == 0


def test_a_model_of_another_type_is_refused_and_one_in_float16_works(hub, tmp_path):
    model, processor = tiny_models.detr()
    headless = tiny_models.save((model.model, processor), tmp_path / "headless")
    with pytest.raises(InputError, match="lacks"):
        detectors.detect(headless, PHOTO, 64, 0.3)
    assert detectors.detect(
        tiny_models.save((model.half(), processor), tmp_path / "half"), PHOTO, 64, 0.3
    )
    with pytest.raises(InputError, match="image-text model"):
        small(features=f"hf:{hub['detector']}").prepare()


def test_overrides_are_obeyed_or_refused(tmp_path):
    table = tiny_data.write_table(tmp_path, images=1)
    start = 'extends = "layout"\n[[overrides]]\nepochs = 9\n'
    named = save(tmp_path / "a.toml", f'{start}datasets = ["{table.name}"]'.encode())
    assert Study(named, table, "chain").jobs()[0].settings.train.epochs == 9
    with pytest.raises(InputError, match="without quotes"):
        profiles.load(save(tmp_path / "b.toml", f'{start}tuning = "false"'.encode()))


def test_one_photo_is_not_all_of_them(root, tmp_path, capsys):
    shutil.copytree(root, tmp_path / "data")
    for photo in sorted((tmp_path / "data" / "coco" / "train2014").iterdir())[1:]:
        photo.unlink()
    assert not Study("paper", "refcoco", "chain", tmp_path / "data").has_data()
    assert main(["reproduce", "paper", "--dry-run", "--data", str(tmp_path / "empty")]) == 0
    assert "30,956 photos" in capsys.readouterr().out


def test_visual_genome_says_which_release_it_is(root):
    assert "Visual Genome 1.4" in " ".join(Dataset("visual_genome", root).read().notes)


def test_a_prepared_file_may_be_open_elsewhere(work):
    path = work / "prepared" / small().prepare().file[0]
    with h5py.File(path, "r"):
        assert Prepared.load(path).texts


def test_photos_paths_and_numbers_as_people_give_them(plus_weights, tmp_path, monkeypatch):
    overshooting = np.full((4, 4, 3), 0.5)
    overshooting[0, 0] = 1.001
    assert read_photo(overshooting).getpixel((1, 1)) == (128, 128, 128)
    assert read_photo(torch.full((4, 4, 3), 0.5, requires_grad=True)).size == (4, 4)
    settings = {"epochs": np.int64(2), "dropout": np.float32(0.5)}
    assert parse_settings(settings) == parse_settings("epochs=2; dropout=.5")
    assert parse_settings({"learning_rate": "1e-3"}) == {"learning_rate": 0.001}  # as YAML gives it
    assert Study(results=20261231, seeds="2").results.parts[-3] == "20261231"
    monkeypatch.setenv("HOME", str(tmp_path))
    nmtree.ground(PHOTO, TEXT, boxes=BOXES, weights=plus_weights).save("~/out.json")
    assert (tmp_path / "out.json").exists()


def test_what_once_ended_in_a_traceback(tmp_path):
    with torch.no_grad():
        assert len(small(precision="bfloat16").train())
    with Image.open(save(tmp_path / "p.png", PHOTO)) as closed:
        pass
    with pytest.raises(InputError, match="Cannot read"):
        read_photo(closed)
    with pytest.raises(InputError, match="limit"):
        small(hidden_size=1_000_000)


def test_sgd_trains_a_weight_whose_first_gradient_comes_late(tmp_path):
    table = tiny_data.write_table(tmp_path)
    rows = pd.read_csv(table)
    rows.loc[3:, "expression"] = rows.label[3:]  # no relation, and so no gradient for its module
    rows.to_csv(table, index=False)
    settings = SMALL | {"optimizer": "sgd", "images_per_step": 1}
    assert len(Study("layout", table, "cmn_parser", seeds=1, settings=settings).train())


def test_a_dataframe_is_a_dataset(tmp_path, monkeypatch):
    frame = pd.read_csv(tiny_data.write_table(tmp_path))
    monkeypatch.chdir(tmp_path)
    study = Study("layout", frame, "chain", seeds=1, settings=SMALL, results=tmp_path)
    assert len(study.train()) and "val" in report.table(study, "table1").text


def test_threads_follow_the_cores_and_the_users_limit(monkeypatch):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 12)
    for limit, wanted in (("", 6), ("2", 2), ("64", 6)):
        monkeypatch.setenv("OMP_NUM_THREADS", limit)
        assert parallel.threads_each(2) == wanted
