import os
from pathlib import Path

import pytest
from hypothesis import settings

from workbench.backends.webgpu import adapters

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party vectors and samples beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "vectors").is_dir():
        pytest.skip("there is no ../shared")
    return folder


@pytest.fixture(scope="session")
def adapter():
    """The default WebGPU adapter. Where WORKBENCH_NEEDS_ADAPTER is set, having none fails."""
    if not adapters():
        give_up = pytest.fail if os.environ.get("WORKBENCH_NEEDS_ADAPTER") else pytest.skip
        give_up("there is no WebGPU adapter")
    return adapters()[0]


@pytest.fixture(params=["numpy", "webgpu"])
def backend(request):
    """Each backend that runs formulas."""
    if request.param == "webgpu":
        request.getfixturevalue("adapter")
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "adapter" in getattr(item, "fixturenames", ()) or parameters.get("backend") == "webgpu":
            item.add_marker("adapter")
