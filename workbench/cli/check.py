"""`workbench check PATH...`"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from typing import Any

from workbench.cli import BAD_INPUT, CHECK_FAILED, DONE
from workbench.cli.options import (
    add_backend_options,
    add_contract_option,
    add_input_precision_option,
    add_out_option,
    add_reduction_options,
    backend_keywords,
    named,
)
from workbench.exceptions import BadInput
from workbench.files import check_writable
from workbench.fixtures.checking import case_table, check, is_success
from workbench.fixtures.checking.reports import printable, terminal_lines, write_junit
from workbench.tables.storage import check_destination, save

_ELEMENT_COLUMNS = "element x y z expected result ulp_error status distance allowed passes backend"
_MOST_ROWS_SHOWN = 200


def add_fixture_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="fixture files, folders, or onnx:PATTERN"
    )
    parser.add_argument("--op", help="the op of a test.json that does not name it")
    parser.add_argument("--verbose", action="store_true", help="show every row")
    add_backend_options(parser)
    add_reduction_options(parser)
    add_input_precision_option(parser)
    add_out_option(parser)


def fixture_keywords(arguments: Namespace) -> dict[str, Any]:
    keywords = named(arguments, "op", "accumulate", "order", "input_precision")
    return keywords | backend_keywords(arguments)


def show(lines: Iterable[str]) -> None:
    print("\n".join(map(printable, lines)))


def add_arguments(parser: ArgumentParser) -> None:
    add_fixture_options(parser)
    add_contract_option(parser, "say which cases it guarantees (wgsl)", "wgsl")
    parser.add_argument("--junit", metavar="FILE", help="write JUnit XML; so does --out FILE.xml")
    parser.add_argument("--case", help="show each element of this case instead")
    parser.add_argument("--output", help="with --case, which of several outputs")


def run(arguments: Namespace) -> int:
    out, junit = arguments.out, arguments.junit
    if out and out.lower().endswith(".xml") and not junit:
        out, junit = None, out
    if out:
        check_destination(out)
    if junit:
        check_writable(junit)
    keywords = fixture_keywords(arguments)

    if arguments.case:
        if junit:
            raise BadInput("JUnit XML is for whole checks, not for --case.")
        table = case_table(arguments.paths, arguments.case, arguments.output, **keywords)
        shown = table.filter(_ELEMENT_COLUMNS.split())
        text = shown.to_string(index=False, max_rows=_MOST_ROWS_SHOWN, float_format="{:.9g}".format)
        lines, status = text.splitlines(), DONE if table.passes.all() else CHECK_FAILED
    else:
        table = check(arguments.paths, contract=arguments.contract, **keywords)
        lines = list(terminal_lines(table, verbose=arguments.verbose))
        status = BAD_INPUT if table.broken.any() else DONE if is_success(table) else CHECK_FAILED
    if out:
        save(table, out)
    if junit:
        write_junit(table, junit)
    show(lines)
    return status
