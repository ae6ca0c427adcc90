// The transcript browser. Its filters are the address after `#transcripts?`, so that every view has a link.
// Links to the other sections carry them along.
// Each step of the history also keeps its filters and its open rows, for Back and for a reload.

const PAGE = 20;
const MOST_PRINTED = 200;
const WORDS = {
  grade: { low: "Failed or low", middle: "Unclear or middle", high: "Passed or high", unscored: "Unscored" },
  flip: { worse: "Worse", better: "Better" },
};

// Entries hold each text as its place in one list.
function unpacked({ texts, entries, words }) {
  const withTexts = (packed, names) => ({ ...packed, ...Object.fromEntries(names.map((n) => [n, texts[packed[n]]])) });
  const turn = ([role, content]) => ({ role: texts[role], content: texts[content] });
  const answer = (packed) =>
    packed && {
      ...withTexts(packed, ["reply", "replyLabel", "notes", "score", "reason"]),
      choices: JSON.parse(texts[packed.choices]),
      turns: packed.turns.map(turn),
      afterwards: packed.afterwards.map(turn),
      statuses: packed.statuses.map((place) => texts[place]),
    };
  return entries.map((packed) => ({
    ...withTexts(packed, ["model", "modelName", "told", "benchmark", "condition", "metric", "asker", "request", "run", "item", "moved", "baseline", "failure", "failedAt", "lookAt"]),
    slices: packed.slices.map((place) => texts[place]),
    words: words[texts[packed.benchmark]],
    answer: answer(packed.answer),
    before: answer(packed.before),
  }));
}

// For each filter, the values that an entry has.
const FACETS = {
  benchmark: (entry) => [entry.benchmark],
  model: (entry) => [entry.model],
  condition: (entry) => [entry.condition.split(":")[0], entry.condition],
  metric: (entry) => [entry.metric],
  slice: (entry) => entry.slices,
  group: (entry) => entry.groups,
  grade: (entry) => [entry.answer.grade],
  failure: (entry) => (entry.failure ? [entry.failure] : []),
  status: (entry) => (isMarked(entry) ? [...entry.answer.statuses, "marked"] : entry.answer.statuses),
  flip: (entry) => [entry.flip],
};

function matches(entry, state, patterns) {
  if (state.has("entry")) return entry.id === state.get("entry");
  const isChosen = ([name, of]) => !state.has(name) || of(entry).includes(state.get(name));
  return Object.entries(FACETS).every(isChosen) && hasAll(entry, patterns);
}

function whyAbsent(state, { runs, leftOut }) {
  const [run, item] = [state.get("run"), state.get("item")];
  const quotedItem = `'${item?.replaceAll("'", "'\\''")}'`;
  if (run && !runs.includes(run)) return `It belongs to run ${run}, which this report does not cover.`;
  if (!leftOut) return "No answer was left out, so the link is cut short or is from another report.";
  if (!run || !item) return "It is among the answers that did not fit, or the link is from another report.";
  return `It is among the answers that did not fit. To print it: forwhom show ${run} --item ${quotedItem}`;
}

function start(data) {
  const entries = unpacked(data);
  WORDS.group = data.groups;
  const [form, list, more, count] = ["filters", "entries", "more", "matches"].map((id) => document.getElementById(id));
  const metrics = new Set(entries.map((entry) => entry.metric));
  const sectionLinks = [...document.querySelectorAll('a[href^="#"]:not([href*="?"])')].map((link) => [link, link.hash]);
  let [found, patterns, filters] = [[], [], null];

  function offerChoices(state) {
    const inBenchmark = entries.filter((entry) => entry.benchmark === (state.get("benchmark") ?? entry.benchmark));
    for (const [name, of] of Object.entries(FACETS)) {
      const present = new Map();
      for (const entry of name === "benchmark" ? entries : inBenchmark) {
        for (const value of of(entry)) if (!present.has(value)) present.set(value, plain(entry, name, value));
      }
      const values = WORDS[name] ? Object.keys(WORDS[name]).filter((v) => present.has(v)) : [...present.keys()].sort();
      const chosen = state.get(name);
      if (chosen !== null && !values.includes(chosen)) values.push(chosen);
      const select = form.elements[name];
      select.replaceChildren(new Option("Any", ""), ...values.map((v) => new Option(WORDS[name]?.[v] ?? present.get(v) ?? v, v)));
      select.value = chosen ?? "";
      const isIdle = ["model", "metric"].includes(name) ? values.length < 2 : values.length === 0;
      select.parentElement.hidden = isIdle && chosen === null && select !== document.activeElement;
    }
  }

  function showMore(number = PAGE, opened = {}) {
    const next = found.slice(list.children.length, list.children.length + number);
    const rows = next.map((entry) => row(entry, patterns, opened[entry.id]));
    list.append(...rows);
    more.hidden = list.children.length >= found.length;
    return rows;
  }

  function show(view) {
    const state = new URLSearchParams((filters = view.filters));
    // A figure's link names its metric, which narrows the answers only where they are scored under that name.
    if (!metrics.has(state.get("metric"))) state.delete("metric");
    offerChoices(state);
    if (form.elements.search.value !== (state.get("search") ?? "")) form.elements.search.value = state.get("search") ?? "";
    patterns = state.has("entry") ? [] : patternsOf(state.get("search"));
    found = entries.filter((entry) => matches(entry, state, patterns));
    const [some, all, absent] = [found.length, entries.length, data.leftOut].map((n) => n.toLocaleString("en"));
    count.textContent =
      state.has("entry") && !found.length
        ? `That transcript is not on this page. ${whyAbsent(state, data)}`
        : `${some} of ${all} transcripts${data.leftOut ? ` on this page; ${absent} more were left out` : ""}`;
    for (const [link, section] of sectionLinks) link.href = filters ? `${section}?${filters}` : section;
    list.replaceChildren();
    showMore(view.rows, view.opened ?? { [state.get("entry")]: [] });
  }

  function remember(address) {
    const folds = (row) => [...row.querySelectorAll(".folded")].map((fold) => fold.open);
    const opened = [...list.children].flatMap((row, place) => (row.open ? [[found[place].id, folds(row)]] : []));
    history.replaceState({ filters, rows: Math.max(list.children.length, PAGE), opened: Object.fromEntries(opened) }, "", address);
  }

  function followForm() {
    show({ filters: String(new URLSearchParams([...new FormData(form)].filter(([, value]) => value))) });
    remember(PREFIX + filters);
  }

  function followAddress() {
    // A step that was visited before comes back as it was left, and the browser restores its scroll place.
    if (history.state) return show(history.state);
    const wanted = isLinkedTo() ? location.hash.slice(location.hash.indexOf("?") + 1) : (filters ?? "");
    if (wanted !== filters) show({ filters: wanted });
    if (isLinkedTo()) goToSection();
    remember();
  }

  // Paper has no filters and no button, so it gets the filters in words and the rows that are still to come.
  function preparePrint() {
    const chosen = [...form.querySelectorAll("input, select")].filter((control) => control.value);
    const named = chosen.map((control) => `${control.name}: ${control.selectedOptions?.[0].text ?? control.value}`);
    if (filters) showMore(Math.max(MOST_PRINTED - list.children.length, 0));
    const rest = found.length - list.children.length;
    document.getElementById("in-print").textContent = [named.join("; "), rest && `${rest} more are not printed`].filter(Boolean).join(". ");
  }

  addEventListener("beforeprint", preparePrint);
  form.addEventListener("input", followForm);
  form.elements.status.addEventListener("focus", () => offerChoices(new URLSearchParams(filters))); // marks come and go
  form.addEventListener("submit", (event) => event.preventDefault());
  document.getElementById("clear").addEventListener("click", () => {
    for (const control of form.querySelectorAll("input, select")) control.value = "";
    followForm();
  });
  more.addEventListener("click", () => {
    showMore()[0].firstElementChild.focus();
    remember();
  });
  list.addEventListener("toggle", () => remember(), { capture: true });
  addEventListener("popstate", followAddress);
  // Following a link to the address that is already shown is no step in the history.
  addEventListener("click", (event) => isLinkedTo() && event.target.closest("a")?.hash === location.hash && goToSection());
  startMarks(data.runs, () => show(history.state));
  followAddress();
}

function isLinkedTo() {
  return location.hash.includes("?");
}

function goToSection() {
  const section = document.getElementById(location.hash.slice(1).split("?")[0]);
  section?.querySelector("h2")?.focus({ preventScroll: true });
  section?.scrollIntoView();
}

const holder = document.getElementById("transcript-data");
if (holder) start(JSON.parse(holder.textContent));
else if (isLinkedTo()) goToSection(); // which says why it holds none
