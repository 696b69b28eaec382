import re
import subprocess
import sys
from pathlib import Path

from tests.support.cli import ranon
from tests.support.needs import program

PAGE = (Path(__file__).parents[1] / "docs" / "adding-a-runtime.md").read_text()


def test_the_manuals_example_runs_a_model(tmp_path, conv_model):
    package, site = tmp_path / "package", tmp_path / "site"
    package.mkdir()
    for name, code in re.findall(r"```(?:python|toml)\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        (package / name).write_text(code)
    uv = program("uv", "none; see astral.sh/uv")
    subprocess.run([uv, "pip", "install", "--python", sys.executable, "--target", site, package], check=True)

    options = ["--runtime", "interpreter", "--iterations", 3, "--warmup", 0, "--json"]
    result = ranon("run", conv_model, *options, env={"PYTHONPATH": str(site)}).record

    assert (result["runtime"]["name"], result["outputs"]["status"]) == ("interpreter", "match")
    assert result["latency_ms"]["count"] == 3
