"""The explore notebook in JupyterLab, in a real browser."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time

import nbformat
import pytest

import tiny_data
from nmtree.experiment.reproduce import notebooks


@pytest.fixture
def address(shapes_study, tmp_path):
    notebook = nbformat.read(notebooks() / "explore.ipynb", 4)
    profile = str(shapes_study.results.with_suffix(".toml"))
    notebook.cells[1].source += f"\nprofile, settings = {profile!r}, {shapes_study.plan.settings!r}"
    nbformat.write(notebook, tmp_path / "explore.ipynb")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [f"--port={port}", "--ip=127.0.0.1", "--no-browser", "--allow-root"]
    options += ["--IdentityProvider.token=test", "--LabApp.news_url=None"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options += ["--LabApp.extension_manager=readonly"]
    env = os.environ | {
        f"JUPYTER_{kind}_DIR": str(tmp_path / kind) for kind in ("CONFIG", "RUNTIME")
    }
    with subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=env
    ) as lab:
        while not list(tmp_path.glob("RUNTIME/jpserver-*.json")) and lab.poll() is None:
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/doc/tree/explore.ipynb?token=test"
        lab.terminate()


@pytest.mark.slow
def test_explore(request, tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (chromium := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip("needs Chromium on PATH")
    api.expect.set_options(timeout=60_000)
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": 1400, "height": 1500})
        page.goto(request.getfixturevalue("address"), timeout=180_000)
        api.expect(page.get_by_role("button", name="Python 3 (ipykernel)").first).to_be_visible()
        idle = page.locator(".jp-Notebook-ExecutionIndicator[data-status=idle]")
        api.expect(idle).to_be_visible()
        page.get_by_role("heading", name="Explore").click()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator(".lm-Menu [data-command='runmenu:run-all']").click()
        status, figure = page.locator(".widget-html-content"), page.locator("img.widget-image")
        api.expect(status).to_contain_text("region")
        page.screenshot(path=tmp_path / "1 example.png")

        text = "the <b>square</b> $x$ left of a red circle"
        page.get_by_label("Expression").fill(text)
        page.get_by_label("Expression").press("Enter")
        api.expect(status).to_contain_text(text)
        button, before = page.locator(".widget-toggle-button").last, figure.get_attribute("src")
        other = "Sum" if button.inner_text().endswith("Comp") else "Comp"
        button.click()
        api.expect(button).to_have_text(re.compile(f"{other}$"))
        api.expect(figure).not_to_have_attribute("src", before)
        page.screenshot(path=tmp_path / "2 flipped.png")

        page.get_by_label("Only errors").check()
        api.expect(status).to_have_text(re.compile("^(?!.*<b>).*region"))
        before = figure.get_attribute("src")
        with page.expect_file_chooser() as chooser:
            page.locator(".widget-upload").click()
        chooser.value.set_files(tiny_data.save(tmp_path / "photo.png", tiny_data.photo(1)))
        api.expect(figure).not_to_have_attribute("src", before)
        page.screenshot(path=tmp_path / "3 uploaded.png")
