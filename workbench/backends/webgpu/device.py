"""Finding a WebGPU adapter, and running compute shaders on it."""

import ctypes
import os
import re
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from workbench.backends.webgpu import counting
from workbench.exceptions import BadInput, DeviceError
from workbench.formats import Array
from workbench.kernels.wgsl import WORKGROUP_SIZE

MOST_WORKGROUPS = 65_535
_FEATURES = {
    "shader-f16": ("float16",),
    "shader-f64": ("float64",),
    "shader-int64": ("int64", "uint64"),
}
# OpenGL does not tell an adapter's type, and wgpu knows only some of these names.
_SOFTWARE = re.compile("llvmpipe|softpipe|swrast|swiftshader|software|basic render", re.I)
HOW_TO_GET_AN_ADAPTER = (
    "Install your GPU's Vulkan, Metal or Direct3D 12 driver, or a software adapter: "
    "`apt install mesa-vulkan-drivers` on Debian and Ubuntu, or conda-forge's mesa-lavapipe and "
    "libvulkan-loader. The numpy backend works without one."
)

Slot = tuple[int, int]  # a group, and a binding in it
_LANDING = (-1,)  # the key of the buffer that results are read back through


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
        self.is_software = _is_software(info)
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
        self._buffers: dict[tuple[int, ...], Any] = {}
        self._pipeline = lru_cache(maxsize=256)(self._compile)
        self._lock = threading.Lock()
        self._process = os.getpid()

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

        self.refuse_a_fork()
        with self._lock:
            self._open()
            try:
                return self._run(job)
            except (wgpu.GPUError, RuntimeError) as error:  # the latter if a read-back fails
                is_lost = self._is_lost()
                self._device = None  # the next call starts afresh
                if is_lost:
                    raise DeviceError(f"The device of {self.name} was lost.") from error
                kind = ShaderError if isinstance(error, wgpu.GPUValidationError) else DeviceError
                raise kind(f"{self.name} failed: {error}") from error

    def open(self) -> None:
        """Make the device now. An adapter may be listed, and yet be unable to make one."""
        self.refuse_a_fork()
        with self._lock:
            self._open()

    def refuse_a_fork(self) -> None:
        """A forked child has none of the driver's threads, and would wait for them for ever."""
        if os.getpid() != self._process:
            raise DeviceError(
                "WebGPU cannot run in a process that was forked after its parent used it. "
                'Use threads, or start processes with multiprocessing.get_context("spawn").'
            )

    def _open(self) -> None:
        import wgpu

        if self._device is not None:
            return
        try:
            self._device = self._handle.request_device_sync(required_features=self.features)
        except (wgpu.GPUError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise DeviceError(
                f"{self.name} cannot create a device: {reason}. {HOW_TO_GET_AN_ADAPTER}"
            ) from error
        self._buffers.clear()
        self._pipeline.cache_clear()

    def _is_lost(self) -> bool:
        """wgpu calls everything invalid on a lost device, even this."""
        import wgpu

        try:
            self._device.create_buffer(size=4, usage="STORAGE")
        except wgpu.GPUValidationError:
            return True
        except wgpu.GPUError:  # out of memory
            pass
        return False

    def _run(self, job: Job) -> Array:
        encoder = self._device.create_command_encoder()
        entries = {job.result: self._binding(job.result, job.count * job.dtype.itemsize)}
        for slot, array in job.buffers.items():
            if (ramp := counting.first_and_step(array)) is None:
                entries[slot] = self._upload(slot, array)
                continue
            entries[slot] = self._binding(slot, array.nbytes)
            own = {(0, 0): entries[slot], (0, 1): self._upload((-1, *slot), ramp)}
            workgroups = (array.size // (counting.PER_INVOCATION * WORKGROUP_SIZE),)
            self._encode(encoder, self._pipeline(counting.SHADER, "main", ()), own, workgroups)
        pipeline = self._pipeline(job.source, job.entry_point, job.constants)
        self._encode(encoder, pipeline, entries, job.workgroups)

        size = entries[job.result]["size"]
        landing = self._binding(_LANDING, size, "MAP_READ|COPY_DST")["buffer"]
        encoder.copy_buffer_to_buffer(self._buffers[job.result], 0, landing, 0, size)
        self._device.queue.submit([encoder.finish()])
        landing.map_sync("READ", 0, size)
        try:
            return np.frombuffer(landing.read_mapped(copy=False), job.dtype, job.count).copy()
        finally:
            landing.unmap()

    def _encode(
        self, encoder: Any, pipeline: Any, bound: Mapping[Slot, Any], workgroups: Sequence[int]
    ) -> None:
        stage = encoder.begin_compute_pass()
        stage.set_pipeline(pipeline)
        for group in {group for group, _ in bound}:
            entries = [{"binding": b, "resource": x} for (g, b), x in bound.items() if g == group]
            layout = pipeline.get_bind_group_layout(group)
            stage.set_bind_group(
                group, self._device.create_bind_group(layout=layout, entries=entries)
            )
        stage.dispatch_workgroups(*workgroups)
        stage.end()

    def _upload(self, key: tuple[int, ...], array: Array) -> dict[str, Any]:
        binding = self._binding(key, array.nbytes)
        data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        padded = np.pad(data, (0, -len(data) % 4)) if len(data) % 4 else data
        self._device.queue.write_buffer(binding["buffer"], 0, padded)
        return binding

    def _compile(
        self, source: str, entry_point: str, constants: tuple[tuple[str, float], ...]
    ) -> Any:
        module = self._device.create_shader_module(code=source)
        stage = {"module": module, "entry_point": entry_point, "constants": dict(constants)}
        return self._device.create_compute_pipeline(layout="auto", compute=stage)

    def _binding(
        self, key: tuple[int, ...], size: int, usage: str = "STORAGE|UNIFORM|COPY_SRC|COPY_DST"
    ) -> dict[str, Any]:
        size += -size % 4
        if key not in self._buffers or self._buffers[key].size < size:
            self._buffers[key] = self._device.create_buffer(size=size, usage=usage)
        return {"buffer": self._buffers[key], "offset": 0, "size": size}


def _is_software(info: Mapping[str, Any]) -> bool:
    return info["adapter_type"] == "CPU" or bool(_SOFTWARE.search(info["device"]))


@cache
def adapters() -> tuple[Adapter, ...]:
    """Every adapter, the default first: discrete before integrated before software, OpenGL last."""
    if "XDG_RUNTIME_DIR" not in os.environ:  # Mesa's device chooser would complain about that
        os.environ.setdefault("NODEVICE_SELECT", "1")
    import wgpu

    def preference(handle: Any) -> tuple[bool, ...]:
        kind, api = handle.info["adapter_type"], handle.info["backend_type"]
        return _is_software(handle.info), api == "OpenGL", kind != "DiscreteGPU"

    found = tuple(map(Adapter, sorted(wgpu.gpu.enumerate_adapters_sync(), key=preference)))
    if hasattr(os, "register_at_fork"):
        # Freeing a device waits for the driver's threads too, so a child must never do that.
        leak = partial(ctypes.pythonapi.Py_IncRef, ctypes.py_object(found))
        os.register_at_fork(after_in_child=leak)
    return found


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
