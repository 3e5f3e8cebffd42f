"""The name of this machine's processor."""

import platform
import re
from functools import cache
from pathlib import Path


@cache
def processor_name() -> str:
    # On Linux, platform.processor() gives only the architecture.
    info = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)$", info.read_text() if info.exists() else "", re.M)
    return model[1].strip() if model else platform.processor() or platform.machine()
