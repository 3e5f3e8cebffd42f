"""Numba's cache on a read-only install: kept in a private folder, or else not at all.

Numba raises at import if it can write nowhere, and it runs whatever it finds in its cache. It has
no setting for either, so importing this module wraps what `cache=True` calls. Functions from
outside the workbench are left as they are.
"""

import os
import stat
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.np.ufunc.ufuncbuilder import UFuncDispatcher


def is_private(folder: Path) -> bool:
    """Whether only this user and root can change the folder, or put another in its place."""
    if sys.platform == "win32":  # Numba's folder is in the user's profile, and has no mode bits
        return True
    import grp
    import pwd

    own_group = None  # many systems give each user a group of the same name, and let it write
    with suppress(KeyError):
        own_group = grp.getgrnam(pwd.getpwuid(os.geteuid()).pw_name).gr_gid

    def is_safe(path: Path, is_above: bool) -> bool:
        found = path.stat()
        others = stat.S_IWOTH | (0 if found.st_gid == own_group else stat.S_IWGRP)
        # In a sticky folder, such as /tmp, others can add entries but not replace ours.
        is_open = found.st_mode & others and not (is_above and found.st_mode & stat.S_ISVTX)
        return not is_open and {found.st_uid, path.lstat().st_uid} <= {0, os.geteuid()}

    above = {*folder.absolute().parents, *folder.resolve().parents}
    return is_safe(folder, False) and all(is_safe(each, True) for each in above)


def _has_private_cache(function: Callable[..., Any]) -> bool:
    try:
        return is_private(Path(FunctionCache(function).cache_path))
    except RuntimeError:  # no folder can be written
        return False


def _guarded(enable_caching: Callable[[Any], None]) -> Callable[[Any], None]:
    def enable(dispatcher: Any) -> None:
        function = dispatcher.py_func
        if not str(function.__module__).startswith("workbench.") or _has_private_cache(function):
            enable_caching(dispatcher)

    return enable


for _kind in Dispatcher, UFuncDispatcher:
    _kind.enable_caching = _guarded(_kind.enable_caching)  # type: ignore[method-assign]
