"""Starts the real server for a test."""

import contextlib
import http.client
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from functools import cached_property
from pathlib import Path

import openai
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).parents[3]
TEMPLATES = ROOT / "tests/e2e/templates"
REPRISE = ROOT / os.environ.get("TEST_BUILD", "build") / "reprise"
SANITIZED = REPRISE.parent.name in ("build-address", "build-thread")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

LAVAPIPE = {
    "REPRISE_BACKEND": "vulkan",
    "VK_DRIVER_FILES": f"{sys.prefix}/share/vulkan/icd.d/lvp_icd.{platform.machine()}.json",
}
SERIAL_LAVAPIPE = LAVAPIPE | {"LP_NUM_THREADS": "0"}  # tiny launches take longer to hand out to threads than to run


class Server:
    def __init__(self, process, log_path):
        self.process = process
        self.log_path = log_path
        self.url = self.wait_for_log(r"Serving .* at (http://\S+:\d+)")[1]

    def log(self):
        return self.log_path.read_text(errors="replace")

    def wait_for_log(self, pattern, seconds=300):
        deadline = time.monotonic() + seconds
        while not (match := re.search(pattern, self.log())):
            assert self.process.poll() is None, f"the server exited with {self.process.returncode}:\n{self.log()}"
            assert time.monotonic() < deadline, f"no {pattern!r} in the log:\n{self.log()}"
            time.sleep(0.02)
        return match

    @property
    def address(self):
        return "127.0.0.1", int(self.url.split(":")[-1])

    def connect(self):
        return http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)

    def metrics(self):
        """Each sample by its name, followed by the values of its labels other than the model's name."""
        with self.open("/metrics") as response:
            families = text_string_to_metric_families(response.read().decode())
        return {
            " ".join(
                [sample.name, *(value for label, value in sample.labels.items() if label != "model_name")]
            ): sample.value
            for family in families
            for sample in family.samples
        }

    @cached_property
    def client(self):
        http_client = openai.DefaultHttpxClient(trust_env=False)
        return openai.OpenAI(base_url=self.url + "/v1", api_key="unused", max_retries=0, http_client=http_client)

    def open(self, path, body=None, headers=None, method=None):
        """Returns the response, whatever its status. `body` is bytes, or a value to send as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        try:
            return DIRECT.open(urllib.request.Request(self.url + path, data, headers or {}, method=method), timeout=300)
        except urllib.error.HTTPError as response:
            return response

    def post(self, path, body):
        """Returns the JSON of a reply that must succeed."""
        with self.open(path, body) as response:
            reply = json.load(response)
            assert response.status == 200, reply
            return reply

    def get(self, path):
        return self.post(path, None)

    def refusal(self, path, body=None, headers=None):
        """Returns the status and the error of a request that must fail."""
        with self.open(path, body, headers) as response:
            reply = json.load(response)
            assert set(reply.get("error", ())) == {"message", "type", "param", "code"}, reply
            return response.status, reply["error"]


def eventually(condition, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


def environment(extra=None):
    """With TEST_DEVICE=vulkan, programs run on lavapipe."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("REPRISE_")}
    return inherited | (LAVAPIPE if os.environ.get("TEST_DEVICE") == "vulkan" else {}) | (extra or {})


def run_reprise(*arguments):
    """Runs a command to its end."""
    command = list(map(str, [REPRISE, *arguments]))
    return subprocess.run(command, capture_output=True, text=True, env=environment(), timeout=300)


@contextlib.contextmanager
def serve(model, *flags, env=None, program=REPRISE, **options):
    """Runs `reprise serve` on a free port, with `env` added to the environment, and stops it with SIGTERM."""
    command = [program, "serve", "-m", model, "--port", 0, *flags]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=environment(env), **options)
        try:
            server = Server(process, Path(log.name))
            yield server
            if process.poll() is None:
                process.terminate()
                assert process.wait(60) == 0, server.log()
        finally:
            process.kill()
            process.wait()
