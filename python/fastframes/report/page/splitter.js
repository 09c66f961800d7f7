// Lets the reader resize the pane before each separator, by dragging or with the arrow keys.

for (const splitter of document.querySelectorAll(".splitter")) {
  const pane = splitter.previousElementSibling;
  const isInRow = () => getComputedStyle(splitter.parentElement).flexDirection === "row";
  const extentOf = (box) => (isInRow() ? [box.left, box.width] : [box.top, box.height]);

  const shareAt = (position) => {
    const [start, size] = extentOf(splitter.parentElement.getBoundingClientRect());
    return (100 * (position - start)) / size;
  };
  const share = () => shareAt(extentOf(splitter.getBoundingClientRect())[0]);
  const resize = (percent) => (pane.style.flexBasis = `${Math.max(10, Math.min(85, percent))}%`);

  splitter.onpointerdown = (event) => splitter.setPointerCapture(event.pointerId);
  splitter.onpointermove = (event) => {
    if (splitter.hasPointerCapture(event.pointerId)) resize(shareAt(isInRow() ? event.clientX : event.clientY));
  };
  splitter.onkeydown = (event) => {
    const step = { ArrowUp: -5, ArrowLeft: -5, ArrowDown: 5, ArrowRight: 5 }[event.key];
    if (!step) return;
    event.preventDefault();
    resize(share() + step);
  };
  new ResizeObserver(() => {
    splitter.setAttribute("aria-orientation", isInRow() ? "vertical" : "horizontal");
    splitter.setAttribute("aria-valuenow", Math.round(share()));
  }).observe(pane);
}
