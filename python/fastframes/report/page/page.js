const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const files = new Map(data.files);
const frames = data.frames.map(([file, line, name, , endLine, column, endColumn, text]) => (
  { file, line, name, endLine, column, endColumn, text }));
const stacks = data.stacks.map((numbers) => numbers.map((number) => frames[number]));

const placeOf = ({ file, line }) => `${line}:${file}`;
const baseName = (file) => file.split(/[/\\]/).pop();
const nounOf = (kind) => kind.replace("_", " ");
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

const state = { findings: [], made: new Map(), file: null, line: null, kind: null };
const source = new VirtualList(byId("source"), sourceCells, ([line]) => filterByLine({ file: state.file, line }));
const list = new VirtualList(byId("findings"), findingCells, showFinding);

function tally(findings) {
  const counts = new Map();
  for (const { kind } of findings) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return data.kinds.filter((kind) => counts.has(kind)).map((kind) => [kind, counts.get(kind)]);
}

function sourceCells([line, ...runs]) {
  const counts = tally(state.made.get(placeOf({ file: state.file, line })) ?? []).map(([kind, count]) =>
    Object.assign(element("span", `count ${kind}`, count), { title: counted(count, nounOf(kind)) }));
  const code = element("span", "code");
  for (let i = 0; i < runs.length; i += 2) code.append(element("span", runs[i], runs[i + 1]));
  return [element("span", "margin", ...counts), element("span", "lineno", line), code];
}

function findingCells({ kind, name, detail }) {
  return [
    element("span", `kind ${kind}`, nounOf(kind)),
    element("span", "name", name),
    element("span", "detail", detail.trim().split("\n")[0]),
  ];
}

function showFile(file) {
  if (file === state.file || !files.has(file)) return;
  state.file = file;
  byId("file").selectedIndex = [...files.keys()].indexOf(file);
  byId("file").title = file;
  const rows = files.get(file);
  const badges = rows.reduce((most, [line]) => Math.max(most, tally(state.made.get(placeOf({ file, line })) ?? []).length), 1);
  byId("source").style.setProperty("--margin-width", `${badges * 28 + 8}px`);
  source.show(rows);
}

function reveal({ file, line }) {
  showFile(file);
  source.select(file === state.file ? source.items.findIndex((row) => row[0] === line) : -1);
}

function stepToLineWithFindings(step) {
  const rows = source.items;
  for (let index = source.selected + step; index >= 0 && index < rows.length; index += step) {
    if (state.made.has(placeOf({ file: state.file, line: rows[index][0] }))) return source.choose(index);
  }
}

function filterByLine(line) {
  state.line = line;
  refreshList();
}

function refreshList() {
  const { line, kind } = state;
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const graph = byId("graph").value;
  let found = state.findings;
  let scope = "";
  if (line) {
    // The line's own findings come first, then those of the functions that it called.
    const own = new Set(state.made.get(placeOf(line)));
    const through = found.filter((f) => !own.has(f) && f.stack.some((at) => at.line === line.line && at.file === line.file));
    found = [...own, ...through];
    scope = ` from ${baseName(line.file)}:${line.line}${through.length ? " and what it calls" : ""}`;
  }
  found = found.filter((f) => (!graph || f.graph === graph) && words.every((word) => f.searchText.includes(word)));

  const focused = document.activeElement?.dataset.kind;
  byId("kinds").replaceChildren(...tally(found).map(([each, count]) => kindButton(each, count)));
  byId("kinds").querySelector(`[data-kind="${focused}"]`)?.focus();
  if (kind) found = found.filter((finding) => finding.kind === kind);
  byId("scope").textContent = state.findings.length ? counted(found.length, kind ? nounOf(kind) : "item") + scope : "Nothing was traced.";
  byId("clear").hidden = !(line || kind || graph || words.length);
  list.show(found);
  byId("stack").replaceChildren(element("p", "hint", "Choose a line to see what it made, or an item to see its stack."));
}

function kindButton(kind, count) {
  const button = element("button", kind, counted(count, nounOf(kind)));
  button.dataset.kind = kind;
  button.ariaPressed = state.kind === kind;
  button.onclick = () => {
    state.kind = state.kind === kind ? null : kind;
    refreshList();
  };
  return button;
}

/** The frame's line, with its expression marked. Columns count UTF-8 bytes of the whole line. */
function quoted(frame) {
  const row = files.get(frame.file)?.find(([line]) => line === frame.line) ?? [];
  const whole = row.filter((_, index) => index > 0 && index % 2 === 0).join("");
  // A line that is only quoted has lost its indent, so its columns no longer fit.
  const fits = data.wholeFiles.includes(frame.file) && frame.text && whole.trim() === frame.text;
  if (!fits || frame.column === null || frame.endColumn === null) return [frame.text];
  const bytes = new TextEncoder().encode(whole);
  const end = frame.endLine === frame.line ? frame.endColumn : bytes.length;
  const part = (from, to) => new TextDecoder().decode(bytes.subarray(from, to));
  return [part(0, frame.column).trimStart(), element("mark", "", part(frame.column, end)), part(end)];
}

function showStack(title, detail, stack) {
  const items = stack.map((frame) => {
    const link = element("button", "link", `${baseName(frame.file)}:${frame.line} in ${frame.name}`);
    Object.assign(link, { title: frame.file, onclick: () => reveal(frame) });
    return element("li", "", link, element("pre", "", ...quoted(frame)));
  });
  const panel = byId("stack");
  panel.replaceChildren(
    element("h2", "", title),
    element("pre", "detail", detail),
    items.length ? element("ol", "", ...items) : element("p", "hint", "No line is known."),
  );
  panel.scrollTop = panel.scrollHeight; // The innermost frame matters most.
  if (stack.length) reveal(stack.at(-1));
}

function showFinding({ kind, name, detail, graph, stack }) {
  showStack(`${nounOf(kind)} ${name}${graph && ` in ${graph}`}`, detail, stack);
}

function showAll() {
  byId("search").value = byId("graph").value = "";
  state.kind = null;
  source.select(-1);
  filterByLine(null);
}

function showRun() {
  const { findings, failure } = data.runs[byId("run").selectedIndex];
  const file = state.file ?? files.keys().next().value;
  state.made = new Map();
  state.findings = findings.map(([kind, name, number, detail, graph]) => {
    const stack = stacks[number];
    const last = stack.at(-1);
    const searchText = `${nounOf(kind)} ${name} ${detail} ${last ? `${baseName(last.file)}:${last.line} ${last.text}` : ""}`.toLowerCase();
    const finding = { kind, name, stack, detail, graph, searchText };
    if (last && !state.made.has(placeOf(last))) state.made.set(placeOf(last), []);
    if (last) state.made.get(placeOf(last)).push(finding);
    return finding;
  });

  const graphs = [...new Set(state.findings.map((finding) => finding.graph))].filter(Boolean);
  byId("graph").replaceChildren(new Option("All graphs", ""), ...graphs.map((name) => new Option(name, name)));
  byId("failure").hidden = !failure;
  if (failure) {
    const [type, message, number] = failure;
    byId("failure").textContent = `The run ended with ${type}${message && `: ${message.split("\n")[0]}`}`;
    byId("failure").onclick = () => showStack(type, message, stacks[number]);
  }

  state.file = null;
  showFile(file);
  refreshList();
  const firstMade = source.items.findIndex(([line]) => state.made.has(placeOf({ file, line })));
  if (state.line) reveal(state.line);
  else byId("source").scrollTop = (firstMade - 4) * VirtualList.ROW_HEIGHT;
}

const baseNames = [...files.keys()].map(baseName);
for (const file of files.keys()) {
  const isAmbiguous = baseNames.indexOf(baseName(file)) !== baseNames.lastIndexOf(baseName(file));
  byId("file").append(new Option(isAmbiguous ? file : baseName(file)));
}
byId("file").onchange = (event) => showFile([...files.keys()][event.target.selectedIndex]);
byId("run").onchange = showRun;
byId("graph").onchange = refreshList;
byId("search").oninput = () => filterByLine(null);
byId("clear").onclick = showAll;
byId("theme").onclick = () => {
  const root = document.documentElement;
  const current = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = current === "dark" ? "light" : "dark";
};
for (const link of document.querySelectorAll("#differences .link")) {
  const line = { file: link.dataset.file, line: Number(link.dataset.line) };
  link.onclick = () => {
    reveal(line);
    filterByLine(line);
  };
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    showAll();
  } else if (event.target === byId("search")) {
    if (!["Enter", "ArrowDown"].includes(event.key) || !list.items.length) return;
    byId("findings").focus();
    list.choose(0);
  } else if (event.key === "/") {
    byId("search").focus();
  } else if ((event.key === "n" || event.key === "p") && event.target.tagName !== "SELECT") {
    stepToLineWithFindings(event.key === "n" ? 1 : -1);
  } else {
    return;
  }
  event.preventDefault();
});

showRun();
