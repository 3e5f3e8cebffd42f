"""Attributes: an op's settings, such as `alpha` or `axes`."""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from workbench.exceptions import BadInput
from workbench.formats import FLOAT32, Format, IntegerFormat, store


@dataclass(frozen=True)
class Attribute:
    default: Any
    read: Callable[[Any, Format], Any]  # a user's value, checked, for inputs of this format
    aliases: tuple[str, ...] = ()


def _single(value: Any, target: Format) -> Any:
    stored = store(value, target)
    if stored.size != 1:
        raise BadInput("it must be a single number.")
    return stored.item()


def read_coefficient(value: Any, _: Format) -> float:
    if not math.isfinite(number := _single(value, FLOAT32)):
        raise BadInput(f"it must be finite in float32, and {value} is not.")
    return number


def read_bound(value: Any, source: Format) -> float:
    """A float32 value, or for integer inputs an integer, brought into the format's range."""
    if not isinstance(source, IntegerFormat):
        return _single(value, FLOAT32)
    if not isinstance(value, Real):
        value = _single(value, source)
    return _single(min(max(value, source.lowest), source.largest), source)


def read_axes(value: Any, _: Format) -> tuple[int, ...] | None:
    if value is None:
        return None
    try:
        return tuple(map(operator.index, value if np.iterable(value) else [value]))
    except TypeError:
        raise BadInput(f"it must be an integer or a list of integers, not {value!r}.") from None


def read_flag(value: Any, _: Format) -> bool:
    if np.ndim(value) or value not in (0, 1):
        raise BadInput(f"it must be true or false, not {value!r}.")
    return bool(value)
