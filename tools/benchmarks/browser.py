"""Headless Chromium, for the tests too. As a program, it opens a link and prints the milliseconds
until the view is drawn, and then keeps the page open until stdin ends."""

import os
import shutil
import sys
import time
from typing import Any

DRAWN = """
const done = arguments[0];
const look = () => document.querySelector("main[aria-busy=false]")
  ? requestAnimationFrame(() => setTimeout(done)) : setTimeout(look, 5);
look();
"""


def open_browser() -> Any:
    from selenium import webdriver
    from selenium.webdriver.chrome.service import Service

    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or "chromium"
    flags = [
        "headless",
        "disable-gpu",
        "disable-quic",
        "no-first-run",
        "disable-background-networking",
        "disable-component-update",
        "disable-sync",
        "disable-dev-shm-usage",
        "no-proxy-server",
        "window-size=1280,1000",
    ]
    flags.append("host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument("--" + flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(service=Service("chromedriver"), options=options)


if __name__ == "__main__":
    with open_browser() as browser:
        # Chromium's own start is not the page's.
        browser.get(sys.argv[1].partition("?")[0] + "healthz")
        time.sleep(1)
        start = time.perf_counter()
        browser.get(sys.argv[1])
        browser.execute_async_script(DRAWN)
        if browser.execute_script("return document.querySelector('.problem, #banner:not(:empty)')"):
            sys.exit("the page shows an error")
        print(1000 * (time.perf_counter() - start), flush=True)
        sys.stdin.read()
