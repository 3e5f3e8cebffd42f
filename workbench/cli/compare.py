"""`workbench compare`."""

from argparse import ArgumentParser, Namespace

from workbench.cli import CHECK_FAILED, DONE, options
from workbench.cli.printing import print_rows
from workbench.sweeps import compare
from workbench.tables.storage import save


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("before", help="a sweep saved with --out")
    parser.add_argument("after", help="a sweep of the same inputs")
    options.add_out_option(parser)


def run(arguments: Namespace) -> int:
    options.check_out(arguments, arguments.before, arguments.after)
    worse = compare(arguments.before, arguments.after)
    if arguments.out:
        save(worse, arguments.out)
    if worse.empty:
        print("Nothing got worse.")
        return DONE
    for figure, rows in worse.groupby("figure", sort=False):
        print(f"{figure} got worse in {len(rows):,} bin(s):")
        print_rows(rows, list(rows.columns.drop("figure")), 10)
        print()
    return CHECK_FAILED
