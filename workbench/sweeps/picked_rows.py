"""The rows of plain blocks that must be scored: the doubtful, the witnesses and the worst."""

import numpy as np

from workbench.formats import Array
from workbench.numerics.error_free import bits_of, greatest, inlined, least, loosely_inlined
from workbench.sweeps.block_errors import measure_into
from workbench.sweeps.blocks import DOUBT, Model
from workbench.sweeps.sampling import BLOCK
from workbench.sweeps.tally import METRICS, MOST_WORST, least_of_worst

# The columns of a picked row: its place, its result, and its error by the model.
ROW, RESULT, ERROR = range(3)
CLOSE = len(METRICS)  # after the metrics, the last reason to search a block
_TAKEN = -1.0


@inlined
def pick_rows(
    results: Array,
    models: Array,
    turns: Array | None,
    blocks: Array,
    bins: Array,
    worst: Array,
    reach: Array,
) -> Array:
    """In no order. The likeliest blocks are searched first, and raise the bar for the rest.

    `reach` has what each block may reach by each metric, and then whether it is close.
    """
    rows, sizes = np.empty((results.size, 3)), np.empty((len(METRICS), BLOCK))
    count = start = 0
    while start < len(blocks):
        stop, records = start + 1, bins[blocks[start]["bin"]]["records"]
        while stop < len(blocks) and blocks[stop]["bin"] == blocks[start]["bin"]:
            stop += 1
        for reason in range(len(reach)):
            while True:
                n = start + _first_largest(reach[reason, start:stop])
                bar = 0.0 if reason == CLOSE else records[reason]
                if not reach[reason, n] > (bar if reason else least(bar, worst[0])):
                    break
                if turns is not None and models[n]["is_turned"]:
                    measure_into(sizes, results[n], models[n], turns[models[n]["table"]])
                else:
                    measure_into(sizes, results[n], models[n], None)
                found = _search(rows[count:], sizes, reach[:, n], blocks[n], records, worst)
                for at in range(count, count + found):
                    rows[at, RESULT] = results[n, int(rows[at, ROW])]
                    rows[at, ROW] += blocks[n]["start"]
                count += found
        start = stop
    return rows[:count].copy()


@inlined
def _first_largest(sizes: Array) -> int:
    """Like np.argmax, which is slower to compile and to run. A size is -1 if it is absent."""
    top, at = bits_of(sizes[0]), 0
    for k in range(len(sizes)):
        top = max(top, bits_of(sizes[k]))
    while bits_of(sizes[at]) != top:
        at += 1
    return at


@loosely_inlined
def _search(
    rows: Array, sizes: Array, reach: Array, block: Model, records: Array, worst: Array
) -> int:
    """Note the rows of one block that must be scored, and count the block again without them."""
    errors, contenders, count = sizes[0], 0, 0
    for k in range(len(errors)):
        contenders += errors[k] > worst[0]
    floor = least_of_worst(errors) if contenders > 2 * MOST_WORST else -1.0
    for reason in range(len(reach)):
        if reason != CLOSE and reach[reason] > records[reason]:
            k = _first_largest(sizes[reason])
            size = sizes[reason, k]
            if size > records[reason] and errors[k] != _TAKEN:
                rows[count, ROW], rows[count, ERROR], errors[k] = k, errors[k], _TAKEN
                count += 1
            records[reason] = greatest(records[reason], size)
        reach[reason] = -1.0

    for k in range(len(errors)):
        is_worst, at = errors[k] > worst[0] and errors[k] >= floor, 1
        if is_worst:
            while at < len(worst) and worst[at] < errors[k]:
                worst[at - 1], at = worst[at], at + 1
            worst[at - 1] = errors[k]
        if is_worst or abs(errors[k] - 0.5) <= DOUBT:
            rows[count, ROW], rows[count, ERROR], errors[k] = k, errors[k], _TAKEN
            count += 1

    inexact, total = 0, 0.0
    for k in range(len(errors)):
        inexact, total = inexact + (errors[k] > 0.5), total + greatest(errors[k], 0.0)
    block["unscored"], block["inexact"], block["total"] = BLOCK - count, inexact, total
    return count
