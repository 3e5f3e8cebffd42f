"""What `--kernel` takes: a kernel's name, a .wgsl file, or a Python file."""

import runpy
import traceback
from dataclasses import replace
from pathlib import Path

from workbench.backends.catalogue import KERNELS
from workbench.backends.webgpu import Wgsl, wgsl
from workbench.exceptions import BadInput
from workbench.formulas import Formula, formula


def read_kernel(text: str) -> Formula | Wgsl | str:
    """`FILE.py` is run, and its one kernel or its `kernel` is taken. `FILE.py:NAME` picks one."""
    if text in KERNELS:
        return text
    if text.lower().endswith(".wgsl"):
        return wgsl(Path(text))
    file, _, name = (text, "", "") if text.lower().endswith(".py") else text.rpartition(":")
    if not file.lower().endswith(".py"):
        raise BadInput(
            f"--kernel takes {', '.join(KERNELS)}, FILE.wgsl or FILE.py[:NAME], not {text!r}."
        )
    path = Path(file).expanduser()
    defined = _run(path)
    kernels = [key for key, value in defined.items() if isinstance(value, Formula | Wgsl)]
    name = name or (kernels[0] if len(kernels) == 1 and "kernel" not in defined else "kernel")
    found = defined.get(name)
    label = path.stem if name == "kernel" else name
    if isinstance(found, Formula | Wgsl):
        return replace(found, name=label) if found.name in ("custom", "wgsl", "kernel") else found
    if callable(found):
        return formula(found, label)
    advice = f"pick one, as in {file}:{kernels[0]}" if kernels else f"define {name}(xp, x) in it"
    raise BadInput(f"{file} has no kernel named {name}; {advice}.")


def _run(path: Path) -> dict[str, object]:
    if not path.is_file():
        raise BadInput(f"There is no file {path}.")
    try:
        return runpy.run_path(str(path))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {each.lineno}" for each in frames if each.filename == str(path)]
        raise BadInput(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from error
