// Marking verdicts as wrong, and downloading the marks as a sheet for `forwhom overrule --from`.
const COLUMNS = ["run_id", "model", "benchmark", "condition", "told", "item_id", "repeat", "metric", "score", "reason"];

// Marks outlast a reload where the browser lets a page store them. Each is kept under its run, for any report of it.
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

function showMarks() {
  const lacking = [...marks.values()].filter((mark) => mark.score !== "withdraw" && !mark.reason.trim()).length;
  document.getElementById("marks").hidden = !marks.size;
  document.getElementById("download-marks").disabled = lacking > 0;
  document.getElementById("mark-count").textContent =
    `${marks.size} marked${lacking ? `, ${lacking} still without a reason` : ""}.`;
}

function overruleForm(entry, choices) {
  if (entry.answer.grade === "unscored") return null;
  const fields = (metric) => {
    const key = `${STORED}${entry.id} ${metric}`;
    const offered = [...(metric === entry.metric ? choices : ["pass", "fail"])];
    if (entry.answer.statuses.includes("overruled")) offered.push("withdraw");
    const score = element("select", {}, new Option("leave as it is", ""), ...offered.map((each) => new Option(each)));
    const reason = element("input", { type: "text", maxLength: 2000, value: marks.get(key)?.reason ?? "" });
    score.value = marks.get(key)?.score ?? "";
    const { run: run_id, modelName: model, benchmark, condition, told, item: item_id, repeat } = entry;
    const which = { run_id, model, benchmark, condition, told, item_id, repeat, metric };
    const line = element("div", {}, element("label", {}, `Overrule ${metric}: `, score), element("label", {}, "Reason ", reason));
    line.addEventListener("input", () => setMark(key, score.value && { ...which, score: score.value, reason: reason.value }));
    return line;
  };
  return element("div", { className: "overrule" }, ...[entry.metric, ...entry.answer.checks].map(fields));
}

function sheetOfMarks() {
  // A spreadsheet would run a cell that begins like a formula.
  const cell = (value) => `"${String(value).replace(/^(?=\s*[=+@-])/, "'").replaceAll('"', '""')}"`;
  const rows = [COLUMNS, ...[...marks.values()].map((mark) => COLUMNS.map((name) => mark[name]))];
  return "\ufeff" + rows.map((row) => row.map(cell).join(",") + "\r\n").join("");
}

function startMarks(runs, redraw) {
  loadMarks(runs);
  showMarks();
  document.getElementById("download-marks").addEventListener("click", () => {
    const href = URL.createObjectURL(new Blob([sheetOfMarks()], { type: "text/csv" }));
    element("a", { href, download: "overrules.csv" }).click();
  });
  document.getElementById("clear-marks").addEventListener("click", () => {
    if (!confirm(`Clear ${marks.size} marked? Overrules that you have imported stay.`)) return;
    for (const key of [...marks.keys()]) setMark(key, null);
    redraw();
  });
}
