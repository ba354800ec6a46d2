"""Shows a page in headless Chromium, and drives it over the DevTools pipe."""

import base64
import json
import os
import select
import shutil
import subprocess
import tempfile
import time

from .tools import unavailable

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--hide-scrollbars",
]
CAP = 120


class Browser:
    """One tab. Use it in a `with` statement. Without Chromium on the PATH, the test is skipped loudly."""

    def __init__(self):
        program = shutil.which("chromium") or shutil.which("chromium-browser")
        if not program:
            unavailable("needs chromium on the PATH: no page was tested in a browser")
        self.profile = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        flags = [*FLAGS, f"--user-data-dir={self.profile.name}"] + ["--no-sandbox"] * (os.geteuid() == 0)
        # Chromium reads commands from descriptor 3, and answers on descriptor 4.
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.unread, self.events, self.calls, self.session = b"", [], 0, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.process, self.profile:
            self.process.stdin.close()  # Chromium ends when its pipe does.
            try:
                self.process.wait(10)
            except subprocess.TimeoutExpired:
                self.process.kill()

    def open(self, path, width=1200):
        """Loads a file in a window that is `width` pixels wide."""
        if not self.session:
            tab = self.call("Target.createTarget", url="about:blank")
            self.session = self.call("Target.attachToTarget", flatten=True, **tab)
            self.call("Page.enable")
            self.call("Page.setLifecycleEventsEnabled", enabled=True)
        self.resize(width)
        self.events.clear()
        loaded = {"name": "load", "loaderId": self.call("Page.navigate", url=path.resolve().as_uri())["loaderId"]}
        while not any(loaded.items() <= event.get("params", {}).items() for event in self.events):
            self.events.append(self.receive())

    def resize(self, width):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False)

    def run(self, script):
        """Gives the value of a JavaScript expression. It runs even where the page forbids scripts."""
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        if "exceptionDetails" in answer:
            raise AssertionError(f"{answer['result'].get('description')}\nin {script}")
        return answer["result"].get("value")

    def click(self, selector):
        """Clicks with the mouse, in the middle of the first element that matches."""
        x, y = self.run(f"""(element => {{
            element.scrollIntoView({{block: 'center', inline: 'center'}});
            const box = element.getBoundingClientRect();
            return [box.x + box.width / 2, box.y + box.height / 2];
        }})(document.querySelector({json.dumps(selector)}))""")
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def screenshot(self):
        """Gives the whole page as a PNG."""
        page = self.call("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        return base64.b64decode(self.call("Page.captureScreenshot", clip=page, captureBeyondViewport=True)["data"])

    def pdf(self):
        return base64.b64decode(self.call("Page.printToPDF")["data"])

    def call(self, method, **parameters):
        self.calls += 1
        message = {"id": self.calls, "method": method, "params": parameters} | self.session
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != self.calls:
            self.events.append(answer)
        if "error" in answer:
            raise AssertionError(f"{method}: {answer['error']}")
        return answer["result"]

    def receive(self):
        deadline = time.monotonic() + CAP
        while b"\0" not in self.unread:
            ready = select.select([self.process.stdout], [], [], max(0, deadline - time.monotonic()))[0]
            more = os.read(self.process.stdout.fileno(), 1 << 20) if ready else b""
            if not more:
                raise AssertionError(f"Chromium ended, or said nothing for {CAP} s")
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)
