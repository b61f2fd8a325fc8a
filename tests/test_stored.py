"""What earlier releases stored opens whole, and answers as it did. No sample is ever regenerated.

`stored/1`, `2` and `3` are named by format. `stored/1.0` was written by c93f9a8, `stored/1.2` by
b749594 and `stored/2.0` by c90d0ca, from `tiny_data.py`, `tiny_models.py` and generated shapes.
Each CSV holds that release's own predictions.
"""

from pathlib import Path

import pytest

from nmtree.checkpoint import Checkpoint
from nmtree.evaluate import predict
from nmtree.experiment import Measurements, Run
from nmtree.files import read_csv
from nmtree.prepared import Prepared

STORED = Path(__file__).with_name("stored")
SAMPLES = [  # weights, the prepared file that they read, their predictions, and the model's class
    ("1/checkpoint.pt", "1/prepared.h5", "1/predictions.csv", "SwitchedTree"),
    ("1/checkpoint.safetensors", "1/prepared.h5", "1/predictions.csv", "SwitchedTree"),
    ("1.0/switched_tree.pt", "1.0/prepared.h5", "1.0/switched_tree.csv", "SwitchedTree"),
    ("1.0/appearance_alone.pt", "1.0/prepared.h5", "1.0/appearance_alone.csv", "SwitchedTree"),
    (
        "1.0/chain_with_appearance.pt",
        "1.0/prepared.h5",
        "1.0/chain_with_appearance.csv",
        "ChainWithAppearance",
    ),
    ("1.0/similarity_alone.pt", "1.0/prepared.h5", "1.0/similarity_alone.csv", "SimilarityAlone"),
    ("2/checkpoint.pt", "2/prepared.h5", "2/refcoco-*1.csv", "NMTreePlus"),
    ("2/checkpoint.safetensors", "3/prepared.h5", "2/refcoco-*1.csv", "NMTreePlus"),
    ("1.2/run", "1.2/shared_space.h5", "1.2/run/refcoco-gt_boxes-????????.csv", "NMTree"),
    ("1.2/nmtree_plus.pt", "1.2/evidence.h5", "1.2/nmtree_plus.csv", "NMTreePlus"),
    (
        "1.2/chain_with_evidence.pt",
        "1.2/evidence.h5",
        "1.2/chain_with_evidence.csv",
        "WithEvidence",
    ),
]


@pytest.mark.parametrize(("weights", "data", "answers", "model"), SAMPLES)
def test_weights_answer_as_they_did(weights, data, answers, model):
    (path,) = STORED.glob(answers)
    wanted, checkpoint = read_csv(path), Checkpoint.load(STORED / weights)
    found, _ = predict(checkpoint, Prepared.load(STORED / data), list(wanted.split))
    assert type(checkpoint.model).__name__ == model
    assert found.prediction.tolist() == wanted.prediction.tolist()
    if "probability" in wanted:
        assert found.probability.tolist() == pytest.approx(wanted.probability.tolist(), abs=1e-3)


def test_a_category_predictor_survives_saving(tmp_path):
    old = Checkpoint.load(STORED / "1.0" / "switched_tree.pt")
    old.save(tmp_path / "again.safetensors")
    new = Checkpoint.load(tmp_path / "again.safetensors")
    assert new.predictor.names == ("car", "dog", "person")
    assert new.predictor.digest() == old.predictor.digest()


@pytest.mark.parametrize("folder", ["1.0/run", "2", "1.2/run", "2.0/run"])
def test_runs_open_with_their_evaluations(folder):
    run = Run(STORED / folder)
    accuracy = run.metrics().query("metric == 'accuracy' and split != 'pooled'")
    answers = run.predictions().groupby(["regions", "split"]).correct.mean()
    stored = accuracy.set_index(["regions", "split"]).value.to_dict()
    assert stored == pytest.approx((100 * answers).to_dict(), abs=1e-3)
    assert stored and len(run.curve()) and len(run.assembly())


@pytest.mark.parametrize("folder", ["1.0/results", "2", "1.2/results", "2.0/results"])
def test_results_open(folder):
    saved = Measurements.load(STORED / folder)
    assert len(saved.metrics) == len(read_csv(STORED / folder / "metrics.csv")) > 0
    assert len(saved.runs) == saved.metrics.run.nunique()


def test_saved_predictions_give_the_metrics_that_were_saved_with_them():
    saved, anew = (Measurements.load(STORED / "2.0/results", anew) for anew in (False, True))
    assert len(saved.predictions()) and anew.metrics.round(3).equals(saved.metrics)  # as stored
