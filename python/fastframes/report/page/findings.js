// The list of items, and its filters.

import { baseName, button, byId, counted, duration, element, firstLine } from "./dom.js";
import { VirtualList } from "./list.js";
import { lineAt, nouns, positionOf, tally } from "./model.js";
import { bestMatchesFirst, matchingFrame, withMatchesMarked } from "./search.js";
import { lineOf, NOTHING_CHOSEN, run, state, update, watch } from "./state.js";

export const list = new VirtualList(byId("findings"), findingCells, chooseFinding);

/** For what has several lines, the one that the list is about stays marked. */
export function chooseFinding(finding) {
  const isAtChosenLine = run.made.get(state.from)?.includes(finding);
  update({ item: String(finding.index), line: isAtChosenLine ? state.from : lineOf(...finding.stacks) });
}

function findingCells(finding) {
  const frame = matchingFrame(finding);
  const detail = frame ? `${baseName(frame.file)}:${frame.line} ${frame.text}` : firstLine(finding.detail);
  return [
    ...(state.kind ? [] : [element("span", `kind ${finding.kind}`, nouns.get(finding.kind))]),
    ...(finding.position ? [element("span", "position", positionOf(finding))] : []),
    ...(finding.seconds ? [element("span", "time", duration(finding.seconds))] : []),
    element("span", "name", ...withMatchesMarked(firstLine(finding.name))),
    element("span", "detail", ...withMatchesMarked(detail === finding.name ? "" : detail)),
  ];
}

function scopeText() {
  const { file, line } = lineAt(state.from);
  if (!state.from || !file) return "";
  return ` from ${baseName(file.name)}:${line}${run.through.has(state.from) ? " and what it calls" : ""}`;
}

function listFindings() {
  const { from, graph, kind } = state;
  const inScope = from ? [...(run.made.get(from) ?? []), ...(run.through.get(from) ?? [])] : run.findings;
  const found = bestMatchesFirst(inScope.filter((finding) => !graph || finding.graph === graph));
  const listed = found.filter((finding) => !kind || finding.kind === kind);
  showKinds(tally(found));
  const isNarrowed = listed.length < inScope.length && (from || !kind);
  const amount = isNarrowed
    ? `${listed.length.toLocaleString("en")} of ${counted(inScope.length, "item")}`
    : counted(listed.length, nouns.get(kind) ?? "item");
  byId("findings-pane").classList.toggle("unused", !run.findings.length);
  byId("scope").textContent = amount + scopeText();
  byId("unfilter").hidden = !(from && isNarrowed);
  byId("clear").hidden = !(from || kind || graph || state.search);
  byId("graph").value = graph;
  if (byId("search").value !== state.search) byId("search").value = state.search;
  list.show(listed);
}

/** The pressed button stays even where there is none of its kind, so that it can be released. */
function showKinds(counts) {
  const isLacking = nouns.has(state.kind) && !counts.some(([kind]) => kind === state.kind);
  const focused = document.activeElement?.dataset.kind;
  const buttons = [...(isLacking ? [[state.kind, 0]] : []), ...counts].map(([kind, count]) => {
    const made = button(kind, () => update({ kind: state.kind === kind ? "" : kind }), counted(count, nouns.get(kind)));
    made.dataset.kind = kind;
    made.setAttribute("aria-pressed", state.kind === kind);
    return made;
  });
  byId("kinds").replaceChildren(...buttons);
  if (focused) (buttons.find((each) => each.dataset.kind === focused) ?? byId("findings")).focus();
}

function listGraphs() {
  const graphs = new Map(run.findings.filter(({ graph }) => graph).map(({ graph, compile }) => [graph, compile]));
  const options = [...graphs].map(
    ([graph, compile]) => new Option(compile ? `${compile.id} ${compile.function}` : graph, graph),
  );
  byId("graph").replaceChildren(new Option("All graphs", ""), ...options);
}

export function showAll() {
  if (document.activeElement === byId("clear")) byId("findings").focus();
  update(NOTHING_CHOSEN);
}

byId("graph").onchange = (event) => update({ graph: event.target.value });
byId("search").oninput = (event) => update({ search: event.target.value, from: "", item: "" }, "typing");
byId("clear").onclick = showAll;
byId("unfilter").onclick = () => {
  update({ kind: "", graph: "", search: "" });
  byId("findings").focus();
};
const FILTERS = ["from", "kind", "graph", "search"];
watch([], listGraphs);
watch(FILTERS, listFindings);
watch([...FILTERS, "item"], () => list.select(list.items.indexOf(run.findings[state.item])));
