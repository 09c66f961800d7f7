// Finds items by their names, their details and any line of their stacks.

import { baseName, element, sum } from "./dom.js";
import { nouns, placesNamed } from "./model.js";
import { state } from "./state.js";

export const searchWords = () => state.search.toLowerCase().split(/\s+/).filter(Boolean);

const NUMBER = /^graph_\d+_(?=.)/;
const placesByWord = new Map();

/** The lines that a word names by their file and number. */
export function placesIn(word) {
  if (!placesByWord.has(word)) placesByWord.set(word, placesNamed(word));
  return placesByWord.get(word);
}

function isMatch(frame, word) {
  if (placesIn(word).length) return placesIn(word).includes(frame.place);
  frame.searchText ??= `${baseName(frame.file)}:${frame.line} ${frame.text}`.toLowerCase();
  return frame.searchText.includes(word);
}

/** The frames of an item, innermost first. */
export const framesOf = (finding) => finding.stacks.flatMap((stack) => stack.frames.toReversed());

/** Lower is better, and Infinity is no match. */
function rankOf(finding, word) {
  const names = [finding.name, ...finding.otherNames].map((name) => name.toLowerCase());
  if (names.includes(word)) return 0;
  // A profiler puts its graph's number before a kernel's name. A kernel with another is no match.
  const bare = names.some((name) => NUMBER.test(name)) ? word : word.replace(NUMBER, "");
  if (names.some((name) => name.includes(bare))) return 1;
  if ([nouns.get(finding.kind), finding.phase, finding.detail].join("\n").toLowerCase().includes(word)) return 2;
  const depth = framesOf(finding).findIndex((frame) => isMatch(frame, word));
  return depth < 0 ? Infinity : 3 + Math.sign(depth);
}

export function bestMatchesFirst(findings) {
  const words = searchWords();
  if (!words.length) return findings;
  const ranked = findings.map((finding) => [sum(words.map((word) => rankOf(finding, word))), finding]);
  return ranked
    .filter(([rank]) => rank < Infinity)
    .sort(([a], [b]) => a - b)
    .map(([, finding]) => finding);
}

/** The line that an item was found by, if it was not by its own words. */
export function matchingFrame(finding) {
  const word = searchWords().find((each) => rankOf(finding, each) > 2);
  return word && framesOf(finding).find((frame) => isMatch(frame, word));
}

export function withMatchesMarked(text) {
  const words = searchWords().map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  if (!words.length) return [text];
  const pieces = text.split(new RegExp(`(${words.join("|")})`, "i"));
  return pieces.map((piece, index) => (index % 2 ? element("mark", "match", piece) : piece));
}
