// A click on a heading sorts its table, and another reverses it. n/a stays last either way.
document.querySelectorAll("table:has(th button)").forEach((table, number) => {
  const headings = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];
  const box = table.parentElement;
  // Ties are settled by the page's own order, so that a sort which is restored gives the same rows.
  const rows = [...body.rows];
  // The headings are in the name, since the report may be written again with other tables.
  const name = `table ${number} ${headings.map((heading) => heading.textContent)}`;
  const choices = memory.recall(name);

  function sort() {
    const { column, order } = choices;
    for (const heading of headings) heading.ariaSort = heading.cellIndex === column ? order : null;
    const cells = rows.map((row) => ({ row, text: row.cells[column].textContent }));
    const missing = ({ text }) => text === "n/a" || text === "";
    const numeric = cells.every((cell) => missing(cell) || !isNaN(cell.text));
    const compare = numeric ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
    const sign = order === "ascending" ? 1 : -1;
    cells.sort((a, b) => missing(a) - missing(b) || (missing(a) ? 0 : sign * compare(a.text, b.text)));
    body.replaceChildren(...cells.map(({ row }) => row));
  }

  table.tHead.addEventListener("click", (event) => {
    const heading = event.target.closest("th");
    if (!heading) return;
    const reversed = { ascending: "descending", descending: "ascending" }[heading.ariaSort];
    Object.assign(choices, { column: heading.cellIndex, order: reversed ?? heading.dataset.first ?? "ascending" });
    sort();
    box.scrollTop = 0;
  });
  addEventListener("pagehide", () => memory.keep(name, { ...choices, scrolled: box.scrollTop }));
  if (choices.order) sort();
  if (choices.scrolled) box.scrollTop = choices.scrolled;
});
