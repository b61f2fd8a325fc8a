"""Pretrained models against a hub on loopback, which counts its requests or never answers."""

import os
import shutil
import socket
import subprocess
import sys
from functools import partial

import pytest
from huggingface_hub import hf_hub_url
from test_download import server  # noqa: F401

from nmtree import InputError
from nmtree.cli import main
from nmtree.config import DataConfig
from nmtree.vision.features import is_available
from nmtree.vision.hub import PINNED, check_hub

NAME, COMMIT = "someone/detector", "a" * 40
LOAD = f"""
import time, nmtree
from nmtree.vision.hub import hub_model
import transformers
began = time.perf_counter()
try:
    model, _ = hub_model({NAME!r}, "AutoModelForObjectDetection", "AutoImageProcessor")
    print(type(model).__name__)
except nmtree.InputError as error:
    print(round(time.perf_counter() - began), error)
"""


@pytest.fixture
def silent_hub(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        env = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith("HF_") and "proxy" not in k.lower()
        }
        env |= {
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{listener.getsockname()[1]}",
        }
        listener.setblocking(False)
        yield (
            listener,
            lambda: subprocess.check_output(
                [sys.executable, "-c", LOAD], env=env, text=True, timeout=300
            ),
        )


def test_a_model_on_disk_makes_no_request(silent_hub, hub, tmp_path):
    (listener, load), folder = silent_hub, tmp_path / "hub" / "models--someone--detector"
    shutil.copytree(hub["detector"], folder / "snapshots" / COMMIT)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(COMMIT)
    assert load() == "DetrForObjectDetection\n"
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_a_first_download_that_fails_says_so_within_seconds(silent_hub):
    seconds, message = silent_hub[1]().split(maxsplit=1)
    assert int(seconds) < 20 and f"`nmtree download hf:{NAME}`" in message


@pytest.mark.parametrize(
    ("name", "command"),
    [
        (DataConfig.detector, "nmtree download models"),
        ("timm/resnet50.a1_in1k", "nmtree download hf:timm/resnet50.a1_in1k"),
        ("google/siglip-base-patch16-224", "nmtree download hf:google/siglip-base-patch16-224"),
    ],
)
def test_the_advice_is_a_command_that_fetches_that_model(monkeypatch, name, command):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=f"`{command}`"):
        check_hub(name)


def test_availability_is_asked_of_the_disk_and_then_of_the_hub(server, hub, monkeypatch):  # noqa: F811
    server.has = {"/timm/resnet10t.c3_in1k/resolve/main/config.json"}
    monkeypatch.setattr(
        server.RequestHandlerClass,
        "do_HEAD",
        lambda self: self.reply(200 if self.path in server.has else 404, 0),
    )
    address = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.hf_hub_url", partial(hf_hub_url, endpoint=address))
    monkeypatch.setattr("huggingface_hub.utils.build_hf_headers", dict)
    wanted = {"timm:resnet10t.c3_in1k": True, "timm:resnet14t.c3_in1k": False, "timm:none": False}
    wanted |= {f"hf:{hub['region_encoder']}": True, f"hf:{NAME}": False, "pixels": True}
    assert {name: is_available(name, DataConfig()) for name in wanted} == wanted
    assert not server.asked  # nothing was downloaded


@pytest.fixture
def fetched(monkeypatch):
    """What is asked of the hub: each network's revision and patterns of files."""
    asked = {}

    def snapshot_download(name, revision, allow_patterns):
        asked.setdefault((name, revision), []).extend(allow_patterns)

    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    monkeypatch.setattr("nmtree.vision.hub.check_hub", lambda name: None)
    monkeypatch.setattr("nmtree.vision.hub.snapshot", lambda name: name != NAME)
    return asked


def test_one_command_fetches_all_that_a_profile_needs(fetched, root, tmp_path, monkeypatch, capsys):
    data = []
    monkeypatch.setattr("nmtree.data.download.download", lambda *given: data.append(given[:3]))
    assert main(["download", "paper", "--data", str(root), "--dry-run"]) == 0
    assert not fetched and "timm/vgg16.tv_in1k" in capsys.readouterr().out
    assert main(["download", "paper", "--data", str(tmp_path)]) == 0
    wanted = "timm/resnet101.a1_in1k", "timm/vgg16.tv_in1k", DataConfig.detector
    assert set(fetched) == {(name, PINNED.get(name)) for name in (*wanted, DataConfig.segmenter)}
    assert data == [(["glove", "refcoco", "refcoco+", "refcocog"], tmp_path, True)]
    fetched.clear()
    assert main(["download", "layout", "--data", str(root)]) == 0 and not fetched


def test_weights_are_fetched_in_one_format(fetched):
    assert main(["download", "hf:timm/vgg16.tv_in1k", f"hf:{NAME}"]) == 0
    assert "*.bin" not in fetched["timm/vgg16.tv_in1k", None] and "*.bin" in fetched[NAME, None]
