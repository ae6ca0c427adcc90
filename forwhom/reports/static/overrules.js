// Marking verdicts as wrong, and downloading the marks as a sheet for `forwhom overrule --from`.
const COLUMNS = ["run_id", "model", "benchmark", "condition", "told", "item_id", "repeat", "metric", "score", "reason"];

// Marks outlast a reload where the browser lets a page store them. Each is kept under its run, for any report of it.
// A reason without a score is kept too, and is left out of the sheet.
const marks = new Map();
const STORED = "forwhom-overrule ";

function loadMarks(runs) {
  try {
    for (const key of Object.keys(localStorage).filter((key) => key.startsWith(STORED))) {
      const mark = JSON.parse(localStorage[key]);
      if (runs.includes(mark.run_id)) marks.set(key, mark);
    }
  } catch {}
}

function setMark(key, mark) {
  if (mark) marks.set(key, mark);
  else marks.delete(key);
  try {
    if (mark) localStorage[key] = JSON.stringify(mark);
    else localStorage.removeItem(key);
  } catch {}
  showMarks();
}

const keyOf = (entry, metric) => `${STORED}${entry.id} ${metric}`;
const isMarked = (entry) => Object.keys(entry.answer.choices).some((metric) => marks.has(keyOf(entry, metric)));
const scoredMarks = () => [...marks.values()].filter((mark) => mark.score);

function showMarks() {
  const scored = scoredMarks();
  const lacking = scored.filter((mark) => mark.score !== "withdraw" && !mark.reason.trim()).length;
  const drafts = marks.size - scored.length;
  const counts = [`${scored.length} marked`, lacking && `${lacking} still without a reason`, drafts && `${drafts} with only a reason`];
  document.getElementById("marks").hidden = !marks.size;
  document.getElementById("download-marks").disabled = lacking > 0 || !scored.length;
  document.getElementById("mark-count").textContent = `${counts.filter(Boolean).join(", ")}.`;
}

function overruleForm(entry) {
  const fields = ([metric, offered]) => {
    const key = keyOf(entry, metric);
    const score = element("select", {}, new Option("leave as it is", ""), ...offered.map((each) => new Option(each)));
    const reason = element("input", { type: "text", maxLength: 2000, value: marks.get(key)?.reason ?? "" });
    score.value = offered.includes(marks.get(key)?.score) ? marks.get(key).score : "";
    const { run: run_id, modelName: model, benchmark, condition, told, item: item_id, repeat } = entry;
    const which = { run_id, model, benchmark, condition, told, item_id, repeat, metric };
    const line = element("div", {}, element("label", {}, `Overrule ${metric}: `, score), element("label", {}, "Reason ", reason));
    line.addEventListener("input", () => {
      setMark(key, (score.value || reason.value) && { ...which, score: score.value, reason: reason.value });
      line.closest(".entry").querySelector('[data-verdict="marked"]').hidden = !isMarked(entry);
    });
    return line;
  };
  return element("div", { className: "overrule" }, ...Object.entries(entry.answer.choices).map(fields));
}

function sheetOfMarks() {
  // A spreadsheet would run a cell that begins like a formula.
  const cell = (value) => `"${String(value).replace(/^(?=\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
  const rows = [COLUMNS, ...scoredMarks().map((mark) => COLUMNS.map((name) => mark[name]))];
  return "\ufeff" + rows.map((row) => row.map(cell).join(",") + "\r\n").join("");
}

function startMarks(runs, redraw) {
  loadMarks(runs);
  showMarks();
  // Another tab has changed a mark.
  addEventListener("storage", ({ key, newValue }) => {
    if (key && !key.startsWith(STORED)) return;
    if (!key) marks.clear();
    else if (!newValue) marks.delete(key);
    loadMarks(runs);
    showMarks();
    redraw();
  });
  document.getElementById("download-marks").addEventListener("click", () => {
    loadMarks(runs);
    const href = URL.createObjectURL(new Blob([sheetOfMarks()], { type: "text/csv" }));
    element("a", { href, download: "overrules.csv" }).click();
  });
  document.getElementById("clear-marks").addEventListener("click", () => {
    if (!confirm(`Clear ${marks.size} marked? Overrules that you have imported stay.`)) return;
    for (const key of [...marks.keys()]) setMark(key, null);
    redraw();
  });
}
