"""Finding a WebGPU adapter, and running compute shaders on it."""

import os
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np

from workbench.exceptions import BadInput, DeviceError
from workbench.formats import Array

WORKGROUP_SIZE = 256
_MOST_WORKGROUPS = 65_535
_FEATURES = {
    "shader-f16": ("float16",),
    "shader-f64": ("float64",),
    "shader-int64": ("int64", "uint64"),
}
_HOW_TO_GET_AN_ADAPTER = (
    "Install your GPU's Vulkan, Metal or Direct3D 12 driver, or a software adapter: "
    "`apt install mesa-vulkan-drivers` on Debian and Ubuntu, or conda-forge's mesa-lavapipe and "
    "libvulkan-loader. The numpy backend works without one."
)


class Adapter:
    """One GPU or software adapter. Its device is made when first used, and then kept."""

    def __init__(self, handle: Any) -> None:
        info = handle.info
        self.name = f"{info['device']} ({info['backend_type']}, {info['description']})"
        self.is_software = info["adapter_type"] == "CPU"
        self.features = sorted(_FEATURES.keys() & handle.features)
        self.missing_formats = {
            name for feature in _FEATURES.keys() - self.features for name in _FEATURES[feature]
        }
        limits = handle.limits
        self.largest_binding = min(
            limits["max-storage-buffer-binding-size"], limits["max-buffer-size"]
        )
        self._handle = handle
        self._device: Any = None
        self._buffers: dict[int, Any] = {}
        self._pipeline = lru_cache(maxsize=256)(self._compile)
        self._lock = threading.Lock()

    @property
    def most_elements(self) -> int:
        """How many elements of any format one dispatch can take. A multiple of 4."""
        return min(_MOST_WORKGROUPS * WORKGROUP_SIZE, self.largest_binding // 32 * 4)

    def dispatch(
        self, source: str, arrays: Sequence[Array], dtype: np.dtype[Any], count: int
    ) -> Array:
        """Run `main` once per element of the result. That is binding 0, and the arrays follow."""
        import wgpu

        with self._lock:
            try:
                return self._dispatch(source, arrays, dtype, count)
            except wgpu.GPUError as error:
                self._device = None  # it may be lost, so the next call starts afresh
                raise DeviceError(f"{self.name} failed: {error}") from error

    def _dispatch(
        self, source: str, arrays: Sequence[Array], dtype: np.dtype[Any], count: int
    ) -> Array:
        if self._device is None:
            self._device = self._handle.request_device_sync(required_features=self.features)
            self._buffers.clear()
            self._pipeline.cache_clear()
        device, pipeline = self._device, self._pipeline(source)

        entries = [self._binding(0, count * dtype.itemsize)]
        for slot, array in enumerate(arrays, start=1):
            entries.append(self._binding(slot, array.nbytes))
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            padded = np.pad(data, (0, -len(data) % 4)) if len(data) % 4 else data
            device.queue.write_buffer(self._buffers[slot], 0, padded)

        encoder = device.create_command_encoder()
        stage = encoder.begin_compute_pass()
        stage.set_pipeline(pipeline)
        layout = pipeline.get_bind_group_layout(0)
        stage.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
        stage.dispatch_workgroups(-(-count // WORKGROUP_SIZE))
        stage.end()
        device.queue.submit([encoder.finish()])
        data = device.queue.read_buffer(self._buffers[0], 0, entries[0]["resource"]["size"])
        return np.frombuffer(data, dtype, count)

    def _compile(self, source: str) -> Any:
        stage = {"module": self._device.create_shader_module(code=source), "entry_point": "main"}
        return self._device.create_compute_pipeline(layout="auto", compute=stage)

    def _binding(self, slot: int, size: int) -> dict[str, Any]:
        size += -size % 4
        if slot not in self._buffers or self._buffers[slot].size < size:
            usage = "STORAGE|COPY_SRC|COPY_DST"
            self._buffers[slot] = self._device.create_buffer(size=size, usage=usage)
        return {
            "binding": slot,
            "resource": {"buffer": self._buffers[slot], "offset": 0, "size": size},
        }


@cache
def adapters() -> tuple[Adapter, ...]:
    """Every adapter, the default first: discrete before integrated before software, OpenGL last."""
    if "XDG_RUNTIME_DIR" not in os.environ:  # Mesa's device chooser would complain about that
        os.environ.setdefault("NODEVICE_SELECT", "1")
    import wgpu

    def preference(handle: Any) -> tuple[bool, ...]:
        kind, api = handle.info["adapter_type"], handle.info["backend_type"]
        return kind == "CPU", api == "OpenGL", kind != "DiscreteGPU"

    return tuple(map(Adapter, sorted(wgpu.gpu.enumerate_adapters_sync(), key=preference)))


def find_adapter(part_of_name: str = "") -> Adapter:
    if not adapters():
        raise DeviceError(f"There is no WebGPU adapter. {_HOW_TO_GET_AN_ADAPTER}")
    for adapter in adapters():
        # Mesa's Vulkan driver goes by "lavapipe" everywhere but in its own name.
        nickname = " lavapipe" if "llvmpipe" in adapter.name and "Vulkan" in adapter.name else ""
        if part_of_name.lower() in adapter.name.lower() + nickname:
            return adapter
    names = "; ".join(adapter.name for adapter in adapters())
    raise BadInput(f"No WebGPU adapter has {part_of_name!r} in its name. There are: {names}.")
