"""tvmgen_default.h, which says what a build takes and gives."""

import re
from dataclasses import dataclass
from typing import Any

_RUN = re.compile(r"\bstruct\s+tvmgen_(\w+)_inputs\s*\{")
# Both names are in every header, and one begins the other.
_MODE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+TVMGEN_(\w+?)_TI_NPU(_SOFT)?[ \t]*$", re.MULTILINE)
_TENSORS = re.compile(r"Inputs:((?:(?!Inputs:|Outputs:).)*+)Outputs:((?:(?!Inputs:).)*?)\*/", re.DOTALL)
_TENSOR = re.compile(r"Tensor\[\(([\d, ]*)\), ?(\w+)\]")
_ARRAY = re.compile(r"tvmgen_\w{1,100}_(bias|scale|shift)_data\s*\[\d*\][^={};]{0,100}=\s*\{([^{}]*)\}")


@dataclass
class Header:
    module: str
    hard: bool | None
    inputs: list[dict[str, Any]]
    outputs: list[dict[str, Any]]
    input_names: list[str]  # As C spells them.
    normalization: dict[str, list[float]]


def is_header(text: str) -> bool:
    return "TVMGEN_" in text and _MODE.search(text) is not None


def _tensors(text: str) -> list[dict[str, Any]]:
    return [
        {"shape": [int(size) for size in re.findall(r"\d+", shape)], "dtype": dtype}
        for shape, dtype in _TENSOR.findall(text)
    ]


def _number(text: str) -> float:
    return int(text) if re.fullmatch(r"\s*[-+]?\d+\s*", text) else float(text.strip().rstrip("fF"))


def read_header(text: str) -> Header:
    mode, struct, listed = _MODE.search(text), _RUN.search(text), _TENSORS.search(text)
    members = text[struct.end() :].partition("}")[0] if struct else ""
    return Header(
        module=struct[1] if struct else mode[1].lower() if mode else "default",
        hard=not mode[2] if mode else None,
        inputs=_tensors(listed[1]) if listed else [],
        outputs=_tensors(listed[2]) if listed else [],
        input_names=re.findall(r"void\s*\*\s*(\w+)", members),
        normalization={
            name: [_number(item) for item in items.split(",") if item.strip()]
            for name, items in _ARRAY.findall(text)
        },
    )
