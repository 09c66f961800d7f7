// What the page opens on: the problems, the lines that cost the most, and the compiles in order.

import { callsText, noLineText, rankedEntry, ranking, shownMeasure, titleOf } from "./costs.js";
import { button, counted, duration, element, quantity, sum, withHeat } from "./dom.js";
import { lineAt, nouns } from "./model.js";
import { modulesView, sectionView, stepsView } from "./profile.js";
import { framesOf, placesIn, searchWords } from "./search.js";
import { endOf, locationOf } from "./stack.js";
import { chooseLine, lineOf, NOTHING_CHOSEN, run, state, update } from "./state.js";

const TOP_LINES = 5;
const MOST_OPERATORS = 200;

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

function chooseProblem(finding) {
  const line = lineOf(...finding.stacks);
  const isThere = [run.made, run.through].some((index) => index.get(line)?.includes(finding));
  update({ ...NOTHING_CHOSEN, line, from: isThere ? line : "", item: String(finding.index) });
}

function entry(className, onclick, ...cells) {
  const made = button(`entry ${className}`, onclick, ...cells);
  return Object.assign(made, { title: cells.map((cell) => cell.textContent).join("  ") });
}

/** How many findings some problems stand for, as the summary counts them. */
const sizeOf = (problems) => sum(problems.map(({ size }) => size));

/** One entry for all the problems that would read the same. */
function problemEntries(problems) {
  const groups = Map.groupBy(
    problems,
    ({ finding, reason }) => `${finding.kind} ${endOf(finding.stacks[0])} ${reason}`,
  );
  return [...groups.values()].map(([first, ...others]) => problemEntry(first, sizeOf([first, ...others])));
}

function problemEntry({ finding, reason }, times) {
  return entry(
    "problem",
    () => chooseProblem(finding),
    element("span", `tag ${finding.kind}`, nouns.get(finding.kind)),
    element("span", "at", endOf(finding.stacks[0])),
    element("span", "rest", reason),
    ...(times > 1 ? [element("span", "hint", counted(times, nouns.get(finding.kind)))] : []),
  );
}

function compileEntry(compile, longest) {
  // A function with no tensor operation runs eagerly, and that is no loss.
  const wentWrong = compile.findings.some(({ kind }) => kind === compile.outcome);
  return entry(
    "compile",
    () => chooseCompile(compile),
    withHeat(element("span", "heat", duration(compile.seconds)), compile.seconds / longest),
    element("b", "", compile.id),
    element("span", "rest", compile.function),
    element("span", wentWrong ? `tag ${compile.outcome}` : "hint", compile.outcome),
  );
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

function costliestLines() {
  const costs = ranking();
  const all = button("link all", () => update({ item: "ranking" }), `Show all ${counted(costs.length, "line")}`);
  all.prepend(`${quantity(shownMeasure().total, shownMeasure().unit)} in all. `);
  const made = part("slowest", `Lines by ${titleOf(shownMeasure())}`, all, costs.slice(0, TOP_LINES).map(rankedEntry));
  made.append(element("p", "hint no-line", noLineText()));
  return made;
}

/** The lines that ran an operator which the reader is searching for. */
function operatorsPart() {
  const found = searchWords().length ? run.operationsNamed(searchWords()) : [];
  const entries = found.slice(0, MOST_OPERATORS).map((each) => {
    const made = lineEntry(each.frame, element("span", "heat", duration(each.seconds)));
    made.append(element("span", "hint", `${each.name}, ${each.phase}, ${callsText(each)}`));
    return made;
  });
  return found.length ? [part("operators", "Lines with such operators", String(found.length), entries)] : [];
}

/** The lines that the reader is searching for by file and number. */
function namedLinesPart() {
  const entries = searchWords()
    .flatMap(placesIn)
    .map((place) => {
      const { file, line } = lineAt(place);
      return lineEntry({ place, line, file: file.name, text: file.lines[line].trim() }, "");
    });
  return entries.length ? [part("named-lines", "Lines", "", entries)] : [];
}

export function overview() {
  const { compiles, problems } = run;
  const parts = [...namedLinesPart(), ...operatorsPart()];
  if (problems.length) parts.push(part("problems", "Problems", String(sizeOf(problems)), problemEntries(problems)));
  parts.push(...run.answers.map(sectionView));
  if (run.steps.length > 1) parts.push(part("steps", "Each step", "", stepsView()));
  const modules = run.hasProfile && shownMeasure() ? modulesView() : [];
  if (modules.length)
    parts.push(part("modules", `Modules by ${titleOf(shownMeasure())}`, "with their children", modules));
  if (shownMeasure()) parts.push(costliestLines());
  else if (run.made.size) parts.push(part("busiest", "Lines that made the most", "", busiestLines()));
  if (compiles.length) {
    const seconds = compiles.map((compile) => compile.seconds);
    const longest = seconds.reduce((most, each) => Math.max(most, each), 1e-9);
    const entries = compiles.map((compile) => compileEntry(compile, longest));
    parts.push(part("compiles", "Compiles", `${compiles.length} in ${duration(sum(seconds))}`, entries));
  }
  return element("div", "overview", ...parts);
}
