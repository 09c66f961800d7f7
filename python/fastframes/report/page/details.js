// The pane that shows the chosen item, compile or failure, or else the overview.

import { rankingView, shownMeasure, titleOf } from "./costs.js";
import { button, byId, counted, duration, element, firstLine, hint, phasesText, refill } from "./dom.js";
import { chooseFinding } from "./findings.js";
import { byLastLine, nouns } from "./model.js";
import { overview } from "./overview.js";
import { withMatchesMarked } from "./search.js";
import { endOf, linesView, stackView } from "./stack.js";
import { lineOf, run, state, update, watch } from "./state.js";

function heading(title, subtitle) {
  const back = button(
    "back",
    () => update({ item: "", graph: state.item.startsWith("compile:") ? "" : state.graph }),
    "← Overview",
  );
  return [back, element("h2", "", ...withMatchesMarked(title)), hint(subtitle)];
}

const message = (text) => element("pre", "message", text);
const placesView = (places) =>
  places.flatMap(({ sentence, stack }) => [element("h3", "", sentence), ...stackView(stack)]);

/** Inductor's kernels that do work for the same line, with the same callers, as this node. */
function kernelsBeside(node) {
  const key = (stack) => stack.frames.map((frame) => frame.place).join();
  const own = node.stacks.filter((stack) => stack.frames.length).map(key);
  const kernels = (node.compile?.findings ?? []).filter(
    ({ kind, stacks: theirs }) => kind === "kernel" && theirs.some((stack) => own.includes(key(stack))),
  );
  const links = kernels.map((kernel) =>
    element(
      "div",
      "",
      button("link", () => chooseFinding(kernel), kernel.name),
    ),
  );
  return links.length ? [element("h3", "", "Kernels of this line"), ...links] : [];
}

function adviceView({ advice, code }) {
  if (code) return [element("div", "advice", element("p", "", `Next: ${advice}`), element("pre", "", code))];
  return advice ? [element("p", "advice", `Hint: ${advice}`)] : [];
}

function findingView(finding) {
  const { kind, name, phase, detail, graph, compile, stacks } = finding;
  const remarks = run.problems.find((each) => each.finding === finding)?.remarks ?? [];
  const lines = byLastLine(stacks).size;
  const within = compile ? `${compile.id} ${compile.function}` : graph;
  const at = lines > 1 ? counted(lines, "line") : endOf(stacks[0]);
  return [
    ...heading(`${phase && `${phase} `}${nouns.get(kind)} ${name}`, `At ${at}${within && `, in ${within}`}`),
    ...adviceView(finding),
    ...remarks.filter((text) => !finding.places.some(({ sentence }) => sentence.startsWith(text))).map(hint),
    ...(finding.seconds ? [hint(`${duration(finding.seconds)} in ${counted(finding.calls, "call")}`)] : []),
    message(detail),
    ...(kind === "node" ? kernelsBeside(finding) : []),
    ...(stacks.length > 1 ? linesView(stacks) : stackView(stacks[0])),
    ...placesView(finding.places),
  ];
}

function compileView({ id, function: name, outcome, why, seconds, phases, reasons, stack, findings }) {
  const causes = findings.filter(({ kind }) => ["recompile", "failed", "eager"].includes(kind));
  return [
    ...heading(`${id} ${name}: ${outcome}`, `${duration(seconds)}: ${phasesText({ phases }, "seconds")}`),
    ...causes.flatMap(adviceView),
    message(why),
    ...causes.flatMap(({ places }) => placesView(places)),
    ...reasons.flatMap((reason) => [element("h3", "", `Version ${reason.name}`), ...stackView(reason.stack)]),
    element("h3", "", "Set off by"),
    ...stackView(stack),
  ];
}

function failureView({ type, message: text, stack, places }) {
  return [...heading(type, `At ${endOf(stack)}`), ...placesView(places), message(text), ...stackView(stack)];
}

function chosenView() {
  const finding = /^\d+$/.test(state.item) && run.findings[state.item];
  const compile = run.compiles[/^compile:(\d+)$/.exec(state.item)?.[1]];
  if (finding) return findingView(finding);
  if (compile) return compileView(compile);
  if (state.item === "ranking" && shownMeasure())
    return [...heading(`Lines by ${titleOf(shownMeasure())}`, ""), ...rankingView()];
  return state.item === "failure" && run.failure ? failureView(run.failure) : null;
}

// Where the reader left the overview: how far each of its boxes was scrolled, and which entry had the focus.
let left = { run, offsets: [], focused: -1 };

function showDetails() {
  const box = byId("stack");
  const scrolling = () => [box, ...box.querySelectorAll(".entries")];
  const entries = () => [...box.querySelectorAll(".entry")];
  if (box.querySelector(".overview")) {
    const offsets = scrolling().map((each) => each.scrollTop);
    left = { run: left.run, offsets, focused: entries().indexOf(document.activeElement) };
  }
  const chosen = chosenView();
  refill(box, chosen ?? [overview()]);
  box.scrollTop = 0;
  if (!chosen && left.run === run) {
    if (box.contains(document.activeElement)) entries()[left.focused]?.focus({ preventScroll: true });
    for (const [index, each] of scrolling().entries()) each.scrollTop = left.offsets[index] ?? 0;
  }
  left.run = run;
}

function showFailure() {
  const { failure } = run;
  byId("failure").hidden = !failure;
  if (!failure) return;
  byId("failure").replaceChildren(
    element("b", "", `The run ended with ${failure.type}`),
    element("span", "link", `at ${endOf(failure.stack)}`),
    element("span", "rest", firstLine(failure.message.replace(/^backend=.* raised:\n/, ""))),
    element("span", "action", "Show details"),
  );
}

byId("failure").onclick = () => update({ item: "failure", line: lineOf(run.failure.cause, run.failure.stack) });
watch([], showFailure);
watch(["item", "measure", "alone", "whole", "search"], showDetails);
