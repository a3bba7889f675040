import {byId} from "./elements.js";

const PALETTE = ["#3b7dd8", "#e8833a", "#2fa37a", "#c4569c", "#8a6fd1", "#b3a11f"];
const MARKS = {red: "#d93025", green: "#1e9e4a", blue: "#3b7dd8", yellow: "#d9b400"};
const RECENT_RECORDS = 300;

// Plotly reads tags and entities in any text, and templates in hover text.
const plain = (text) => String(text).replace(/[&<>%$]/g, (character) => `&#${character.charCodeAt(0)};`);
const short = (text, most = 22) => plain(text.length > most ? `${text.slice(0, most - 1)}…` : text);
const colour = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();
const positions = (list) => list.map((_, position) => position);

function draw(id, traces, layout) {
  const axis = (own = {}) => ({gridcolor: colour("--line"), zeroline: false, automargin: true, fixedrange: true, ...own});
  const whole = {
    paper_bgcolor: "rgba(0,0,0,0)", plot_bgcolor: "rgba(0,0,0,0)", colorway: PALETTE,
    font: {color: colour("--ink"), family: "system-ui, sans-serif", size: 12},
    margin: {l: 8, r: 8, t: 8, b: 8}, legend: {orientation: "h", y: 1, yanchor: "bottom"},
    ...layout, xaxis: axis(layout.xaxis), yaxis: axis(layout.yaxis),
  };
  if (layout.yaxis2) whole.yaxis2 = axis(layout.yaxis2);
  const target = byId(id), signature = JSON.stringify([traces, whole, target.clientWidth]);
  if (target.signature !== signature) Plotly.react(target, traces, whole, {displayModeBar: false, responsive: true});
  target.signature = signature;
}

const probability = {range: [-0.04, 1.04], title: {text: "probability"}};

function beliefLines(beliefs, x) {
  const names = Object.keys(beliefs.at(-1) ?? {}).slice(0, 5).sort();
  return names.map((name) => ({x, y: beliefs.map((belief) => belief[name] ?? null), name: short(name), mode: "lines"}));
}

export function drawBelief(trail) {
  const x = trail.map((_, step) => step + 1), traces = beliefLines(trail.map((point) => point.belief), x);
  const outcomes = [...new Set(trail.map((point) => point.outcome).filter(Boolean))].sort().slice(0, 12);
  const marks = outcomes.map((outcome, number) => ({
    x, y: trail.map((point, step) => point.outcome === outcome ? traces[0]?.y[step] : null), name: short(outcome), mode: "markers",
    marker: {size: 9, symbol: number, color: Object.hasOwn(MARKS, outcome) ? MARKS[outcome] : PALETTE[(number + 2) % PALETTE.length]},
  }));
  draw("belief", [...traces, ...marks], {xaxis: {title: {text: "records of this sequence"}}, yaxis: probability, showlegend: true});
}

export function drawSteps(steps) {
  const text = steps.map((step) => plain(`${step.field} ${step.token}`));
  const traces = beliefLines(steps.map((step) => step.posterior), positions(steps));
  draw("steps-chart", traces.map((trace) => ({...trace, text, mode: steps.length > 60 ? "lines" : "lines+markers"})),
    {xaxis: {title: {text: "pieces of evidence, strongest first"}}, yaxis: probability, showlegend: true});
}

const START = {scored: 0, errors: 0, loss: 0, unanswered: 0};

export function drawQuality(history, driftAt) {
  const points = history.filter((point) => point.scored > 0), x = points.map((point) => point.records);
  const since = (now) => points.findLast((then) => now.scored - then.scored >= RECENT_RECORDS) ?? START;
  const mean = (key, isRecent) => points.map((now) => {
    const then = isRecent ? since(now) : START;
    const unanswered = key === "errors" ? now.unanswered - then.unanswered : 0;
    return (now[key] - then[key]) / (now.scored - then.scored - unanswered);
  });
  const line = (name, y, number, isRecent) => ({
    x, y, name: isRecent ? `recent ${name}` : name, yaxis: number ? "y2" : "y", mode: points.length < 3 ? "lines+markers" : "lines",
    line: {color: PALETTE[number], width: isRecent ? 1 : 2.5, dash: isRecent ? "dot" : "solid"},
  });
  const traces = [false, true].flatMap((isRecent) => [
    line("accuracy", mean("errors", isRecent).map((wrong) => 1 - wrong), 0, isRecent), line("log loss", mean("loss", isRecent), 1, isRecent),
  ]);
  const alarm = driftAt && points.find((point) => point.time >= driftAt);
  const shapes = alarm ? [{type: "line", x0: alarm.records, x1: alarm.records, y0: 0, y1: 1, yref: "paper",
    line: {color: colour("--alarm")}, label: {text: "drift"}}] : [];
  draw("quality", traces, {shapes, xaxis: {title: {text: "records"}}, yaxis: {tickformat: ".0%", title: {text: "accuracy"}},
    yaxis2: {overlaying: "y", side: "right", showgrid: false, rangemode: "tozero", tickmode: "auto", title: {text: "log loss"}}});
}

export function drawShares(shares) {
  const rows = Object.entries(shares).sort((one, other) => other[1].share - one[1].share);
  const error_x = {array: rows.map(([, own]) => own.high - own.share), arrayminus: rows.map(([, own]) => own.share - own.low), color: colour("--ink"), thickness: 1.2};
  const bars = {type: "bar", orientation: "h", y: positions(rows), x: rows.map(([, own]) => own.share), error_x,
    hovertext: rows.map(([name]) => plain(name)), hoverinfo: "text+x"};
  draw("shares", [bars], {height: Math.max(288, 50 + 20 * rows.length), xaxis: {tickformat: ".0%", side: "top"},
    yaxis: {tickvals: positions(rows), ticktext: rows.map(([name]) => short(name)), range: [rows.length - 0.4, -0.6], showgrid: false}});
}

export function drawCalibration(bins) {
  const ideal = {x: [0, 1], y: [0, 1], mode: "lines", line: {dash: "dot", color: colour("--faint"), width: 1}, hoverinfo: "skip"};
  const real = {x: bins.map((bin) => bin.confidence), y: bins.map((bin) => bin.right), mode: "lines+markers",
    text: bins.map((bin) => `${bin.records} records`), hoverinfo: "x+y+text", line: {color: PALETTE[0]}};
  draw("calibration", [ideal, real], {showlegend: false, xaxis: {title: {text: "probability of the prediction"}},
    yaxis: {...probability, title: {text: "how often it was right"}}});
}

export function drawConfusion(confusion, names) {
  const count = (truth, said) => Object.hasOwn(confusion[truth], said) ? confusion[truth][said] : 0;
  const totals = names.map((truth) => Object.values(confusion[truth]).reduce((sum, times) => sum + times, 0) || 1);
  const cells = {type: "heatmap", z: names.map((truth, row) => names.map((said) => count(truth, said) / totals[row])), zmin: 0, zmax: 1,
    colorscale: [[0, colour("--page")], [1, colour("--accent")]], showscale: false, xgap: 1, ygap: 1, hoverinfo: "text",
    text: names.map((truth) => names.map((said) => `${plain(truth)} as ${plain(said)}: ${count(truth, said)}`))};
  const isMany = names.length > 12;
  const ticks = {tickvals: positions(names), ticktext: names.map((name) => short(name, 14)), tickfont: {size: isMany ? 9 : 12}, showgrid: false};
  byId("confusion").style.minWidth = isMany ? `${120 + 11 * names.length}px` : "";
  draw("confusion", [cells], {height: isMany ? Math.max(340, 110 + 11 * names.length) : 288,
    xaxis: {...ticks, title: {text: "predicted"}, tickangle: isMany ? -90 : "auto"}, yaxis: {...ticks, autorange: "reversed", title: {text: "true"}}});
}
