// The report's data, and its index by source line.

import { byId } from "./dom.js";

export const data = JSON.parse(byId("data").textContent);
export const nouns = new Map(data.kinds.map(([kind, noun]) => [kind, noun]));
const fileNumbers = new Map(data.files.map(({ name }, number) => [name, number]));

/** One line of one file, in the form that the address has. */
export const placeOf = (file, line) => `${fileNumbers.get(file)}:${line}`;

export function lineAt(place) {
  const [number, line] = place.split(":").map(Number);
  return { file: data.files[number], line };
}

/** Each line of a file: its number, then a style and a text for each run of tokens. */
function rowsOf({ lines, styles }) {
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

/** One measure by line. A line is worth showing if it has a ten-thousandth of the whole. */
function measureOf({ name, title, unit, total, noLine, lines }) {
  const viewOf = ([phases, isShared]) => {
    const amount = sum(Object.values(phases));
    return { phases, isShared, amount, isWorthShowing: amount > total / 1e4 };
  };
  const costs = lines.map(([file, line, text, alone, through]) => {
    return { file, line, text, place: placeOf(file, line), alone: viewOf(alone), through: viewOf(through) };
  });
  const most = (view) => costs.reduce((largest, cost) => Math.max(largest, cost[view].amount), 0);
  const byPlace = new Map(costs.map((cost) => [cost.place, cost]));
  const scales = { mostAlone: most("alone"), mostThrough: most("through") };
  return { name, title, unit, noLine: viewOf([noLine]), lines: byPlace, ...scales };
}

/** The last lines of these stacks, each with the stacks that end there. */
export const byLastLine = (stacks) => Map.groupBy(stacks, (stack) => stack.frames.at(-1)?.place);

/** One JSON report, and what Python has worked out from it. */
export class Run {
  constructor(report, { measures, problems, functions }) {
    const { findings, compiles, failure } = report;
    const stacks = stacksOf(report);
    const places = (failure?.places ?? []).map(([sentence, stack]) => ({ sentence, stack: stacks[stack] }));
    this.failure = failure && { ...failure, places, stack: stacks[failure.stack] };
    this.compiles = compiles.map((each, index) => ({
      ...each,
      index,
      function: functions[index],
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
      advice: each.advice ?? "",
      graph: each.graph,
      compile: this.compiles[each.compile],
      stacks: [each.stack, ...each.other_stacks].map((number) => stacks[number]),
    }));

    // What each line made itself, and what it led to through its calls.
    this.made = new Map();
    this.through = new Map();
    for (const finding of this.findings) this.addToIndex(finding);

    this.problems = problems.map(([index, reason, remarks]) => ({ finding: this.findings[index], reason, remarks }));
    this.measures = new Map(measures.map((each) => [each.name, measureOf(each)]));
    this.operations = (report.profile?.operations ?? []).map((each) => ({
      ...each,
      stacks: each.stacks.map((number) => stacks[number]),
    }));
    const kernels = this.findings.filter(({ kind }) => kind === "kernel");
    for (const inOneGraph of Map.groupBy(kernels, ({ graph, phase }) => `${graph} ${phase}`).values()) {
      for (const [index, kernel] of inOneGraph.entries()) kernel.position = index + 1;
    }
  }

  /** The operators and kernels that a line has run, also through its calls, the slowest first. */
  operationsAt(place) {
    const own = this.operations.filter(({ stacks }) => stacks.some((s) => s.frames.some((f) => f.place === place)));
    const sums = [...Map.groupBy(own, ({ phase, name }) => `${phase} ${name}`).values()].map((alike) => ({
      ...alike[0],
      lines: byLastLine(alike[0].stacks).size,
      sampled: alike.some(({ sampled }) => sampled),
      calls: sum(alike.map(({ calls }) => calls)),
      seconds: sum(alike.map(({ seconds }) => seconds)),
      deviceSeconds: sum(alike.map((each) => each.device_seconds)),
    }));
    return sums.sort((a, b) => b.deviceSeconds - a.deviceSeconds || b.seconds - a.seconds);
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
    return [this.made, this.through, this.measures.get("run_seconds")?.lines].some((index) => index?.has(place));
  }
}
