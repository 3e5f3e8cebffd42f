"""Every feature, to find what is slow: each op in each format, the Python calls, the commands."""

import argparse
import re
import sys
import tempfile
from contextlib import chdir, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from peers import Scorecard, best_time, command_times, random_bits

import workbench as wb
from workbench.formats import FORMATS, FloatFormat
from workbench.ops import OPS

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
GELU = wb.formula(lambda xp, x: 0.5 * x * (1 + xp.erf(x * 0.5**0.5)))
SIDE = 128
MOST_GROWTH = 20  # of the time, for ten times the job
MOST_BYTES_PER_ROW = 1000


def inputs_of(source, kind, shape, seed):
    if kind == "bits" or not isinstance(source, FloatFormat):
        values = random_bits(source.dtype, np.prod(shape), seed).reshape(shape)
        return values if source.bits >= 8 else values.astype(np.int8).astype(source.dtype)
    return np.random.default_rng(seed).normal(size=shape).astype(source.dtype)


def every_op(card, backend):
    rows = []
    for op in OPS:
        for source in FORMATS.values():
            for kind in "normal", "bits":
                inputs = [inputs_of(source, kind, (SIDE, SIDE), n) for n in range(op.arity)]
                work = partial(wb.measure, op.name, *inputs, backend=backend)
                with suppress(wb.BadInput):  # it needs attributes, or has no meaning there
                    work()
                    family = "elementwise" if op.is_elementwise else "tensor"
                    rows.append((family, source.name, kind, op.name, best_time(work, 1) / SIDE**2))
    table = pd.DataFrame(rows, columns=["family", "dtype", "inputs", "op", "ns"])
    table["ns"] = (table.ns * 1e9).round()
    print("The median op, in ns per element of an input")
    print(table.pivot_table("ns", "dtype", ["family", "inputs"], "median").to_string())
    slowest = table.sort_values("ns", ascending=False).groupby(["family", "dtype"]).head(3)
    print(f"The slowest\n{slowest.head(50).to_string(index=False)}")


def jobs(count, backend):
    x = random_bits("float32", count)
    table = wb.measure("tan", x)
    wb.save(table, "table.csv")
    wb.save(table, "table.parquet")
    wb.save(table[["x", "result"]], "capture.csv")
    return {
        "measure": partial(wb.measure, "tan", x, backend=backend),
        "measure, contract": partial(wb.measure, "tan", x, backend=backend, contract="wgsl"),
        "sweep, sampled": partial(wb.sweep, "tan", samples=count, backend=backend),
        "save CSV": partial(wb.save, table, "table.csv"),
        "load CSV": partial(wb.load, "table.csv"),
        "save Parquet": partial(wb.save, table, "table.parquet"),
        "load Parquet": partial(wb.load, "table.parquet"),
        "score_file CSV": partial(wb.score_file, "tan", "capture.csv"),
        "error_map": partial(wb.plot.error_map, table),
        "error_distribution": partial(wb.plot.error_distribution, table),
        "binade_map": partial(wb.plot.binade_map, table),
        "trace, a thousandth": partial(wb.trace, "gelu", x[: count // 1000], kernel=GELU),
    }


def cost_of(work):
    """Seconds, and the bytes by which Linux saw the process grow."""

    def status(name):
        text = Path("/proc/self/status").read_text(encoding="utf-8")
        return 1024 * int(re.findall(rf"{name}:\s*(\d+)", text)[0])

    Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")  # forgets the peak so far
    before = status("VmRSS")
    return best_time(work, 2), status("VmHWM") - before


def python_calls(card, backend):
    found = {}
    for count in 10**4, 10**6, 10**7:
        for name, work in jobs(count, backend).items():
            found.setdefault(name, []).append(cost_of(work))
    print("Seconds for 10^4, 10^6 and 10^7 rows, and the memory that the last took")
    for name, (small, usual, large) in found.items():
        card.expect(
            f"{name:20}{small[0]:8.3f}{usual[0]:8.3f}{large[0]:8.2f}{large[1] / 1e6:8.0f} MB",
            large[0] <= MOST_GROWTH * usual[0] and large[1] <= MOST_BYTES_PER_ROW * 10**7,
        )


def commands(card, backend):
    Path("capture.csv").write_text("x,result\n576,23.999998\n", encoding="utf-8")
    a, b = np.random.default_rng(0).standard_normal((2, 512, 512), np.float32)
    for name, values in {"a": a, "b": b, "right": a @ b, "wrong": a[:, 1:] @ b[1:]}.items():
        np.save(name, values)
    print("Seconds for a new process: the first after an install, and later ones")
    for line in (
        "backends",
        "wgsl tan",
        "score sqrt capture.csv",
        f"measure tan 1 2 3 --backend {backend}",
        f"sweep tan --backend {backend} --out tan.csv",
        "compare tan.csv tan.csv",
        f"check {FIXTURES} --backend {backend}",
        f"tune {FIXTURES} --backend {backend}",
        "explain matmul a.npy b.npy --result right.npy",
        "explain matmul a.npy b.npy --result wrong.npy",
        "probe --out probe.html",
    ):
        cold, warm = command_times(*line.split())
        print(f"{line.replace(str(FIXTURES), 'fixtures'):50}{cold:8.1f}{warm:8.2f}", flush=True)


def main():
    parts = {"ops": every_op, "python": python_calls, "commands": commands}
    if sys.platform != "linux":  # only Linux lets a process forget its peak memory
        print("The part python is left out: it needs Linux.")
        del parts["python"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append")
    parser.add_argument("--backend", default="numpy")
    arguments, card = parser.parse_args(), Scorecard()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in arguments.part or parts:
            parts[name](card, arguments.backend)
    card.close()


if __name__ == "__main__":
    main()
