"""Numbers and names, to and from what people read and type."""

import re

from uvmctl.errors import UvmctlError

MIB = 1 << 20


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.2f} GiB"


def stall_range(under_us: int) -> str:
    return f"{under_us // 2:,} - {under_us:,} us"


def histogram_lines(counts: dict[str, int]) -> str:
    width, most = max(map(len, counts), default=0), max(counts.values(), default=0)
    return "".join(
        f"{label:>{width}} {count:>12,} {'*' * round(40 * count / most)}".rstrip() + "\n"
        for label, count in counts.items()
    )


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) *([MG])(?:i?B)?", text.strip(), re.IGNORECASE)
    if not match:
        raise UvmctlError(f"{text!r} is not a size. Write it like 512M or 2G.")
    return int(float(match[1]) * (MIB if match[2].upper() == "M" else 1024 * MIB))


def parse_assignments(assignments: list[str]) -> dict[str, str]:
    values: dict[str, str] = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key and equals):
            raise UvmctlError(f"{assignment!r} is not a setting. Write it as KEY=VALUE.")
        if key in values:
            raise UvmctlError(f"{key!r} is given twice. Give it once.")
        values[key] = value
    return values
