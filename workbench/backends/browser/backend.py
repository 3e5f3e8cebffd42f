"""The `browser` backend: the shaders of `webgpu`, run by Chromium's Dawn."""

import threading
from functools import cache
from types import SimpleNamespace

import numpy as np

from workbench.backends.browser.chromium import Chromium
from workbench.backends.webgpu.device import Adapter, Job, ShaderError
from workbench.backends.webgpu.elsewhere import OnAdapter
from workbench.exceptions import DeviceError
from workbench.formats import Array

_starting = threading.Lock()


class BrowserAdapter(Adapter):
    def __init__(self) -> None:
        self.chromium = Chromium()
        found, _ = self.chromium.call("describe")
        if found is None:
            self.chromium.close()
            raise DeviceError(f"Chromium {self.chromium.version} offers no WebGPU adapter.")
        found["info"]["backend_type"] = f"Chromium {self.chromium.version}"
        super().__init__(SimpleNamespace(**found | {"features": set(found["features"])}))

    def run(self, job: Job) -> Array:
        self.refuse_a_fork()
        parts = [np.ascontiguousarray(each).tobytes() for each in job.buffers.values()]
        parts = [each + bytes(-len(each) % 4) for each in parts]
        size = job.count * job.dtype.itemsize
        request = {
            "source": job.source,
            "entryPoint": job.entry_point,
            "constants": dict(job.constants),
            "workgroups": list(job.workgroups),
            "uploads": [[*slot, len(part)] for slot, part in zip(job.buffers, parts, strict=True)],
            "result": [*job.result, size + -size % 4],
        }
        failure, data = self.chromium.call("run", request, b"".join(parts))
        if failure:
            kind = ShaderError if failure["isValidation"] else DeviceError
            raise kind(f"{self.name} failed: {failure['message']}")
        return np.frombuffer(data, job.dtype, job.count)


class Browser(OnAdapter):
    def __init__(self) -> None:
        with _starting:
            super().__init__(_adapter())


@cache
def _adapter() -> BrowserAdapter:
    """One browser serves the whole process."""
    return BrowserAdapter()
