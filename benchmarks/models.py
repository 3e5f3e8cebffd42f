"""Whole models: `diagnose` and `mix_precision` on public models, beside two converters.

    OMP_NUM_THREADS=1 python benchmarks/models.py [--cache FOLDER] [PART ...]

`timings` needs a quiet machine, so it runs only when it is named. Every part but that and `memory`
needs ONNX Runtime's WebGPU plugin. `peers` needs `pip install onnxconverter-common`, and
benchmarks/real_models.py says what fetching the models needs.
"""

import argparse
import contextlib
import io
import multiprocessing
import tempfile
import warnings
from bisect import bisect_left
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import real_models
from peers import Scorecard, best_times, command_times
from scipy.special import erf

import workbench as wb
from workbench.backends.onnxruntime.providers import find_provider
from workbench.backends.onnxruntime.sessions import Session
from workbench.formats import FLOAT16
from workbench.models.choosing import with_followers
from workbench.models.study import Study
from workbench.ops import Method

WEBGPU = "onnxruntime:webgpu"
TOLERANCES = {"minilm": 6e-3, "t5": 2e-2}
SEARCH_SECONDS = 120


def distance(result, exact):
    return np.nan_to_num(
        np.linalg.norm(np.float64(result) - exact) / np.linalg.norm(exact), nan=np.inf
    )


def first_outputs(model, feeds, provider):
    session = Session(model, find_provider(provider), allow_cpu=True)
    return [next(iter(session.run(each).values())) for each in feeds]


def judge(original, feeds):
    """A model's worst error, against the original on the CPU, so it owes nothing to `diagnose`."""
    due = first_outputs(original, feeds, "cpu")
    return lambda model, on="webgpu": max(map(distance, first_outputs(model, feeds, on), due))


def diagnoses(card, find):
    for name in real_models.MAKERS:
        feed, is_float = real_models.inputs(name)[0], "int8" not in name
        for backend in ("numpy", WEBGPU)[: 1 + is_float]:
            dtype = "float16" if is_float else None
            found = wb.diagnose(find(name), feed, dtype=dtype, backend=backend)
            nodes = found.nodes
            broken = nodes[nodes.event == "overflow"].node
            predicted = np.sqrt((nodes.effect**2).sum())
            cause = (
                f"first overflow at {broken.iloc[0]}"
                if len(broken)
                else f"predicted {predicted:.2g}, led by {nodes.node[nodes.share.idxmax()]}"
            )
            is_whole = not (nodes.event == "unmeasured").any()
            card.expect(
                f"{name} on {backend}: {len(nodes)} nodes, error {found.error:.2g}, {cause}",
                is_whole and (name != "t5" or len(broken) > 0),
            )


def _peak_megabytes(path, feed):
    wb.diagnose(path, feed, dtype="float16")
    status = Path("/proc/self/status").read_text(encoding="utf-8")  # rusage has the parent's too
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def memory(card, find):
    if not Path("/proc/self/status").exists():
        print("Memory is measured only on Linux.")
        return
    for name, most in ("minilm", 2000), ("smollm", 6000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            feed = real_models.inputs(name, 128)[0]
            peak = pool.submit(_peak_megabytes, find(name), feed).result()
        card.expect(f"{name} at 128 tokens: {peak:.0f} MB (target {most})", peak < most)


def t5(card, find):
    feeds = real_models.inputs("t5")
    fresh = [*feeds[3:], real_models.inputs("t5", 128)[3]]
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder) / "mixed.onnx"
        plan = wb.mix_precision(find("t5"), feeds[:3], tolerance=0.02, backend=WEBGPU, out=out)
        error = judge(find("t5"), fresh)(out)
    card.expect(f"t5 mixed, on {len(fresh)} fresh inputs: {error:.2g} (target 0.02)", error <= 0.02)
    card.expect(
        f"t5 mixed: {plan.float16_fraction:.1%} of the multiply-adds in float16 (target 90%), "
        f"{len(plan.float32_nodes)} nodes in float32, {plan.runs} runs",
        plan.float16_fraction >= 0.9,
    )


def shares(card, find):
    path, feeds = find("minilm"), real_models.inputs("minilm")[:2]
    study = Study(path, feeds, WEBGPU, Method())

    on_first, on_both = judge(path, feeds[:1]), judge(path, feeds)

    def keeping(nodes):
        kept = with_followers(study, frozenset(nodes))
        return study.as_stated.converted_to(FLOAT16, kept).written()

    found = wb.diagnose(path, feeds[0], dtype="float16", backend=WEBGPU)
    ranked = found.nodes.share.sort_values(ascending=False)
    for count in 3, 10, 30:
        top = [study.model.nodes[n] for n in ranked.index[:count]]
        removed, predicted = (
            1 - (on_first(keeping(top)) / found.error) ** 2,
            ranked[:count].sum(),
        )
        card.expect(
            f"minilm, the top {count} nodes in float32: {removed:.0%} of the squared error goes, "
            f"for shares of {predicted:.0%} (target: within a factor of 2)",
            predicted / 2 <= removed <= 2 * predicted,
        )

    tolerance = TOLERANCES["minilm"]
    plan = wb.mix_precision(path, feeds, tolerance=tolerance, backend=WEBGPU)
    error = on_both(plan.model)
    card.expect(
        f"minilm at {tolerance}: error {error:.3g}, {plan.runs} runs (target 12)",
        plan.runs <= 12 and error <= tolerance,
    )
    nodes, least = list(study.as_stated.convertible), {}
    for end, ordered in ("prefix", nodes), ("suffix", nodes[::-1]):
        work = np.cumsum([study.multiply_adds(node) for node in ordered])
        # The longest run of nodes for each amount of work, bisected as Polygraphy does
        lasts = np.flatnonzero(np.diff(work, append=np.inf))
        runs = [ordered[: n + 1] for n in lasts]
        first = bisect_left(runs, True, key=lambda run: bool(on_both(keeping(run)) <= tolerance))
        least[end] = work[lasts[first]] / work[-1]
    card.expect(
        f"minilm at {tolerance}: {1 - plan.float16_fraction:.0%} of the multiply-adds in float32 "
        f"(target: under a prefix's {least['prefix']:.0%} and a suffix's {least['suffix']:.0%})",
        1 - plan.float16_fraction < min(least.values()),
    )


def converted(model, **options):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    copy = onnx.ModelProto.FromString(model.SerializeToString())
    return convert_float_to_float16(copy, **{"keep_io_types": True, **options})


def _search(path, feed, tolerance, is_repaired):
    from onnxconverter_common import auto_mixed_precision

    if is_repaired:
        auto_mixed_precision.float16.convert_float_to_float16 = converted

    def is_close(exact, result):
        return distance(result[0], exact[0]) <= tolerance

    try:
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            return auto_mixed_precision.auto_convert_mixed_precision(
                onnx.load(path), feed, is_close, keep_io_types=True
            )
    except Exception as error:  # the runtime's errors cannot be sent between processes
        return f"fails: {str(error)[:110]}"


def peers(_, find):
    """Errors are the worst on three inputs that no tool has seen."""
    for name, tolerance in TOLERANCES.items():
        path, feeds = find(name), real_models.inputs(name)
        plan = wb.mix_precision(path, feeds[:3], tolerance=tolerance, backend=WEBGPU)
        made = {"mix_precision": plan.model, "onnxruntime's converter": converted(onnx.load(path))}
        for is_repaired in False, True:
            tool = "onnxconverter-common's search" + ", over onnxruntime's converter" * is_repaired
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                search = pool.apply_async(_search, (path, feeds[0], tolerance, is_repaired))
                search.wait(SEARCH_SECONDS)
                made[tool] = search.get() if search.ready() else f"stopped after {SEARCH_SECONDS} s"
        error_of = judge(path, feeds[3:])
        for tool, model in made.items():
            if not isinstance(model, str):
                errors = (error_of(model, x) for x in ("cpu", "webgpu"))
                model = "{:.2g} on the CPU provider, {:.2g} on WebGPU".format(*errors)
            print(f"{name} for {tolerance}, {tool}: {model}", flush=True)


def softmax(x, axis):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


PLAIN = {
    **{"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Sqrt": np.sqrt},
    **{"MatMul": np.matmul, "Erf": erf, "Softmax": softmax, "Reshape": np.reshape},
    "Pow": lambda x, y: x ** y.item(),
    "Cast": lambda x, to: np.float64(x),
    "Shape": lambda x: np.array(x.shape),
    "Gather": lambda x, at, axis=0: x.take(at, axis),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, axes),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Transpose": lambda x, perm: x.transpose(perm),
    "ReduceMean": lambda x, axes: x.mean(tuple(axes), keepdims=True),
    "Slice": lambda x, start, end, axis, _: x.take(range(start[0], end[0]), axis[0]),
}


def plain_float64(path):
    """MiniLM as a function of its inputs, with its weights read and widened beforehand."""
    graph, steps = onnx.load(path).graph, []
    tensors = {each.name: each for each in graph.initializer}
    for node in graph.node:
        attrs = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type == "Constant":
            tensors[node.output[0]] = attrs["value"]
        else:
            steps.append((partial(PLAIN[node.op_type], **attrs), list(node.input), node.output[0]))
    arrays = {name: onnx.numpy_helper.to_array(each) for name, each in tensors.items()}
    weights = {key: x.astype(float) if x.dtype.kind == "f" else x for key, x in arrays.items()}
    last_reads = {name: output for _, inputs, output in steps for name in inputs}

    def run(feed):
        values = weights | feed
        for function, inputs, output in steps:
            values[output] = function(*(values[name] for name in inputs))
            for name in {x for x in inputs if last_reads[x] == output}:
                del values[name]
        return values[graph.output[0].name]

    return run


def timings(card, find):
    path, feed = find("minilm"), real_models.inputs("minilm", 128)[0]
    plain = plain_float64(path)
    assert distance(*first_outputs(path, [feed], "cpu"), plain(feed)) < 1e-5
    ours, base = best_times(
        partial(wb.diagnose, path, feed, dtype="float16"), partial(plain, feed), repeats=4
    )
    card.expect(
        f"minilm at 128 tokens: {ours:.2f} s, {ours / base:.0f} times a float64 run in NumPy of "
        f"{base:.3f} s (target 30)",
        ours <= 30 * base,
    )
    print("Seconds for a new process, the first and later ones, at 48 and at 480 tokens")
    with tempfile.TemporaryDirectory() as folder:
        fed, mixed = f"{folder}/inputs.npz", f"{folder}/mixed.onnx"
        for command, *options in ("diagnose",), ("mix", "--tolerance", "1e-3", "--out", mixed):
            seconds = []
            for tokens in 48, 480:
                np.savez(fed, **real_models.inputs("minilm", tokens)[0])
                seconds += command_times(command, str(path), "--inputs", fed, *options)
            print(f"{command:10}" + "".join(f"{each:8.1f}" for each in seconds), flush=True)


PARTS = {each.__name__: each for each in (diagnoses, memory, t5, shares, peers, timings)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--cache", default=real_models.CACHE, help="where the models are kept")
    arguments, card = parser.parse_args(), Scorecard()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    for part in arguments.parts or list(PARTS)[:-1]:
        PARTS[part](card, partial(real_models.model, folder=arguments.cache))
    card.close()
