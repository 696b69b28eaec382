"""ModelMaker's config, read as its program reads it and not as its manual says."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ranon.files.yaml_tree import Tree

DEFAULT_PRESET, SOFT_PRESET = "default_preset", "forced_soft_npu_preset"
PRESETS = (DEFAULT_PRESET, SOFT_PRESET, "compress_npu_layer_data")
_LARGEST_CHARACTERS = 1 << 20
# Where people write a setting, and where it is read.
_MISPLACED = {
    ("compilation", "preset_name"): "compilation.compile_preset_name",
    ("compilation", "quantization"): "training.quantization",
    ("compilation", "output_int"): "training.output_int",
}


@dataclass
class Config:
    name: str
    device: str | None
    task: str | None
    preset: str | None
    quantization: str | None
    ignored: list[tuple[str, int, str]]  # The key, its line, and the key that is read in its place.

    @property
    def effective_preset(self) -> str:
        return self.preset if self.preset and self.preset in PRESETS else DEFAULT_PRESET


def is_config(text: str) -> bool:
    def has(key: str) -> bool:
        return re.search(rf"(?m)(?:^|[{{,])\s{{0,40}}[\"']?{key}[\"']?\s{{0,40}}:", text) is not None

    is_likely = len(text) < _LARGEST_CHARACTERS and "target_device" in text
    return is_likely and has("common") and has("target_device") and (has("task_type") or has("compilation"))


def read_config(text: str, name: str) -> Config:
    tree = Tree(text, Path(name))

    def section(title: str) -> dict[str, Any]:
        found = tree.data.get(title)
        return found if isinstance(found, dict) else {}

    def setting(title: str, key: str) -> str | None:
        value = section(title).get(key)
        return None if value is None else str(value)

    return Config(
        name=name,
        device=setting("common", "target_device"),
        task=setting("common", "task_type"),
        preset=setting("compilation", "compile_preset_name"),
        quantization=setting("training", "quantization"),
        ignored=[
            (f"{title}.{key}", tree.lines[title, key], right)
            for (title, key), right in _MISPLACED.items()
            if key in section(title)
        ],
    )
