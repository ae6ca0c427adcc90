// A long table shows its first rows, and the rest on request. In print, and without scripts, it shows them all.

const FIRST_ROWS = 6;

for (const table of document.querySelectorAll("table.plain")) {
  const rows = [...table.tBodies[0].rows];
  if (rows.length <= FIRST_ROWS + 2) continue;
  const button = document.createElement("button");
  const show = (all) => {
    for (const row of rows.slice(FIRST_ROWS)) row.classList.toggle("later", !all);
    button.textContent = all ? "Show fewer rows" : `Show all ${rows.length.toLocaleString("en")} rows`;
    button.ariaExpanded = String(all);
  };
  button.addEventListener("click", () => show(button.ariaExpanded === "false"));
  table.parentElement.after(button);
  show(false);
}

addEventListener("beforeprint", () => document.querySelector("details.notes")?.setAttribute("open", ""));
