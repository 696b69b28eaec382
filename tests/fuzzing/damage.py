"""Seeded ways to damage a file. Those that know a format keep it well-formed, so that they get past its parser."""

import contextlib
import io
import json
import re
import zipfile

import onnx
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError

_INTEGERS = (0, 1, -1, 2, 3, 7, 255, 65536, 2**31 - 1, -(2**31), 2**40, 2**63 - 1)
_NUMBERS = (
    *map(str, _INTEGERS),
    "",
    "1e999",
    "1e308",
    "nan",
    "inf",
    "0.0",
    "1.2.3",
    "1,5",
    ".",
    "²",
    "٣",
    "0x",
)
_NUMBERS += ("9" * 30, "9" * 400, "9" * 5000)
_WORDS = (
    "",
    " ",
    "\t",
    "\n",
    "\0",
    "\\",
    '"',
    "'",
    ":",
    ",",
    "é",
    "İ",
    "\u2028",
    "\x1b[",
    "*",
    "%",
    "~",
    "~x",
    "&a",
    "{}",
)
_WORDS += (
    "[]",
    "null",
    "true",
    "none",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "-",
    "=",
    "{0}",
    "[/b]",
    "a" * 300,
    '"\\ud800"',
)
_VALUES = (
    None,
    True,
    "",
    "x",
    "\ud800",
    "\0",
    0,
    -1,
    0.5,
    10**400,
    1e308,
    float("nan"),
    [],
    [[]],
    [None],
    {},
    {"a": 1},
)
_TOKEN = re.compile(rb"\w+|\s+|.", re.DOTALL)


def _span(random, data, longest):
    start = random.randrange(len(data) + 1)
    return start, start + random.randint(1, longest)


def _replace_match(random, data, pattern, choices):
    matches = list(re.finditer(pattern, data[:50_000]))
    if not matches:
        return data
    match = random.choice(matches)
    return data[: match.start()] + random.choice(choices).encode() + data[match.end() :]


def cut(random, data, _):
    at = random.randrange(len(data) + 1)
    return random.choice([data[:at], data[:at], data[at:], data[:at] + data[at + random.randint(1, 40) :]])


def flip(random, data, _):
    at = random.randrange(len(data) + 1)
    return data[:at] + random.randbytes(1) + data[at + 1 :]


def binary_number(random, data, _):
    width = random.choice([1, 2, 4, 4, 8])
    at = random.randrange(len(data) + 1) & -min(width, 4)
    return data[:at] + (random.choice(_INTEGERS) % 256**width).to_bytes(width, "little") + data[at + width :]


def number(random, data, _):
    return _replace_match(random, data, rb"\d+(?:\.\d+)?", _NUMBERS)


def word(random, data, _):
    return _replace_match(random, data, random.choice([_TOKEN, rb"(?<=[:=] )[^\n,}]+"]), _WORDS)


def lines(random, data, others):
    own, foreign = data.splitlines(keepends=True), random.choice(others).splitlines(keepends=True)
    start, end = _span(random, own, 3)
    own[start : random.choice([start, end])] = foreign[slice(*_span(random, foreign, 3))] * random.randint(
        0, 2
    )
    return b"".join(own)


def nest(random, data, _):
    opening, closing = random.choice([("[", "]"), ('{"a":', "}"), ("(", ")"), ("<a>", "</a>")])
    depth = random.choice([30, 90, 300, 900, 5000])
    return _replace_match(random, data, rb'"[^"\n]*"|\d+|(?<=>)\s', [f"{opening * depth}1{closing * depth}"])


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


def json_value(random, data, others):
    try:
        content = json.loads(data)
        parent, key = random.choice(list(_places(content)))
    except (ValueError, IndexError, RecursionError):
        return word(random, data, others)
    if random.random() < 0.2:
        del parent[key]
    else:
        parent[key] = random.choice(_VALUES)
    return json.dumps(content, indent=random.choice([None, 1])).encode()


def zip_member(random, data, others):
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        name = random.choice(list(members))
    except Exception:  # An earlier step may have left anything.
        return flip(random, data, others)
    members[name] = random.choice(ways_for(members[name]))(random, members[name], [members[name]])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return packed.getvalue()


def _fields(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from _fields(inner)


def onnx_field(random, data, others):
    try:
        model = onnx.load_model_from_string(data)
        message, field = random.choice(list(_fields(model)))
    except (DecodeError, ValueError, IndexError):
        return flip(random, data, others)
    names = [name for node in model.graph.node for name in (node.op_type, *node.output)]
    choices = {
        FieldDescriptor.TYPE_STRING: ["", random.choice(onnx.defs.get_all_schemas()).name, *names[:60]],
        FieldDescriptor.TYPE_BYTES: [b"", b"\xff" * 4, b"\xff" * 8, bytes(4), bytes(8), bytes(16)],
    }
    new, value = random.choice(choices.get(field.type, _INTEGERS)), getattr(message, field.name)
    with contextlib.suppress(ValueError, TypeError):
        if hasattr(value, "append") and (field.message_type or random.random() < 0.3):
            del value[random.randrange(len(value))]
        elif hasattr(value, "append"):
            value[random.randrange(len(value))] = new
        elif field.message_type or random.random() < 0.2:
            message.ClearField(field.name)
        else:
            setattr(message, field.name, new)
    return model.SerializeToString()


def ways_for(data):
    if data.startswith(b"PK"):
        return [zip_member] * 5 + [cut, flip, binary_number]
    if data.startswith(b"\x08"):
        return [onnx_field] * 6 + [cut, flip]
    if b"\0" in data[:200]:
        return [binary_number, binary_number, flip, flip, cut, number, word]
    return [cut, flip, number, number, word, word, lines, lines, nest] + [json_value] * 6 * (
        data[:1] in b"{["
    )


def damaged(random, seeds):
    data = random.choice(seeds)
    for way in random.choices(ways_for(data), k=random.choice([1, 1, 2, 3, 5])):
        data = way(random, data, seeds)
    return data


def stretcher(random, seeds):
    """A function from a size to a file of about that size, in which one piece of a seed is repeated.

    A pattern that backtracks, or a search within a loop, shows only on such a file.
    """
    data = random.choice(seeds)
    pieces = random.choice([_TOKEN.findall(data)] * 3 + [data.splitlines(keepends=True)])
    start, end = _span(random, pieces[:-1], random.choice([1, 1, 3, 8]))
    head, unit, tail = b"".join(pieces[:start]), b"".join(pieces[start:end]), b"".join(pieces[end:])
    unit, tail = random.choice([unit] * 6 + [b" ", b"\n"]), random.choice([tail, tail, b"\x7f" + tail, b""])
    is_numbered = random.random() < 0.3 and b"\n" in unit

    def of_size(size):
        count = size // len(unit)
        if is_numbered:  # So that names differ.
            return head + b"".join(re.sub(rb"\d+", b"%d" % n, unit) for n in range(count)) + tail
        return head + unit * count + tail

    return of_size
