"""Output that owners of real boards published, against the values that its index gives."""

import pytest

import ranon
from tests.support.needs import published_sample
from tests.support.pastes import assert_no_cut_is_full, assert_reads_alike_when_pasted


def explain(name):
    return ranon.explain(published_sample("dpu", f"{name}.txt"))


def ports(kernel, side):
    return [(port["node"], port["index"], port["shape"]) for port in kernel[side]]


def holds(facts, **values):
    assert {key: facts[key] for key in values} == values


def test_yolo_kernel_info():
    said = explain("dnnc31_yolo_kernel_info")
    [kernel] = said.facts["kernels"]
    assert (said.verdict, said.facts["network"], said.facts["cpu_layers"]) == ("full", "yolo", [])
    holds(kernel, name="yolo", type="DPU", node_count=77, workload_mops=65864.08, mean=[0, 0, 0])
    assert round(kernel["parameter_bytes"] / 2**20, 2) == 59.05
    assert ports(kernel, "inputs") == [("conv2d_1_convolution", 0, [416, 416, 3])]
    assert ports(kernel, "outputs") == [
        (f"conv2d_{number}_convolution", 0, [side, side, 255])
        for number, side in ((59, 13), (67, 26), (75, 52))
    ]


def test_resnet_log():
    said = explain("dnnc31_resnet50_cpu_kernel_log")
    dpu, cpu = said.facts["kernels"]
    assert (said.verdict, said.version) == ("partial", "3.00")
    holds(said.facts, target_version="1.4.0", cpu_arch="arm64")
    assert said.facts["cpu_layers"] == [
        {"name": "resnet_v1_50_SpatialSqueeze", "type": "Squeeze"},
        {"name": "resnet_v1_50_predictions_Softmax", "type": "Softmax"},
    ]
    holds(dpu, name="resnet_v1_50_0", type="DPU", node_count=58, workload_mops=6964.51)
    assert ports(dpu, "inputs") == [("resnet_v1_50_conv1_Conv2D", 0, [224, 224, 3])]
    assert ports(dpu, "outputs") == [("resnet_v1_50_logits_Conv2D", 0, [1, 1, 1000])]
    holds(cpu, name="resnet_v1_50_1", type="CPU")


def test_older_kernel_info():
    [kernel] = explain("dnnc30_mnist_kernel_info").facts["kernels"]
    holds(kernel, name="mnist", type="DPU", workload_mops=None, node_count=None)
    assert ports(kernel, "inputs") + ports(kernel, "outputs") == [
        ("conv2d_Conv2D", 0, None),
        ("dense_1_MatMul", 0, None),
    ]


def test_vai_c_1_kernel_list():
    said = explain("vai_c_1x_elf_kernel_list")
    dpu, cpu = said.facts["kernels"]
    assert (said.verdict, said.facts["cpu_layers"]) == ("partial", [{"name": "loss", "type": "Softmax"}])
    holds(dpu, name="alexnetBNnoLRN_0", node_count=8, workload_mops=2262.34, mean=[106, 116, 124])
    assert ports(dpu, "inputs") + ports(dpu, "outputs") == [
        ("conv1", 0, [227, 227, 3]),
        ("fc8", 0, [1, 1, 2]),
    ]
    holds(cpu, name="alexnetBNnoLRN_1", type="CPU")


def test_dlet():
    said = explain("dlet_ok")
    assert (said.status, said.facts["dcf"]) == ("ok", "dpu-04-15-2021-17-15.dcf")


def test_the_design_and_the_board_agree():
    design, board = explain("hwh_pynqz2_dpu_eu").facts, explain("dexplorer_w_pynqz2").facts["dpu"]
    holds(design, family="zynq", part="7z020", board="pynq-z2", vivado_version="2020.1", ip="dpu_eu")
    holds(design, ip_version="3.0", base_address="0x4F000000", parallelism={"pp": 4, "icp": 12, "ocp": 12})
    holds(design["clocks_mhz"], m_axi_dpu_aclk=150, dpu_2x_clk=300)
    for dpu in (design["dpu"], board):
        holds(dpu, cores=1, arch="B1152", target_version="1.4.0", ram_usage="low", clock_mhz=150)
        assert list(dpu["features"].values()) == [True] * 6
    assert (design["dpu"]["softmax_core"], board["enabled"]) == (False, True)


def test_older_dexplorer():
    dpu = explain("dexplorer_w_dnndk30").facts["dpu"]
    holds(dpu, cores=1, arch="B1152F", size=1152, target_version="1.4.0", clock_mhz=325, ram_usage=None)
    assert dpu["features"] == dict.fromkeys(["average_pool", "leaky_relu", "relu6", "depthwise"], True)


def test_vai_c_logs():
    said = explain("vai_c_14_cpu_op_reason")
    holds(said.facts, target="DPUCVDX8G_ISA1_C32B3", op_count=152, subgraphs=3, dpu_subgraphs=1)
    [op] = said.placement.fallbacks
    assert (said.verdict, op.name, op.op) == ("partial", "activation/Max", "pool-fix")
    assert op.reason == '"stride"(12, 1) is not in DPU supported range {1, 2, 3, 4, 5, 6, 7, 8}'
    said = explain("vai_c_25_four_dpu_subgraphs")
    holds(said.facts, target="DPUCZDX8G_ISA1_B4096", graph="CNN", op_count=41, subgraphs=9, dpu_subgraphs=4)
    assert (said.verdict, {one.reason for one in said.placement.fallbacks}) == ("partial", {None})


def test_xdputil_query():
    said = explain("xdputil_query_vivado_flow")
    holds(said.facts["dpu"], cores=1, arch="DPUCZDX8G_ISA1_B1024", clock_mhz=325, softmax_core=False)
    holds(said.facts, ip_version="v4.0.0", flow="vivado")
    assert (said.version, said.facts["dpu"]["fingerprint"]) == ("2.5.0", "0x101000016010402")


def test_vart_errors():
    said = explain("vart_fingerprint_mismatch")
    holds(said.facts, model_fingerprint="0x101000056010407", dpu_fingerprint="0x101000016010407")
    assert said.facts["model"]["arch"] == said.facts["dpu"]["arch"] == "DPUCZDX8G_ISA1_B4096"
    assert said.findings[0].message.endswith(": argmax (bit 30) is on in the model and off in the DPU.")
    said = explain("vart_dpu_timeout")
    holds(said.facts, core=0, limit_ms=10000, waited_ms=10010)
    assert [said.facts[unit + edge] for unit in "LCSM" for edge in ("START", "END")] == [0] * 8
    assert (said.status, said.findings[0].code) == ("failed", "dpu-hung")


def test_interrupts_and_show_dpu():
    facts = explain("interrupts_lsmod_show_dpu").facts
    holds(facts, interrupts=[{"name": "dpu_isr", "irq": 56, "cpus": 4, "count": 0}], drivers=["dpu"], batch=1)
    holds(facts["dpu"], cores=1, fingerprint="0x1000020f6014407", isa=0, size=4096)


@pytest.mark.parametrize(
    "name",
    [
        "dnnc31_resnet50_cpu_kernel_log",
        "vai_c_1x_elf_kernel_list",
        "vai_c_14_cpu_op_reason",
        "vai_c_25_four_dpu_subgraphs",
        "vart_fingerprint_mismatch",
        "vart_dpu_timeout",
    ],
)
def test_pastes_and_cuts(name):
    text = published_sample("dpu", f"{name}.txt").read_text()
    assert_reads_alike_when_pasted(text)
    assert_no_cut_is_full(text)
