"""The user's Python code and data that a function leads to, short of installed libraries."""

import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import partial
from numbers import Number
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

PACKAGE = Path(__file__).parents[1]
_LIBRARIES = [str(PACKAGE), sysconfig.get_path("stdlib"), site.getusersitepackages()]
_LIBRARIES += site.getsitepackages()


def reachable(thing: Any) -> Iterator[Any]:
    """Its names, texts, bytecode and numbers, and the type of all that holds them."""
    waiting, seen = [thing], dict[int, Any]()
    while waiting:
        if isinstance(each := waiting.pop(), str | bytes | Number | None):
            yield each
        elif id(each) not in seen:
            seen[id(each)] = each  # kept, or its id could be used again
            yield type(each)
            waiting += _parts(each)


def _parts(thing: Any) -> list[Any]:
    match thing:
        case list() | tuple():
            return list(thing)
        case set() | frozenset():
            return sorted(thing, key=repr)
        case Mapping():
            return list(thing.items())
        case np.ndarray():
            return [thing.tolist()]
        case partial():
            return [thing.func, thing.args, thing.keywords]
        case MethodType():
            return [thing.__func__, thing.__self__]
        case property():
            return [thing.fget]
        case CodeType():
            return [thing.co_code, thing.co_names, thing.co_consts]
        case FunctionType():
            code = thing.__code__
            cells = [each.cell_contents for each in thing.__closure__ or () if each != CellType()]
            parts = [code, cells, thing.__defaults__, thing.__kwdefaults__]
            names = () if _is_library(code.co_filename) else _names(code)
            return parts + [thing.__globals__.get(name) for name in names]
        case ModuleType() | type():
            if _is_library(_file_of(thing)):
                return [thing.__name__]
            own = [x for name, x in vars(thing).items() if callable(x) or not name.startswith("__")]
            return [*own, getattr(thing, "__bases__", ())]
    kind = type(thing)
    if kind.__module__.startswith(f"{PACKAGE.name}.") or not _is_library(_file_of(kind)):
        return [kind, getattr(thing, "__dict__", None)]
    return [getattr(thing, name, None) for name in ("__name__", "__wrapped__")]


def _names(code: CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _file_of(thing: ModuleType | type) -> str | None:
    """None for what is built into Python. A notebook has no file either, but is the user's."""
    module = thing if isinstance(thing, ModuleType) else sys.modules.get(thing.__module__)
    return "" if module is None or module.__name__ == "__main__" else vars(module).get("__file__")


def _is_library(file: str | None) -> bool:
    return file is None or any(Path(file).is_relative_to(each) for each in _LIBRARIES)
