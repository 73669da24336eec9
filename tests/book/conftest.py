import functools
import os
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from filelock import FileLock
from playwright.sync_api import sync_playwright

from tools import site

CACHE = os.environ.get("JUMPBOARD_TEST_CACHE")


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """One folder for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def shared_cache(shared):
    """MNIST-1D takes minutes to make, so it is made once, or kept in `JUMPBOARD_TEST_CACHE`."""
    return CACHE or shared / "cache"


@pytest.fixture(scope="session")
def html(shared):
    """The site, built with warnings as errors."""
    with FileLock(shared / "site.lock"):
        if not (shared / "site.log").exists():
            (shared / "site.log").write_text("failed")
            with pytest.MonkeyPatch.context() as patch:
                patch.delenv("JUMPBOARD_SITE", raising=False)  # it is served on localhost
                site.render(output=shared)
            (shared / "site.log").write_text("built")
    assert (shared / "site.log").read_text() == "built", "The site did not build: run `make site`."
    return shared / "_build" / "html"


@pytest.fixture(scope="session")
def address(html):
    class Quiet(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=html)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def browser():
    names = (os.environ.get("JUMPBOARD_BROWSER", ""), "chromium", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None:
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("The browser tests need chromium on PATH, or its path in JUMPBOARD_BROWSER.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def page(browser):
    """A page that blocks outside requests. `page.problems` lists those, and every error."""
    with browser.new_context(viewport={"width": 1300, "height": 900}) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.problems = problems = []

        def block(route):
            problems.append(f"outside request: {route.request.url}")
            route.abort()

        context.route(lambda url: url.startswith("http") and not url.startswith("http://127.0.0.1:"), block)
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("console", lambda message: message.type == "error" and problems.append(message.text))
        page.on("response", lambda response: response.status >= 400 and problems.append(response.url))
        yield page
