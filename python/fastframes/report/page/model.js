// The report's data, and its index by source line.

const data = JSON.parse(byId("data").textContent);
const nouns = new Map(data.kinds);
const fileNumbers = new Map(data.files.map(({ name }, number) => [name, number]));

/** One line of one file, in the form that the address has. */
const placeOf = (file, line) => `${fileNumbers.get(file)}:${line}`;

function lineAt(place) {
  const [number, line] = place.split(":").map(Number);
  return { file: data.files[number], line };
}

const frames = data.frames.map(([file, line, name, , endLine, column, endColumn, text]) => (
  { file, line, name, endLine, column, endColumn, text, place: placeOf(file, line) }));
const stacks = data.stacks.map((numbers) => ({ frames: numbers.map((number) => frames[number]), onlyStarted: false }));
for (const number of data.starting_lines) stacks[number].onlyStarted = true;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** The kinds that occur, in the order in which they deserve attention, each with its count. */
function tally(findings) {
  const counts = new Map();
  for (const { kind } of findings) counts.set(kind, (counts.get(kind) ?? 0) + 1);
  return [...nouns.keys()].filter((kind) => counts.has(kind)).map((kind) => [kind, counts.get(kind)]);
}

class Run {
  constructor({ findings, compiles, times, failure }) {
    this.failure = failure && { ...failure, stack: stacks[failure.stack] };
    this.compiles = compiles.map((each, index) => ({
      ...each,
      index,
      stack: stacks[each.stack],
      reasons: each.reasons.map(([name, number]) => ({ name, stack: stacks[number] })),
      seconds: sum(Object.values(each.phases)),
      findings: [],
    }));
    this.findings = findings.map(([kind, name, detail, graph, compile, ...numbers], index) => (
      { index, kind, name, detail, graph, compile: this.compiles[compile], stacks: numbers.map((number) => stacks[number]) }));

    // What each line made itself, and what it led to through its calls.
    this.made = new Map();
    this.through = new Map();
    for (const finding of this.findings) this.addToIndex(finding);

    const timed = times.map(([at, text, phases]) => ({ at, text, phases, seconds: sum(Object.values(phases)) }));
    this.secondsOfNoLine = sum(timed.filter(({ at }) => !at || at[2]).map(({ seconds }) => seconds));
    this.slowest = timed.filter(({ at, seconds }) => at && !at[2] && isWorthShowing(seconds)).sort((a, b) => b.seconds - a.seconds).map(
      ({ at: [file, line], ...time }) => ({ file, line, place: placeOf(file, line), ...time }));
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
