// The page's state lives in its URL, so that any view can be linked to. Text is only ever set as text.
const data = JSON.parse(document.getElementById("data").textContent);
const ROW_HEIGHT = 20;
const MOST_DRAWN = 250;

const state = { view: "passes", pass: 0, firing: 0, node: -1, search: "" };

// Each pass gets the lines that it found and those that it left.
let latest = null;
for (const pass of data.passes) {
  const lines = pass.lines?.map(([text, depth, op, source, reads]) => ({ text, depth, op, source: data.sources[source], reads }));
  pass.old = latest ?? lines;
  pass.lines = latest = lines ?? latest;
  pass.rows ??= pass.lines.map((_, i) => [i, i]);
}

// ---- Parts ----

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "click") element.addEventListener("click", value);
    else element.setAttribute(name, value);
  }
  element.append(...children);
  return element;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) => filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const cell = (text, kind = "") => html("div", { class: kind, title: text }, text);
const sourceCell = (source, kind = "") => html("div", { class: kind, title: source }, source.slice(source.lastIndexOf("/") + 1));
const note = (text) => html("p", {}, text);

const matches = (...texts) => texts.some((text) => text.toLowerCase().includes(state.search.toLowerCase()));
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

// Only the rows in sight exist, so a list of any length stays quick.
function longList(items, rowFor, { kind = "", start = 0 } = {}) {
  const content = html("div", { style: `height: ${items.length * ROW_HEIGHT}px` });
  const list = html("div", { class: `scroll ${kind}` }, content);
  const show = () => {
    const first = Math.floor(list.scrollTop / ROW_HEIGHT);
    const rows = items.slice(first, first + Math.ceil(innerHeight / ROW_HEIGHT)).map(rowFor);
    for (const [i, row] of rows.entries()) row.style.top = `${(first + i) * ROW_HEIGHT}px`;
    content.replaceChildren(...rows);
  };
  list.addEventListener("scroll", show);
  queueMicrotask(() => {
    list.scrollTop = (start - 3) * ROW_HEIGHT;
    show();
  });
  return list;
}

// ---- Passes ----

const firingsFound = (pass) => pass.firings.filter((firing) => matches(firing.rule, firing.before, firing.after, firing.source));

function firingsPart(pass) {
  const firings = firingsFound(pass);
  const chosen = firings[state.firing];
  if (!chosen) return [];
  const rowFor = (firing) =>
    html(
      "div",
      { class: `row clickable ${firing === chosen ? "chosen" : ""}`, click: () => go({ firing: firings.indexOf(firing) }) },
      cell(`#${firing.number}`, "figure"),
      cell(firing.rule),
      cell(firing.before, "wide"),
      sourceCell(firing.source),
    );
  return [
    longList(firings, rowFor, { kind: "short", start: state.firing }),
    html("div", { class: "pair" }, cell(chosen.before, "removed"), cell(chosen.after, "added")),
    ...(chosen.reason ? [note(chosen.reason)] : []),
  ];
}

function passesView(pass) {
  const isFound = (line) => line !== undefined && matches(line.text, line.source);
  const rows = pass.rows.filter(([before, after]) => isFound(pass.old[before]) || isFound(pass.lines[after]));
  const side = (line, kind) =>
    line ? html("div", { class: kind, title: `${line.text}\n${line.source}` }, "    ".repeat(line.depth) + line.text) : cell("");
  const rowFor = ([before, after]) =>
    html(
      "div",
      { class: "row clickable", click: () => after >= 0 && go({ view: "graph", node: after }) },
      side(pass.old[before], after < 0 ? "removed" : ""),
      side(pass.lines[after], before < 0 ? "added" : ""),
    );
  const source = firingsFound(pass)[state.firing]?.source;
  const changed = ([before, after]) => before < 0 || after < 0;
  const near = rows.findIndex((row) => changed(row) && source && (pass.old[row[0]] ?? pass.lines[row[1]]).source.startsWith(source));
  return [
    note(`${pass.name}: ${plural(firingsFound(pass).length, "firing")} and ${plural(rows.length, "line")}${state.search ? " found" : ""}. Arrow keys step through passes and firings.`),
    ...firingsPart(pass),
    html("div", { class: "row heading" }, cell("Before the pass"), cell("After")),
    longList(rows, rowFor, { start: near >= 0 ? near : rows.findIndex(changed) }),
  ];
}

// ---- The drawn graph ----

// A body's result feeds the node that holds the body.
function edgesOf(lines) {
  const reads = lines.map((line) => [...line.reads]);
  const holders = [];
  for (const [i, line] of lines.entries()) {
    holders[line.depth] = i;
    if (line.op === "return" && line.depth > 0) reads[holders[line.depth - 1]].push(i);
  }
  const users = lines.map(() => []);
  for (const [user, operands] of reads.entries()) for (const operand of operands) users[operand].push(user);
  return { reads, users };
}

function nearest(focus, { reads, users }) {
  const found = new Set([focus]);
  for (const node of found) for (const next of [...reads[node], ...users[node]]) if (found.size < MOST_DRAWN) found.add(next);
  return found;
}

// Each node sits just above its highest user, as near as it can to the mean of its users.
function placed(nodes, { users }) {
  const shownUsers = (node) => users[node].filter((user) => nodes.has(user));
  const heights = new Map();
  const heightOf = (node) => {
    if (!heights.has(node)) heights.set(node, Math.max(-1, ...shownUsers(node).map(heightOf)) + 1);
    return heights.get(node);
  };
  const layers = [];
  for (const node of nodes) {
    layers[heightOf(node)] ??= [];
    layers[heightOf(node)].push(node);
  }
  const places = new Map();
  for (const [height, layer] of layers.entries()) {
    const wanted = (node) => shownUsers(node).reduce((total, user, _, all) => total + places.get(user).column / all.length, 0);
    layer.sort((a, b) => wanted(a) - wanted(b) || a - b);
    const columns = [];
    for (const node of layer) columns.push(Math.max(wanted(node), (columns.at(-1) ?? -Infinity) + 1));
    const drift = layer.reduce((total, node, i) => total + (columns[i] - wanted(node)) / layer.length, 0);
    for (const [i, node] of layer.entries()) places.set(node, { column: columns[i] - drift, row: layers.length - 1 - height });
  }
  return places;
}

function graphView({ lines }) {
  const [width, height, across, down] = [150, 38, 164, 62];
  const isFound = (line) => state.search !== "" && matches(line.text, line.source);
  const focus = lines[state.node] ? state.node : (lines.findIndex(isFound) + lines.length) % lines.length;
  const edges = edgesOf(lines);
  const places = placed(lines.length > MOST_DRAWN ? nearest(focus, edges) : new Set(lines.keys()), edges);
  const leftmost = Math.min(...[...places.values()].map((place) => place.column));
  const corner = (node) => [(places.get(node).column - leftmost) * across + 12, places.get(node).row * down + 12];
  const clipped = (text) => (text.length > 19 ? `${text.slice(0, 18)}…` : text);

  const [paths, boxes] = [[], []];
  for (const node of places.keys()) {
    const [x, y] = corner(node);
    for (const operand of edges.reads[node].filter((other) => places.has(other))) {
      const [fromX, fromY] = corner(operand);
      paths.push(svg("path", { d: `M${fromX + width / 2},${fromY + height} c0,16 ${x - fromX},${y - fromY - height - 16} ${x - fromX},${y - fromY - height}` }));
    }
    const line = lines[node];
    const kinds = { leaf: line.reads.length === 0, inner: line.depth > 0, found: isFound(line), focus: node === focus };
    const kind = Object.keys(kinds).filter((name) => kinds[name]).join(" ");
    const name = line.op === "input" && !line.text.startsWith("%") ? line.text.slice(0, line.text.lastIndexOf(" = ")) : line.op;
    boxes.push(
      svg("rect", { x, y, width, height, rx: 4, class: `clickable ${kind}`, click: () => go({ node }) }, svg("title", {}, `${line.text}\n${line.source}`)),
      svg("text", { x: x + 6, y: y + 15 }, clipped(name)),
      svg("text", { x: x + 6, y: y + 31 }, line.op === "return" ? "" : clipped(line.text.slice(line.text.lastIndexOf(" : ") + 3))),
    );
  }
  const extent = (axis, margin) => Math.max(...[...places.keys()].map((node) => corner(node)[axis])) + margin + 12;
  const drawing = html("div", { class: "scroll" }, svg("svg", { width: extent(0, width), height: extent(1, height) }, ...paths, ...boxes));
  queueMicrotask(() => drawing.querySelector(".focus").scrollIntoView({ block: "center", inline: "center" }));
  const scope = places.size < lines.length ? `The ${places.size} nearest of ${plural(lines.length, "node")}; click or search to move. ` : "";
  return [note(`${scope}${lines[focus].text} ${lines[focus].source}`), drawing];
}

// ---- The plan ----

function kernelsView() {
  const total = data.kernels.reduce((sum, row) => sum + row.seconds, 0);
  const rows = data.kernels.filter((row) => matches(row.kernel, row.types, row.source)).sort((a, b) => b.seconds - a.seconds);
  const figures = (...texts) => texts.map((text) => cell(text, "figure"));
  const rowFor = (row) => {
    const rate = (amount) => (row.seconds > 0 ? (amount / row.seconds / 1e9).toFixed(1) : "");
    return html(
      "div",
      { class: "row bar", style: `--share: ${(100 * row.seconds) / total}%` },
      ...figures((row.seconds * 1e6).toFixed(1), `${row.launches}`, rate(row.flops), rate(row.bytes)),
      cell(row.kernel, "wide"),
      cell(row.types),
      sourceCell(row.source, "wide"),
    );
  };
  return [
    note(data.failure || `${plural(data.kernels.length, "kernel")} took ${(total * 1e6).toFixed(1)} µs, in the fastest of three calls.`),
    html("div", { class: "row heading" }, ...figures("µs", "Launches", "GFLOP/s", "GB/s"), cell("Kernel", "wide"), cell("Result"), cell("Source", "wide")),
    longList(rows, rowFor),
  ];
}

function memoryView() {
  if (!data.memory) return [note(data.failure)];
  const { bytes, perThread, steps, blocks } = data.memory;
  const chart = html("div", { class: "memory" });
  for (const [offset, length, first, last, label] of blocks) {
    const shares = { left: first / steps, bottom: offset / bytes, width: (last + 1 - first) / steps, height: length / bytes };
    const style = Object.entries(shares).map(([side, share]) => `${side}: ${100 * share}%`).join(";");
    const title = `${label}\n${size(length)}, from kernel ${first} to ${last}`;
    chart.append(html("div", { style, title, class: state.search && matches(label) ? "found" : "" }, length > bytes / 30 ? title : ""));
  }
  return [
    note(`The workspace is ${size(bytes)}, plus ${size(perThread)} for each thread. Addresses run upwards, and the ${plural(steps, "kernel")} from left to right. Point at a block for its value.`),
    chart,
  ];
}

// ---- State ----

const views = { passes: passesView, graph: graphView, kernels: kernelsView, memory: memoryView };
const search = document.getElementById("search");

function passButton(pass, i) {
  const firings = firingsFound(pass).length;
  const view = state.view === "graph" ? "graph" : "passes";
  return html(
    "button",
    { class: i === state.pass ? "chosen" : firings ? "" : "idle", click: () => go({ view, pass: i, firing: 0, node: -1 }) },
    firings ? `${pass.name} (${firings})` : pass.name,
    html("small", {}, `${pass.before} → ${plural(pass.after, "node")}, ${(pass.seconds * 1e3).toFixed(2)} ms`),
  );
}

function go(changes) {
  Object.assign(state, changes);
  const within = (value, count) => Math.max(Math.min(Math.trunc(value) || 0, count - 1), 0);
  if (!Object.hasOwn(views, state.view)) state.view = "passes";
  state.pass = within(state.pass, data.passes.length);
  state.firing = within(state.firing, firingsFound(data.passes[state.pass]).length);
  history.replaceState(null, "", `#${new URLSearchParams(state)}`);

  const tab = (view) => html("button", { class: view === state.view ? "chosen" : "", click: () => go({ view }) }, view[0].toUpperCase() + view.slice(1));
  document.getElementById("tabs").replaceChildren(...Object.keys(views).map(tab));
  document.getElementById("passes").replaceChildren(...data.passes.map(passButton));
  document.getElementById("view").replaceChildren(...views[state.view](data.passes[state.pass]));
}

function followLink() {
  const link = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  search.value = link.search ?? "";
  go({ view: link.view, pass: Number(link.pass), firing: Number(link.firing), node: Number(link.node ?? -1), search: search.value });
}

search.addEventListener("input", () => go({ search: search.value, firing: 0, node: -1 }));
addEventListener("hashchange", followLink);
addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -1, ArrowDown: 1 }[event.key];
  const turnsPass = event.key === "ArrowLeft" || event.key === "ArrowRight";
  if (!step || event.target === search || event.altKey || (!turnsPass && state.view !== "passes")) return;
  event.preventDefault();
  go(turnsPass ? { pass: state.pass + step, firing: 0, node: -1 } : { firing: state.firing + step });
});
followLink();
