"""The command line. Each command is a module with `add_arguments(parser)` and `run(arguments)`."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from workbench import __version__
from workbench.exceptions import BadInput, DeviceError, ReferenceFault

# What each command does, and then its examples.
COMMANDS = {
    "lab": (
        "open JupyterLab on the notebooks",
        "--dir my-notebooks --port 9000",
    ),
    "backends": (
        "list the backends and devices of this machine",
        "--backend numpy --out fingerprint.csv",
    ),
    "measure": (
        "run an op on some inputs, and show each element's error",
        "tan 1.5707964 1e20 --backend numpy,libm",
        "pow 0.1:10:1000 0.5 --dtype float16 --out pow.csv",
    ),
    "score": (
        "show the errors of results that were computed elsewhere",
        "sqrt capture.csv --dtype float32",
    ),
    "explain": (
        "say whether a result's error is rounding or a fault, and name the cause",
        "matmul a.npy b.npy --result out.npy",
        "gelu -5:5:1000 --dtype float16 --backend numpy",
    ),
    "sweep": (
        "measure an op over a range, by sampling or exhaustively",
        "tanh --dtype float16 --edges --out tanh.parquet",
        "exp --over -10 10 --max-ulp 4",
    ),
    "compare": (
        "show what got worse from one saved sweep to another",
        "before.parquet after.parquet",
    ),
    "check": (
        "run fixture files, and judge each case by its own tolerance",
        "fixtures/ --backend numpy,webgpu --junit check.xml",
        "fixtures/tan --case tan_float32_worst",
    ),
    "tune": (
        "propose tolerances for fixture files, from measured errors",
        "fixtures/ --backend numpy,webgpu",
        "test.json --evidence phone.probe --write",
    ),
    "diagnose": (
        "find which nodes of an ONNX model lose its accuracy in float16",
        "model.onnx --inputs sample.npz --dtype float16",
    ),
    "mix": (
        "keep in float32 the least of an ONNX model that meets a tolerance",
        "model.onnx --inputs a.npz b.npz --tolerance 5e-3 --out mixed.onnx",
    ),
    "report": (
        "write an offline page and its CSV files, of a survey, sweeps or fixtures",
        "--out survey",
        "tan pow fixtures/ --dtype float16 --out review",
    ),
    "probe": (
        "write a page that measures whatever GPU opens it",
        "tan fixtures/ --out phone.html",
    ),
    "wgsl": (
        "print a kernel as self-contained WGSL",
        "tan pow --dtype float16",
    ),
}
DONE, CHECK_FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130


class _Help(argparse.HelpFormatter):
    """Wraps each line by itself, and leaves the examples whole so that they can be pasted."""

    def _fill_text(self, text: str, width: int, indent: str) -> str:
        fill = super()._fill_text
        return "\n".join(x if x[:1] == " " else fill(x, width, indent) for x in text.splitlines())


def console() -> int:
    """`main` as a whole process, whose imports make many objects and no garbage.

    Searching those, as they load and at the exit, would take a quarter of a short command's time.
    """
    gc.disable()
    if (name := "".join(sys.argv[1:2])) in COMMANDS:
        import_module(f"workbench.cli.{name}")
    gc.freeze()
    gc.enable()
    return main()


def main(words: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if words is None else words)
    # Windows would redirect in a code page, which lacks much of what names and WGSL may hold.
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = argparse.ArgumentParser(
        prog="workbench",
        description="Measure how wrong an op is, against exact references, on CPU and WebGPU.",
        epilog="Each command's --help has examples. Exit status: 0 done, 1 a check failed, "
        "2 bad input.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, *examples) in COMMANDS.items():
        lines = "".join(f"\n  workbench {name} {each}" for each in examples)
        description = f"{summary[0].upper()}{summary[1:]}. For example:\n{lines}"
        commands.add_parser(name, help=summary, description=description, formatter_class=_Help)
    if not words or words[0] not in COMMANDS:
        parser.parse_args(words or ["--help"])  # exits

    # Only the chosen command is imported, so that --help need not wait for NumPy.
    command, own_parser = import_module(f"workbench.cli.{words[0]}"), commands.choices[words[0]]
    command.add_arguments(own_parser)
    # argparse would take -1e-3, -inf and -0x1p3 for options. A leading space hides them.
    rest = [" " * _is_negative(word) + word for word in words[1:]]
    arguments, others = own_parser.parse_known_intermixed_args(rest)
    if others and "others" not in arguments:
        own_parser.error(f"unrecognized arguments: {' '.join(others)}")
    arguments.others = others
    try:
        return command.run(arguments)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE
    except (BadInput, DeviceError, ReferenceFault, OSError) as error:
        print(f"workbench {words[0]}: {error}", file=sys.stderr)
        return CHECK_FAILED if isinstance(error, ReferenceFault) else BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _is_negative(word: str) -> bool:
    return word.lower().startswith(("-inf", "-nan", "-.", *(f"-{digit}" for digit in range(10))))
