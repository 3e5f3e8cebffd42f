"""Digests of code, which tell whether a checkpoint's findings came from the same."""

import hashlib
from typing import Any

from workbench.ops.user_code import PACKAGE, reachable

# Taken at import, since the files may be edited while the old code still runs.
OWN_CODE = hashlib.sha256(
    b"".join(x.read_bytes() for x in sorted(PACKAGE.rglob("*")) if x.suffix in (".py", ".wgsl"))
).hexdigest()


def code_digest(thing: Any) -> str:
    """Of the user's Python code and data that `thing` leads to, short of installed libraries."""
    digest = hashlib.sha256()
    for each in reachable(thing):
        digest.update(f"{each.__name__ if isinstance(each, type) else ascii(each)} ".encode())
    return digest.hexdigest()
