"""Synthetic reports and headers in the forms of TI's compiler."""

from collections import Counter


def report(steps, *, hard=True, prefix="INFO:ti_mcu_nnc: ", memory=(903, 2210, 77)):
    """`steps` are operators' names in order. A pattern's is in capitals."""
    rule, thin = "=" * 60, "-" * 60
    lines = [rule, f"TI {'NPU' if hard else 'Optimized Software Library'} Offloading Report", rule, ""]
    for title, column, upper in (
        ("Layer Patterns Offloaded", "Layer Pattern", True),
        ("Operators not Offloaded", "Operator", False),
    ):
        counts = Counter(step for step in steps if step.isupper() == upper)
        lines += [
            title,
            thin,
            f"{column:49}Count",
            thin,
            *(f"{name:49}{n:<10}" for name, n in counts.items()),
            "",
        ]
    lines += [
        rule,
        "MODEL PARTITION - TOPOLOGICAL VIEW",
        rule,
        f"{'Layer/Operator':49}Offloaded",
        thin,
        "Input",
    ]
    lines += [*(f"{step:49}[{'X' if step.isupper() else ' '}]" for step in steps), "Output", rule, ""]
    lines += [rule, "TI Model Library Memory Usage (mod.a)", rule]
    for name, size in zip(("Code:", "RO Data:", "RW Data:", "Total:"), (*memory, sum(memory)), strict=True):
        lines.append(f"{name:20}{size:11} bytes ({size / 1024:8.2f} KB)")
    return "".join(f"{prefix}{line}\n" for line in [*lines, rule])


def header(inputs, outputs, *, hard=True, module="default", extra=""):
    """Each tensor is its member's name, its shape and its type."""
    own, other = (
        f"TVMGEN_{module.upper()}_TI_NPU{end}" for end in (("", "_SOFT") if hard else ("_SOFT", ""))
    )
    text = f"#define {own}\n#ifdef {other}\n\t#error Both are defined.\n#endif\n/* Tensors:\n"
    for title, tensors in (("Inputs", inputs), ("Outputs", outputs)):
        text += f" * {title}:\n" + "".join(
            f" *    Tensor[({', '.join(map(str, s))}), {t}]\n" for _, s, t in tensors
        )
    text += f" */\n{extra}\n"
    for title, tensors in (("inputs", inputs), ("outputs", outputs)):
        text += (
            f"struct tvmgen_{module}_{title} {{\n"
            + "".join(f"  void* {n};\n" for n, _, _ in tensors)
            + "};\n"
        )
    return text
