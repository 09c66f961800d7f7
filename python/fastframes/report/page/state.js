// All that the reader has chosen. The address holds it, so that a reload or a link keeps it.

import { data, lineAt, Run } from "./model.js";

export const NOTHING_CHOSEN = {
  line: "", // The place that is marked in the source.
  from: "", // The place whose items are listed.
  kind: "",
  graph: "",
  search: "",
  item: "", // What the details show: a finding's number, "compile:" and a number, "ranking" or "failure".
};
const DEFAULTS = {
  run: String(data.firstReport),
  file: "",
  theme: "",
  measure: "",
  alone: "",
  whole: "",
  ...NOTHING_CHOSEN,
};

export let state = {};
export let run;
const views = [];
let lastGesture = "";
let isEntryDue = false; // Whether the history is yet to get an entry.
let isKeyHeld = false; // Browsers refuse to change the address as often as a held key repeats.
let isStepping = false;

/** `view` is called whenever one of these parts of the state has changed. */
export function watch(keys, view) {
  views.push({ keys, view });
}

/** Back returns to the state before. Updates of one `gesture`, such as typing a word, count as one. */
export function update(changes, gesture = isStepping ? "stepping" : "") {
  const before = state;
  state = { ...state, ...changes };
  if (changes.line && !changes.file) state.file = changes.line.split(":")[0];
  if (state.run !== before.run) {
    const number = data.reports[Number(state.run)] ? Number(state.run) : 0;
    run = new Run(data.reports[number], data.derived[number]);
  }
  for (const { keys, view } of views) {
    // Choosing the same thing again scrolls back to it.
    const isChanged = (key) => state[key] !== before[key] || (key === "line" && changes.line);
    if (["run", ...keys].some(isChanged)) view();
  }
  if (gesture !== "arriving" && !(gesture && gesture === lastGesture)) isEntryDue = true;
  lastGesture = gesture;
  writeAddress();
}

export function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(Object.keys(DEFAULTS).map((key) => [key, given.get(key) ?? DEFAULTS[key]]));
}

function writeAddress() {
  if (isKeyHeld || location.protocol === "about:") return; // A notebook's frame has no address.
  const chosen = Object.entries(state).filter(([key, value]) => value !== DEFAULTS[key]);
  const hash = `#${new URLSearchParams(chosen)}`;
  if (hash !== (location.hash || "#")) history[isEntryDue ? "pushState" : "replaceState"](null, "", hash);
  isEntryDue = false;
}

function onKeyDown(event) {
  isKeyHeld = event.repeat;
  isStepping = /^(Arrow|Page)/.test(event.key);
}

addEventListener("keydown", onKeyDown, { capture: true });
addEventListener("keyup", () => {
  isStepping = false;
  if (!isKeyHeld) return;
  isKeyHeld = false;
  writeAddress();
});
addEventListener("hashchange", () => arriveAt(readAddress()));

/** Shows a selection without making a new entry in the browser's history. */
export const arriveAt = (changes) => update(changes, "arriving");

/** The first line of the stacks that can be shown, or else the line that is marked already. */
export const lineOf = (...some) =>
  some.map((stack) => stack.frames.at(-1)?.place).find((place) => place && lineAt(place).file) ?? state.line;
export const chooseLine = (place) => update({ line: place, from: place, item: "" });
