// Draws the pictures that Python sends, and reports the mouse. Its text is never taken for HTML,
// but for the details, which a template has escaped.

const CONFIG = {
  displaylogo: false,
  doubleClick: false,
  showTips: false,
  showAxisDragHandles: false,
  modeBarButtons: [["toImage"]],
};

function render({ model, el }) {
  el.classList.add("wb-canvas", "tex2jax_ignore", "mathjax_ignore");
  el.innerHTML = `
    <div class="wb-status"><b class="wb-caption"></b>
      <span>Drag to zoom · click a point · double-click to reset</span></div>
    <div class="wb-problem" role="alert"></div>
    <div class="wb-plot"></div>
    <div class="wb-details"></div>
    <details><summary>Python for this view <button>Copy</button></summary><pre></pre></details>`;
  const part = (selector) => el.querySelector(selector);
  const plot = part(".wb-plot");
  let number, width, isDragging = false, isListening = false;
  const send = (kind, more) => model.send({ kind, number, ...more });

  async function draw() {
    const picture = model.get("picture");
    // Drawing would end a drag, so it waits for the mouse.
    if (isDragging || !picture.figure || picture.number === number || !plot.clientWidth) return;
    number = picture.number;
    const { data, layout } = JSON.parse(picture.figure);
    const isMap = data.some((trace) => trace.type === "heatmap");
    for (const name in layout) if (name.startsWith("yaxis")) layout[name].fixedrange = !isMap;
    layout.hovermode = "closest";
    plot.style.height = `${layout.height}px`;
    await plotly.react(plot, data, layout, CONFIG);
    if (!isListening) listen();
    part(".wb-caption").textContent = picture.caption;
    part("pre").textContent = picture.code;
  }

  function listen() {
    isListening = true;
    plot.on("plotly_relayout", (change) => {
      const ends = (letter) => {
        const key = Object.keys(change).find((x) => x[0] === letter && x.endsWith(".range[0]"));
        return key ? [change[key], change[key.replace("[0]", "[1]")]] : null;
      };
      if (ends("x") || ends("y")) send("zoom", { box: [ends("x"), ends("y")] });
    });
    plot.on("plotly_click", ({ points: [point] }) => {
      const panel = Number(point.data.xaxis.slice(1) || 1) - 1;
      // A bar is a mark's target on a heat map.
      const { type, base, y } = point.fullData, n = point.pointNumber;
      const place = [point.x, type === "bar" ? base[n] + y[n] / 2 : point.y];
      send("pick", { panel, place, name: point.data.name ?? null });
    });
  }

  function showProblem() {
    part(".wb-problem").textContent = model.get("problem");
    el.classList.toggle("wb-failed", Boolean(model.get("problem")));
  }
  const showDetails = () => (part(".wb-details").innerHTML = model.get("details"));

  part("button").onclick = async (event) => {
    event.preventDefault();
    part("details").open = true;
    getSelection().selectAllChildren(part("pre")); // for pages that may not use the clipboard
    await navigator.clipboard?.writeText(part("pre").textContent);
  };
  const release = () => isDragging && setTimeout(() => ((isDragging = false), draw()));
  function press({ detail, target }) {
    isDragging = true;
    // Plotly's own double click ignores the place, so it takes a quick zoom and click for one.
    if (detail === 2 && target.classList.contains("nsewdrag")) send("reset");
  }
  plot.addEventListener("mousedown", press, true);
  window.addEventListener("mouseup", release, true);
  const sizes = new ResizeObserver(() => {
    if (plot.clientWidth === width) return; // a change of height needs no new layout
    width = plot.clientWidth;
    if (width && isListening) plotly.Plots.resize(plot).then(draw);
    else draw();
  });
  sizes.observe(el);
  model.on("change:picture", draw);
  model.on("change:problem", showProblem);
  model.on("change:details", showDetails);
  showProblem();
  showDetails();

  return () => {
    window.removeEventListener("mouseup", release, true);
    sizes.disconnect();
    plotly.purge(plot);
  };
}

export default { render };
