import {drawBelief, drawCalibration, drawConfusion, drawQuality, drawShares, drawSteps} from "./charts.js";
import {byId, element, fill, fixed, percent, table, whole} from "./elements.js";

const REFRESH_MS = 1000, RATE_MS = 5000, STEPS_LISTED = 25;
const main = document.querySelector("main");
let current = null, samples = [], shown = null;

async function get(path, options) {
  const response = await fetch(`api/models${path}`, options).catch(() => {
    throw new Error("The dashboard's server is not answering.");
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

function notify(text) {
  byId("notice").textContent = text;
  byId("notice").hidden = !text;
}

const spelled = (answer) => Array.isArray(answer) ? answer.join(" ") : answer ?? "–";
const ranked = (numbers) => Object.entries(numbers).sort((one, other) => other[1] - one[1]);
const belief = (posterior) => Array.isArray(posterior) ? "" : ranked(posterior).slice(0, 3).map(([name, chance]) => `${name} ${fixed(chance)}`).join(", ");

function throughput(records) {
  const now = Date.now();
  samples = [...samples.filter(([time, count]) => time > now - RATE_MS && count <= records), [now, records]];
  return samples.length > 1 ? (records - samples[0][1]) * 1000 / (now - samples[0][0]) : null;
}

function showFigures(model) {
  const {metrics} = model, lag = model.lag && Object.values(model.lag).reduce((sum, own) => sum + own, 0);
  const workers = Object.keys(model.workers).length, drift = metrics.last_drift_at;
  const figures = [
    ["Records", whole(model.records), `${whole(model.rejected)} rejected`],
    ["A second", whole(throughput(model.records)), `lag ${whole(lag)}`],
    ["Accuracy", percent(metrics.accuracy), `recent ${percent(metrics.recent_accuracy)}, ${percent(metrics.coverage)} answered`],
    ["Log loss", fixed(metrics.log_loss), `recent ${fixed(metrics.recent_log_loss)}`],
    ["Workers", whole(workers), `checkpoint ${whole(model.checkpoint_age)} s ago`, !workers],
    ["Cells", whole(model.cells), `${whole(model.live_sequences)} sequences`],
    ["Drift alarms", whole(metrics.drift_alarms), drift ? new Date(drift * 1000).toLocaleString() : "none so far", Boolean(drift)],
  ];
  fill("figures", figures, () => figures.map(([name, figure, note, isAlarm]) => element("div", [
    element("dt", name), element("dd", figure, {class: isAlarm ? "figure alarm" : "figure"}), element("dd", note, {class: "note"}),
  ])));
}

function showCard(name, isWanted, draw) {
  byId(`${name}-card`).hidden = !isWanted;
  if (isWanted) draw();
}

function showTelling(model) {
  const classes = ranked(model.classes).map(([name]) => name), picker = byId("telling-class");
  const chosen = classes.includes(picker.value) ? picker.value : classes[0];
  fill("telling-class", classes.toSorted(), (names) => names.map((name) => element("option", name, {value: name})));
  picker.value = chosen;
  const tokens = model.telling && Object.hasOwn(model.telling, chosen) ? model.telling[chosen] : [];
  table("telling", ["token", "field", "count", "times as likely"],
    tokens.map((own) => [own.token, own.field, whole(own.count), fixed(Math.exp(own.lift), 1)]), model.telling ? "Nothing yet." : "Loading the model…");
}

function show(model) {
  const classes = ranked(model.classes).map(([name]) => name);
  showFigures(model);
  showCard("belief", model.sequences.length || model.kind === "hypotheses", () => {
    fill("sequences", model.sequences.toSorted(), (names) => names.map((name) => element("option", [], {value: name})));
    byId("sequence-shown").textContent = model.trail.length ? model.sequence : "No recent records.";
    drawBelief(model.trail);
  });
  showCard("quality", model.metrics.scored, () => drawQuality(model.history, model.metrics.last_drift_at));
  showCard("shares", classes.length, () => drawShares(model.shares));
  showCard("calibration", model.calibration.length, () => drawCalibration(model.calibration));
  showCard("confusion", model.calibration.length && classes.length,
    () => drawConfusion(model.confusion, classes.filter((name) => Object.hasOwn(model.confusion, name))));
  showCard("telling", model.cells && classes.length, () => showTelling(model));
  showCard("lookup", model.cells, () => {});
  showCard("fields", Object.keys(model.fields).length, () => table("fields", ["field", "likelihood", "weight", "cells", "missing", "never seen"],
    Object.entries(model.fields).map(([name, own]) => [name, own.likelihood, fixed(own.weight, 2), whole(own.cells), percent(own.missing_rate), percent(own.unseen_rate)])));
  table("workers", ["worker", "partitions", "latest batch"],
    Object.entries(model.workers).map(([name, own]) => [name, own.partitions.join(", "), `${whole(1000 * own.batch_seconds)} ms`]), "No worker is running.");
  table("lag", ["partition", "lag"], Object.entries(model.lag ?? {}).map(([name, lag]) => [name, whole(lag)]), "The lag is unknown.");
  table("predictions", ["id", "prediction", "label", "posterior"],
    model.predictions.map((own) => [own.id, spelled(own.prediction), spelled(own.label), belief(own.posterior)]), "None yet.");
  table("rejects", ["where", "reason", "value"],
    model.rejects.map((own) => [`${own.topic} ${own.source.partition}-${own.source.offset}`, own.reason, own.value ?? "–"]), "None.");
  byId("explain-text").placeholder = model.input_format === "json" ? "Paste a record as JSON" : "Paste a mail or any text";
}

function choose(name) {
  if (name === current) return;
  [current, samples, shown] = [name, [], null];
  byId("sequence").value = byId("verdict").textContent = "";
  byId("steps-chart").hidden = true;
  for (const id of ["lookup", "steps"]) fill(id, null, () => []);
}

async function refresh() {
  try {
    const names = await get(""), wanted = location.hash.slice(1);
    choose(names.includes(wanted) ? wanted : names[0]);
    const name = current;
    fill("models", [names, name], () => names.map((own) => element("a", own, {href: `#${own}`, ...(own === name && {"aria-current": "page"})})));
    if (!name) {
      main.hidden = true;
      return notify("There is no model in this Redis yet. Start one with: bayestream run MODEL");
    }
    const model = await get(`/${name}?sequence=${encodeURIComponent(byId("sequence").value)}`);
    if (name !== current) return;
    main.hidden = false;
    main.classList.remove("stale");
    notify(model.problems.join(" "));
    show(shown = model);
  } catch (error) {
    main.classList.add("stale");
    notify(error.message);
  }
}

function onSubmit(id, handle, showError) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handle().catch((error) => showError(error.message));
  });
}

onSubmit("lookup-form", async () => {
  const found = await get(`/${current}/token?text=${encodeURIComponent(byId("lookup-text").value)}`);
  const rows = found.flatMap((own) => ranked(own.counts).map(([label, count]) => [own.token, own.field, label, +count.toFixed(3)]));
  table("lookup", ["token", "field", "class", "count"], rows, "The model has not counted that.");
}, (message) => table("lookup", [], [], message));

function showSteps(verdict, steps = []) {
  byId("verdict").textContent = verdict;
  byId("steps-chart").hidden = steps.length < 2;
  if (steps.length > 1) drawSteps(steps);
  table("steps", ["field", "evidence", "log odds", "posterior after it"],
    steps.slice(0, STEPS_LISTED).map((step) => [step.field, step.token, fixed(step.strength, 2), belief(step.posterior)]), "");
}

onSubmit("explain-form", async () => {
  const answer = await get(`/${current}/explain`, {method: "POST", body: byId("explain-text").value});
  showSteps(`Prediction: ${spelled(answer.prediction)}. ${belief(answer.posterior)}`, answer.steps);
}, showSteps);

byId("telling-class").addEventListener("change", () => shown && showTelling(shown));
byId("sequence").addEventListener("change", refresh);
addEventListener("hashchange", refresh);
(async function loop() {
  if (!document.hidden) await refresh();
  setTimeout(loop, REFRESH_MS);
})();
