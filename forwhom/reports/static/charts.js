// Draws each chart once it has a width, and again when that changes. Its specification is the element after it.

function config(width) {
  const text = { labelColor: "var(--text)", titleColor: "var(--muted)", labelFontSize: 11.5, titleFontSize: 12 };
  return {
    font: "system-ui, sans-serif",
    background: "transparent",
    view: { stroke: null },
    text: { color: "var(--text)", fontSize: 11.5 },
    axis: { ...text, titleFontWeight: "normal", gridColor: "var(--line)", domain: false, ticks: false, labelPadding: 6 },
    axisYDiscrete: { labelLimit: Math.min(width * 0.42, 190), labelLineHeight: 13 },
    axisTemporal: { labelOverlap: true, labelSeparation: 8 },
  };
}

const drawn = new Map();

async function draw(element, width) {
  const earlier = drawn.get(element);
  if (!width || earlier?.width === width) return;
  const spec = JSON.parse(element.nextElementSibling.textContent);
  const sized = { ...spec, width, autosize: { type: "fit-x", contains: "padding" }, config: config(width) };
  const view = (async () => {
    (await earlier?.view)?.finalize();
    // `ast` interprets expressions, which the page's policy would not let Vega compile.
    return vegaEmbed(element, sized, { mode: "vega-lite", renderer: "svg", actions: false, ast: true });
  })();
  drawn.set(element, { width, view });
  await view;
}

const observer = new ResizeObserver((changes) => {
  for (const { target, contentRect } of changes) draw(target, Math.floor(contentRect.width));
});
for (const element of document.querySelectorAll(".chart")) {
  // Room is kept for it, so that a link's target stays put while the charts above it are drawn.
  element.style.minHeight = `${JSON.parse(element.nextElementSibling.textContent).height}px`;
  observer.observe(element);
}

// The chart of one group takes its points from the line that is picked.
const picker = document.querySelector("#group-trend select");
function drawPicked() {
  const { runs, lines } = JSON.parse(document.getElementById("group-lines").textContent);
  const [element, line] = [document.querySelector("#group-trend .chart"), lines[picker.selectedIndex]];
  const spec = JSON.parse(element.nextElementSibling.textContent);
  spec.data.values = line.points.map(([run, value, regressed, figure]) => ({ ...runs[run], value, regressed, figure }));
  for (const { encoding } of spec.layer) if (encoding.y) encoding.y.axis.format = line.format;
  element.nextElementSibling.textContent = JSON.stringify(spec);
  drawn.set(element, { view: drawn.get(element)?.view });
  draw(element, element.clientWidth);
}
picker?.addEventListener("change", drawPicked);
