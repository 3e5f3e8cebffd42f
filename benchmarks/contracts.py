"""`wb.allowed` on a million float32 inputs from -3 to 3."""

import sys
from functools import partial

import numpy as np
from peers import Scorecard, best_time

import workbench as wb
from workbench.ops import find_op

OPS = ("add", "exp", "log", "tan", "pow", "tanh", "asin", "sigmoid", "gelu_tanh", "gelu", "erf")

if __name__ == "__main__":
    card, random = Scorecard(), np.random.default_rng(0)
    for name in sys.argv[1:] or OPS:
        inputs = random.uniform(-3, 3, (find_op(name).arity, 10**6)).astype(np.float32)
        wgsl, webnn = (
            best_time(partial(wb.allowed, name, *inputs, contract=each), 3)
            for each in ("wgsl", "webnn")
        )
        line = f"{name:10} wgsl {wgsl:.3f} s, webnn {webnn:.3f} s (target 1)"
        card.expect(line, max(wgsl, webnn) < 1)
    card.close()
