"""Remake explorer.png, from JupyterLab in Chromium. It needs a WebGPU adapter."""

import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).parent
sys.path.append(str(DOCS.parent / "tests"))
import browsing  # noqa: E402

SOURCE = """import workbench as wb
wb.explore("tan", backend=["numpy", "webgpu"], over=(0.001, 1e12), contract="wgsl").wait()"""
# The page's coordinates of the second panel's median point among its hundred worst.
A_BAD_POINT = """plot => {
    const trace = plot._fullData.find((each) => each.name == "error" && each.xaxis == "x2");
    const n = [...trace.y.keys()].sort((a, b) => trace.y[b] - trace.y[a])[50];
    const { xaxis2: x, yaxis3: y } = plot._fullLayout, { left, top } = plot.getBoundingClientRect();
    return [left + x._offset + x.d2p(trace.x[n]), top + y._offset + y.d2p(trace.y[n])];
}"""

with tempfile.TemporaryDirectory() as name:
    browsing.write_notebook(Path(name, "picture.ipynb"), SOURCE)
    screen = {"viewport": {"width": 1500, "height": 1200}, "device_scale_factor": 1.5}
    with browsing.jupyterlab(Path(name)) as address, browsing.chromium_page(**screen) as page:
        browsing.run_all_cells(page, address("picture.ipynb"))
        page.get_by_text("Sampled:").wait_for()
        page.mouse.move(*(place := page.locator(".wb-plot").evaluate(A_BAD_POINT)))
        page.locator(".hovertext").wait_for()
        page.mouse.click(*place)
        page.locator(".wb-bits").first.wait_for()
        page.mouse.move(0, 0)
        page.wait_for_timeout(1000)  # for the hover label and the toolbar to fade
        page.locator(".widget-vbox").screenshot(path=DOCS / "explorer.png")
