// Prepares each table for a phone, where tables.css stacks its rows as cards.
document.addEventListener("DOMContentLoaded", () => {
  const BRIEF = 22; // characters that fit beside their label

  /** A row's cells by column, so a cell that spans two columns is listed twice. */
  const byColumn = (row) => [...row.cells].flatMap((cell) => Array(cell.colSpan).fill(cell));
  const isHeader = (row) => row.parentElement.tagName === "THEAD" || !row.querySelector("td");

  for (const table of document.querySelectorAll("article table")) {
    const headers = [...table.rows].filter(isHeader);
    const rows = [...table.rows].filter((row) => !isHeader(row));
    // Without a header there are no labels, and a cell that spans rows belongs to no one card.
    if (!headers.length || table.querySelector("[rowspan]:not([rowspan='1'])")) continue;
    table.classList.add("stacks");

    // Some browsers stop calling it a table once it is not displayed as one.
    table.role = "table";
    for (const group of table.querySelectorAll("thead, tbody, tfoot")) group.role = "rowgroup";
    for (const row of table.rows) row.role = "row";
    for (const row of headers) {
      row.classList.add("column-names");
      for (const cell of row.cells) cell.role = "columnheader";
    }

    byColumn(headers[0]).forEach((_, column) => {
      const names = headers.map((row) => byColumn(row)[column]?.textContent.trim());
      const cells = rows.map((row) => byColumn(row)[column]).filter(Boolean);
      const isBrief = cells.every((cell) => cell.textContent.trim().length <= BRIEF);
      for (const cell of cells) {
        cell.role = cell.tagName === "TH" ? "rowheader" : "cell";
        cell.dataset.label = names.filter(Boolean).join(", ");
        cell.classList.toggle("brief", isBrief && column > 0);
      }
    });
  }
});
