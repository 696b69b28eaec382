"""Synthetic files in the forms of TI's tools."""

import json

import pytest

import ranon
from tests.runtimes.tinpu import models
from tests.standins.ti.tvmc_report import header, report
from tests.support.pastes import assert_no_cut_is_full, assert_reads_alike_when_pasted, explained

QUANTIZER = ["add", "multiply", "multiply", "floor", "clip", "cast"]
MIXED = report([*QUANTIZER, "DWCONV", "MAXPOOL", "FC", "qnn.dequantize", "multiply"])
CONFIG = """\
common:
  task_type: 'generic_timeseries_forecasting'
  target_device: 'F28P55'
training:
  enable: False
  model_name: wave
compilation:
  enable: True
  preset_name: 'compress_npu_layer_data'
"""
SEVEN = [
    "soft-task",
    "ignored-key",
    "quantization-setting",
    "wrong-quantization",
    "dense-rank",
    "dense-size",
    "dense-on-cpu",
]


def modelmaker_log(steps, hard, version="01_03_00"):
    head = [f"TinyVerse Toolchain Version: {version}", f"Target: c, ti-npu type={'hard' if hard else 'soft'}"]
    body = report(steps, hard=hard, prefix="   INFO: ti_mcu_nnc          :  ")
    return (
        "".join(f"   INFO: root   : {line}\n" for line in head)
        + body
        + "\nSUCCESS: ModelMaker - Compilation completed."
    )


def listing(defined, wanted=()):
    rows = [
        *(("4", name) for name in ["tvmgen_net___tvm_main__", *defined]),
        *(("UND", name) for name in wanted),
    ]
    lines = [
        f"{n:6}: 00000000    54 FUNC    GLOBAL HIDDEN  {at:>4} {name}\n" for n, (at, name) in enumerate(rows)
    ]
    return f"File: mod.a(lib2.obj)\nSymbol table '.symtab' contains {len(rows)} entries:\n" + "".join(lines)


def causes(explanation):
    assert all(finding.fix for finding in explanation.findings)
    return [f.code.removeprefix("tinpu-") for f in explanation.findings if f.code.startswith("tinpu-")]


@pytest.fixture
def together(tmp_path):
    def explain(*texts):
        for index, text in enumerate(texts):
            (tmp_path / str(index)).write_bytes(text.encode() if isinstance(text, str) else text)
        [explanation] = ranon.explain([tmp_path / str(index) for index in range(len(texts))])
        return explanation

    return explain


def test_the_seven_causes_come_in_order_whatever_the_order_of_the_files(together, tmp_path):
    log = modelmaker_log(["qnn.quantize", "qnn.dense", "qnn.requantize"], hard=False)
    model = models.generic(tmp_path / "m.onnx", qdq=True).read_bytes()
    for files in ((log, CONFIG, model), (model, CONFIG, log)):
        assert (together(*files).verdict, causes(together(*files))) == ("none", SEVEN)
    assert causes(together(log)) == ["soft-build", "wrong-quantization", "dense-on-cpu"]
    assert (together(CONFIG).verdict, causes(together(CONFIG))) == (None, SEVEN[:3])
    assert (together(model).verdict, causes(together(model))) == (None, [*SEVEN[3:], "assumed"])
    assert "fc1: it has 1" in together(model).findings[2].message


@pytest.mark.parametrize(
    ("task", "training", "compilation", "expected"),
    [
        ("classification", {"quantization": 2}, {}, []),
        ("forecasting", {"quantization": 2}, {"compile_preset_name": "compress_npu_layer_data"}, []),
        (
            "forecasting",
            {"quantization": 2},
            {"compile_preset_name": "compress"},
            ["soft-task", "ignored-key"],
        ),
        ("regression", {"quantization": 2}, {}, ["soft-task"]),
        ("classification", {"quantization": 1}, {}, ["quantization-setting"]),
        ("classification", {"model_name": "CLS_9k"}, {}, []),
        ("classification", {"model_name": "CLS_9k", "enable": False}, {}, ["quantization-setting"]),
        ("classification", {"model_name": "NAS_m", "nas_enabled": True}, {}, ["quantization-setting"]),
        ("classification", {"model_name": "mine"}, {"model_path": "m.onnx"}, ["quantization-setting"]),
        ("forecasting", {"model_name": "FCST_9k"}, {}, ["soft-task", "quantization-setting"]),
        ("regression", {"quantization": 2}, {"target": "c, ti-npu type=hard"}, []),
        ("classification", {"quantization": 2}, {"target": "c, ti-npu type=soft"}, ["soft-build"]),
        ("classification", None, {"quantization": 2}, ["ignored-key", "quantization-setting"]),
        (
            "classification",
            {"quantization": 2},
            {"compile_preset_name": "forced_soft_npu_preset"},
            ["soft-preset"],
        ),
    ],
)
def test_configs(task, training, compilation, expected):
    common = {"target_device": "F28P55", "task_type": f"generic_timeseries_{task}"}
    assert (
        causes(explained(json.dumps({"common": common, "training": training, "compilation": compilation})))
        == expected
    )


@pytest.mark.parametrize(
    ("lines", "key", "right"),
    [
        ("training:\n  Quantization: 2", "training.Quantization", "training.quantization"),
        ("training:\n  quantisation: 2", "training.quantisation", "training.quantization"),
        ("training:\nquantization: 2", "quantization", "training.quantization"),
        ("training:\nCompilation:\n  enable: True", "Compilation", "compilation"),
        ("compilation:\n  Preset_Name: x", "compilation.Preset_Name", "compilation.compile_preset_name"),
    ],
)
def test_a_key_that_is_nearly_right_is_named(lines, key, right):
    text = f"common:\n  task_type: classification\n  target_device: F28P55\n{lines}\n"
    (finding,) = [one for one in explained(text).findings if one.code == "tinpu-ignored-key"]
    assert f"line 5: ModelMaker never reads {key}," in finding.message
    assert finding.fix == f"Write it as `{right}`."


def test_longer_keys_are_not_taken_for_slips():
    keys = ("quantization_method", "quantization_weight_bitwidth", "training_epochs", "output_dir")
    text = CONFIG.replace("  model_name: wave\n", "".join(f"  {key}: 1\n" for key in keys))
    assert causes(explained(text)).count("ignored-key") == 1


def test_of_a_repeated_key_the_last_counts_as_it_does_for_modelmaker():
    twice = CONFIG.replace("  model_name: wave\n", "  quantization: {}\n  quantization: {}\n")
    assert [explained(twice.format(*pair)).facts["quantization"] for pair in ("02", "21")] == ["2", "1"]


def test_a_build_is_not_said_to_have_run():
    said = explained(report(["nn.conv2d"]))
    assert (said.verdict, said.build_only) == ("none", True)
    assert said.findings[0].message == "The compiler put nothing on npu."


def test_regression_is_soft_only_in_the_old_release(together):
    config = CONFIG.replace("forecasting", "regression")
    assert "soft-task" in causes(together(config, modelmaker_log(["qnn.dense"], False)))
    assert "soft-task" not in causes(together(config, modelmaker_log(["qnn.dense"], False, "01_05_00")))


def test_only_the_symbols_settle_a_dense_layer(together):
    layers = [
        "tvmgen_net_ti_npu_depthwiseConvolveNHWC_0",
        "tvmgen_net_ti_npu_maxPoolNHWC_1",
        "DWCONV_kB2_INS",
    ]
    routine = listing([*layers, "tvmgen_net_ti_npu_fullyConnected_2"], ["TINIE_fullyConnected"])
    hardware = listing(
        [*layers, "tvmgen_net_ti_npu_fullyConnectedNHWC_2", "TINIE_fullyConnected", "FC_iB8_INS"]
    )
    hard = header([("x", (1, 4), "int8")], [("y", (1, 2), "int8")])
    assert [together(*files).verdict for files in ([hard], [MIXED], [MIXED, hard], [hardware])] == [
        "unproven"
    ] * 4
    assert (together(MIXED, routine).verdict, together(MIXED, hardware).verdict) == ("partial", "full")
    assert (
        together(
            listing(["tvmgen_net_ti_npu_fullyConnected_0"], ["TINIE_fullyConnected", "TINIE_start"])
        ).verdict
        == "none"
    )


def test_files_of_different_builds_prove_nothing(together):
    log = report([*QUANTIZER, "GCONV", "GCONV"])
    assert together(log).verdict == "full"
    one, two = ["tvmgen_net_ti_npu_convolveNHWC_0", "GCONV_INS"], ["tvmgen_net_ti_npu_convolveNHWC_1"]
    with_dense = listing([*one, *two, "tvmgen_net_ti_npu_fullyConnected_2"], ["TINIE_fullyConnected"])
    assert together(log, listing([*one, *two])).verdict == "full"
    for other in (listing(one), with_dense, header([], [], hard=False)):
        said = together(log, other)
        assert (said.verdict, "files-disagree" in causes(said)) == ("unproven", True)


def test_a_library_with_no_microcode_says_what_would_show_why(together):
    said = together(listing([]), header([], [], hard=True))
    assert (said.verdict, causes(said)) == ("none", ["no-microcode"])


def test_a_mark_in_a_soft_report_is_a_cpu_routine():
    log = report([*QUANTIZER, "GCONV"], hard=False)
    assert (explained(log).verdict, explained(log).placement.on_device) == ("none", 0)
    assert_no_cut_is_full(log)


@pytest.mark.parametrize(
    "steps", [["FC"], ["GCONV", "nn.softmax"], ["nn.relu", "GCONV"], ["GCONV", "NEWCONV"]]
)
def test_no_cut_or_paste_changes_a_log_for_the_better(steps):
    log = modelmaker_log([*QUANTIZER, *steps], hard=True)
    assert_no_cut_is_full(log)
    assert_reads_alike_when_pasted(log)


def test_the_last_run_is_judged_even_when_it_failed():
    good, bad = modelmaker_log(["GCONV"], True), modelmaker_log(["nn.conv2d"], False)
    assert (explained(good + bad).verdict, explained(bad + good).verdict) == ("none", "full")
    assert explained(report(["GCONV"]) + report(["nn.conv2d"])).facts["runs_in_file"] == 2
    failed = explained(
        good + bad.partition("\n")[0] + "\n  ERROR: root : Cross Compiler path is invalid: x\n"
    )
    assert (failed.status, failed.verdict) == ("failed", None)


def test_a_header_gives_its_tensors_and_normalization():
    arrays = """extern const float tvmgen_motor_bias_data[] __attribute__((weak)) = {-3.25e+01, 7.5 ,
 1.0e-02};
extern const float tvmgen_motor_scale_data[] __attribute__((weak)) = { 201., -99., 5.};
extern const int32_t tvmgen_motor_shift_data[] __attribute__((weak)) = {9};"""
    text = header(
        [("a", (1, 3, 64, 1), "uint8")], [("b", (1, 1), "float32")], hard=False, module="motor", extra=arrays
    )
    read = explained(text)
    assert (read.verdict, read.facts["type"], read.facts["module"]) == ("none", "soft", "motor")
    assert read.facts["inputs"] == [{"shape": [1, 3, 64, 1], "dtype": "uint8"}]
    assert read.facts["normalization"] == {"bias": [-32.5, 7.5, 0.01], "scale": [201, -99, 5], "shift": [9]}


def test_a_refusal_and_a_flashing():
    lines = [
        "DWCONV layer NOT offloaded to TI-NPU",
        "DWCONV layer config: 8-bit input [9, 2, 6], strides [3, 1]",
        "No.",
    ]
    read = explained("".join(f"WARNING:ti_mcu_nnc:{line}\n" for line in lines))
    assert read.facts["refusals"] == [
        {"layer": "DWCONV", "input": [9, 2, 6], "strides": [3, 1], "reason": "No."}
    ]
    start = "DSLite version 20.1.0.1\nLoading Program: a.out\n"
    assert explained(start + "Success\n").findings[0].code == "core-halted"
    assert explained(start + "error: Device is locked or not connected.\n").findings[0].code == "flash-locked"
    assert explained(start).status is None


@pytest.mark.parametrize("word", ["common", "task_type", "target_device", "generic_timeseries_regression"])
def test_letter_case_under_common_is_named_and_hides_no_cause(word):
    text = "common:\n  task_type: generic_timeseries_regression\n  target_device: F28P55\n"
    clean, changed = explained(text), explained(text.replace(word, word.title()))
    (added,) = [one for one in changed.findings if one not in clean.findings]
    assert (added.code, added.fix) == ("tinpu-ignored-key", f"Write it as `{word}`.")
    assert "tinpu-soft-task" in {one.code for one in changed.findings}
    assert changed.facts == clean.facts
