"""The name of this machine's processor."""

import platform
import re
from functools import cache
from pathlib import Path

from llvmlite.binding import get_host_cpu_name

_CPU_INFO = Path("/proc/cpuinfo")


@cache
def processor_name() -> str:
    info = _CPU_INFO.read_text(encoding="utf-8") if _CPU_INFO.exists() else ""
    if model := re.search(r"^model name\s*: (.+)$", info, re.M):
        return model[1].strip()
    # On macOS and on Arm Linux, Python knows only the architecture. LLVM knows the core.
    return f"{platform.processor() or platform.machine()} {get_host_cpu_name()}"
