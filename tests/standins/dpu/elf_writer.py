"""Writes a relocatable ELF file with a kernel's sections, as dnnc does."""

import struct

PARALLELISM = {512: (4, 8, 8), 1152: (4, 12, 12), 4096: (8, 16, 16)}
FEATURES = {"augment": 0x84, "leaky": 0x9C, "relu6": 0xA0, "average": 0xB8, "depthwise": 0xE8}
BANNER = "dnnc version v3.00\nDPU Target : v1.4.0\nBuild Label: Jan  1 2020 00:00:00\n"


def words(*values):
    return struct.pack(f"<{len(values)}i", *values)


def configuration(size=1152, without=(), banks=2, target=0x140):
    values = [0] * 68
    values[0x28 // 4], values[0x44 // 4] = target, banks
    values[0x48 // 4 : 0x54 // 4] = PARALLELISM[size]
    for name, offset in FEATURES.items():
        values[offset // 4] = int(name not in without)
    return words(*values)


def kernel_sections(net, layers, dpu):
    strings = bytearray(b"\0" + BANNER.encode() + b"\0")

    def string(text):
        strings.extend(text.encode() + b"\0")
        return len(strings) - len(text.encode()) - 1

    height, width, channels = net["shape"]
    read = {layer["from"] for layer in layers}
    tensors, nodes, code, parameters, memory = [], b"", b"", b"", 0
    known = {}

    def add_tensor(name, role, depth, fix):
        nonlocal memory
        known[name], size = (len(tensors), depth), height * width * depth
        tensors.append(words(role, height, width, depth, memory, size, 8, fix, depth, 0, 0, 0, 0))
        memory += size

    add_tensor("input", 2, channels, net["ipos"])
    for layer in layers:
        depth, side, (source, inputs) = len(layer["bias"]), layer["kernel"], known[layer["from"]]
        add_tensor(layer["name"], 1 if layer["name"] in read else 4, depth, layer["opos"])
        work = 2 * height * width * len(layer["weights"])
        nodes += words(
            1, string(layer["name"]), work, 0, 3, 2, 0x10000, 0x20003, 1, source, 1, len(tensors) - 1
        )
        nodes += words(1, len(code), 4, 0, 4, 2)
        code += words(layer["relu"])
        for values, shape in (
            (layer["bias"], (depth, 1, 1, 1)),
            (layer["weights"], (side, side, inputs, depth)),
        ):
            nodes += words(len(parameters), len(values), 8, layer["wpos"], 0, 2, *shape)
            parameters += struct.pack(f"{len(values)}b", *values)
        nodes += words(0, 0)
    metadata = words(
        string("dpuv2"), 1, 0, len(layers), 52, memory, *net.get("mean", (0, 0, 0)), 0x20000, 0, 0
    )
    return {
        "strtab": bytes(strings),
        "metadata": metadata,
        "configurable": dpu,
        "tensor": b"".join(tensors),
        "node": nodes,
        "parameter": parameters,
        "code": code,
    }


def elf_file(kernel, parts, cpu_arch="arm32"):
    """`cpu_arch` may also be x86_64, which the tests' own gcc can link."""
    wide, machine, flags = {"arm32": (0, 40, 0x5000000), "arm64": (1, 183, 0), "x86_64": (1, 62, 0)}[cpu_arch]
    header, entry = ("<HHIQQQIHHHHHH", "<IIQQQQIIQQ") if wide else ("<HHIIIIIHHHHHH", "<10I")
    start = 16 + struct.calcsize(header)
    sections = {f".deephi.{part}.{kernel}": data for part, data in parts.items()} | {".note.GNU-stack": b""}
    names = b"\0" + b"".join(name.encode() + b"\0" for name in [*sections, ".strtab"])
    body, table = b"", bytes(struct.calcsize(entry))
    for name, data in (sections | {".strtab": names}).items():
        at, kind = names.index(b"\0" + name.encode() + b"\0") + 1, 3 if name == ".strtab" else 1
        table += struct.pack(entry, at, kind, 0, 0, start + len(body), len(data), 0, 0, 1, 0)
        body += data
    body += bytes(-len(body) % 8)
    count, sizes = len(sections) + 2, (start, 0, 0, struct.calcsize(entry))
    fields = struct.pack(header, 1, machine, 1, 0, 0, start + len(body), flags, *sizes, count, count - 1)
    return b"\x7fELF" + bytes([1 + wide, 1, 1]) + bytes(9) + fields + body + table
