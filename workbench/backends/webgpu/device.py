"""Finding a WebGPU adapter, and running compute shaders on it."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import numpy as np

from workbench.exceptions import BadInput, DeviceError
from workbench.formats import Array

WORKGROUP_SIZE = 256
MOST_WORKGROUPS = 65_535
_FEATURES = {
    "shader-f16": ("float16",),
    "shader-f64": ("float64",),
    "shader-int64": ("int64", "uint64"),
}
HOW_TO_GET_AN_ADAPTER = (
    "Install your GPU's Vulkan, Metal or Direct3D 12 driver, or a software adapter: "
    "`apt install mesa-vulkan-drivers` on Debian and Ubuntu, or conda-forge's mesa-lavapipe and "
    "libvulkan-loader. The numpy backend works without one."
)

Slot = tuple[int, int]  # a group, and a binding in it


@dataclass(frozen=True)
class Job:
    """One dispatch, as plain data, so that any WebGPU runtime could run it."""

    source: str
    entry_point: str
    buffers: Mapping[Slot, Array]  # what is uploaded; the result's slot may be among them
    result: Slot
    dtype: np.dtype[Any]  # of the result
    count: int
    workgroups: tuple[int, ...]
    constants: tuple[tuple[str, float], ...] = ()  # values for `override` declarations


class ShaderError(DeviceError):
    """The runtime rejected a shader, or the way in which it was bound."""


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
        self._buffers: dict[Slot, Any] = {}
        self._pipeline = lru_cache(maxsize=256)(self._compile)
        self._lock = threading.Lock()

    @property
    def most_elements(self) -> int:
        """How many elements of any format one dispatch can take. A multiple of 4."""
        return min(MOST_WORKGROUPS * WORKGROUP_SIZE, self.largest_binding // 32 * 4)

    def dispatch(
        self, source: str, arrays: Sequence[Array], dtype: np.dtype[Any], count: int
    ) -> Array:
        """Run `main` once per element of the result. That is binding 0, and the arrays follow."""
        buffers = {(0, binding): array for binding, array in enumerate(arrays, start=1)}
        workgroups = (-(-count // WORKGROUP_SIZE),)
        return self.run(Job(source, "main", buffers, (0, 0), dtype, count, workgroups))

    def run(self, job: Job) -> Array:
        import wgpu

        with self._lock:
            try:
                return self._run(job)
            except wgpu.GPUError as error:
                self._device = None  # it may be lost, so the next call starts afresh
                kind = ShaderError if isinstance(error, wgpu.GPUValidationError) else DeviceError
                raise kind(f"{self.name} failed: {error}") from error

    def _run(self, job: Job) -> Array:
        if self._device is None:
            self._device = self._handle.request_device_sync(required_features=self.features)
            self._buffers.clear()
            self._pipeline.cache_clear()
        device = self._device
        pipeline = self._pipeline(job.source, job.entry_point, job.constants)

        entries = {job.result: self._binding(job.result, job.count * job.dtype.itemsize)}
        for slot, array in job.buffers.items():
            entries[slot] = self._binding(slot, array.nbytes)
            data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
            padded = np.pad(data, (0, -len(data) % 4)) if len(data) % 4 else data
            device.queue.write_buffer(self._buffers[slot], 0, padded)

        encoder = device.create_command_encoder()
        stage = encoder.begin_compute_pass()
        stage.set_pipeline(pipeline)
        for group in {group for group, _ in entries}:
            members = [entry for slot, entry in entries.items() if slot[0] == group]
            layout = pipeline.get_bind_group_layout(group)
            stage.set_bind_group(group, device.create_bind_group(layout=layout, entries=members))
        stage.dispatch_workgroups(*job.workgroups)
        stage.end()
        device.queue.submit([encoder.finish()])
        size = entries[job.result]["resource"]["size"]
        data = device.queue.read_buffer(self._buffers[job.result], 0, size)
        return np.frombuffer(data, job.dtype, job.count)

    def _compile(
        self, source: str, entry_point: str, constants: tuple[tuple[str, float], ...]
    ) -> Any:
        module = self._device.create_shader_module(code=source)
        stage = {"module": module, "entry_point": entry_point, "constants": dict(constants)}
        return self._device.create_compute_pipeline(layout="auto", compute=stage)

    def _binding(self, slot: Slot, size: int) -> dict[str, Any]:
        size += -size % 4
        if slot not in self._buffers or self._buffers[slot].size < size:
            usage = "STORAGE|UNIFORM|COPY_SRC|COPY_DST"
            self._buffers[slot] = self._device.create_buffer(size=size, usage=usage)
        return {
            "binding": slot[1],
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
        raise DeviceError(f"There is no WebGPU adapter. {HOW_TO_GET_AN_ADAPTER}")
    for adapter in adapters():
        # Mesa's Vulkan driver goes by "lavapipe" everywhere but in its own name.
        nickname = " lavapipe" if "llvmpipe" in adapter.name and "Vulkan" in adapter.name else ""
        if part_of_name.lower() in adapter.name.lower() + nickname:
            return adapter
    names = "; ".join(adapter.name for adapter in adapters())
    raise BadInput(f"No WebGPU adapter has {part_of_name!r} in its name. There are: {names}.")
