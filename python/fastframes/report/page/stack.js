// Shows stacks, with each frame's expression marked.

import { baseName, button, counted, element, hint } from "./dom.js";
import { byLastLine, lineAt } from "./model.js";
import { update } from "./state.js";

export const locationOf = ({ file, line }) => `${baseName(file)}:${line}`;

function link(text, at, onclick) {
  return Object.assign(button("link", onclick, text), { title: at.file });
}

/** Columns count UTF-8 bytes of the whole line. */
function quoted(frame) {
  const { file } = lineAt(frame.place);
  // A line that is only quoted has lost its indent, so its columns no longer fit.
  const row = (file?.isWhole && file.rows[frame.line - 1]) || [];
  const whole = row.filter((_, index) => index > 0 && index % 2 === 0).join("");
  if (!frame.text || whole.trim() !== frame.text || frame.column === null || frame.endColumn === null)
    return [frame.text];
  const bytes = new TextEncoder().encode(whole);
  const end = frame.endLine === frame.line ? frame.endColumn : bytes.length;
  const part = (from, to) => new TextDecoder().decode(bytes.subarray(from, to));
  return [part(0, frame.column).trimStart(), element("mark", "", part(frame.column, end)), part(end)];
}

export function stackView({ frames: inside, onlyStarted }) {
  if (!inside.length) return [hint("No line is known.")];
  const items = inside.map((frame) => {
    const reveal = () => update({ line: frame.place });
    return element(
      "li",
      "",
      link(`${locationOf(frame)} in ${frame.name}`, frame, reveal),
      element("pre", "", ...quoted(frame)),
    );
  });
  return [...(onlyStarted ? [hint("No line of yours made it. It was traced from:")] : []), element("ol", "", ...items)];
}

/** For what has several stacks: each last line once, with the ways to it folded away. */
export function linesView(stacks) {
  return [...byLastLine(stacks).values()].map((ways) => {
    const last = stackView({ ...ways[0], frames: ways[0].frames.slice(-1) });
    if (ways.every(({ frames }) => frames.length <= 1)) return element("div", "one-line", ...last);
    const folded = element("details", "", element("summary", "hint", `${counted(ways.length, "way")} to it`));
    folded.addEventListener("toggle", () => folded.append(...ways.flatMap(stackView)), { once: true });
    return element("div", "one-line", ...last, folded);
  });
}

/** Where a stack ends, in a few words. */
export function endOf({ frames: inside, onlyStarted }) {
  if (!inside.length) return "no known line";
  return `${onlyStarted ? "no line of yours; traced from " : ""}${locationOf(inside.at(-1))}`;
}
