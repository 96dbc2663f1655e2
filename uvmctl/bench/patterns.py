"""Writes synthetic access streams, which try a policy on patterns that the suite lacks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import typer
from numpy.typing import NDArray

from uvmctl.errors import exit_on_error
from uvmctl.text import MIB, parse_bytes
from uvmctl.workloads.stream import HOST

Ints = NDArray[np.int64]
Random = np.random.Generator

_PIECE = 64 << 10
_PAGE = 4096


@dataclass(frozen=True)
class Touch:
    """Thread block i touches offsets[i]."""

    buffer: str
    offsets: Ints
    size: int = _PIECE
    op: str = "r"
    compute_ns: int = 0
    stride: int = 0
    repeats: int = 1
    on_host: bool = False


# Given the footprint in bytes, yields each launch's touches.
Pattern = Callable[[int, Random], Iterator[list[Touch]]]


def _pieces(start: float, end: float) -> Ints:
    return np.arange(int(start) // _PIECE, int(end) // _PIECE) * _PIECE


def _anywhere(random: Random, size: int, unit: int, count: int) -> Ints:
    offsets = random.integers(size // unit, size=count) * unit
    offsets[0] = size // unit * unit - unit  # so that the buffer has its full size
    return offsets


def scan(size: int, random: Random) -> Iterator[list[Touch]]:
    for _ in range(6):
        yield [Touch("x", _pieces(0, size))]


def to_and_fro(size: int, random: Random) -> Iterator[list[Touch]]:
    for step in (-1, 1) * 2:
        yield [Touch("x", _pieces(0, size)[::step], op=op) for op in "rw"]


def slow_scan(size: int, random: Random) -> Iterator[list[Touch]]:
    for _ in range(3):
        yield [Touch("x", _pieces(0, size), compute_ns=2_000_000)]


def columns(size: int, random: Random) -> Iterator[list[Touch]]:
    row = 256 << 10
    for _ in range(3):
        yield [Touch("x", np.arange(0, row, 1024), 1024, stride=row, repeats=size // row)]


def uniform(size: int, random: Random) -> Iterator[list[Touch]]:
    for _ in range(6):
        yield [Touch("x", _anywhere(random, size, _PAGE, size // _PAGE // 2), _PAGE)]


def sparse(size: int, random: Random) -> Iterator[list[Touch]]:
    offsets = _anywhere(random, size, _PAGE, size // _PIECE)
    for _ in range(6):
        yield [Touch("x", offsets, 4, op) for op in "rw"]


def zipf(size: int, random: Random) -> Iterator[list[Touch]]:
    pieces = random.permutation(_pieces(0, size).reshape(-1, 32)).ravel()
    weights = 1 / np.arange(1, len(pieces) + 1)
    yield [Touch("x", pieces[::32] + 31 * _PIECE, 4)]
    for _ in range(8):
        yield [Touch("x", random.choice(pieces, len(pieces) // 2, p=weights / weights.sum()))]


def hot_and_cold(size: int, random: Random) -> Iterator[list[Touch]]:
    for part in range(8):
        cold = _pieces(size * part / 10, size * (part + 1) / 10)
        yield [Touch("cold", cold)]
        yield [Touch("hot", _pieces(0, size / 5))]


def phases(size: int, random: Random) -> Iterator[list[Touch]]:
    for part in (0, 1, 2, 3, 0):
        for _ in range(8):
            yield [Touch("x", _pieces(size * part / 4, size * (part + 1) / 4))]


def window(size: int, random: Random) -> Iterator[list[Touch]]:
    for step in range(25):
        yield [Touch("x", _pieces(size * step / 30, size * (step + 6) / 30))]


def histogram(size: int, random: Random) -> Iterator[list[Touch]]:
    keys = _pieces(0, size * 7 / 8)
    for _ in range(3):
        bins = [Touch("bins", _anywhere(random, size // 8, 4, len(keys)), 4, "a") for _ in range(4)]
        yield [Touch("keys", keys), *bins]


def refill(size: int, random: Random) -> Iterator[list[Touch]]:
    batch = _pieces(0, size / 4)
    for _ in range(4):
        yield [Touch("batch", batch, op="w", on_host=True), Touch("batch", batch)]
        yield [Touch("weights", _pieces(0, size * 3 / 4))]


def jacobi(size: int, random: Random) -> Iterator[list[Touch]]:
    rows = _pieces(0, size / 2)
    for source, target in ("ab", "ba") * 3:
        reads = [Touch(source, np.roll(rows, shift)) for shift in (1, 0, -1)]
        yield [*reads, Touch(target, rows, op="w", compute_ns=20_000)]


def triangle(size: int, random: Random) -> Iterator[list[Touch]]:
    for step in range(12):
        yield [Touch("x", _pieces(size * step / 12, size), op=op) for op in "rw"]


def hash_join(size: int, random: Random) -> Iterator[list[Touch]]:
    table = size // 4
    yield [Touch("table", _pieces(0, table), op="w")]
    facts = _pieces(0, size - table)
    probes = [Touch("table", _anywhere(random, table, 512, len(facts)), 512) for _ in range(32)]
    yield [Touch("facts", facts), *probes]


def growing_cache(size: int, random: Random) -> Iterator[list[Touch]]:
    for step in range(1, 11):
        yield [Touch("weights", _pieces(0, size / 3))]
        yield [Touch("cache", _pieces(size * (step - 1) / 15, size * step / 15), op="w")]
        yield [Touch("cache", _pieces(0, size * step / 15))]


def butterfly(size: int, random: Random) -> Iterator[list[Touch]]:
    for span in size // _PIECE // 2, 256, 32, 4:
        pairs = _pieces(0, size).reshape(-1, 2, span)
        yield [Touch("x", pairs[:, side].ravel(), op=op) for op in "rw" for side in (0, 1)]


def experts(size: int, random: Random) -> Iterator[list[Touch]]:
    each = _pieces(0, size).reshape(32, -1)
    yield [Touch("x", each[:, -1], 4)]
    weights = random.permutation(1 / np.arange(1, 33))
    for step in range(40):
        drifted = np.roll(weights, step // 14) / weights.sum()
        yield [Touch("x", each[random.choice(32, 4, replace=False, p=drifted)].ravel())]


# `adaptive` was developed on the first set. The second was not run until its design was fixed.
SEEN: list[Pattern] = [scan, to_and_fro, slow_scan, columns, uniform, sparse, zipf, hot_and_cold]
SEEN += [phases, window, histogram, refill]
HELD_OUT: list[Pattern] = [jacobi, triangle, hash_join, growing_cache, butterfly, experts]


def _rows(kernel: int, touch: Touch) -> Any:
    columns = {
        "kernel": kernel,
        "cta": HOST if touch.on_host else np.arange(len(touch.offsets)),
        "buffer": touch.buffer,
        "offset": touch.offsets,
        "bytes": touch.size,
        "stride": touch.stride,
        "count": touch.repeats,
        "op": touch.op,
        "compute_ns": touch.compute_ns,
    }
    return pa.table({name: np.full(len(touch.offsets), value) for name, value in columns.items()})


def main(
    folder: Path, size: Annotated[str, typer.Option(help="A multiple of 32M.")] = "448M"
) -> None:
    """Writes FOLDER/seen/*.parquet and FOLDER/held-out/*.parquet."""
    footprint = parse_bytes(size)
    if not footprint or footprint % (32 * MIB):
        raise typer.BadParameter("--size must be a multiple of 32M.")
    for name, patterns in (("seen", SEEN), ("held-out", HELD_OUT)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        for pattern in patterns:
            launches = enumerate(pattern(footprint, np.random.default_rng(0)))
            tables = [_rows(kernel, touch) for kernel, touches in launches for touch in touches]
            pq.write_table(pa.concat_tables(tables), folder / name / f"{pattern.__name__}.parquet")


if __name__ == "__main__":
    with exit_on_error():
        typer.run(main)
