"""Drives the dashboard in a real browser. TROUPE_SCREENSHOTS=FOLDER takes pictures."""

import os

from harness import wait_until

MARKUP = "<img src=x onerror=window.hit=1></script><b>&amp;"


class Page:
    def __init__(self, driver, lab):
        self.driver, self.lab = driver, lab
        self.resize(1280, 900)

    def open(self, route="", *words):
        """Starts `troupe dashboard`, and returns its process."""
        process = self.lab.start("dashboard", *words, "--http=0")
        self.driver.get(link_of(process) + route)
        return process

    def resize(self, width, height):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def run(self, script, *values):
        return self.driver.execute_script(script, *values)

    def texts(self, selector):
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.innerText)", selector
        )

    def see(self, text, selector="body"):
        wait_until(
            lambda: text in "\n".join(self.texts(selector)),
            lambda: f"{text!r} in {self.texts('body')}",
        )

    def find(self, selector):
        return wait_until(lambda: self.driver.find_elements("css selector", selector), selector)[0]

    def press(self, text):
        """By keyboard."""
        path = f"//*[self::a or self::button][normalize-space()='{text}']"
        wait_until(lambda: self.driver.find_elements("xpath", path), text)[0].send_keys("\n")

    def expect(self, selector, texts):
        wait_until(
            lambda: self.texts(selector) == texts, lambda: f"{texts}: {self.texts(selector)}"
        )

    def choose(self, key, text):
        self.find(f"select#{key}").send_keys(text)

    def await_refresh(self):
        """Waits until the page has asked again of its own accord, and has drawn the answer."""
        self.run(
            """window.drawn = 0;
            new MutationObserver((changes) => window.drawn += changes.length).observe(
              document.querySelector("main"), {attributeFilter: ["aria-busy"]})"""
        )
        wait_until(lambda: self.run("return window.drawn") >= 3, "a refresh")
        self.find("main[aria-busy=false]")

    def canvas(self, title):
        return self.find(f'[aria-label^="{title} by"]')

    def in_chart(self, title, expression):
        return self.run(
            f"const chart = Chart.getChart(arguments[0]); return {expression}", self.canvas(title)
        )

    def chart(self, title):
        """Its lines by label, each as a list of [x, y]."""
        return self.in_chart(
            title,
            """Object.fromEntries(chart.data.datasets.map(
              (line) => [line.label, line.data.map((point) => [point.x, point.y])]))""",
        )

    def drag(self, element, start, end, y=30):
        """With the mouse, between these distances from its left edge."""
        box = self.run(
            "arguments[0].scrollIntoView({block: 'center'});"
            "return arguments[0].getBoundingClientRect()",
            element,
        )
        for kind, x in [("Pressed", start), ("Moved", end), ("Released", end)]:
            place = {"x": box["left"] + x, "y": box["top"] + y}
            button = {"button": "left", "buttons": int(kind != "Released"), "clickCount": 1}
            event = {"type": "mouse" + kind} | place | button
            self.driver.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def save(self, button, name):
        """Presses the button, and returns the file that the browser saves."""
        place = {"behavior": "allow", "downloadPath": str(self.lab.folder)}
        self.driver.execute_cdp_cmd("Browser.setDownloadBehavior", place)
        self.press(button)
        file = self.lab.folder / name
        wait_until(lambda: file.exists() and file.stat().st_size, name)
        return file

    def check_looks(self, name):
        """In both themes and widths, nothing is wider than the window, or has become markup."""
        for width in (390, 1280):
            self.resize(width, 900)
            before = self.run("return getComputedStyle(document.body).color")
            self.find("#theme").send_keys("\n")
            self.find("main[aria-busy=false]")
            assert self.run("return getComputedStyle(document.body).color") != before
            wait_until(lambda: self.run("return document.body.scrollWidth <= innerWidth"), "a fit")
            if folder := os.environ.get("TROUPE_SCREENSHOTS"):
                self.resize(width, self.run("return document.body.scrollHeight"))
                self.driver.save_screenshot(f"{folder}/{name}-{width}.png")
        assert not self.run("return window.hit ?? document.querySelector('img, b')")


def link_of(process):
    return process.expect(r"Dashboard: (\S+)")[1]
