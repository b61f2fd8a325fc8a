"""Training, resuming, sharing a work folder, and what is stored."""

import errno
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import h5py
import pandas as pd
import pytest
import torch

from nmtree import InputError, files, profiles, provenance
from nmtree.checkpoint import Checkpoint
from nmtree.cli import main
from nmtree.config import DEFAULTS
from nmtree.experiment import Study, reproduce, runner
from nmtree.experiment.plan import keyed
from nmtree.experiment.run import read_record
from nmtree.prepared import Prepared
from nmtree.train import Stepper
from tiny_data import SMALL

SETTINGS = SMALL | {"scenes": 40, "epochs": 3, "dropout": 0.3, "images_per_step": 8}
ARGUMENTS = ["--dataset", "nested_shapes", "--method", "nmtree_no_sum"]
ARGUMENTS += [part for item in SETTINGS.items() for part in ("--set", "{}={}".format(*item))]
STORED = Path(__file__).with_name("stored")


def study(method="nmtree", seeds=1, **changes):
    return Study("demo", "nested_shapes", method, seeds=seeds, settings=SETTINGS | changes)


def weights(found):
    return [Checkpoint.load(path).model.state_dict() for path in found.checkpoints()]


@pytest.mark.parametrize("changes", [{}, {"optimizer": "sgd", "schedule": "step", "xavier": True}])
def test_an_interrupted_run_resumes_to_the_same_weights(work, monkeypatch, changes):
    unbroken = study(**changes)
    unbroken.train()
    wanted, curve = weights(unbroken), unbroken.curves().train_loss
    shutil.rmtree(work / "runs")
    steps, real = [], Stepper.__call__

    def breaking(*arguments):
        steps.append(1)
        if len(steps) == 7:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(Stepper, "__call__", breaking)
    with pytest.raises(KeyboardInterrupt):
        study(**changes).train()
    for _ in range(2):
        study(**changes).train()
    assert len(steps) == 7 + 8  # the first epoch was kept, and a finished run is skipped
    torch.testing.assert_close(weights(unbroken), wanted, rtol=0, atol=0)
    assert unbroken.curves().train_loss.equals(curve)


def test_two_ranks_and_a_killed_process_give_the_result_of_one(work, tmp_path):
    alone = study("nmtree_no_sum", seeds=4)
    wanted = alone.train(), weights(alone)
    for folder in ("runs", "prepared"):
        shutil.rmtree(work / folder)
    command = ["-m", "nmtree", "train", *ARGUMENTS, "--seeds", "4"]
    with subprocess.Popen([sys.executable, *command]) as killed:
        while not list(work.glob("runs/*/state.pt")) and killed.poll() is None:
            time.sleep(0.01)
        killed.kill()
    assert killed.returncode == -signal.SIGKILL
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
    torchrun += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([sys.executable, *torchrun, *command], check=True, timeout=600)
    pd.testing.assert_frame_equal(alone.metrics(), wanted[0])
    torch.testing.assert_close(weights(alone), wanted[1], rtol=0, atol=0)


@pytest.mark.parametrize("writes", [0, 1, 2, 5, 6, 7])
def test_a_full_disk_leaves_work_usable(work, monkeypatch, writes):
    calls = []

    def full(_descriptor):
        calls.append(1)
        if len(calls) > writes:
            raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", full)
        with pytest.raises(InputError, match="No space left"):
            study("cmn_loc").train()
    assert not list(work.rglob("*.part"))
    assert len(study("cmn_loc").train())


def test_a_run_records_itself_and_is_keyed_by_its_settings():
    first, second = study("cmn_loc"), study("cmn_loc", learning_rate=0.001)
    first.train()
    assert second.metrics().empty
    (run,) = first.runs()
    record = json.loads((run.folder / "run.json").read_text())
    assert {"settings", "seed", "commit", "versions", "data_hash", "code", "format"} <= set(record)
    assert set(run.predictions().split) == {"val", "test", "test_deep"}


def test_vocabularies_come_from_training_alone(photos_study):
    prepared = photos_study.jobs()[-1].training.load()
    prepared.symbols["word"].append("zebra")
    prepared.word[prepared.split.repeat(prepared.node_count) > 0] = len(prepared.vectors)
    assert (
        "zebra" not in prepared.vocabularies()["word"] and "dog" in prepared.vocabularies()["word"]
    )


def test_a_prepared_file_trains_without_the_libraries_that_made_it(work):
    file = work / "prepared" / study().prepare().file[0]
    absent = "spacy timm transformers PIL papermill matplotlib scipy pycocotools torchvision tqdm"
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()}));"
        "from nmtree.cli import main;"
        f"sys.exit(main(['train', '--dataset', {str(file)!r}, *{ARGUMENTS[2:]}]))"
    )
    assert "test_deep" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_newer_formats_are_refused(tmp_path):
    shutil.copytree(STORED / "1", tmp_path, dirs_exist_ok=True)
    with h5py.File(tmp_path / "prepared.h5", "a") as file:
        file.attrs["format"] = 99
    torch.save({"format": 99}, tmp_path / "checkpoint.pt")
    (tmp_path / "run.json").write_text(json.dumps({"format": 99}))
    readers = {"prepared.h5": Prepared.load, "checkpoint.pt": Checkpoint.load}
    for name, read in (readers | {"run.json": read_record}).items():
        with pytest.raises(InputError, match="newer release"):
            read(tmp_path / name)


@pytest.mark.parametrize("name", ["prepared.h5", "checkpoint.pt", "checkpoint.safetensors"])
def test_truncated_files_are_refused_and_kept(tmp_path, name):
    (tmp_path / name).write_bytes((STORED / "1" / name).read_bytes()[:-900])
    with pytest.raises(InputError, match="truncated"):
        (Prepared if name.endswith(".h5") else Checkpoint).load(tmp_path / name)
    assert (tmp_path / name).exists()


def test_a_checkpoint_runs_no_code(tmp_path):
    (tmp_path / "bad.pt").write_bytes(pickle.dumps({"format": 1, "tensors": os.getcwd}, 2))
    with pytest.raises(InputError, match="names a class"):
        Checkpoint.load(tmp_path / "bad.pt")


def test_features_must_match_the_checkpoint(plus_weights):
    with pytest.raises(InputError, match="trained on siglip2 features.*pixels features"):
        Study(dataset=STORED / "1" / "prepared.h5", weights=plus_weights).train()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_profiles_as_editors_save_them(tmp_path, encoding):
    path = tmp_path / "my profile+.toml"
    text = 'extends = "demo"\r\ndescription = "caf\u00e9"\r\ndatasets = ["RefCOCO+"]'
    text += "\r\n[settings]\r\nepochs = 9"
    path.write_bytes(text.encode(encoding))
    profile = profiles.load(path)
    assert (profile.description, profile.datasets) == ("caf\u00e9", ["refcoco+"])
    assert profile.values("nmtree_plus", "refcoco+")["epochs"] == 9


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"settings": "epoch=3"}, "Did you mean 'epochs'"),
        ({"settings": "epochs=-1"}, "out of range"),
        ({"settings": "epochs=many"}, "cannot read"),
        ({"method": "nmtre"}, "Did you mean 'nmtree'"),
        ({"profile": "deom"}, "Did you mean 'demo'"),
        ({"dataset": "nowhere.csv"}, "does not exist"),
    ],
)
def test_misspelt_arguments(given, cause):
    with pytest.raises(InputError, match=cause):
        Study(**given)


def test_the_paper_profile_has_the_papers_settings():
    paper = profiles.load("paper")
    ours, cmn = paper.values("nmtree", "refcoco"), paper.values("cmn", "visual_genome")
    assert {name for name in ours if ours[name] != DEFAULTS[name]} == {"features"}
    assert [ours[n] for n in ("hidden_size", "images_per_step", "epochs")] == [1024, 128, 40]
    assert [ours[n] for n in ("region_mlp", "position_waves", "score_scale")] == [0, 0, 1]
    recipe = ("features", "xavier", "momentum", "images_per_step", "max_steps", "decay_steps")
    assert [cmn[name] for name in recipe] == ["vgg16", True, 0.95, 1, 300_000, 120_000]


def test_the_next_writer_removes_a_killed_ones_scratch_file_but_not_a_living_ones(tmp_path):
    program = (
        "import os, pathlib, sys; from nmtree.files import atomic\n"
        "with atomic(pathlib.Path(sys.argv[1])) as part: part.touch(); os.kill(os.getpid(), 9)"
    )
    with files.atomic(tmp_path / "living") as living:
        living.touch()
        subprocess.run([sys.executable, "-c", program, tmp_path / "killed"])
        assert len(list(tmp_path.glob("*.part"))) == 2
        files.write_text(tmp_path / "next", "")
        assert list(tmp_path.glob("*.part")) == [living]


def test_a_killed_command_takes_its_second_process_along(work):
    command = [sys.executable, "-m", "nmtree", "train", *ARGUMENTS, "--set", "epochs=100000"]
    first = subprocess.Popen([*command, "--seeds", "2", "--jobs", "2"], stdout=subprocess.PIPE)
    started = (line for line in first.stdout if line.startswith(b"Running"))
    assert next(started) != next(started)
    first.kill()
    first.communicate(timeout=60)  # the pipe closes only when both have ended


def test_paper_stops_beside_a_gpu_that_pytorch_cannot_use(work, root, tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: A100 (UUID: GPU-1)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.raises(InputError, match=r"CONDA_OVERRIDE_CUDA=\S+ ./run_all.sh setup"):
        Study("paper", "refcoco", "cmn", root).prepare()
    assert not (work / "prepared").exists()


@pytest.mark.parametrize(
    ("options", "gpus"),
    [("slurm_partition=gpu", 1), ("gpus_per_node=2", 2), ("slurm_gres=gpu:a100:1", None)],
)
def test_a_slurm_job_asks_for_a_gpu_unless_its_options_do(work, monkeypatch, options, gpus):
    from nmtree.experiment import slurm

    executor = Mock()
    monkeypatch.setattr(slurm.submitit, "AutoExecutor", executor)
    monkeypatch.setattr(slurm, "_wait", lambda: None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    slurm.run_on_slurm([], options, needs_gpu=True)
    assert executor().update_parameters.call_args.kwargs.get("gpus_per_node") == gpus


def test_a_recorded_command_has_no_local_path(monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    words = ["nmtree", "train", "--data", "/home/it's me/", "--results=out", "--dataset"]
    provenance.remember_command([*words, "/home/me/t.csv", "--set", "vectors=/home/me/v.txt"])
    assert provenance.now()["command"] == (
        "nmtree train --data DIR --results DIR --dataset t.csv --set vectors=v.txt"
    )


def test_a_misspelt_setting_of_a_run_is_refused(tmp_path):
    (tmp_path / "p.toml").write_text('[[runs]]\nmethod = "cmn"\nprepared_with = {tile = 2}')
    with pytest.raises(InputError, match="Did you mean 'tiles'"):
        profiles.load(tmp_path / "p.toml")


def test_methods_on_a_table_of_a_long_name_have_folders_of_their_own(tmp_path):
    table = tmp_path / f"{'long' * 20}.csv"
    table.touch()
    assert Study("layout", table, "chain").results != Study("layout", table, "nmtree").results


def test_other_weights_in_the_features_folder_give_another_key(root, hub, tmp_path):
    folder = shutil.copytree(hub["image_text"], tmp_path / "network")
    asked = Study("layout", "refcoco", "chain", root, 1, settings={"features": f"hf:{folder}"})
    (before,) = keyed(asked.jobs())
    with (folder / "model.safetensors").open("ab") as file:
        file.write(b" ")
    assert next(keyed(asked.jobs())).folder != before.folder


def test_a_further_rank_trains_and_only_the_first_runs_notebooks(work, tmp_path, monkeypatch):
    executed = []
    monkeypatch.setattr(reproduce, "execute", lambda source, *_: executed.append(source.stem))
    monkeypatch.setattr(os, "environ", os.environ | {"RANK": "1", "WORLD_SIZE": "2"})
    command = ["reproduce", *ARGUMENTS, "--seeds", "1", "--results", str(tmp_path / "results")]
    assert main(command) == 0 and len(study("nmtree_no_sum").runs()) == 1
    assert not executed and not (tmp_path / "results").exists()
    os.environ["RANK"] = "0"
    assert main(command) == 0
    assert executed[:2] == ["01_prepare", "02_train"] and executed[-1] == "11_report"
    assert "03_table1" in executed


def test_training_on_prepared_data_looks_at_the_data_root_once(root, work, monkeypatch):
    study = Study("layout", "refcoco", "nmtree", root, 1, settings=SMALL)
    study.prepare()
    jobs = runner.ready(study.jobs())
    monkeypatch.setattr("nmtree.data.catalog.Dataset.fingerprint", None)
    runner.train(jobs)
    assert len(jobs[0].evaluations) > 1 and runner.is_finished(jobs[0])
