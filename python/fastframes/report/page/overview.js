// What the page opens on: the compiles in order, and the lines that cost the most.

import { button, duration, element, firstLine, withHeat } from "./dom.js";
import { chooseFinding } from "./findings.js";
import { nouns, problemKinds, sum } from "./model.js";
import { framesOf } from "./search.js";
import { heatCell } from "./source.js";
import { endOf, locationOf } from "./stack.js";
import { chooseLine, lineOf, NOTHING_CHOSEN, run, state, update } from "./state.js";

const TOP_LINES = 5;

function chooseCompile(compile) {
  const line = lineOf(...compile.reasons.map(({ stack }) => stack), compile.stack);
  update({
    ...NOTHING_CHOSEN,
    kind: state.kind,
    graph: compile.findings[0]?.graph ?? "",
    item: `compile:${compile.index}`,
    line,
  });
}

function entry(className, onclick, ...cells) {
  const made = button(`entry ${className}`, onclick, ...cells);
  return Object.assign(made, { title: cells.map((cell) => cell.textContent).join("  ") });
}

function problemEntry(finding) {
  return entry(
    "problem",
    () => chooseFinding(finding),
    element("span", `tag ${finding.kind}`, nouns.get(finding.kind)),
    element("span", "at", endOf(finding.stacks[0])),
    element("span", "rest", firstLine((finding.kind === "failed" && finding.detail) || finding.name)),
  );
}

function compileEntries(compile, longest) {
  const problems = compile.findings.filter(({ kind }) => problemKinds.includes(kind));
  // A function with no tensor operation runs eagerly, and that is no loss.
  const wentWrong = problems.some(({ kind }) => kind === compile.outcome);
  const head = entry(
    "compile",
    () => chooseCompile(compile),
    withHeat(element("span", "heat", duration(compile.seconds)), compile.seconds / longest),
    element("b", "", compile.id),
    element("span", "rest", compile.function),
    element("span", wentWrong ? `tag ${compile.outcome}` : "hint", compile.outcome),
  );
  return [head, ...problems.map(problemEntry)];
}

function lineEntry(at, amount) {
  return entry(
    "line",
    () => chooseLine(at.place),
    amount,
    element("span", "at", locationOf(at)),
    element("span", "rest", at.text),
  );
}

function part(id, title, remark, entries) {
  const body = element("div", "entries");
  for (const each of entries) body.append(each);
  return Object.assign(element("div", "part", element("h2", "", title, element("span", "hint", remark)), body), { id });
}

function busiestLines() {
  const counts = [...run.made].map(([place, found]) => [place, found.length]).sort(([, a], [, b]) => b - a);
  return counts.slice(0, TOP_LINES).map(([place, count]) => {
    const frame = framesOf(run.made.get(place)[0]).find((each) => each.place === place);
    return lineEntry(frame, element("span", "heat", count.toLocaleString("en")));
  });
}

export function overview() {
  const { compiles, slowest } = run;
  const parts = [];
  const problems = run.findings.filter(({ kind, compile }) => !compile && problemKinds.includes(kind));
  if (compiles.length || problems.length) {
    const seconds = compiles.map((compile) => compile.seconds);
    const longest = seconds.reduce((most, each) => Math.max(most, each), 1e-9);
    const entries = [...compiles.flatMap((compile) => compileEntries(compile, longest)), ...problems.map(problemEntry)];
    parts.push(
      part("compiles", "Compiles", compiles.length ? `${compiles.length} in ${duration(sum(seconds))}` : "", entries),
    );
  }
  if (slowest.length) {
    const entries = slowest.slice(0, TOP_LINES).map((time) => lineEntry(time, heatCell(time)));
    parts.push(part("slowest", "Slowest lines", `${duration(run.secondsOfNoLine)} belongs to no line`, entries));
  } else if (run.made.size) {
    parts.push(part("busiest", "Lines that made the most", "", busiestLines()));
  }
  return element("div", "overview", ...parts);
}
