"""Writes small, well-formed ELF files for CPUs that no compiler here builds for. They hold no code."""

import struct

MACHINES = {"arm": (40, 32), "aarch64": (183, 64), "x86_64": (62, 64), "hexagon": (164, 32)}


def write_elf(path, machine, interpreter=None, glibc=None, note=""):
    number, bits = MACHINES[machine]
    word, wide = ("Q", True) if bits == 64 else ("I", False)
    header_size, segment_size, section_size = (64, 56, 64) if wide else (52, 32, 40)
    loader = (interpreter or "").encode() + b"\0"
    strings = f"\0libc.so.6\0GLIBC_{glibc}\0GLIBC_2.4\0{note}\0".encode()
    needs = struct.pack("<HHIII", 1, 2, 1, 16, 0)
    needs += struct.pack("<IHHII", 0, 0, 2, 11, 16) + struct.pack(
        "<IHHII", 0, 0, 3, strings.index(b"GLIBC_2.4\0"), 0
    )
    at = header_size + segment_size
    strings_at, needs_at = at + len(loader), at + len(loader) + len(strings)
    kind, size = 3 if interpreter else 0, len(loader)
    if wide:
        segment = struct.pack("<IIQQQQQQ", kind, 4, at, 0, 0, size, size, 1)
    else:
        segment = struct.pack("<IIIIIIII", kind, at, 0, 0, size, size, 4, 1)
    sections = [(0, 0, 0, 0, 0), (3, strings_at, len(strings), 0, 0)]
    sections += [(0x6FFFFFFE, needs_at, len(needs), 1, 1)] if glibc else []
    table = b"".join(
        struct.pack(f"<II{word * 4}II{word * 2}", 0, type_, 0, 0, offset, length, link, info, 1, 0)
        for type_, offset, length, link, info in sections
    )
    header = struct.pack(
        f"<4sBBB9xHHI{word * 3}IHHHHHH",
        *(b"\x7fELF", bits // 32, 1, 1, 3, number, 1, 0, header_size, needs_at + len(needs), 0),
        *(header_size, segment_size, 1, section_size, len(sections), 1),
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(header + segment + loader + strings + needs + table)
    path.chmod(0o755)
    return path
