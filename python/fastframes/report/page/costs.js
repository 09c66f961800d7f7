// What lines cost, in the measure that the reader has chosen: the ranking, and the chosen line's figures.

import { button, byId, counted, duration, element, hint, phasesText, quantity, refill, withHeat } from "./dom.js";
import { neighboursOf } from "./measures.js";
import { byLastLine, lineAt, positionOf } from "./model.js";
import { locationOf } from "./stack.js";
import { chooseLine, run, state, update, watch } from "./state.js";

const ROWS_AT_A_TIME = 200;
const MOST_OPERATIONS = 50;
const MOST_NEIGHBOURS = 8;

/** The measure on show, or undefined if the report has none. */
export const shownMeasure = () => run.measures.get(state.measure, !state.whole);
export const titleOf = ({ title, isSteady, measure }) =>
  isSteady && !measure.endsWith("growth_bytes") ? `${title} in a steady step` : title;
const viewOf = (cost) => (state.alone ? cost.alone : cost.through);
export const figure = (view, unit) => `${view.isShared ? "~" : ""}${quantity(view.amount, unit)}`;

export function heatCell(place) {
  const measure = shownMeasure();
  const cost = measure.lines.get(place);
  if (!cost || !viewOf(cost).isWorthShowing) return element("span", "heat");
  const most = state.alone ? measure.mostAlone : measure.mostThrough;
  const cell = withHeat(element("span", "heat", figure(viewOf(cost), measure.unit)), viewOf(cost).amount / most);
  return Object.assign(cell, { title: `${measure.title}: ${phasesText(viewOf(cost), measure.unit)}` });
}

/** A library's line that only passes a call on is left out, since there are dozens on the way to a model. */
export function ranking() {
  const costs = [...shownMeasure().lines.values()].filter((cost) => viewOf(cost).isWorthShowing);
  const doesWork = ({ place, alone, through }) =>
    !lineAt(place).file?.isInLibrary || alone.amount > through.amount / 20;
  return costs.filter((cost) => state.alone || doesWork(cost)).sort((a, b) => viewOf(b).amount - viewOf(a).amount);
}

export function rankedEntry(cost) {
  return button(
    "entry line",
    () => chooseLine(cost.place),
    heatCell(cost.place),
    element("span", "at", locationOf(cost)),
    element("span", "rest", cost.text),
  );
}

export function noLineText() {
  const { noLine, unit } = shownMeasure();
  const phases = phasesText(noLine, unit);
  return noLine.amount ? `${quantity(noLine.amount, unit)} belongs to no line${phases && `: ${phases}`}` : "";
}

export function rankingView() {
  const costs = ranking();
  const box = element("div", "ranking");
  let shown = 0;
  const more = button("more", showMore, "Show more");
  function showMore() {
    for (const cost of costs.slice(shown, shown + ROWS_AT_A_TIME)) {
      box.append(rankedEntry(cost), element("p", "hint phases", phasesText(viewOf(cost), shownMeasure().unit)));
    }
    shown += ROWS_AT_A_TIME;
    more.hidden = shown >= costs.length;
  }
  showMore();
  return [hint(noLineText()), box, more];
}

const tableRow = (tag, ...cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));

function figuresOf(place) {
  const measures = run.measures.options
    .filter(({ phase }) => !phase)
    .map(({ name }) => run.measures.get(name, !state.whole));
  const rows = measures.flatMap((measure) => {
    const { unit, lines } = measure;
    if (!lines.has(place)) return [];
    const { alone, through } = lines.get(place);
    const cells = [through, alone].map((view) => (view.amount ? figure(view, unit) : ""));
    return [tableRow("td", titleOf(measure), ...cells, phasesText(through, unit))];
  });
  return rows.length
    ? [element("table", "figures", tableRow("th", "", "through calls", "alone", "phases"), ...rows)]
    : [];
}

export const callsText = ({ calls, sampled }) => `${counted(calls, "call")}${sampled ? " in a sample" : ""}`;

function operationsOf(place) {
  const rows = run
    .operationsAt(place)
    .slice(0, MOST_OPERATIONS)
    .map((each) => {
      const lines = byLastLine(each.stacks).size;
      const position = each.position ? ` (${positionOf(each)})` : "";
      const shared = lines > 1 ? `, shared by ${counted(lines, "line")}: ~${duration(each.seconds / lines)} each` : "";
      return tableRow("td", each.phase, duration(each.seconds), callsText(each), `${each.name}${position}${shared}`);
    });
  const head = tableRow("th", "", "time in all", "", "operator or kernel");
  return rows.length ? [element("table", "operations", head, ...rows)] : [];
}

/** The way up and down from a line, in the measure on show. */
function neighboursView(place) {
  const measure = shownMeasure();
  const whole = measure?.lines.get(place)?.through.amount;
  if (!whole) return [];
  const { callers, callees } = neighboursOf(measure, place);
  const entry = ({ frame, amount }) =>
    button(
      "entry line",
      () => chooseLine(frame.place),
      withHeat(element("span", "heat", `${Math.round((100 * amount) / whole)}%`), amount / whole),
      element("span", "at", locationOf(frame)),
      element("span", "rest", frame.text),
    );
  const side = (id, title, found) =>
    found.length
      ? [Object.assign(element("div", "", hint(title), ...found.slice(0, MOST_NEIGHBOURS).map(entry)), { id })]
      : [];
  return [...side("callers", "Called by", callers), ...side("callees", "Calls", callees)];
}

function showLineCosts() {
  const parts = state.line ? [figuresOf, neighboursView, operationsOf].flatMap((view) => view(state.line)) : [];
  refill(byId("line-costs"), parts);
  byId("line-costs").hidden = !parts.length;
}

function showControls() {
  const options = run.measures.options.map(({ name, title }) => new Option(title, name));
  byId("measure").replaceChildren(...options);
  byId("measure").value = shownMeasure()?.name;
  byId("through").checked = !state.alone;
  byId("steady").checked = !state.whole;
  byId("measure").hidden = byId("through").parentElement.hidden = !options.length;
  byId("steady").parentElement.hidden = !run.measures.hasSteadySteps;
}

byId("steady").onchange = (event) => update({ whole: event.target.checked ? "" : "1" });
byId("measure").onchange = (event) => update({ measure: event.target.value });
byId("through").onchange = (event) => update({ alone: event.target.checked ? "" : "1" });
watch(["measure", "alone", "whole"], showControls);
watch(["line", "measure", "whole"], showLineCosts);
