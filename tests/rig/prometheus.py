"""Debian's Prometheus on loopback, with the configuration and the rules that ranon ships."""

import json
import re
import shutil
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path

import psutil

from tests.support.jobs import wait_until
from tests.support.needs import program

DEPLOY = Path(__file__).parents[2] / "deploy" / "monitoring"


def http_get(url):
    """Never through a proxy that the environment names."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=60) as reply:
        return reply.read().decode()


def promtool(*arguments, stdin=""):
    command = [program("promtool", "prometheus"), *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def listening(pid):
    """The addresses on which a process listens."""
    return [one.laddr for one in psutil.Process(pid).net_connections("tcp") if one.status == "LISTEN"]


class Prometheus:
    def __init__(self, folder, target):
        config = shutil.copytree(DEPLOY, folder) / "prometheus.yml"
        text, changed = re.subn(r"127\.0\.0\.1:9753", target, config.read_text())
        assert changed == 1
        config.write_text("global: {evaluation_interval: 1s}\n" + text.replace("15s", "1s"))
        log = folder / "log"
        command = [
            program("prometheus", "prometheus"),
            f"--config.file={config}",
            f"--storage.tsdb.path={folder / 'data'}",
            "--web.listen-address=127.0.0.1:0",
        ]
        with log.open("w") as file:
            self._process = subprocess.Popen(command, stderr=file)
        try:
            wait_until(lambda: "Server is ready" in log.read_text(), "Prometheus to start")
            self.url = f"http://127.0.0.1:{listening(self._process.pid)[0].port}"
        except BaseException:
            self.close()
            raise

    def query(self, expression):
        """Each series' value, by its board."""
        reply = http_get(f"{self.url}/api/v1/query?{urllib.parse.urlencode({'query': expression})}")
        return {
            one["metric"].get("board"): float(one["value"][1]) for one in json.loads(reply)["data"]["result"]
        }

    def close(self):
        self._process.kill()
        self._process.wait()
