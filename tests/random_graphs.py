"""Seeded graphs of steps, as functions of any `xp`, and inputs that are hard on them."""

import math
from fractions import Fraction
from random import Random

import numpy as np
from values import ELEMENTWISE_OPS, edges, random_bits

ARITHMETIC = ("add", "sub", "mul", "div")
CONSTANTS = (0, -0.0, 1, -1, 2, 3, 0.5, 0.1, -1.5, 1e30, 1e-30, 2.0**-11, 2.0**-24, 2.0**-53)
CONSTANTS += (2.0**600, 2.0**-600, math.inf, -math.inf, Fraction(1, 3), Fraction(-22, 7))
CASTS = ("float16", "bfloat16", "float32", "float64")
COMBINERS = ("add", "add", "mul", "min", "max")


class Graph:
    """Its source is text, so that a failure shows the graph."""

    def __init__(self, seed, shape=None):
        self.random, self.shape = Random(seed), shape
        self.names, self.lines = ["x", "y"], []
        kinds = [self.op] * 4 + [self.arithmetic] * 3 + [self.select, self.cast, self.cancellation]
        kinds += [self.view, self.reduction, self.product, self.tensor_op] * 2 if shape else []
        for n in range(self.random.randint(2, 6)):
            self.lines.append(f"    s{n} = {self.random.choice(kinds)()}")
            self.names.append(f"s{n}")
        # A last cast would be the output's own rounding, which counts as error.
        result = f"xp.neg(s{n})" if "astype" in "".join(self.lines) else f"s{n}"
        self.source = "\n".join(["def graph(xp, x, y):", *self.lines, f"    return {result}"])
        scope = {"Fraction": Fraction, "inf": math.inf}
        exec(self.source, scope)
        self.definition = scope["graph"]

    def operands(self, count):
        """The last step and some others, which may be constants."""
        pick = self.random.choice
        others = [
            pick(self.names) if self.random.random() < 0.7 else repr(pick(CONSTANTS))
            for _ in range(count - 1)
        ]
        return ", ".join(self.random.sample([self.names[-1], *others], count))

    def op(self):
        op = self.random.choice(ELEMENTWISE_OPS)
        if (op.name, op.arity) == ("clamp", 1):
            return f"xp.clamp({self.names[-1]}, min={float(np.float32(0.1))}, max=1e6)"
        return f"xp.{op.name}({self.operands(op.arity)})"

    def arithmetic(self):
        return f"xp.{self.random.choice(ARITHMETIC)}({self.operands(2)})"

    def condition(self):
        test = self.random.choice(["less", "less", "less_equal", "equal", "not_equal", "isnan"])
        return f"xp.{test}({self.operands(1 if test == 'isnan' else 2)})"

    def select(self):
        joined = self.random.choice(["{}", "{}", "xp.logical_not({})", "xp.logical_and({}, {})"])
        joined = self.random.choice([joined, joined, "xp.logical_or({}, {})"])
        return f"xp.select({joined.format(self.condition(), self.condition())}, {self.operands(2)})"

    def cast(self):
        return f"xp.astype({self.names[-1]}, {self.random.choice(CASTS)!r})"

    def cancellation(self):
        """A function less its value very nearby, or less its own rounding."""
        name = self.random.choice([op.name for op in ELEMENTWISE_OPS if op.arity == 1])
        last, factor = self.names[-1], 2.0 ** -self.random.choice([20, 60, 100, 150, 400])
        if self.random.random() < 0.3:
            return f"xp.sub({last}, {self.cast()})"
        return f"xp.sub(xp.{name}({last}), xp.{name}(xp.fma({last}, {factor}, {last})))"

    # The inputs of a graph with shapes are stacks of square matrices, and so is each step.

    def axis(self):
        return self.random.randrange(-len(self.shape), len(self.shape))

    def spread(self, text):
        return f"xp.broadcast_to({text}, {self.shape})"

    def view(self):
        last, other, side = self.names[-1], self.random.choice(self.names), self.shape[-1]
        indices = self.random.choices(range(side), k=side)
        return self.random.choice(
            [
                f"xp.matrix_transpose({last})",
                f"xp.flip({last}, axis={self.axis()})",
                f"xp.roll({last}, 1, axis={self.axis()})",
                f"xp.take({last}, {indices}, axis=-1)",
                f"xp.concat([{last}[..., 1:], {other}[..., :1]], axis=-1)",
                f"xp.reshape(xp.moveaxis({last}, 0, -1), {self.shape})",
                self.spread(f"{last}[..., -1:, :]"),
            ]
        )

    def reduction(self):
        last, combine, axis = self.names[-1], self.random.choice(COMBINERS), self.axis()
        total = f"xp.reduce({combine!r}, {last}, axis={axis}, keepdims=True)"
        return self.random.choice(
            [
                self.spread(total),
                f"xp.{self.random.choice(ARITHMETIC)}({self.random.choice(self.names)}, {total})",
                f"xp.sub({last}, xp.mean({last}, axis={axis}, keepdims=True))",
                f"xp.scan({combine!r}, {last}, axis={axis})",
            ]
        )

    def product(self):
        pair = self.random.sample([self.names[-1], self.random.choice(self.names)], 2)
        return f"xp.matmul({', '.join(pair)})"

    def tensor_op(self):
        last, axis = self.names[-1], self.axis()
        return self.random.choice(
            [
                f"xp.softmax({last}, axis={axis})",
                f"xp.log_softmax({last}, axis={axis})",
                f"xp.cumulative_sum({last}, axis={axis})",
                f"xp.layer_normalization({last}, axes=[{axis}], epsilon={2.0**-16})",
                self.spread(f"xp.reduce_log_sum_exp({last}, axes=[{axis}], keepdims=True)"),
                self.spread(f"xp.reduce_l2({last}, axes=[{axis}], keepdims=True)"),
            ]
        )


def hard_inputs(seed, dtype, shape):
    """Two arrays. Some elements of the second cancel those of the first, or make a tie."""
    rng, count, info = np.random.default_rng(seed), math.prod(shape), np.finfo(dtype)
    shares = rng.dirichlet([0.4, 0.4, 1, 2, 2] if len(shape) > 1 else [3] * 5)

    def draw():
        families = [
            rng.choice(edges(dtype), count),
            random_bits(dtype, count, seed=rng.integers(2**32)),
            rng.normal(size=count) * 2.0 ** rng.uniform(-40, 40, count),
            rng.normal(size=count) * 3,
            rng.integers(-12, 12, count) / 2.0 ** rng.integers(0, 3, count),
        ]
        return np.choose(rng.choice(5, count, p=shares), [x.astype(dtype) for x in families])

    with np.errstate(all="ignore"):
        x, y = draw(), draw()
        related = [y, -x, x, np.nextafter(-x, info.max), np.spacing(x) / 2, -np.roll(y, 1)]
        y = np.choose(rng.choice(6, count, p=[0.6, *[0.08] * 5]), related)
    return [x.reshape(shape), y.astype(dtype).reshape(shape)]
