"use strict";

// The buttons are named one by one, so that none that uploads a chart can appear.
const CONFIG = {
  displaylogo: false,
  typesetMath: false,
  showTips: false,
  modeBarButtons: [["zoom2d", "pan2d", "resetScale2d", "toImage"]],
};

function waiting() {
  return [...document.querySelectorAll(".chart:not(.js-plotly-plot)")].filter(
    (chart) => !chart.closest("details:not([open])"),
  );
}

function draw(chart) {
  const { data, layout } = JSON.parse(chart.nextElementSibling.textContent);
  return Plotly.newPlot(chart, data, layout, CONFIG);
}

// One at a time, so that the page can be read meanwhile.
async function drawWaiting() {
  document.body.setAttribute("aria-busy", "true");
  for (let chart; (chart = waiting()[0]); ) {
    await draw(chart);
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.setAttribute("aria-busy", "false");
}

document.addEventListener("toggle", drawWaiting, true);
window.addEventListener("beforeprint", () => waiting().forEach(draw));
document.addEventListener("click", ({ target }) => {
  if (target.dataset?.from) {
    const timeline = document.getElementById("timeline");
    Plotly.relayout(timeline, { "xaxis.range": [Number(target.dataset.from), Number(target.dataset.to)] });
    timeline.scrollIntoView({ block: "center" });
  }
});
drawWaiting();
