"""A real browser to open a page in."""

import contextlib
import shutil
from collections.abc import Iterator

from playwright.sync_api import Page, sync_playwright

from harness import need


@contextlib.contextmanager
def browser(allowed: str) -> Iterator[tuple[Page, list[str]]]:
    """A page in headless Chromium that can load only what is under `allowed`, and all that it asks for."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    need(chromium, "Chromium is missing")
    options = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium, args=options) as app,
    ):
        context = app.new_context(viewport={"width": 1200, "height": 900}, service_workers="block")
        asked: list[str] = []
        context.on("request", lambda request: asked.append(request.url))
        context.route(lambda address: not address.startswith(allowed), lambda route: route.abort())
        yield context.new_page(), asked
