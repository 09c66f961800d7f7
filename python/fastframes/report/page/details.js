// The pane that shows the chosen item, compile or failure, or else the overview.

import { button, byId, duration, element, firstLine, hint, phasesText, refill } from "./dom.js";
import { chooseFinding } from "./findings.js";
import { nouns } from "./model.js";
import { overview } from "./overview.js";
import { withMatchesMarked } from "./search.js";
import { endOf, stackView } from "./stack.js";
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

function findingView(finding) {
  const { kind, name, phase, detail, graph, compile } = finding;
  const within = compile ? `${compile.id} ${compile.function}` : graph;
  const at = finding.stacks.length > 1 ? `${finding.stacks.length} lines` : endOf(finding.stacks[0]);
  return [
    ...heading(`${phase && `${phase} `}${nouns.get(kind)} ${name}`, `At ${at}${within && `, in ${within}`}`),
    message(detail),
    ...(kind === "node" ? kernelsBeside(finding) : []),
    ...finding.stacks.flatMap(stackView),
  ];
}

function compileView({ id, function: name, outcome, why, seconds, phases, reasons, stack }) {
  return [
    ...heading(`${id} ${name}: ${outcome}`, `${duration(seconds)}: ${phasesText(phases)}`),
    message(why),
    ...reasons.flatMap((reason) => [element("h3", "", `Version ${reason.name}`), ...stackView(reason.stack)]),
    element("h3", "", "Set off by"),
    ...stackView(stack),
  ];
}

function failureView({ type, message: text, stack }) {
  return [...heading(type, `At ${endOf(stack)}`), message(text), ...stackView(stack)];
}

function chosenView() {
  const finding = /^\d+$/.test(state.item) && run.findings[state.item];
  const compile = run.compiles[/^compile:(\d+)$/.exec(state.item)?.[1]];
  if (finding) return findingView(finding);
  if (compile) return compileView(compile);
  return state.item === "failure" && run.failure ? failureView(run.failure) : [overview()];
}

function showDetails() {
  refill(byId("stack"), chosenView());
  byId("stack").scrollTop = 0;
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

byId("failure").onclick = () => update({ item: "failure", line: lineOf(run.failure.stack) });
watch([], showFailure);
watch(["item"], showDetails);
