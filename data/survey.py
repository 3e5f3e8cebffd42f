"""Sweep every input of every unary op, and keep the summaries. A stopped run goes on from --out."""

import argparse
from pathlib import Path

import pandas as pd

import workbench as wb
from workbench.ops import OPS

FORMATS = ("float16", "bfloat16", "float32")
UNARY = [op.name for op in OPS if op.is_elementwise and op.smoothness and not op.signature]


def has_op(backend, op, dtype):
    try:
        wb.measure(op, 1, dtype=dtype, backend=backend)
    except wb.Unsupported:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="numpy,libm,webgpu")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("ops", nargs="*", default=UNARY)
    arguments = parser.parse_args()

    summaries = [wb.load(arguments.out)] if arguments.out.exists() else []
    done = {(row.op, row.dtype, row.backend) for each in summaries for row in each.itertuples()}
    for dtype in FORMATS:
        for op in arguments.ops:
            backends = [
                name
                for name in arguments.backend.split(",")
                if (op, dtype, name) not in done and has_op(name, op, dtype)
            ]
            if backends:
                print(op, dtype, flush=True)
                summaries.append(wb.sweep(op, dtype=dtype, backend=backends, samples="all").summary)
                wb.save(pd.concat(summaries, ignore_index=True), arguments.out)


if __name__ == "__main__":
    main()
