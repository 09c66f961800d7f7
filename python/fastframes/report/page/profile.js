// A profile's parts of the overview: its answers, a chart of its steps, and the tree of its modules.

import { figure, shownMeasure } from "./costs.js";
import { button, duration, element, hint, phasesText, quantity, withHeat } from "./dom.js";
import { placeOf } from "./model.js";
import { locationOf } from "./stack.js";
import { chooseLine, run } from "./state.js";

const WIDTH = 600;
const HEIGHT = 60;

export function sectionView([heading, remarks]) {
  const lineLink = ([file, line, text]) =>
    button(
      "entry line",
      () => chooseLine(placeOf(file, line)),
      element("span", "at", locationOf({ file, line })),
      element("span", "rest", text),
    );
  const rows = remarks.flatMap(([text, frames]) => [element("p", "", text), ...frames.map(lineLink)]);
  return element("div", "part answer", element("h2", "", heading), ...rows);
}

function svg(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** One outline for each series, however many steps there are. What is above `most` is cut off. */
function chart(label, steps, series, most) {
  const width = WIDTH / steps.length;
  const outline = ([className, value]) => {
    const tops = steps.map(
      (step, index) =>
        `V${(HEIGHT * (1 - Math.min(1, value(step) / most))).toFixed(1)}H${((index + 1) * width).toFixed(2)}`,
    );
    return svg("path", { class: className, d: `M0 ${HEIGHT}${tops.join("")}V${HEIGHT}Z` });
  };
  const box = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  return element("div", "chart", hint(label), svg("svg", box, ...series.map(outline)));
}

export function stepsView() {
  const steps = run.steps.map(([number, seconds, peak, held, compiling]) => ({
    number,
    seconds,
    peak,
    held,
    compiling,
  }));
  const isSteady = ({ number, compiling }) => number > 0 && !compiling;
  const largest = (some, key) => some.reduce((most, step) => Math.max(most, step[key]), 0);
  // Start-up would flatten all the others.
  const seconds = largest(steps.filter(isSteady), "seconds") || largest(steps, "seconds") || 1;
  const bytes = largest(steps, "peak") || 1;
  const charts = [
    chart(
      `Time, up to ${duration(seconds)}. Start-up and compiles are grey.`,
      steps,
      [
        ["unsteady", (step) => step.seconds],
        ["steady", (step) => (isSteady(step) ? step.seconds : 0)],
      ],
      seconds,
    ),
    chart(
      `Memory at the peak, and darker at the end, up to ${quantity(bytes, "bytes")}.`,
      steps,
      [
        ["peak", (step) => step.peak],
        ["held", (step) => step.held],
      ],
      bytes,
    ),
  ];
  const reading = hint(`Steps ${steps[0].number} to ${steps.at(-1).number}. Point at one for its figures.`);
  for (const each of charts) {
    each.onpointermove = ({ clientX }) => {
      const { left, width } = each.getBoundingClientRect();
      const {
        number,
        seconds: time,
        peak,
        held,
      } = steps[Math.floor(((clientX - left) / width) * steps.length)] ?? steps.at(-1);
      reading.textContent = `Step ${number}: ${duration(time)}, a peak of ${quantity(peak, "bytes")}, and ${quantity(held, "bytes")} at its end.`;
    };
  }
  return [...charts, reading];
}

/** A module opens by itself if it has most of the cost. Its children are built when it first opens. */
function moduleView(node, most, isOpen) {
  const { unit } = shownMeasure();
  const heat = withHeat(element("span", "heat", figure(node.view, unit)), node.view.amount / most);
  const cells = [
    heat,
    element("b", "", node.name),
    element("span", "rest hint", `${node.kind}  ${phasesText(node.view, unit)}`),
  ];
  if (!node.children.size) return element("div", "module", ...cells);
  const made = element("details", "", element("summary", "module", ...cells));
  const fill = () => {
    if (made.children.length === 1) made.append(...childrenOf(node, most));
  };
  made.addEventListener("toggle", fill);
  if (isOpen) fill();
  return Object.assign(made, { open: isOpen });
}

function childrenOf({ children }, most) {
  const ranked = [...children.values()].sort((a, b) => b.view.amount - a.view.amount);
  return ranked.map((child) => moduleView(child, most, child.view.amount > 0.4 * most));
}

export function modulesView() {
  const top = run.measures.modules(shownMeasure());
  return childrenOf(top, Math.max(0, ...[...top.children.values()].map(({ view }) => view.amount)));
}
