// Builds elements and phrases. Strings become text nodes, so nothing is ever parsed as HTML.

const byId = (id) => document.getElementById(id);
const baseName = (file) => file.split(/[/\\]/).pop();
const firstLine = (text) => text.trim().split("\n", 1)[0];
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const duration = (seconds) => (seconds < 0.9995 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);
const isWorthShowing = (seconds) => seconds >= 0.0005;
const hint = (text) => element("p", "hint", text);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, onclick, ...children) {
  return Object.assign(element("button", className, ...children), { type: "button", onclick });
}

/** `share` is from 0 to 1. */
function withHeat(cell, share) {
  cell.style.setProperty("--heat", share);
  return cell;
}

/** The keyboard's focus stays in the box, even if the element that had it goes. */
function refill(box, children) {
  const hadFocus = box.contains(document.activeElement);
  box.replaceChildren(...children);
  if (hadFocus) box.focus();
}
