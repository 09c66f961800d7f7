// The source pane: one file, with counts and a cost in its margin.

import { heatCell, shownMeasure } from "./costs.js";
import { baseName, byId, counted, element, sum } from "./dom.js";
import { VirtualList } from "./list.js";
import { byLastLine, data, lineAt, nouns, placeOf, tally } from "./model.js";
import { chooseLine, run, state, update, watch } from "./state.js";

export const source = new VirtualList(byId("source"), sourceCells, (row) => chooseLine(placeOfRow(row)));

const firstBusyRow = (file) => file.rows.findIndex(([line]) => run.made.has(placeOf(file.name, line)));
const firstLeadingRow = (file) => file.rows.findIndex(([line]) => run.leadsAnywhere(placeOf(file.name, line)));

let shownFile;
let linesOfItem = new Map(); // Marked if the chosen item has several.
const placeOfRow = ([line]) => placeOf(shownFile.name, line);

function countsAt(place) {
  const counts = tally(run.made.get(place) ?? []).map(([kind, count]) => [
    kind,
    count,
    counted(count, nouns.get(kind)),
  ]);
  const through = run.through.get(place)?.length;
  return through ? [["through", through, `${counted(through, "item")} through its calls`], ...counts] : counts;
}

function sourceCells(row) {
  const [line, ...runs] = row;
  const place = placeOfRow(row);
  const counts = countsAt(place).map(([kind, count, title]) =>
    Object.assign(element("span", `count ${kind}`, count), { title }),
  );
  const code = element("span", "code");
  for (let i = 0; i < runs.length; i += 2) code.append(element("span", runs[i], runs[i + 1]));
  const gutter = element("span", "gutter", element("span", "margin", ...counts), element("span", "lineno", line));
  if (shownMeasure()) gutter.prepend(heatCell(place));
  if (linesOfItem.has(place)) code.classList.add("of-item");
  if (place !== run.failure?.stack.frames.at(-1)?.place) return [gutter, code];
  return [gutter, element("span", "error", code, element("b", "", `  ← ${run.failure.type}`))];
}

function showFile() {
  shownFile = data.files[state.file] ?? data.files.find((file) => firstLeadingRow(file) >= 0) ?? data.files[0];
  if (!shownFile) return;
  Object.assign(byId("file"), { selectedIndex: data.files.indexOf(shownFile), title: shownFile.name });
  const widthOf = (row) => sum(countsAt(placeOfRow(row)).map(([, count]) => 7 * String(count).length + 13));
  const widest = shownFile.rows.reduce((most, row) => Math.max(most, widthOf(row)), 0);
  byId("source").style.setProperty("--margin-width", `${widest}px`);
  source.show(shownFile.rows);
  const busy = firstBusyRow(shownFile);
  source.moveTo(Math.max(0, busy < 0 ? firstLeadingRow(shownFile) : busy));
}

function markLine() {
  const { file, line } = lineAt(state.line);
  source.select(file === shownFile ? source.items.findIndex((row) => row[0] === line) : -1);
}

function markLinesOfItem() {
  const lines = byLastLine(run.findings[state.item]?.stacks ?? []);
  if (lines.size <= 1 && !linesOfItem.size) return;
  linesOfItem = lines.size > 1 ? lines : new Map();
  source.rebuild();
}

export function stepToLineWithFindings(step) {
  const rows = source.items;
  const start = source.selected < 0 && step < 0 ? rows.length : source.selected;
  for (let index = start + step; index >= 0 && index < rows.length; index += step) {
    if (run.leadsAnywhere(placeOfRow(rows[index]))) return source.choose(index);
  }
}

const namesakes = Map.groupBy(data.files, ({ name }) => baseName(name));
for (const { name } of data.files) {
  byId("file").append(new Option(namesakes.get(baseName(name)).length > 1 ? name : baseName(name)));
}
byId("file").onchange = (event) => update({ file: String(event.target.selectedIndex), line: "" });
watch(["file"], showFile);
watch(["file", "line"], markLine);
watch(["item"], markLinesOfItem);
watch(["measure", "alone", "whole"], () => source.rebuild());
