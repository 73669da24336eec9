"""A chapter in a real JupyterLab."""

import json
import os
import secrets
import subprocess
import sys
import time

import pytest
from nbformat import v4
from playwright.sync_api import expect

from tools import BOOK, notebooks

SOLUTION = """%%solution
from jumpboard.teaching import poster, show
print("The answer is 42.")
show(poster()[0], "empty", "No data.", alt="Empty axes.")"""
FAILING_CLAIM = 'claim("mine", "It falls.", source="ours", status="holds", evidence="It rose.", check=False)'
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # keep every cell in the page
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


@pytest.fixture
def lab(tmp_path):
    """The address of a server whose only file is a copy of the chapter."""
    work, runtime, settings = tmp_path / "work", tmp_path / "runtime", tmp_path / "settings"
    work.mkdir()
    notebook = notebooks.read(BOOK / "jumpboard.ipynb")
    notebook.cells += [v4.new_code_cell(SOLUTION), v4.new_code_cell(FAILING_CLAIM)]
    notebooks.write(notebook, work / "jumpboard.ipynb")
    for plugin, values in SETTINGS.items():
        path = settings / "@jupyterlab" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    folders = {
        "JUPYTER_RUNTIME_DIR": runtime,
        "JUPYTER_DATA_DIR": tmp_path / "data",
        "JUPYTERLAB_SETTINGS_DIR": settings,
        "JUPYTERLAB_WORKSPACES_DIR": tmp_path / "workspaces",
    }
    command = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
    ]
    command += ["--LabApp.extension_manager=readonly"]
    environment = os.environ | {name: str(path) for name, path in folders.items()} | {"JUPYTER_TOKEN": token}
    with subprocess.Popen(command, cwd=work, env=environment) as server:
        try:
            deadline = time.monotonic() + 120
            while not list(runtime.glob("jpserver-*-open.html")):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            port = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["port"]
            yield f"http://127.0.0.1:{port}/lab/tree/jumpboard.ipynb?token={token}"
        finally:
            server.terminate()


def choose(page, menu, item):
    page.get_by_role("menuitem", name=menu, exact=True).click()
    page.locator(".lm-Menu").get_by_text(item, exact=True).click()


def assert_ran(page):
    slider = page.locator(".slider").first
    expect(slider.locator("input").first).to_be_enabled()
    expect(slider.get_by_text("trust it")).to_be_hidden()
    slider.locator("input").first.press("Home")
    before = slider.locator("img").get_attribute("src")
    slider.locator("input").first.press("ArrowRight")
    expect(slider.locator("img")).not_to_have_attribute("src", before)

    fold = page.locator("details", has_text="Output of the solution").last
    expect(fold.get_by_text("The answer is 42.")).to_be_hidden()
    fold.locator("summary").click()
    expect(fold.get_by_text("The answer is 42.")).to_be_visible()
    page.wait_for_function("image => image.naturalWidth", arg=fold.locator("img").element_handle())

    red = page.locator("[data-mime-type='application/vnd.jupyter.stderr'], .jp-RenderedError")
    assert red.all_inner_texts() == []
    text = page.locator(".jp-Notebook").inner_text()
    assert "Your result differs" in text and "It rose." in text and "Not attempted yet" in text
    assert not [word for word in (":::", "Correct.", "Citation Not Found", "model not found") if word in text]


def test_a_chapter_renders_and_runs_and_is_whole_when_reopened(page, lab):
    expect.set_options(timeout=300_000)
    page.goto(lab)
    theorem = page.locator(".jp-MarkdownCell :is(aside, details)", has_text="Theorem").first
    expect(theorem.locator(".katex").first).to_be_attached()
    expect(page.locator(".slider input").first).to_be_disabled()
    expect(page.locator(".slider").first.get_by_text("Run the notebook, or trust it")).to_be_visible()

    expect(page.get_by_text("| Idle")).to_be_visible()
    choose(page, "Run", "Run All Cells")
    expect(page.get_by_text("Your result differs")).to_be_attached()
    expect(page.locator(".jp-InputPrompt", has_text="[*]")).to_have_count(0)
    assert_ran(page)

    with page.expect_response(
        lambda response: response.request.method == "PUT" and "contents" in response.url
    ):
        page.keyboard.press("Control+s")
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        choose(page, "Kernel", "Shut Down Kernel")
    page.goto(lab)
    assert_ran(page)
