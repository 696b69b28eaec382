"""snpe-net-run's input lists."""

from dataclasses import dataclass, field

# One line: each input's name, where the line gives it, and its file.
Line = list[tuple[str | None, str]]


@dataclass
class InputList:
    lines: list[Line] = field(default_factory=list)
    output_layers: list[str] = field(default_factory=list)
    output_tensors: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        marked = (("#", self.output_layers), ("%", self.output_tensors))
        heads = [mark + " ".join(names) for mark, names in marked if names]
        rows = [" ".join(f"{name}:={path}" if name else path for name, path in line) for line in self.lines]
        return "".join(f"{row}\n" for row in (*heads, *rows))


def read_input_list(text: str) -> InputList:
    """`#` and `%` name outputs only at the top: further down they begin a path."""
    found = InputList()
    for line in filter(None, map(str.strip, text.splitlines())):
        if line[0] in "#%" and not found.lines:
            (found.output_layers if line[0] == "#" else found.output_tensors).extend(line[1:].split())
        else:
            parts = (word.rpartition(":=") for word in line.split())
            found.lines.append([(name or None, path) for name, _, path in parts])
    return found
