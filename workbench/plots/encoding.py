"""Figures as JSON for plotly.js, without Plotly's own slow validation."""

import base64
import json
from collections.abc import Mapping
from typing import Any

import numpy as np


def to_json(spec: Mapping[str, Any]) -> str:
    return json.dumps(spec, default=_plain, allow_nan=False, separators=(",", ":"))


def _plain(values: Any) -> Any:
    """Arrays of floats go as bytes, which keeps their NaNs and infinities."""
    if not isinstance(values, np.ndarray) or values.dtype.kind != "f" or not values.size:
        return values.tolist()
    return {
        "dtype": f"f{values.itemsize}",
        "bdata": base64.b64encode(values.tobytes()).decode(),
        "shape": ",".join(map(str, values.shape)),
    }
