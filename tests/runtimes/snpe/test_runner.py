"""The agent's side of a run."""

import os
import resource

from ranon_agent.runners.snpe import _logged_since, _run
from tests.standins.snpe.sdk import make_dmesg


def test_a_programs_peak_memory_is_not_its_parents(tmp_path):
    done = _run(["sleep", "0.5"], dict(os.environ), str(tmp_path / "log"), sample_memory=True)
    assert 0 < done["peak_rss_bytes"] < resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 2
    assert 0 < max(done["memory_kb"]["Pss"]) * 1024 <= done["peak_rss_bytes"]


def test_new_kernel_lines_are_found_after_the_ring_has_turned(tmp_path, monkeypatch):
    make_dmesg(tmp_path).write_text("[2] fastrpc: old\n[3] fastrpc: new\n[4] usb: other\n")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    assert _logged_since("[1] gone\n[2] fastrpc: old\n", "fastrpc") == ["[3] fastrpc: new"]
    assert _logged_since(None, "fastrpc") is None
