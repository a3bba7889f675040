// Everything from a record enters the page as a text node.

export const byId = (id) => document.getElementById(id);

export function element(tag, children = [], attributes = {}) {
  const node = document.createElement(tag);
  node.append(...[children].flat());
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

// Leaves the page alone if nothing changed, so that a selection or an open list survives.
export function fill(id, content, build) {
  const target = byId(id), signature = JSON.stringify(content);
  if (target.signature !== signature) target.replaceChildren(...[build(content)].flat());
  target.signature = signature;
}

export function table(id, header, rows, ifEmpty) {
  const line = (tag, cells) => element("tr", cells.map((cell) => element(tag, String(cell), {title: cell})));
  fill(id, [header, rows, ifEmpty], () => rows.length
    ? element("table", [line("th", header), ...rows.map((row) => line("td", row))])
    : element("p", ifEmpty, {class: "note"}));
}

export const whole = (number) => number == null ? "–" : Math.round(number).toLocaleString("en");
export const percent = (share) => share == null ? "–" : `${(100 * share).toFixed(1)} %`;
export const fixed = (number, digits = 3) => number == null ? "–" : number.toFixed(digits);
