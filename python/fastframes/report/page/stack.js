// Shows stacks, with each frame's expression marked.

import { baseName, button, element, hint } from "./dom.js";
import { lineAt } from "./model.js";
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

/** Where a stack ends, in a few words. */
export function endOf({ frames: inside, onlyStarted }) {
  if (!inside.length) return "no known line";
  return `${onlyStarted ? "no line of yours; traced from " : ""}${locationOf(inside.at(-1))}`;
}
