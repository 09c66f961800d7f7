// The report's data, and its index by source line.

import { byId, isWorthShowing } from "./dom.js";

export const data = JSON.parse(byId("data").textContent);
export const nouns = new Map(data.kinds.map(([kind, noun]) => [kind, noun]));
export const problemKinds = data.kinds.filter(([, , isProblem]) => isProblem).map(([kind]) => kind);
const fileNumbers = new Map(data.files.map(({ name }, number) => [name, number]));

/** One line of one file, in the form that the address has. */
export const placeOf = (file, line) => `${fileNumbers.get(file)}:${line}`;

export function lineAt(place) {
  const [number, line] = place.split(":").map(Number);
  return { file: data.files[number], line };
}

/** Each line of a file: its number, then a style and a text for each run of tokens. */
function rowsOf({ name, report, styles }) {
  const lines = data.reports[report].sources[name];
  return styles.map(([line, ...runs]) => {
    const rest = [...lines[line].replaceAll("\n", " ")];
    return [line, ...runs.map((each, index) => (index % 2 ? rest.splice(0, each).join("") : each))];
  });
}

for (const file of data.files) file.rows = rowsOf(file);

function stacksOf(report) {
  const frames = report.frames.map(([file, line, name, , endLine, column, endColumn, text]) => ({
    file,
    line,
    name,
    endLine,
    column,
    endColumn,
    text,
    place: placeOf(file, line),
  }));
  const stacks = report.stacks.map((numbers) => ({
    frames: numbers.map((number) => frames[number]),
    onlyStarted: false,
  }));
  for (const number of report.starting_lines) stacks[number].onlyStarted = true;
  return stacks;
}

function phasesOf(times) {
  const byPhase = [...Map.groupBy(times, ({ phase }) => phase)];
  return Object.fromEntries(byPhase.map(([phase, some]) => [phase, sum(some.map(({ seconds }) => seconds))]));
}

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** The kinds that occur, in the order in which they deserve attention, each with its count. */
export function tally(findings) {
  const counts = new Map();
  for (const { kind } of findings) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return [...nouns.keys()].filter((kind) => counts.has(kind)).map((kind) => [kind, counts.get(kind)]);
}

/** One JSON report, and its compile time by line. */
export class Run {
  constructor(report, times) {
    const { findings, compiles, failure } = report;
    const stacks = stacksOf(report);
    this.failure = failure && { ...failure, stack: stacks[failure.stack] };
    this.compiles = compiles.map((each, index) => ({
      ...each,
      index,
      stack: stacks[each.stack],
      reasons: each.reasons.map(({ name, stack }) => ({ name, stack: stacks[stack] })),
      phases: phasesOf(each.times),
      seconds: sum(each.times.map(({ seconds }) => seconds)),
      findings: [],
    }));
    this.findings = findings.map((each, index) => ({
      index,
      kind: each.kind,
      name: each.name,
      otherNames: each.other_names ?? [],
      phase: each.phase ?? "",
      detail: each.detail,
      graph: each.graph,
      compile: this.compiles[each.compile],
      stacks: [each.stack, ...each.other_stacks].map((number) => stacks[number]),
    }));

    // What each line made itself, and what it led to through its calls.
    this.made = new Map();
    this.through = new Map();
    for (const finding of this.findings) this.addToIndex(finding);

    const timed = times.map(([at, text, phases]) => ({ at, text, phases, seconds: sum(Object.values(phases)) }));
    this.secondsOfNoLine = sum(timed.filter(({ at }) => !at || at[2]).map(({ seconds }) => seconds));
    this.slowest = timed
      .filter(({ at, seconds }) => at && !at[2] && isWorthShowing(seconds))
      .map(({ at: [file, line], ...time }) => ({ file, line, place: placeOf(file, line), ...time }));
    this.times = new Map(this.slowest.map((time) => [time.place, time]));
  }

  addToIndex(finding) {
    finding.compile?.findings.push(finding);
    const own = finding.stacks.filter((stack) => !stack.onlyStarted).map((stack) => stack.frames.at(-1)?.place);
    for (const stack of [...finding.stacks, ...(finding.compile ? [finding.compile.stack] : [])]) {
      for (const { place } of stack.frames) {
        const index = own.includes(place) ? this.made : this.through;
        if (!index.has(place)) index.set(place, []);
        if (index.get(place).at(-1) !== finding) index.get(place).push(finding);
      }
    }
  }

  leadsAnywhere(place) {
    return this.made.has(place) || this.through.has(place);
  }
}
