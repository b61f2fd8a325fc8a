"""Pretrained models against a hub on loopback, which counts its requests or never answers."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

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
    with socket.create_server(("127.0.0.1", 0)) as server:
        env = {
            k: v
            for k, v in os.environ.items()
            if not k.startswith("HF_") and "proxy" not in k.lower()
        }
        env |= {
            "HF_HOME": str(tmp_path),
            "HF_ENDPOINT": f"http://127.0.0.1:{server.getsockname()[1]}",
        }
        server.setblocking(False)
        yield (
            server,
            lambda: subprocess.check_output(
                [sys.executable, "-c", LOAD], env=env, text=True, timeout=300
            ),
        )


def test_a_model_on_disk_makes_no_request(silent_hub, hub, tmp_path):
    (server, load), folder = silent_hub, tmp_path / "hub" / "models--someone--detector"
    shutil.copytree(hub["detector"], folder / "snapshots" / COMMIT)
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(COMMIT)
    assert load() == "DetrForObjectDetection\n"
    with pytest.raises(BlockingIOError):
        server.accept()


def test_a_first_download_that_fails_says_so_within_seconds(silent_hub):
    seconds, message = silent_hub[1]().split(maxsplit=1)
    assert int(seconds) < 20 and "nmtree download models" in message
