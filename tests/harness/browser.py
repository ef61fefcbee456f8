"""Headless Chromium, driven through its DevTools pipe."""

import itertools
import json
import os
import shutil
import subprocess

from servers import HOME, HOST, wait_until

UNPACKED = HOME / "browser"
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # A name that has been rebound to loopback. No other resolves.
    f"--host-resolver-rules=MAP rebound.test {HOST}, MAP * ~NOTFOUND, EXCLUDE {HOST}",
]


def program_and_environment(folder):
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    if installed := os.environ.get("TEST_BROWSER") or shutil.which("chromium") or shutil.which("google-chrome"):
        return installed, environment
    program = UNPACKED / "usr/lib/chromium/chromium-headless-shell"
    assert program.exists(), "no Chromium was found; run tests/run, or name one in TEST_BROWSER"
    fonts = folder / "fonts.conf"
    fonts.write_text(f"<fontconfig><dir>{UNPACKED}/usr/share/fonts</dir><cachedir>{folder}</cachedir></fontconfig>")
    libraries = ":".join(map(str, {library.parent for library in UNPACKED.rglob("lib*.so*")}))
    return program, environment | {"LD_LIBRARY_PATH": libraries, "FONTCONFIG_FILE": str(fonts)}


class Browser:
    """One tab. `complaints` collects its exceptions and whatever its security policy refused."""

    def __init__(self, folder):
        program, environment = program_and_environment(folder)
        # Chromium refuses to run as root with its sandbox.
        flags = [*FLAGS, f"--user-data-dir={folder}/profile", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", program, *flags]
        self.process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.numbers, self.unread, self.tab, self.complaints = itertools.count(1), b"", {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.tab = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Runtime.enable")
        self.call("Log.enable")

    def call(self, method, **parameters):
        number = next(self.numbers)
        self.process.stdin.write(json.dumps({"id": number, "method": method, "params": parameters} | self.tab).encode())
        self.process.stdin.write(b"\0")
        self.process.stdin.flush()
        while (message := self.receive()).get("id") != number:
            is_refusal = message.get("params", {}).get("entry", {}).get("source") == "security"
            if is_refusal or message.get("method") == "Runtime.exceptionThrown":
                self.complaints.append(message)
        assert "error" not in message, message
        return message["result"]

    def receive(self):
        while b"\0" not in self.unread:
            more = self.process.stdout.read1()
            assert more, "the browser has ended"
            self.unread += more
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def open(self, url):
        self.call("Page.navigate", url=url)
        is_loaded = f"location.href == {json.dumps(url)} && document.readyState == 'complete'"
        wait_until(lambda: self.evaluate(is_loaded), "the page has loaded")

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(node => node.textContent)")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate()
