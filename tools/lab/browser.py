"""The system's Chromium, under Playwright."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, sync_playwright


@contextmanager
def chromium() -> Iterator[Browser]:
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        raise FileNotFoundError("chromium is missing; run tools/install-system-packages.sh")
    with sync_playwright() as driver:
        flags = ["--disable-gpu", "--disable-quic"]
        with closing(driver.chromium.launch(executable_path=path, args=flags)) as browser:
            yield browser
