"""An op together with its attributes and formats: everything but the input values."""

import difflib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.exceptions import BadInput, Unsupported, unknown_name
from workbench.formats import (
    FLOAT64,
    FORMATS,
    Array,
    FloatFormat,
    Format,
    IntegerFormat,
    as_array,
    common_format,
    find_format,
    store,
)
from workbench.ops.catalogue import find_op
from workbench.ops.record import Call, Op

INPUT_NAMES = ("x", "y", "z")


def make_call(
    op: Op, dtype: Any, out_dtype: Any = None, attrs: Mapping[str, Any] | None = None
) -> Call:
    """Check a request. `dtype` is one format or one per input."""
    formats = _formats_of(op, dtype)
    if op.mixed:
        checked = read_attrs(op, attrs or {}, formats[0])
        asked = None if out_dtype is None else find_format(out_dtype)
        return Call(op, checked, *op.mixed.formats(formats, asked, checked))
    if op.converts and out_dtype is None:
        raise BadInput(f"{op.name} needs out_dtype=, the format to convert to.")
    if op.is_variadic and len(set(formats)) > 1:
        raise BadInput(f"The inputs of {op.name} must have one format; pass dtype=.")
    common = common_format(formats)
    out_format = common if out_dtype is None else find_format(out_dtype)
    if isinstance(out_format, IntegerFormat) and not op.converts:
        if op.integer is None:
            raise Unsupported(
                f"{op.name} has no meaning for {out_format}; pass a float format as dtype=."
            )
        if isinstance(common, FloatFormat):
            raise Unsupported(f"{op.name} of {common} cannot give {out_format}; only cast does.")
    return Call(op, read_attrs(op, attrs or {}, common), formats, out_format)


def bind(
    name: str,
    inputs: Sequence[Any],
    dtype: Any = None,
    out_dtype: Any = None,
    attrs: Mapping[str, Any] | None = None,
) -> tuple[Call, list[Array]]:
    """The call that a user's arguments describe, and its inputs as stored."""
    op = find_op(name, len(inputs))
    call = make_call(op, _own_formats(op, inputs) if dtype is None else dtype, out_dtype, attrs)
    return call, [store(*pair) for pair in zip(inputs, call.formats, strict=True)]


def merge_attrs(attrs: Mapping[str, Any] | None, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Attributes given as `attrs=` and as keywords. A table's JSON label will do for `attrs`."""
    try:
        given = dict(json.loads(attrs) if isinstance(attrs, str) else attrs or {})
    except (TypeError, ValueError):
        raise BadInput(f"attrs must be a dict of attributes, not {attrs!r}.") from None
    if repeated := given.keys() & keywords.keys():
        raise BadInput(f"The attribute {min(repeated)} is given twice.")
    return given | dict(keywords)


# Whatever keyword a function does not know arrives as an attribute.
_KEYWORDS = ("dtype", "out_dtype", "backend", "kernel", "compute", "contract", "samples", "workers")


def read_attrs(op: Op, given: Mapping[str, Any], source: Format) -> dict[str, Any]:
    """Every attribute of `op`, checked, with defaults for those not given."""
    declared = op.all_attributes
    names = {each: name for name in declared for each in (name, *declared[name].aliases)}
    values = {}
    for spelling, value in given.items():
        if spelling not in names:
            near = difflib.get_close_matches(str(spelling), _KEYWORDS, 1, cutoff=0.8)
            if near and near != [spelling]:
                raise BadInput(f"Unknown keyword {spelling!r}; did you mean {near[0]}?")
            raise unknown_name(f"{op.name} attribute", spelling, names)
        if names[spelling] in values:
            raise BadInput(f"The attribute {names[spelling]} is given twice.")
        values[names[spelling]] = value
    attrs = {}
    for name, attribute in declared.items():
        value = values.get(name)
        try:
            attrs[name] = attribute.read(attribute.default if value is None else value, source)
        except BadInput as error:
            raise BadInput(f"Bad attribute {name} of {op.name}: {error}") from None
    return attrs


def _formats_of(op: Op, dtype: Any) -> tuple[Format, ...]:
    names = dtype.split(",") if isinstance(dtype, str) else dtype
    formats = tuple(map(find_format, names if isinstance(names, tuple | list) else [names]))
    if len(formats) not in (1, op.arity):
        raise BadInput(f"{op.name} has {op.arity} input(s), but dtype names {len(formats)}.")
    return formats * (op.arity // len(formats))


def _own_formats(op: Op, inputs: Sequence[Any]) -> tuple[Format, ...]:
    """Arrays keep their format. Python numbers follow the arrays beside them, as in NumPy."""
    arrays = [as_array(each) for each in inputs]
    is_typed = [
        hasattr(given, "dtype") and array.dtype.kind not in "OUb"
        for given, array in zip(inputs, arrays, strict=True)
    ]
    pairs = list(zip(arrays, is_typed, strict=True))
    typed = [find_format(array.dtype) for array, has_dtype in pairs if has_dtype]
    are_integers = (op.integer or op.mixed) is not None and all(
        array.dtype.kind in "iub" for array, has_dtype in pairs if not has_dtype
    )
    plain = common_format(typed) if typed else FORMATS["int64"]
    if not typed and all(array.dtype == bool for array in arrays):
        plain = find_format("bool")
    if isinstance(plain, IntegerFormat) and not are_integers:
        plain = FLOAT64
    return tuple(find_format(array.dtype) if has_dtype else plain for array, has_dtype in pairs)
