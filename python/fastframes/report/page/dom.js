// Builds elements and phrases. Strings become text nodes, so nothing is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);
export const baseName = (file) => file.split(/[/\\]/).pop();
export const firstLine = (text) => text.trim().split("\n", 1)[0];
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const duration = (seconds) =>
  seconds < 0.9995 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
export const isWorthShowing = (seconds) => seconds >= 0.0005;
export const hint = (text) => element("p", "hint", text);

export function phasesText(phases) {
  const longest = Object.entries(phases)
    .filter(([, seconds]) => isWorthShowing(seconds))
    .sort(([, a], [, b]) => b - a);
  return longest.map(([phase, seconds]) => `${phase} ${duration(seconds)}`).join(", ");
}

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

export function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { type: "button", onclick });
}

/** `share` is from 0 to 1. */
export function withHeat(cell, share) {
  cell.style.setProperty("--heat", share);
  return cell;
}

/** The keyboard's focus stays in the box, even if the element that had it goes. */
export function refill(box, children) {
  const hadFocus = box.contains(document.activeElement);
  box.replaceChildren(...children);
  if (hadFocus) box.focus();
}
