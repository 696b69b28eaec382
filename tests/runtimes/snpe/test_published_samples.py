"""Output that owners of real hardware published."""

import pytest

from tests.support.needs import published_sample
from tests.support.pastes import explained


def read(name):
    return explained(published_sample("snpe", name).read_bytes())


def test_configs_expand_as_snpe_bench_does():
    forum, yolo, aip = (
        read(f"config_{n}.json").facts for n in ("rb5_forum", "yolov5s_detailed", "fallback_aip")
    )
    assert forum["flavours"] == read("bench_log_rb5_wrong_target.txt").facts["config"]["Runtimes"]
    keys = ("Runs", "HostName", "PerfProfile", "ProfilingLevel", "CpuFallback")
    assert [forum["config"][key] for key in keys] == [10, "localhost", "high_performance", "basic", False]
    assert (len(forum["benchmarks"]), forum["benchmarks"][:2]) == (16, ["CPU_timing", "CPU_mem"])
    assert yolo["benchmarks"] == list(read("bench_stats_1.63_ubuntu.csv").facts["benchmarks"])
    config = yolo["config"]
    assert (config["Runs"], config["ProfilingLevel"]) == (2, "detailed")
    assert (config["Name"], config["Model"]["Name"]) == ("YOLOv5s", "YOLOV5S")
    assert (len(aip["flavours"]), aip["config"]["CpuFallback"], aip["config"]["Runs"]) == (10, True, 1)


def test_the_forum_log_is_put_down_to_the_missing_loader():
    log = read("bench_log_rb5_wrong_target.txt")
    assert (log.status, log.facts["target"], log.facts["sdk_build"]) == (
        "failed",
        "android",
        "arm-android-clang6.0",
    )
    assert (len(log.facts["inputs"]), log.facts["inputs"][0]) == (
        3,
        {"name": "x:0", "dims": [1, 640, 320, 6]},
    )
    assert log.facts["benchmarks_failed"] == ["CPU_timing", "CPU_mem"]
    assert (log.findings[0].code, "/system/bin/linker " in log.findings[0].message) == (
        "snpe-wrong-build",
        True,
    )


def test_summary_cells_are_no_evidence_of_a_fallback():
    table = read("bench_stats_1.63_ubuntu.csv")
    totals, benchmarks = table.facts["total_inference_us"], table.facts["benchmarks"]
    assert (table.version, len(benchmarks)) == ("1.63.0.3523", 7)
    assert [totals[f"{n}_timing"] for n in ("GPU", "CPU", "DSP", "DSP_ub_tf8")] == [
        99115,
        560723,
        105305,
        104326,
    ]
    assert benchmarks["DSP_timing"]["rows"]["Accelerator"]["avg"] == 101215
    assert all(one["layers"] == {name[:3]: 13} for name, one in benchmarks.items())
    assert (table.placement.on_device, table.placement.off_device) == (13, 0)
    assert table.verdict == "unproven", "190 layers were cut out of it"


def test_a_basic_table_has_no_placement():
    table = read("bench_stats_2.2_basic.csv")
    assert (table.version, table.device, table.verdict, table.placement) == (
        "2.2.1.3718",
        "dsp",
        "unproven",
        None,
    )
    assert (table.latency_ms.basis, table.latency_ms.mean, table.facts["load_ms"]) == (
        "tool_average",
        13.567,
        443.264,
    )
    assert table.facts["benchmarks"]["DSP_ub_float_timing"]["runs"] == 1
    config = table.facts["config"]
    assert (len(config["Model:Data"]), config["PerfProfile"]) == (2, "burst")


@pytest.mark.parametrize(
    ("name", "verdict", "layers", "times"),
    [
        ("2.9_cpu", "cpu", 2, {"Total Inference Time": 26458, "Init": 48856, "RPC Init Time": 0}),
        (
            "2.9_dsp",
            "unproven",
            3,
            {"Total Inference Time": 3318, "RPC Execute": 1777, "Accelerator": 603, "Snpe Accelerator": 1735},
        ),
        ("2.37_gpu", "full", 4, {"Total Inference Time": 791, "Accelerator": 0}),
        ("2.37_dsp", "full", 8, {"Total Inference Time": 1328, "Accelerator": 59}),
    ],
)
def test_diagview(name, verdict, layers, times):
    text = read(f"diagview_{name}.txt")
    assert (text.verdict, [layer.device for layer in text.layers]) == (verdict, [name[-3:]] * layers)
    assert text.version.startswith(name[:-4])
    assert times.items() <= text.facts["times_us"].items()


def test_diagview_layers_and_subnets():
    assert [layer.name for layer in read("diagview_2.9_cpu.txt").layers] == ["layer_000", "layer_100"]
    second = read("diagview_2.9_dsp.txt").layers[1]
    assert (second.cycles, second.time_ms) == (162014, None)
    assert read("diagview_2.37_gpu.txt").facts["subnets"] == [
        {"index": 0, "runtime": "GPU", "us": 757, "cycles": None}
    ]
    dsp = read("diagview_2.37_dsp.txt")
    assert (dsp.facts["subnets"][0]["cycles"], [layer.cycles for layer in dsp.layers].count(0)) == (13545, 2)
    assert [layer.name for layer in dsp.layers[:2]] == ["Input OpId_2", "sequential_1/dense_1/MatMul"]


def test_dlc_info():
    info = read("dlc_info_2.5.txt")
    facts = info.facts
    assert facts["inputs"] == [{"name": "images", "dims": [1, 640, 640, 3], "type": "Float_32"}]
    assert [op["id"] for op in facts["ops"]] == [0, 1, 2, 201]
    assert facts["ops"][3]["outputs"] == [{"name": "331", "dims": [1, 20, 20, 255], "type": "Float_32"}]
    assert facts["ops"][2]["inputs"] == ["input", "onnx::Mul_123"]
    assert (info.version, facts["quantized"], facts["parameters"], facts["outputs"]) == (
        "2.5.0.4052",
        False,
        7225885,
        None,
    )


def test_input_lists():
    plain, named = read("input_list_plain.txt").facts, read("input_list_named.txt").facts
    assert (plain["inferences"], plain["inputs"]) == (4, [None])
    assert (named["inferences"], len(named["inputs"]), named["inputs"][0]) == (3, 3, "input_ids:0")
    assert named["output_tensors"] == ["Identity:0", "Identity_1:0"]


def test_net_run():
    fine, refused, absent = (
        read(f"netrun_{n}.txt") for n in ("ok_2.10_dsp", "error_1002_v66", "dsp_unavailable")
    )
    assert (fine.status, fine.version, fine.facts["inferences"], fine.device, fine.verdict) == (
        "ok",
        "2.10.0.4541",
        1,
        None,
        None,
    )
    assert (refused.facts["error"]["code"], refused.facts["error"]["component"]) == (1002, "Model Validation")
    assert (refused.facts["op"], refused.facts["type"]) == ("/model.22/Sigmoid_1", "ElementWiseNeuron")
    assert [finding.code for finding in absent.findings] == [
        "snpe-unsigned-pd-refused",
        "snpe-runtime-unavailable",
    ]


def test_validator():
    failed, passed = read("validator_rb5_dsp_failed.txt"), read("validator_gpu_passed.txt")
    dsp = failed.facts["runtimes"]["dsp"]
    assert (failed.status, dsp["unit_test"], dsp["supported"], dsp["error_code"]) == (
        "failed",
        "Failed",
        False,
        -2,
    )
    assert (passed.status, passed.findings) == ("ok", [])
    assert list(passed.facts["runtimes"]["gpu"].values()) == [
        "Passed",
        True,
        "Present",
        "OpenCL 3.0",
        "Adreno(TM) 730",
    ]
