"""`workbench lab`."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import workbench
from workbench.files import replacing

_PACKAGE = Path(workbench.__file__).parent
# A wheel has the notebooks inside the package, and a checkout beside it.
_ORIGINALS = (_PACKAGE if (_PACKAGE / "notebooks").is_dir() else _PACKAGE.parent) / "notebooks"
_DEFAULT_FOLDER = "workbench-notebooks"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dir",
        metavar="FOLDER",
        help=f"copy the notebooks here and open those ({_DEFAULT_FOLDER})",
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
    """A folder of copies, since JupyterLab saves as it goes. What is there is left alone."""
    folder = Path(chosen or _DEFAULT_FOLDER).expanduser().resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for original in sorted(_ORIGINALS.glob("*.ipynb")):
        copy = folder / original.name
        if not os.path.lexists(copy):
            with replacing(copy) as file:
                file.write(original.read_bytes())
        elif _cells(copy) != _cells(original):
            print(f"Kept your {copy.name}, which differs from this version's. Move it to get that.")
    return folder


def _cells(notebook: Path) -> list[str] | None:
    """The cells' text, which running them does not change. None if it cannot be read."""
    try:
        return ["".join(cell["source"]) for cell in json.loads(notebook.read_bytes())["cells"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None
