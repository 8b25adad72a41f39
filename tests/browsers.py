"""Debian's Chromium, driven by Playwright, and its Firefox, driven by WebDriver BiDi."""

import json
import shutil
import subprocess
from contextlib import contextmanager

from playwright.sync_api import sync_playwright
from websockets.sync.client import connect

from tests.servers import eventually, free_port

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
_STAY_LOCAL = [
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_STAY_LOCAL)


def firefox_page_text(url, passwords, profile):
    """Open a page, answer its requests for a password in turn and then cancel, and return what it says."""
    port, passwords = free_port(), list(passwords)
    profile.mkdir()
    # Whatever Firefox would fetch for itself goes to a closed port. Loopback takes no proxy.
    closed = {
        "type": 1,
        "http": "127.0.0.1",
        "ssl": "127.0.0.1",
        "failover_direct": False,
        "allow_bypass": False,
    }
    closed |= dict.fromkeys(["http_port", "ssl_port"], free_port())
    settings = (f'user_pref("network.proxy.{name}", {json.dumps(value)});' for name, value in closed.items())
    (profile / "user.js").write_text("\n".join(settings))
    command = [
        FIREFOX,
        "--headless",
        "--no-remote",
        "--profile",
        profile,
        "--remote-debugging-port",
        str(port),
    ]
    with (profile / "log").open("w") as log:
        process = subprocess.Popen(
            command, stdout=log, stderr=log, env={"HOME": profile, "PATH": "/usr/bin:/bin"}
        )
    try:
        eventually(lambda: "BiDi listening" in (profile / "log").read_text())
        with connect(f"ws://127.0.0.1:{port}/session", proxy=None) as socket:

            def send(id, method, **parameters):
                socket.send(json.dumps({"id": id, "method": method, "params": parameters}))

            def call(method, **parameters):
                send(1, method, **parameters)
                while (message := json.loads(socket.recv(120))).get("id") != 1:
                    if message.get("method") == "network.authRequired":
                        answer = {"action": "cancel"}
                        if passwords:
                            given = {"type": "password", "username": "anyone", "password": passwords.pop(0)}
                            answer = {"action": "provideCredentials", "credentials": given}
                        send(
                            2,
                            "network.continueWithAuth",
                            request=message["params"]["request"]["request"],
                            **answer,
                        )
                return message["result"]

            call("session.new", capabilities={})
            call("session.subscribe", events=["network.authRequired"])
            call("network.addIntercept", phases=["authRequired"])
            tab = call("browsingContext.create", type="tab")
            call("browsingContext.navigate", url=url, wait="complete", **tab)
            return call(
                "script.evaluate", expression="document.body.innerText", target=tab, awaitPromise=False
            )["result"]["value"]
    finally:
        process.terminate()
        process.wait()
