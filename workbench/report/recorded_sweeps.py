"""Sweeps of the samples in a probe's results. They use the file's own inputs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from workbench.backends.browser.recordings import Measured, Recording, Replay
from workbench.exceptions import BadInput
from workbench.formats import to_ranks
from workbench.ops import Method
from workbench.sweeps.batches import Measurer
from workbench.sweeps.findings import Findings
from workbench.sweeps.sampling import batch_at, binned, bins_at, read_spans
from workbench.sweeps.summaries import summarise
from workbench.tables.sweep_record import Sweep


def recorded_sweep(recording: Recording, kernels: Sequence[Measured], bins: int) -> Sweep:
    """Of one op and format, with a row for each kernel."""
    first, sample = kernels[0].calls[0], kernels[0].sample
    assert sample is not None
    if not (call := first.call).op.is_elementwise:
        raise BadInput(f"In {recording.name}, a sample of {call.op.name} is not elementwise.")
    spans = binned(read_spans(None, call.formats), bins)
    ranks = list(map(to_ranks, first.inputs, call.formats))
    order = np.argsort(bins_at(spans, ranks), kind="stable")  # as a batch has its rows
    batch = batch_at(spans, [each[order] for each in ranks])
    backends = [
        Replay(recording, [replace(x, inputs=[y[order] for y in x.inputs], result=x.result[order])])
        for each in kernels
        for x in each.calls
    ]
    measurer = Measurer(call, backends, None, Method(), spans, False, None, None)
    every_bin = np.arange(math.prod(span.bin_count for span in spans))
    found = [Findings.empty(every_bin, call.op.arity) for _ in backends]
    for own, more in zip(found, measurer.survey(batch), strict=True):
        own.merge(more)
    is_whole = sample["samples"] >= math.prod(span.size for span in spans)
    settings = {
        "method": "exhaustive" if is_whole else "sample",
        "ranks": [[span.first, span.last] for span in spans],
        "bins": [span.bin_count for span in spans],
        "samples": "all" if is_whole else sample["samples"],
        "seed": sample["seed"],
        **{"batch": len(order), "contract": None, "edges": False, "max_ulp": None},
    }
    labels = [{**each.labels, "backend": Replay.name} for each in measurer.runners]
    return summarise(call, spans, found, labels, [None] * len(found), settings)
