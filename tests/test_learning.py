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


def write_table(folder, relation):
    """Each photo has two of each of two things, so the noun alone, or the place alone, gets 50%."""
    rng, rows = Random(0), []
    for number in range(200):
        Image.new("L", (100, 100), number).save(folder / f"{number}.png")
        pair = rng.sample(THINGS, 2)
        for thing, other in (pair, pair[::-1]):
            for side, link, start in (("left", "above", 0), ("right", "below", 50)):
                text, x, y = f"on the {side}", start + rng.randrange(30), rng.randrange(80)
                if relation:
                    text, x, y = f"{link} the {other}", y, start + 15
                rows.append([f"{number}.png", f"the {thing} {text}", x, y, 20, 20, thing])
    columns = ["image", "expression", "x", "y", "w", "h", "label"]
    pd.DataFrame(rows, columns=columns).to_csv(folder / "task.csv", index=False)
    return folder / "task.csv"


@pytest.mark.filterwarnings("ignore:.*GPU")
@pytest.mark.parametrize("method", METHODS)
def test_a_method_masters_a_thing_and_its_place(method, tmp_path):
    # A parser takes "left" in "dog on the left" for an object, as CMN's paper reports of its own.
    table = write_table(tmp_path, relation=method == "cmn_parser")
    steps = {"max_steps": 800} if "cmn" in method else {"epochs": 12, "images_per_step": 8}
    study = Study("paper", table, method, seeds=1, settings=SMALL | steps, results=tmp_path)
    study.train()
    assert study.predictions().query("split == 'test' and regions == 'gt'").correct.mean() >= 0.95
