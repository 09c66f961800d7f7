// The report's data, and its index by source line.

import { byId, sum } from "./dom.js";
import { Measures } from "./measures.js";

export const data = JSON.parse(byId("data").textContent);
export const nouns = new Map(data.kinds.map(([kind, noun]) => [kind, noun]));
const fileNumbers = new Map(data.files.map(({ name }, number) => [name, number]));

/** One line of one file, in the form that the address has. */
export const placeOf = (file, line) => `${fileNumbers.get(file)}:${line}`;

export function lineAt(place) {
  const [number, line] = place.split(":").map(Number);
  return { file: data.files[number], line };
}

/** The places that a text such as "pkg/file.py:119" names. It may be the end of a path. */
export function placesNamed(text) {
  const [, path, line] = /^(.+):(\d+)$/.exec(text.replaceAll("\\", "/")) ?? [];
  const ends = ({ name }) => `/${name.replaceAll("\\", "/").toLowerCase()}`.endsWith(`/${path.replace(/^\.?\//, "")}`);
  return path
    ? data.files.filter((file) => ends(file) && line in file.lines).map(({ name }) => placeOf(name, line))
    : [];
}

/** Each line of a file: its number, then a style and a text for each run of tokens. */
function rowsOf({ lines, styles }) {
  return styles.map(([line, ...runs]) => {
    const rest = [...lines[line].replaceAll("\n", " ")];
    return [line, ...runs.map((each, index) => (index % 2 ? rest.splice(0, each).join("") : each))];
  });
}

for (const file of data.files) file.rows = rowsOf(file);

function allFramesOf(report) {
  return report.frames.map(([file, line, name, , endLine, column, endColumn, text]) => ({
    file,
    line,
    name,
    endLine,
    column,
    endColumn,
    text,
    place: placeOf(file, line),
  }));
}

function stacksOf(report, frames) {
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

/** The kinds that occur, in the order in which they deserve attention, each with its count. */
export function tally(findings) {
  const counts = new Map();
  for (const { kind } of findings) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return [...nouns.keys()].filter((kind) => counts.has(kind)).map((kind) => [kind, counts.get(kind)]);
}

/** The last lines of these stacks, each with the stacks that end there. */
export const byLastLine = (stacks) => Map.groupBy(stacks, (stack) => stack.frames.at(-1)?.place);

/** Kernels share their names, above all those of a library. */
export const positionOf = ({ compile, graph, phase, position }) =>
  `${compile?.id ?? graph} ${phase} #${position}`.trim();

/** One JSON report, and what Python has worked out from it. */
export class Run {
  constructor(report, { measures, problems, functions, answers }) {
    const { findings, compiles, failure } = report;
    const frames = allFramesOf(report);
    const stacks = stacksOf(report, frames);
    const placesOf = ({ places = [] }) => places.map(([sentence, stack]) => ({ sentence, stack: stacks[stack] }));
    this.failure = failure && {
      ...failure,
      places: placesOf(failure),
      stack: stacks[failure.stack],
      cause: stacks[failure.cause ?? failure.stack],
    };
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
      code: each.code ?? "",
      calls: each.calls ?? 0,
      seconds: each.seconds ?? 0,
      graph: each.graph,
      places: placesOf(each),
      compile: this.compiles[each.compile],
      stacks: [each.stack, ...each.other_stacks].map((number) => stacks[number]),
    }));

    // What each line made itself, and what it led to through its calls.
    this.made = new Map();
    this.through = new Map();
    for (const finding of this.findings) this.addToIndex(finding);

    this.problems = problems.map(([index, reason, remarks, size]) => ({
      finding: this.findings[index],
      reason,
      remarks,
      size,
    }));
    this.measures = new Measures(measures, report, stacks, frames);
    this.answers = answers;
    this.steps = report.profile?.steps ?? [];
    this.hasProfile = Boolean(report.profile);
    this.operations = (report.profile?.operations ?? []).map((each) => ({
      ...each,
      stacks: each.at.map((call) => ({ frames: this.measures.framesOf(call) })),
    }));
    const kernels = this.findings.filter(({ kind }) => kind === "kernel");
    for (const inOneGraph of Map.groupBy(kernels, ({ graph, phase }) => `${graph} ${phase}`).values()) {
      for (const [index, kernel] of inOneGraph.entries()) kernel.position = index + 1;
    }
  }

  /** The operators and kernels that a line has run, also through its calls, the slowest first. */
  operationsAt(place) {
    const passes = ({ stacks }) => stacks.some((stack) => stack.frames.some((frame) => frame.place === place));
    // Inductor's kernels share their names, so each stands by itself. Its operator is the same work again.
    const kernels = this.findings.filter((each) => each.seconds && passes(each));
    const covered = new Set(
      kernels.flatMap(({ phase, name, otherNames }) => [name, ...otherNames].map((each) => `${phase} ${each}`)),
    );
    const byName = Map.groupBy(this.operations.filter(passes), ({ phase, name }) => `${phase} ${name}`);
    const sums = [...byName]
      .filter(([key]) => !covered.has(key))
      .map(([, alike]) => ({
        ...alike[0],
        sampled: alike.some(({ sampled }) => sampled),
        calls: sum(alike.map(({ calls }) => calls)),
        seconds: sum(alike.map((each) => each.device_seconds)) || sum(alike.map(({ seconds }) => seconds)),
      }));
    return [...kernels, ...sums].sort((a, b) => b.seconds - a.seconds);
  }

  /** For each line and operator whose name has all these words, its calls and its time. */
  operationsNamed(words) {
    const named = this.operations.filter(({ name }) => words.every((word) => name.toLowerCase().includes(word)));
    const parts = named.flatMap((each) =>
      [...byLastLine(each.stacks)].map(([, [stack]]) => ({ ...each, frame: stack.frames.at(-1) })),
    );
    const sums = [...Map.groupBy(parts, ({ phase, name, frame }) => `${phase} ${name} ${frame.place}`).values()].map(
      (alike) => ({
        ...alike[0],
        calls: sum(alike.map(({ calls }) => calls)),
        seconds: sum(alike.map((each) => each.device_seconds || each.seconds)),
      }),
    );
    return sums.sort((a, b) => b.seconds - a.seconds);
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
    const timed = this.hasProfile ? this.measures.get("run_seconds")?.lines : undefined;
    return [this.made, this.through, timed].some((index) => index?.has(place));
  }
}
