"""The stand-in's DLC and its arithmetic. No numpy, since hundreds of processes import this."""

import marshal
import math

MAGIC = b"\x89stand-in\0"
CPU_ONLY = ("Erf",)


def save(path, content):
    with open(path, "wb") as file:
        file.write(MAGIC + marshal.dumps(content))


def load(path):
    try:
        with open(path, "rb") as file:
            data = file.read()
        return marshal.loads(data[len(MAGIC) :]) if data.startswith(MAGIC) else None
    except (OSError, EOFError, ValueError):
        return None


def dlc_dims(shape):
    return [shape[0], *shape[2:], shape[1]] if len(shape) == 4 else list(shape)


def to_channels_last(values, shape):
    if len(shape) != 4:
        return values
    area, channels = shape[2] * shape[3], shape[1]
    return [
        values[(n * channels + c) * area + p]
        for n in range(shape[0])
        for p in range(area)
        for c in range(channels)
    ]


def to_channels_first(values, shape):
    if len(shape) != 4:
        return values
    area, channels = shape[2] * shape[3], shape[1]
    return [
        values[(n * area + p) * channels + c]
        for n in range(shape[0])
        for c in range(channels)
        for p in range(area)
    ]


def _conv(node, inputs, shapes):
    (x, w), ((batch, channels, height, width), (filters, _, rows, columns)) = inputs[:2], shapes[:2]
    window = [
        (c * height + r) * width + k for c in range(channels) for r in range(rows) for k in range(columns)
    ]
    return [
        sum(x[start + at] * w[f * len(window) + i] for i, at in enumerate(window))
        for n in range(batch)
        for f in range(filters)
        for top in range(height - rows + 1)
        for left in range(width - columns + 1)
        for start in [(n * channels * height + top) * width + left]
    ]


def _matmul(node, inputs, shapes):
    (x, w), (inner, outer) = inputs, shapes[1]
    return [
        sum(x[at + i] * w[i * outer + o] for i in range(inner))
        for at in range(0, len(x), inner)
        for o in range(outer)
    ]


def _concat(node, inputs, shapes):
    batch = shapes[0][0]
    return [
        v for n in range(batch) for x in inputs for v in x[n * len(x) // batch : (n + 1) * len(x) // batch]
    ]


def _each(function):
    return lambda node, inputs, shapes: list(map(function, *inputs))


# Each ONNX operator, with its type in a DLC.
OPS = {
    "Conv": ("Conv2d", _conv),
    "MatMul": ("FullyConnected", _matmul),
    "Concat": ("Concat", _concat),
    "Flatten": ("Reshape", _each(float)),
    "Relu": ("Neuron", _each(lambda v: max(v, 0.0))),
    "Sigmoid": ("Neuron", _each(lambda v: 1 / (1 + math.exp(-v)))),
    "Erf": ("Eltwise_Unary", _each(math.erf)),
    "Add": ("Eltwise_Binary", _each(lambda a, b: a + b)),
}


def encoding(low, high):
    low, high = min(low, 0.0), max(high, 0.0, low + 0.01)
    scale = (high - low) / 255
    return low, high, scale, round(low / scale)


def in_eight_bits(values, span=None):
    _, _, scale, offset = encoding(*(span or (min(values), max(values))))
    return [(min(max(round(v / scale) - offset, 0), 255) + offset) * scale for v in values]


def evaluate(dlc, feeds, rounded=()):
    """Every tensor, channels first. The layers in `rounded` read and write 8 bits."""
    tensors, spans = {**dlc["weights"], **feeds}, dlc.get("spans", {})
    for node in dlc["nodes"]:
        eight = node["name"] in rounded
        inputs = [in_eight_bits(tensors[n], spans.get(n)) if eight else tensors[n] for n in node["inputs"]]
        values = OPS[node["op"]][1](node, inputs, [dlc["shapes"][name] for name in node["inputs"]])
        tensors[node["output"]] = in_eight_bits(values, spans.get(node["output"])) if eight else values
    return tensors


class RefusalError(Exception):
    pass


def read_list(path, dlc):
    """The tensors asked for, and for each inference its files and its feeds."""
    from array import array

    with open(path) as file:
        lines = [line.strip() for line in file if line.strip()]
    wanted = [dlc["nodes"][-1]["output"]]
    if lines and lines[0][0] in "#%":
        if lines[0][0] == "%" and dlc["version"] < "2":
            raise RefusalError("Failed to open input file: " + lines[0])
        known = {node["name" if lines[0][0] == "#" else "output"]: node["output"] for node in dlc["nodes"]}
        wanted = [known.get(name) for name in lines.pop(0)[1:].split()]
        if None in wanted:
            raise RefusalError(
                "error_code=204; error_message=Couldn't find name.; error_component=System Configuration"
            )
    batch, inferences = dlc["shapes"][dlc["inputs"][0]][0], []
    for at in range(0, len(lines), batch):
        feeds = {name: [] for name in dlc["inputs"]}
        for line in lines[at : at + batch]:
            entries = [word.rpartition(":=") for word in line.split()]
            files = {name or place: file for (name, _, file), place in zip(entries, feeds, strict=False)}
            if len(entries) != len(feeds) or set(files) != set(feeds):
                raise RefusalError("The input list does not name the network's inputs.")
            for name, file in files.items():
                with open(file, "rb") as raw:
                    values, size = array("f", raw.read()), math.prod(dlc["shapes"][name]) // batch
                if len(values) != size:
                    raise RefusalError(
                        f"Size of input does not match network.\nExpecting: {size}\nGot: {len(values)}"
                    )
                feeds[name] += values
        for name, values in feeds.items():
            shape = dlc["shapes"][name]
            feeds[name] = to_channels_first(values + [0.0] * (math.prod(shape) - len(values)), shape)
        inferences.append((lines[at : at + batch], feeds))
    return wanted, inferences


def parse_flags(arguments, flags):
    """`flags` gives how many values each takes. A repeated one gathers them."""
    given, rest = {}, list(arguments)
    while rest:
        flag = rest.pop(0)
        if flag not in flags or len(rest) < flags[flag]:
            raise RefusalError(f"Invalid parameter specified: {flag}")
        given.setdefault(flag, []).extend(rest.pop(0) for _ in range(flags[flag]))
    return given
