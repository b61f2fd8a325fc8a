import os
from pathlib import Path

import hypothesis
import pytest
import torch

import tiny_data
import tiny_models
from nmtree.experiment import Study

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="run the long tests too")


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "slow" in item.keywords and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="needs --slow"))


@pytest.fixture(scope="session", autouse=True)
def given_root(tmp_path_factory):
    """Keeps every test out of the user's folders. Yields the user's data root."""
    with pytest.MonkeyPatch.context() as patch:
        root = os.environ.get("NMTREE_DATA")
        patch.delenv("NMTREE_DATA", raising=False)
        patch.setenv("NMTREE_WORK", str(tmp_path_factory.mktemp("work")))
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("CUDA_VISIBLE_DEVICES", "")  # for the processes that tests start
        patch.setattr(torch.cuda, "is_available", lambda: False)
        yield root and Path(root).absolute()


@pytest.fixture
def real_root(given_root):
    if not given_root or not given_root.is_dir():
        pytest.skip("needs real data: set NMTREE_DATA")
    return given_root


@pytest.fixture
def work(tmp_path, monkeypatch):
    """An empty work folder of the test's own."""
    monkeypatch.setenv("NMTREE_WORK", str(tmp_path / "work"))
    return tmp_path / "work"


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return tiny_data.write_root(tmp_path_factory.mktemp("data") / "my data+")


@pytest.fixture(scope="session")
def hub(tmp_path_factory):
    """The settings that name a tiny detector, segmenter and image-text model."""
    return tiny_models.write_all(tmp_path_factory.mktemp("hub"))


@pytest.fixture(scope="session")
def photos_study(root, hub, tmp_path_factory):
    """The `photos` profile, shrunk and trained."""
    settings = tiny_data.SMALL | hub | {"held_out_photos": 8, "detector_side": 480}
    folder = tmp_path_factory.mktemp("photos")
    (folder / "photos.toml").write_text(
        'extends = "photos"\ndatasets = ["refcoco"]\noptional = []\n'
        'methods = ["chain", "nmtree", "nmtree_plus", "cmn"]\n'
        "seeds = 1\n"
    )
    study = Study(folder / "photos.toml", data=root, settings=settings, results=folder)
    study.train()
    return study


@pytest.fixture(scope="session")
def plus_weights(photos_study):
    return photos_study.select(["nmtree_plus"]).checkpoints()[0]


@pytest.fixture(scope="session")
def shapes_study(tmp_path_factory):
    """The `demo` profile, shrunk and trained, with two seeds."""
    folder = tmp_path_factory.mktemp("demo")
    (folder / "demo.toml").write_text(
        'extends = "demo"\nmethods = ["chain", "nmtree", "nmtree_plus", "cmn_loc", "cmn"]\n'
    )
    settings = tiny_data.SMALL | {"scenes": 210, "features": "pixels"}
    study = Study(folder / "demo.toml", seeds=2, settings=settings, results=folder)
    study.train()
    return study
