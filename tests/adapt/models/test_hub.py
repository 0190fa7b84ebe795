"""Downloads by the real client, from a server of the test's own."""

import contextlib
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from urma.adapt.models.hub import REVISIONS

CONTENT = b"weights" * 1000
FETCH = """
import sys
from urma.adapt.models.hub import fetch

print(fetch(sys.argv[1], "model.safetensors", "Do without.").stat().st_size)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200 if self.path.startswith(("/tiny/model/", "/timm/")) else 404)
        if self.path.startswith("/tiny/old/"):
            self.send_header("X-Error-Code", "EntryNotFound")
        for name, value in ("X-Repo-Commit", "a" * 40), ("ETag", "b" * 40), ("Content-Length", len(CONTENT)):
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *_):
        self.server.asked.append(f"{self.path} {self.headers['User-Agent']}")


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.asked = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def fetch(server, tmp_path):
    def run(repository="tiny/model", stderr=subprocess.PIPE, code=FETCH):
        env = {key: value for key, value in os.environ.items() if not key.startswith(("HF_", "TQDM_"))}
        env |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        command = sys.executable, "-c", code, repository
        return subprocess.run(
            command, env=env | {"no_proxy": "127.0.0.1"}, stdout=subprocess.PIPE, stderr=stderr, text=True
        )

    return run


def test_a_file_is_downloaded_once_and_draws_nothing_in_a_log(fetch, server):
    result = fetch()
    assert (result.stdout, result.stderr) == ("7000\n", "")
    assert {request.split()[0] for request in server.asked} == {"/tiny/model/resolve/main/model.safetensors"}
    assert not any("torch/" in request for request in server.asked)
    server.asked.clear()
    assert (fetch().stdout, server.asked) == ("7000\n", [])


def test_a_model_that_urma_names_is_asked_for_by_its_commit(fetch, server):
    fetch(name := "timm/resnet18.a1_in1k")
    assert server.asked[0].startswith(f"/{name}/resolve/{REVISIONS[name]}/")


def test_a_download_draws_a_bar_on_a_terminal(fetch):
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    assert fetch(stderr=terminal).stdout == "7000\n"
    os.close(terminal)
    drawn = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal with an error
        while part := os.read(screen, 4096):
            drawn += part
    os.close(screen)
    assert b"model.safetensors" in drawn
    assert b"100%" in drawn


def test_a_file_that_a_repository_lacks_is_asked_for_once(fetch, server):
    code = FETCH.replace("fetch", "fetch_if_there").replace(".stat().st_size", "")
    assert fetch("tiny/old", code=code).stdout == "None\n"
    assert server.asked
    server.asked.clear()
    assert (fetch("tiny/old", code=code).stdout, server.asked) == ("None\n", [])


def test_an_unknown_repository_is_named_with_the_way_out(fetch):
    message = fetch("tiny/absent").stderr.splitlines()[-1]
    assert "UnavailableError: tiny/absent could not be downloaded" in message
    assert message.endswith("Do without.")
