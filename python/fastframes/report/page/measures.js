// A report's costs by line and by module. A profile's are added up here, since the reader can vary them in many ways.

import { sum } from "./dom.js";

const add = (view, phase, amount, isShared) => {
  view.phases[phase] = (view.phases[phase] ?? 0) + amount;
  view.amount += amount;
  view.isShared ||= Boolean(isShared);
  if (isShared) view.sharedPhases.add(phase);
};
const newView = () => ({ phases: {}, amount: 0, isShared: false, sharedPhases: new Set() });

/** One measure by line. `costs` have a phase, an amount, and their frames from the outermost to the line that has them. */
function measureOf(option, costs) {
  const lines = new Map();
  const noLine = newView();
  for (const { phase, amount, isShared, frames, hasLine } of costs) {
    for (const [place, { file, line, text }] of new Map(frames.map((frame) => [frame.place, frame]))) {
      if (!lines.has(place)) lines.set(place, { file, line, text, place, alone: newView(), through: newView() });
      add(lines.get(place).through, phase, amount, isShared && place === frames.at(-1).place);
    }
    add(hasLine ? lines.get(frames.at(-1).place).alone : noLine, phase, amount, isShared);
  }
  const total = sum(costs.map(({ amount }) => amount));
  const most = { alone: 0, through: 0 };
  for (const cost of lines.values()) {
    for (const view of ["alone", "through"]) {
      cost[view].isWorthShowing = cost[view].amount > total / 1e4;
      most[view] = Math.max(most[view], cost[view].amount);
    }
  }
  return { ...option, costs, lines, noLine, total, mostAlone: most.alone, mostThrough: most.through };
}

export class Measures {
  /** `options` say what the reader can choose: a measure, in all phases or in one. */
  constructor(options, report, stacks, frames) {
    this.options = options;
    this.report = report;
    this.stacks = stacks;
    this.frames = frames;
    this.known = new Map();
    this.calls = new Map([[-1, []]]);
    this.waiting = new Set(report.profile?.threads.filter((each) => each.only_waited).map(({ name }) => name));
    this.hasSteadySteps = report.profile?.steps.some(([number, , , , compiling]) => number > 0 && !compiling) ?? false;
  }

  /** The frames of a call in the profile's tree. */
  framesOf(call) {
    if (!this.calls.has(call)) {
      const found = [];
      for (let at = call; at >= 0; at = this.report.profile.tree[at][0]) {
        found.push(this.frames[this.report.profile.tree[at][1]]);
      }
      this.calls.set(call, found.reverse());
    }
    return this.calls.get(call);
  }

  /** Undefined if the report has no measure at all. */
  get(name, wantsSteady) {
    const option = this.options.find((each) => each.name === name) ?? this.options[0];
    if (!option) return undefined;
    const isSteady = wantsSteady && this.hasSteadySteps && option.measure !== "compile_seconds";
    const key = `${option.name} ${isSteady}`;
    if (!this.known.has(key)) {
      const chosen = { ...option, isSteady };
      this.known.set(
        key,
        measureOf(chosen, option.measure === "compile_seconds" ? this.compileCosts() : this.costs(chosen)),
      );
    }
    return this.known.get(key);
  }

  compileCosts() {
    return this.report.compiles.flatMap(({ times, stack: call }) =>
      times.map(({ phase, stack, seconds }) => {
        const { frames, onlyStarted } = this.stacks[stack];
        const hasLine = frames.length > 0 && !onlyStarted;
        return { phase, amount: seconds, hasLine, frames: [...this.stacks[call].frames, ...frames] };
      }),
    );
  }

  /** A step is the main thread's, so with `isSteady` those of other processes are left out. */
  rows(table, { measure, phase, isSteady }) {
    const isChosen = (group) =>
      group.measure === measure &&
      (!phase || group.phase === phase) &&
      (isSteady ? !group.thread : !this.waiting.has(group.thread));
    return this.report.profile[table]
      .filter(isChosen)
      .flatMap((group) =>
        group.rows.map((row) => ({
          row,
          phase: group.phase,
          amount: row.at(isSteady ? -2 : -3),
          isShared: row.at(-1),
        })),
      )
      .filter(({ amount }) => amount);
  }

  costs(option) {
    return this.rows("costs", option).map((cost) => ({
      ...cost,
      frames: this.framesOf(cost.row[0]),
      hasLine: cost.row[0] >= 0,
    }));
  }

  /** The tree of modules, each with the cost of its children. Its own root stands for no module. */
  modules(option) {
    const newNode = (name) => ({ name, kind: "", view: newView(), children: new Map() });
    const top = newNode("");
    for (const { row, phase, amount, isShared } of option.measure === "compile_seconds"
      ? []
      : this.rows("modules", option)) {
      let node = top;
      for (const name of [row[0], ...(row[1] ? row[1].split(".") : [])]) {
        if (!node.children.has(name)) node.children.set(name, newNode(name));
        node = node.children.get(name);
        add(node.view, phase, amount, isShared);
      }
      node.kind = row[1] && row[2];
    }
    return top;
  }
}

/** The lines that call a line, and those that it calls, each with its part of that line's cost. */
export function neighboursOf(measure, place) {
  const sides = { callers: new Map(), callees: new Map() };
  for (const { frames, amount } of measure.costs) {
    const at = frames.findLastIndex((frame) => frame.place === place);
    const first = frames.findIndex((frame) => frame.place === place);
    for (const [side, frame] of at < 0
      ? []
      : [
          [sides.callers, frames[first - 1]],
          [sides.callees, frames[at + 1]],
        ]) {
      if (frame) side.set(frame.place, { frame, amount: amount + (side.get(frame.place)?.amount ?? 0) });
    }
  }
  const ranked = (side) => [...side.values()].sort((a, b) => b.amount - a.amount);
  return { callers: ranked(sides.callers), callees: ranked(sides.callees) };
}
