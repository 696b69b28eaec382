import re
import tomllib
from pathlib import Path

from tests.support.cli import ranon

PAGE = (Path(__file__).parents[1] / "docs" / "adding-a-runtime.md").read_text()


def test_the_manuals_example_runs_a_model(tmp_path, conv_model):
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE, re.DOTALL):
        (tmp_path / name).write_text(code)
    groups = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])["project"]["entry-points"]
    ((group, points),) = groups.items()
    installed = tmp_path / "interpreter-1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Name: interpreter\nVersion: 1\n")
    (installed / "entry_points.txt").write_text(f"[{group}]\ninterpreter = {points['interpreter']}\n")

    options = ["--runtime", "interpreter", "--iterations", 3, "--warmup", 0, "--json"]
    result = ranon("run", conv_model, *options, env={"PYTHONPATH": str(tmp_path)}).record

    assert (result["runtime"]["name"], result["outputs"]["status"]) == ("interpreter", "match")
    assert result["latency_ms"]["count"] == 3
