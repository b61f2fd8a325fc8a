"""Downloads, against a server on loopback."""

import io
import threading
import time
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import pytest

import tiny_data
from nmtree.cli import main
from nmtree.data.catalog import Dataset
from nmtree.data.download import download


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.reply(200, len(self.server.files.get(unquote(self.path[1:]), b"")))

    def do_GET(self):
        name, start = unquote(self.path[1:]), int(self.headers.get("Range", "bytes=0-")[6:-1])
        self.server.asked.append((name, start))
        fault = self.server.faults.pop(0) if self.server.faults else None
        if name not in self.server.files or isinstance(fault, int):
            return self.reply(fault or 404, 0)
        start = 0 if fault == "whole" else start
        body = b"<!DOCTYPE html>Not here" if fault == "page" else self.server.files[name][start:]
        self.reply(206 if start else 200, len(body))
        return self.wfile.write(body[:20_000] if fault == "cut" else body)

    def reply(self, status, length):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.send_header("Retry-After", "7")
        self.end_headers()

    def log_message(self, *_):
        pass


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture
def server(root, tmp_path, monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {p.name: p.read_bytes() for p in root.rglob("*") if p.is_file()}
    for name in ("relationships.json", "image_data.json"):
        server.files[f"{name}.zip"] = zipped({name: server.files[name]})
    server.files["relationships_v1_2.json.zip"] = server.files.pop("relationships.json.zip")
    pointing = "dataset_v7w_pointing"
    server.files[f"{pointing}.zip"] = zipped({f"{pointing}.json": server.files[f"{pointing}.json"]})
    pictures = {
        f"images/{n}": content for n, content in server.files.items() if n.startswith("v7w")
    }
    server.files["visual7w_images.zip"] = zipped(pictures)
    server.files["glove.840B.300d.zip"] = zipped({"glove.840B.300d.txt": "x" * 70_000})
    server.faults, server.asked, server.waits = [], [], []
    clock = SimpleNamespace(sleep=server.waits.append, time=time.time)
    monkeypatch.setattr("urllib3.util.retry.time", clock)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    place = ["--data", str(tmp_path), "--mirror", f"http://127.0.0.1:{server.server_port}"]
    server.download = lambda *names: main(["download", *names, *place])
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("name", ["refcoco", "visual_genome", "visual7w"])
def test_only_what_is_used_and_only_once(server, tmp_path, capsys, name):
    assert server.download(name, "--photos") == 0
    assert " MB" in capsys.readouterr().out
    scenes = Dataset(name, tmp_path).read().scenes
    assert all(s.picture for s in scenes) and len(list(tmp_path.rglob("*.jpg"))) == len(scenes)
    server.asked.clear()
    assert server.download(name, "--photos") == 0 and not server.asked


def test_dry_run_fetches_nothing(server, capsys):
    assert server.download("glove", "--dry-run") == 0
    assert "0.1 MB" in capsys.readouterr().out and not server.asked


@pytest.mark.parametrize("faults", [["cut", "cut"], ["cut", "whole"], [429, 503, "cut"]])
def test_it_retries_and_resumes(server, tmp_path, faults):
    server.faults += faults
    assert server.download("glove") == 0
    name = "glove.840B.300d.zip"
    assert [p.name for p in (tmp_path / "glove").iterdir()] == [name]
    assert (tmp_path / "glove" / name).read_bytes() == server.files[name]
    assert server.asked[-1][1] > 0 and (7 in server.waits) == (429 in faults)


@pytest.mark.parametrize(
    ("faults", "cause"), [([404], "HTTP 404"), (["page"], "web page"), ([500] * 6, "HTTP 500")]
)
def test_a_failure_is_named_and_the_next_try_works(server, tmp_path, capsys, faults, cause):
    server.faults += faults
    assert server.download("refcoco") == 2
    assert cause in capsys.readouterr().err and not Dataset("refcoco", tmp_path).present()
    assert server.download("refcoco") == 0 and Dataset("refcoco", tmp_path).present()


def test_one_missing_photo_loses_no_other(server, tmp_path):
    del server.files["COCO_train2014_000000000003.jpg"]
    assert server.download("refcoco", "--photos") == 2
    assert len(list(tmp_path.rglob("*.jpg"))) == 23


def test_only_the_photos_of_a_list(server, tmp_path):
    (tmp_path / "photos.csv").write_text(
        "image,file,width,height\n3,COCO_train2014_000000000003.jpg,96,64\n12,../x.jpg,48,48\n"
    )
    mirror = f"http://127.0.0.1:{server.server_port}"
    download(["refcoco"], tmp_path, False, mirror, False, photo_list=tmp_path / "photos.csv")
    assert [s.id for s in Dataset("refcoco", tmp_path).read().scenes if s.picture] == ["3", "12"]
    assert len(list(tmp_path.rglob("*.jpg"))) == 2


def test_a_later_run_goes_on_from_the_bytes_that_arrived(server, tmp_path):
    name = "glove.840B.300d.zip"
    tiny_data.save(tmp_path / "glove" / f"{name}.part", server.files[name][:500])
    assert server.download("glove") == 0 and server.asked == [(name, 500)]
    assert (tmp_path / "glove" / name).read_bytes() == server.files[name]


def test_a_profile_without_its_data_prints_the_command(tmp_path, capsys):
    assert main(["reproduce", "photos", "--data", str(tmp_path)]) == 2
    wanted = f"nmtree download refcoco refcoco+ refcocog --data {tmp_path} --photos\n"
    assert capsys.readouterr().err.endswith(wanted)
