"""The explore notebook in JupyterLab, and a saved page, in a real browser."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import nbformat
import numpy as np
import pytest
from PIL import Image

import nmtree
import tiny_data
from nmtree.experiment.reproduce import notebooks
from test_ground import BOXES, PHOTO

pytestmark = pytest.mark.slow
api = pytest.importorskip("playwright.sync_api", reason="needs --slow, which installs playwright")
expect = api.expect
FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"


@pytest.fixture
def page():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH")
    expect.set_options(timeout=120_000)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())
        yield browser.new_page(viewport={"width": 1280, "height": 1500})


@pytest.fixture
def address(shapes_study, tmp_path):
    notebook = nbformat.read(notebooks() / "explore.ipynb", 4)
    profile = str(shapes_study.profile.path)
    notebook.cells[1].source += f"\nprofile, settings = {profile!r}, {shapes_study.settings!r}"
    nbformat.write(notebook, tmp_path / "explore.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--port={port}", "--ip=127.0.0.1", "--no-browser", f"--notebook-dir={tmp_path}"]
    options += ["--IdentityProvider.token=test", "--LabApp.news_url=None"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options += ["--LabApp.extension_manager=readonly"]
    env = os.environ | {
        f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "RUNTIME")
    }
    script = Path(__file__).parents[1] / "run_all.sh"
    with subprocess.Popen([script, "lab", *options], env=env) as lab:
        while not list(tmp_path.glob("RUNTIME/jpserver-*.json")) and lab.poll() is None:
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/lab/tree/explore.ipynb?token=test"
        lab.terminate()
        with suppress(subprocess.TimeoutExpired):  # it hangs if a kernel is just starting
            lab.wait(20)
        lab.kill()


class Explorer:
    def __init__(self, page):
        self.page, self.output = page, page.locator(".jp-OutputArea").last
        self.sentence, self.verdict = (
            self.output.locator(f".{n}") for n in ("sentence", "verdict")
        )

    def menu(self, name):
        return self.output.get_by_label(name, exact=True)

    def choose(self, name, start):
        labels = self.menu(name).locator("option").all_text_contents()
        index = next(n for n, text in enumerate(labels) if " ".join(text.split()).startswith(start))
        self.menu(name).select_option(index=index)

    def ask(self, text):
        self.menu("Expression").fill(text)
        self.menu("Expression").press("Enter")
        expect(self.sentence.first).to_contain_text(text)

    def upload(self, path):
        with self.page.expect_file_chooser() as chooser:
            self.output.locator(".widget-upload").click()
        chooser.value.set_files(path)
        expect(self.output).to_contain_text(path.name)


def test_explore(page, address, tmp_path):
    from skimage import data

    page.goto(address, timeout=180_000)
    expect(page.get_by_role("button", name="Python 3 (ipykernel)").first).to_be_visible()
    expect(page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]")).to_be_visible()
    page.get_by_role("heading", name="Explore").click()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
    explorer = Explorer(page)
    expect(explorer.verdict).to_contain_text("Best of")

    explorer.choose("Example", "5:")
    expect(explorer.output).to_contain_text("5 of")
    text = explorer.menu("Expression").input_value()
    explorer.choose("Model", "NMTree, nested")
    expect(explorer.sentence).to_have_text(re.compile(f"NMTree, .*{text}"))
    explorer.choose("Beside", "CMN, nested")
    expect(explorer.sentence).to_have_count(2)
    page.screenshot(path=tmp_path / "1 beside.png")
    explorer.choose("Beside", "none")

    explorer.ask(
        "the <b>square</b> $x$ that is left of a circle that is above a square that is red"
    )
    button = explorer.output.locator(".widget-toggle-button", has_text=" is:").last
    word, module = button.inner_text().split(": ")
    button.focus()
    page.keyboard.press("Space")
    expect(button).to_have_text(f"{word}: {'Sum' if module == 'Comp' else 'Comp'}")
    expect(button).to_be_focused()

    photo = tiny_data.save(tmp_path / "astronaut.png", Image.fromarray(data.astronaut()))
    explorer.upload(photo)
    explorer.ask("the woman on the left")
    expect(explorer.verdict).to_contain_text(re.compile(r"Found: #\d+ person"))
    page.screenshot(path=tmp_path / "2 photo.png")
    explorer.ask("the giraffe")
    expect(explorer.verdict).to_contain_text("Not found")

    expect(explorer.menu("Only errors")).to_be_disabled()
    explorer.choose("Example", "5:")
    explorer.menu("Only errors").check()
    expect(explorer.output).to_contain_text(re.compile(r"\d+ of \d+ errors"))
    expect(explorer.sentence).to_contain_text("NMTree, wrong")

    page.set_viewport_size({"width": 1280, "height": 800})
    portrait = Image.fromarray(data.astronaut()[:, :384]).resize((3000, 4000))
    explorer.upload(tiny_data.save(tmp_path / "photos" / "portrait.jpg", portrait))
    explorer.ask("the helmet next to the woman")
    picture, tree = (
        explorer.output.locator(part).bounding_box() for part in ("svg[role=img]", ".tree")
    )
    assert picture["height"] < 600 and abs(picture["y"] - tree["y"]) < 50
    explorer.output.locator(".tree").scroll_into_view_if_needed()
    page.screenshot(path=tmp_path / "3 portrait.png")

    noise = np.random.default_rng(0).integers(0, 255, (3000, 4000, 3), np.uint8)
    Image.fromarray(noise).save(large := tmp_path / "large.jpg", quality=95)
    assert large.stat().st_size > 12e6
    explorer.upload(large)
    explorer.upload(tiny_data.save(tmp_path / "notes.txt", b"no photo"))
    expect(explorer.output).to_contain_text("no format of photos")
    expect(explorer.verdict).to_be_visible()


def test_a_notebook_that_is_not_trusted_shows_a_picture(page, address, plus_weights, tmp_path):
    found = nmtree.ground(PHOTO, "the dog left of the car", boxes=BOXES, weights=plus_weights)
    output = nbformat.v4.new_output("display_data", {"text/html": found._repr_html_()})
    cell = nbformat.v4.new_code_cell("found", outputs=[output])
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "shared.ipynb")
    page.goto(address.replace("explore.ipynb", "shared.ipynb"), timeout=180_000)
    shown = page.locator(".jp-OutputArea-output")  # without JupyterLab's own icon beside it
    expect(shown.locator("img")).to_be_visible()
    assert shown.locator("svg").count() == 0 and "display:" not in shown.inner_text()
    assert not re.search(r"#\d \d+%", shown.inner_text())
    page.screenshot(path=tmp_path / "4 untrusted.png")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_a_saved_page(page, plus_weights, tmp_path, theme):
    text, labels = "the dog left of the <i>car</i>", ["dog", "car", "dog"]
    found = nmtree.ground(PHOTO, text, boxes=BOXES, labels=labels, weights=plus_weights)
    found.save(tmp_path / "page.html")
    page.emulate_media(color_scheme=theme)
    page.context.set_offline(True)
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator(".sentence")).to_have_text(text)
    lit = page.locator("g.step:visible")
    expect(lit).to_have_count(0)
    page.keyboard.press("Tab")
    expect(lit).to_have_class("step on0")
    page.locator(".sentence").get_by_text("left").hover()
    expect(lit).to_have_class("step on1")
    colour = page.evaluate("getComputedStyle(document.querySelector('.verdict')).color")
    assert colour == ("rgb(255, 255, 255)" if theme == "dark" else "rgb(0, 0, 0)")
