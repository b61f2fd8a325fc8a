"""A falling loss proves little. Each method of `paper` must master a task with its own recipe."""

from random import Random

import pandas as pd
import pytest
from PIL import Image

from nmtree import profiles
from nmtree.experiment import Study

pytestmark = pytest.mark.slow
METHODS = [*profiles.load("paper").methods, "nmtree_released"]
SMALL = {"features": "layout", "vectors": "spacy", "hidden_size": 16, "attention_size": 16}
THINGS = ("dog", "cup", "chair", "car")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Each photo has two of each of two things. The noun alone, or the side alone, gets 50%."""
    folder, rng, rows = tmp_path_factory.mktemp("task"), Random(0), []
    for number in range(200):
        Image.new("L", (100, 100), number).save(folder / f"{number}.png")
        for thing in rng.sample(THINGS, 2):
            for side, start in (("left", 0), ("right", 50)):
                x, y = start + rng.randrange(30), rng.randrange(80)
                rows.append([f"{number}.png", f"the {thing} on the {side}", x, y, 20, 20, thing])
    columns = ["image", "expression", "x", "y", "w", "h", "label"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "task.csv", index=False)
    return folder / "task.csv"


def accuracy(dataset, method, settings, results):
    study = Study("paper", dataset, method, seeds=1, settings=SMALL | settings, results=results)
    study.train()
    return study.predictions().query("split == 'test' and regions == 'gt'").correct.mean()


@pytest.mark.filterwarnings("ignore:.*GPU")
@pytest.mark.parametrize("method", METHODS)
def test_a_thing_and_its_side(table, method, tmp_path):
    steps = {"max_steps": 640} if "cmn" in method else {"epochs": 12, "images_per_step": 8}
    assert accuracy(table, method, steps, tmp_path) >= 0.95
