"""`workbench wgsl`: kernels as WGSL that needs nothing from the workbench."""

from argparse import ArgumentParser, Namespace

from workbench.backends.standalone import wgsl_source
from workbench.cli import DONE
from workbench.cli.kernels import read_kernel
from workbench.cli.options import add_call_options, call_keywords
from workbench.kernels.precise import PRECISE_OPS


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("ops", nargs="+", metavar="OP", help="several share their helpers")
    add_call_options(parser)
    parser.add_argument(
        "--kernel",
        default="precise",
        help=f"precise (the default; for {', '.join(PRECISE_OPS)}), builtin, formula, "
        "FILE.wgsl or FILE.py[:NAME]",
    )


def run(arguments: Namespace) -> int:
    kernel = read_kernel(arguments.kernel)
    print(wgsl_source(arguments.ops, kernel=kernel, **call_keywords(arguments)), end="")
    return DONE
