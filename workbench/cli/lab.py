"""`workbench lab`."""

import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import workbench

_PACKAGE = Path(workbench.__file__).parent
_DEFAULT_FOLDER = "workbench-notebooks"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dir",
        metavar="FOLDER",
        help=f"copy the notebooks here and open those ({_DEFAULT_FOLDER}, outside a checkout)",
    )
    parser.epilog = "Any other option, such as --no-browser or --port 9000, goes to JupyterLab."
    parser.set_defaults(others=[])


def run(arguments: Namespace) -> int:
    folder = notebook_folder(arguments.dir)
    print(f"Opening {folder}", flush=True)
    # Jupyter refuses root unless told, and containers often have no other user.
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    from jupyterlab.labapp import main

    os.chdir(folder)
    sys.argv = ["jupyter-lab", *as_root, *arguments.others]
    return main() or 0


def notebook_folder(chosen: str | None) -> Path:
    """A checkout's own notebooks, or else copies. A file that is there already is left alone."""
    packaged = _PACKAGE / "notebooks"
    source = packaged if packaged.is_dir() else _PACKAGE.parent / "notebooks"
    if chosen is None and source != packaged:
        return source
    folder = Path(chosen or _DEFAULT_FOLDER).expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for notebook in source.glob("*.ipynb"):
        if not os.path.lexists(folder / notebook.name):
            shutil.copyfile(notebook, folder / notebook.name)
    return folder
