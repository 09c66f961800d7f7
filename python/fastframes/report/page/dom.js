// Builds elements and phrases. Strings become text nodes, so nothing is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);
export const baseName = (file) => file.split(/[/\\]/).pop();
export const firstLine = (text) => text.trim().split("\n", 1)[0];
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const duration = (seconds) => quantity(seconds, "seconds");
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
export const hint = (text) => element("p", "hint", text);

const STEPS = {
  seconds: [
    [1, "s"],
    [1e-3, "ms"],
    [1e-6, "µs"],
  ],
  bytes: [
    [2 ** 30, "GiB"],
    [2 ** 20, "MiB"],
    [2 ** 10, "KiB"],
    [1, "B"],
  ],
};

export function quantity(amount, unit) {
  const [size, name] = STEPS[unit].find(([each]) => amount >= each * 0.9995) ?? STEPS[unit].at(-1);
  const hasFraction = amount / size < 99.95 && !["B", "µs"].includes(name);
  return `${(amount / size).toFixed(hasFraction ? 1 : 0)} ${name}`;
}

/** The phases that have a hundredth or more, the largest first. An estimate has a tilde. */
export function phasesText({ phases, sharedPhases }, unit) {
  const all = Object.entries(phases).sort(([, a], [, b]) => b - a);
  const shown = all.filter(([phase, amount]) => phase && amount >= all[0][1] / 100);
  const text = ([phase, amount]) => `${phase} ${sharedPhases?.has(phase) ? "~" : ""}${quantity(amount, unit)}`;
  return shown.map(text).join(", ");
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
