"""From a user's arguments to a checked call."""

import json
from collections.abc import Sequence
from typing import Any

from workbench.exceptions import BadInput, Unsupported
from workbench.formats import (
    FLOAT64,
    FORMATS,
    Array,
    FloatFormat,
    Format,
    FormatLike,
    IntegerFormat,
    Values,
    as_array,
    common_format,
    find_format,
    store,
)
from workbench.formulas.shapes import Shape
from workbench.ops.attributes import Attrs, read_attrs
from workbench.ops.call import Call
from workbench.ops.catalogue import find_op
from workbench.ops.record import Formats, Op

FormatsLike = FormatLike | Sequence[FormatLike]  # one for all the inputs, or one for each


def make_call(
    op: Op,
    dtype: FormatsLike,
    out_dtype: FormatLike | None = None,
    attrs: Attrs | None = None,
    shapes: Sequence[Shape] = (),
) -> Call:
    """Check a request. An op that is not elementwise needs `shapes` before it can run."""
    formats, asked = _formats_of(op, dtype), None if out_dtype is None else find_format(out_dtype)
    checked = read_attrs(op, attrs or {}, formats[0] if op.signature else common_format(formats))
    signature = (
        op.signature(formats, asked, checked) if op.signature else _usual(op, formats, asked)
    )
    return Call(op, checked, *signature, () if op.is_elementwise else tuple(shapes))


def _usual(op: Op, formats: Formats, asked: Format | None) -> tuple[Formats, Format]:
    if op.is_variadic and len(set(formats)) > 1:
        raise BadInput(f"The inputs of {op.name} must have one format; pass dtype=.")
    common = common_format(formats)
    if isinstance(out_format := asked or common, IntegerFormat):
        if not op.takes_integers:
            raise Unsupported(
                f"{op.name} has no meaning for {out_format}; pass a float format as dtype=."
            )
        if isinstance(common, FloatFormat):
            raise Unsupported(f"{op.name} of {common} cannot give {out_format}; only cast does.")
    return formats, out_format


def bind(
    name: str,
    inputs: Sequence[Values],
    dtype: FormatsLike | None = None,
    out_dtype: FormatLike | None = None,
    attrs: Attrs | None = None,
) -> tuple[Call, list[Array]]:
    """The call that a user's arguments describe, and its inputs as stored."""
    op, arrays = find_op(name, len(inputs)), list(map(as_array, inputs))
    formats = list(_own_formats(op, inputs, arrays) if dtype is None else _formats_of(op, dtype))
    # A user's definition may hand any of its inputs on as a mask.
    is_open = op.scope is not None and not (op.is_elementwise or op.is_variadic)
    is_open &= not all(each.dtype == bool for each in arrays)
    for n, array in enumerate(arrays):
        if array.dtype in (bool, "uint8") if n == op.mask else is_open and array.dtype == bool:
            formats[n] = find_format("bool")
    call = make_call(op, formats, out_dtype, attrs, [each.shape for each in arrays])
    return call, [store(*pair) for pair in zip(arrays, call.formats, strict=True)]


def merge_attrs(attrs: Attrs | str | None, keywords: Attrs) -> dict[str, Any]:
    """Attributes given as `attrs=` and as keywords. A table's JSON label will do for `attrs`."""
    try:
        given = dict(json.loads(attrs) if isinstance(attrs, str) else attrs or {})
    except (TypeError, ValueError):
        raise BadInput(f"attrs must be a dict of attributes, not {attrs!r}.") from None
    if repeated := given.keys() & keywords.keys():
        raise BadInput(f"The attribute {min(repeated)} is given twice.")
    return given | dict(keywords)


def _formats_of(op: Op, dtype: FormatsLike) -> Formats:
    names: Any = dtype.split(",") if isinstance(dtype, str) else dtype
    formats = tuple(map(find_format, names if isinstance(names, tuple | list) else [names]))
    if len(formats) not in (1, op.arity):
        raise BadInput(f"{op.name} has {op.arity} input(s), but dtype names {len(formats)}.")
    return formats * (op.arity // len(formats))


def _own_formats(op: Op, inputs: Sequence[Values], arrays: Sequence[Array]) -> Formats:
    """Arrays keep their format. Python numbers follow the arrays beside them, as in NumPy."""
    is_typed = [
        hasattr(given, "dtype") and array.dtype.kind not in "OUb"
        for given, array in zip(inputs, arrays, strict=True)
    ]
    pairs = list(zip(arrays, is_typed, strict=True))
    typed = [find_format(array.dtype) for array, has_dtype in pairs if has_dtype]
    are_integers = op.takes_integers and all(
        array.dtype.kind in "iub" for array, has_dtype in pairs if not has_dtype
    )
    plain = common_format(typed) if typed else FORMATS["int64"]
    if not typed and all(array.dtype == bool for array in arrays):
        plain = find_format("bool")
    if isinstance(plain, IntegerFormat) and not are_integers:
        plain = FLOAT64
    return tuple(find_format(array.dtype) if has_dtype else plain for array, has_dtype in pairs)
