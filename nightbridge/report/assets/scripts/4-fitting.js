// No table is ever cut off. One that is too wide first loses its minor columns, and then each row becomes a block.
function fitTable(table) {
  const isTooWide = () => table.offsetWidth > table.parentElement.clientWidth;
  table.classList.remove("compact", "stacked");
  if (isTooWide()) table.classList.add("compact");
  if (isTooWide()) table.classList.replace("compact", "stacked");
}

function fitTables() {
  for (const table of document.querySelectorAll(".fitted > table")) fitTable(table);
}

// A script cannot measure the paper, so the page takes a width that fits any while it prints.
function fitToPaper(isPrinting) {
  document.body.classList.toggle("printing", isPrinting);
  fitTables();
}
addEventListener("beforeprint", () => fitToPaper(true));
addEventListener("afterprint", () => fitToPaper(false));
addEventListener("resize", fitTables);
matchMedia("print").addEventListener("change", fitTables);
