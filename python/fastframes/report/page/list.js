// A list box that builds only the rows in view, so its length costs nothing.

import { element } from "./dom.js";

export class VirtualList {
  static ROW_HEIGHT = 22;
  static SPARE_ROWS = 20;

  constructor(box, cellsOf, onChoose) {
    Object.assign(this, { box, cellsOf, onChoose, items: [], selected: -1, cursor: 0, rows: new Map() });
    box.addEventListener("scroll", () => this.draw());
    box.addEventListener("keydown", (event) => this.onKey(event));
    box.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      if (row) this.choose(Number(row.dataset.index));
    });
    new ResizeObserver(() => this.draw()).observe(box);
  }

  show(items) {
    const spacer = element("div", "");
    spacer.style.height = `${items.length * VirtualList.ROW_HEIGHT}px`;
    Object.assign(this, { items, selected: -1, cursor: 0, rows: new Map() });
    this.box.replaceChildren(spacer);
    this.box.scrollTo(0, 0);
    this.draw();
  }

  /** Builds the rows in view anew, and stays where it is. */
  rebuild() {
    for (const row of this.rows.values()) row.remove();
    this.rows.clear();
    this.draw();
  }

  /** Marks a row, or none for -1, without acting on it. */
  select(index) {
    this.selected = index;
    if (index >= 0) this.moveTo(index);
    this.draw();
  }

  /** Brings a row into view. The arrow keys go on from there. */
  moveTo(index) {
    const { box } = this;
    const top = index * VirtualList.ROW_HEIGHT;
    const visible = top >= box.scrollTop && top + VirtualList.ROW_HEIGHT <= box.scrollTop + box.clientHeight;
    box.scrollTo(0, visible ? box.scrollTop : top - box.clientHeight / 3);
    this.cursor = index;
  }

  choose(index) {
    this.select(index);
    this.onChoose(this.items[index]);
  }

  onKey(event) {
    const page = Math.floor(this.box.clientHeight / VirtualList.ROW_HEIGHT);
    const steps = {
      ArrowDown: 1,
      ArrowUp: -1,
      PageDown: page,
      PageUp: -page,
      End: Infinity,
      Home: -Infinity,
      Enter: 0,
    };
    if (!(event.key in steps) || !this.items.length || event.altKey) return;
    event.preventDefault();
    // With nothing chosen, the first arrow chooses the row at the cursor.
    const step = this.selected < 0 && event.key.startsWith("Arrow") ? 0 : steps[event.key];
    this.choose(Math.max(0, Math.min(this.items.length - 1, this.cursor + step)));
  }

  draw() {
    const { box, rows } = this;
    const { ROW_HEIGHT, SPARE_ROWS } = VirtualList;
    const first = Math.max(0, Math.floor(box.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const end = Math.min(this.items.length, Math.ceil((box.scrollTop + box.clientHeight) / ROW_HEIGHT) + SPARE_ROWS);
    for (const [index, row] of rows) {
      if (index < first || index >= end) {
        row.remove();
        rows.delete(index);
      }
    }
    for (let index = first; index < end; index++) {
      if (!rows.has(index)) rows.set(index, box.appendChild(this.build(index)));
      rows.get(index).ariaSelected = index === this.selected;
    }
    box.setAttribute("aria-activedescendant", rows.get(this.selected)?.id ?? "");
  }

  build(index) {
    const row = element("div", "row", ...this.cellsOf(this.items[index]));
    Object.assign(row, {
      id: `${this.box.id}-${index}`,
      role: "option",
      ariaPosInSet: index + 1,
      ariaSetSize: this.items.length,
    });
    row.dataset.index = index;
    row.style.top = `${index * VirtualList.ROW_HEIGHT}px`;
    return row;
  }
}
