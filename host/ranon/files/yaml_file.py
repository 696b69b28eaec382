"""Reads a YAML file that a person wrote into a pydantic model, and names the line of a mistake.

Values reach the model as text, which pydantic turns into the field's type; a field typed `Any` keeps the text.
A model with a `version` field has a format version: its default is the newest that can be read.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import AliasChoices, BaseModel, ValidationError
from pydantic_core import ErrorDetails

from ranon.files.yaml_tree import Place, Tree, mistake
from ranon.records.base import nearest
from ranon.records.errors import UsageError

Model = TypeVar("Model", bound=BaseModel)

_MAPPING = "lines of `key: value`, with a space after each colon"
_WANTED = {
    "dict_type": _MAPPING,
    "model_type": _MAPPING,
    "list_type": "a list",
    "string_type": "one value",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_parsing": "a whole number",
    "float_parsing": "a number",
}


def parse_yaml(text: str, path: Path, model: type[Model]) -> Model:
    """Raises UsageError, with the line and the nearest valid key. `path` is only named in errors."""
    tree = Tree(text, path)
    if tree.data is None:
        tree.data = {}
    _check_version(tree, model)
    while True:
        try:
            return model.model_validate(tree.data)
        except ValidationError as error:
            problems = [(_place_of(problem, tree.data), problem) for problem in error.errors()]
        if not sum(_fill_blank(tree, place, problem) for place, problem in problems):
            raise _explain(tree, model, problems)


def _check_version(tree: Tree, model: type[BaseModel]) -> None:
    field = model.model_fields.get("version")
    if field is None or not isinstance(field.default, int) or not isinstance(tree.data, dict):
        return
    written = tree.data.get("version")
    if isinstance(written, str) and written.isdecimal() and len(written) < 10:
        tree.data["version"] = int(written)
        if int(written) > field.default:
            message = f"format version {written} is newer than this ranon reads ({field.default})"
            raise mistake(tree.path, tree.lines["version",], message, "Upgrade ranon.")


def _place_of(problem: ErrorDetails, data: Any) -> Place:
    """The part of pydantic's location that is in the file: it also holds names of union members."""
    place: list[str | int] = []
    for part in problem["loc"]:
        in_list = isinstance(data, list) and isinstance(part, int) and part < len(data)
        if in_list or (isinstance(data, dict) and part in data):
            place.append(part)
            data = data[part]
    return tuple(place)


def _fill_blank(tree: Tree, place: Place, problem: ErrorDetails) -> bool:
    """Where null is not allowed, a key with nothing after it is empty, and the word `null` is text."""
    if not place or place not in tree.nulls:
        return False
    blanks = {"dict_type": {}, "model_type": {}, "list_type": [], "string_type": tree.nulls[place]}
    if problem["type"] not in blanks:
        return False
    parent = tree.data
    for part in place[:-1]:
        parent = parent[part]
    parent[place[-1]] = blanks[problem["type"]]
    del tree.nulls[place]
    return True


def _explain(tree: Tree, model: type[BaseModel], problems: list[tuple[Place, ErrorDetails]]) -> UsageError:
    # A misspelt key also makes a key missing, and each member of a union complains: the deepest says most.
    outer = {place[:length] for place, _ in problems for length in range(len(place))}
    place, problem = min(
        (pair for pair in problems if pair[0] not in outer),
        key=lambda pair: (tree.lines[pair[0]], pair[1]["type"].endswith("_type")),
    )
    line, kind = tree.lines[place], problem["type"]
    if kind == "extra_forbidden":
        keys = list(dict.fromkeys(_keys_at(model, place[:-1])))
        fix = nearest(str(place[-1]), keys) if keys else None
        return mistake(tree.path, line, f"there is no key {place[-1]} in {_spelt(place[:-1])}", fix)
    if kind == "missing":
        return mistake(tree.path, line, f"{_spelt(place)} needs the key {problem['loc'][-1]}", "Add it.")
    found = f", not {problem['input'][:60]!r}" if isinstance(problem["input"], str) else ""
    if kind in _WANTED:
        return mistake(tree.path, line, f"{_spelt(place)} should be {_WANTED[kind]}{found}")
    if problem["msg"].startswith("Input should"):
        return mistake(tree.path, line, f"{_spelt(place)}{problem['msg'].removeprefix('Input')}{found}")
    message = problem["msg"].removeprefix("Value error, ").removesuffix(".")
    return mistake(tree.path, line, f"{_spelt(place)}: {message}")


def _spelt(place: Place) -> str:
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in place)
    return "".join(parts).removeprefix(".") or "the file"


def _keys_at(annotation: Any, place: Place) -> Iterator[str]:
    """The keys of every model that `annotation` may hold at `place`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (dict, list, tuple, set, frozenset):
        for argument in arguments if place else ():
            yield from _keys_at(argument, place[1:])
    elif origin is not None:
        for argument in arguments:
            yield from _keys_at(argument, place)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            alias = field.validation_alias
            spellings = alias.choices if isinstance(alias, AliasChoices) else [alias or name]
            if not place:
                yield from (spelling for spelling in spellings if isinstance(spelling, str))
            elif place[0] == name or place[0] in spellings:
                yield from _keys_at(field.annotation, place[1:])
