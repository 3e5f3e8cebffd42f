"""Time `wb.allowed` on a million inputs: python benchmarks/contracts.py [OP ...]"""

import sys
from functools import partial
from timeit import repeat

import numpy as np

import workbench as wb
from workbench.backends.cpu import processor_name
from workbench.ops import find_op

COUNT = 1_000_000
OPS = ("add", "exp", "log", "tan", "pow", "tanh", "asin", "sigmoid", "gelu_tanh", "gelu", "erf")


def main(names):
    random = np.random.default_rng(0)
    print(f"Seconds for {COUNT:,} float32 inputs in [-3, 3], best of 3, on {processor_name()}")
    print(f"{'op':12}{'wgsl':>8}{'webnn':>8}")
    for name in names:
        inputs = random.uniform(-3, 3, (find_op(name).arity, COUNT)).astype(np.float32)
        calls = (partial(wb.allowed, name, *inputs, contract=each) for each in ("wgsl", "webnn"))
        seconds = (min(repeat(call, number=1, repeat=3)) for call in calls)
        print(f"{name:12}" + "".join(f"{each:8.3f}" for each in seconds))


if __name__ == "__main__":
    main(sys.argv[1:] or OPS)
