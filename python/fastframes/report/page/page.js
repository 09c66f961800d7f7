// The keys and the controls of the whole page, and its start.

import { byId } from "./dom.js";
import { list, showAll } from "./findings.js";
import { placeOf } from "./model.js";
import { placesIn, searchWords } from "./search.js";
import { source, stepToLineWithFindings } from "./source.js";
import { arriveAt, chooseLine, lineOf, NOTHING_CHOSEN, readAddress, run, state, update, watch } from "./state.js";
import "./details.js";
import "./splitter.js";

/** From a frame or an entry in the details, to the next or the previous one. */
function stepInDetails(from, step) {
  const stops = [...byId("stack").querySelectorAll(".link, .entry, summary")].filter((each) => each.checkVisibility());
  stops[stops.indexOf(from) + step]?.focus();
}

function openFirstMatch() {
  const [place] = searchWords().flatMap(placesIn);
  if (place) {
    update({ ...NOTHING_CHOSEN, line: place, from: place });
    byId("source").focus();
  } else if (list.items.length) {
    byId("findings").focus();
    list.choose(0);
  }
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.defaultPrevented) return;
  if (key === "Escape") {
    showAll();
  } else if (target === byId("search")) {
    if (!["Enter", "ArrowDown"].includes(key)) return;
    openFirstMatch();
  } else if (key === "/") {
    byId("search").focus();
  } else if (target.tagName === "SELECT") {
    return;
  } else if (key === "n" || key === "p") {
    stepToLineWithFindings(key === "n" ? 1 : -1);
  } else if ((key === "ArrowDown" || key === "ArrowUp") && target.matches("#stack *")) {
    stepInDetails(target, key === "ArrowDown" ? 1 : -1);
  } else if (
    (key === "ArrowDown" || key === "ArrowUp") &&
    ![byId("stack"), byId("findings"), byId("line-costs")].includes(target)
  ) {
    byId("source").focus();
    source.onKey(event);
  } else {
    return;
  }
  event.preventDefault();
}

document.addEventListener("keydown", onKey);
byId("run").onchange = (event) => update({ run: String(event.target.selectedIndex), graph: "", item: "" });
byId("theme").onclick = () => {
  const isDark = state.theme ? state.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  update({ theme: isDark ? "light" : "dark" });
};
for (const each of document.querySelectorAll(".banner .link[data-file]")) {
  each.onclick = () => chooseLine(placeOf(each.dataset.file, each.dataset.line));
}
watch([], () => (byId("run").selectedIndex = Number(state.run)));
watch(["theme"], () => (document.documentElement.dataset.theme = state.theme));

arriveAt(readAddress());
if (run.failure && !state.file && !state.item) arriveAt({ line: lineOf(run.failure.cause, run.failure.stack) });
