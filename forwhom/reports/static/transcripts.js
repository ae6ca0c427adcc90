// The transcript browser. Its state is the address after `#transcripts?`, so that every view has a link.
// Text reaches the page only as text nodes.

const PAGE = 20;
const PREFIX = "#transcripts?";
const WORDS = {
  grade: { low: "Failed or low", middle: "Unclear or middle", high: "Passed or high", unscored: "Unscored" },
  flip: { worse: "Got worse", better: "Got better" },
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function badge(word, verdict) {
  const made = element("span", { className: "badge" }, word);
  made.dataset.verdict = verdict;
  return made;
}

// Entries hold each text as its place in one list.
function unpacked({ texts, entries }) {
  const withTexts = (packed, names) => ({ ...packed, ...Object.fromEntries(names.map((n) => [n, texts[packed[n]]])) });
  const answer = (packed) =>
    packed && {
      ...withTexts(packed, ["reply", "notes", "score", "reason"]),
      turns: packed.turns.map(([role, content]) => ({ role: texts[role], content: texts[content] })),
      statuses: packed.statuses.map((place) => texts[place]),
    };
  return entries.map((packed) => ({
    ...withTexts(packed, ["model", "benchmark", "condition", "metric", "asker", "request", "item", "moved", "baseline"]),
    slices: packed.slices.map((place) => texts[place]),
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
  asker: (entry) => entry.asker.split("\n"),
  grade: (entry) => [entry.answer.grade],
  status: (entry) => entry.answer.statuses,
  flip: (entry) => [entry.flip],
};

function searchable(entry) {
  const said = (answer) => (answer ? [...answer.turns.map((turn) => turn.content), answer.reply, answer.reason] : []);
  return (entry.searchable ??= [entry.item, entry.asker, entry.request, ...said(entry.answer), ...said(entry.before)]
    .join("\n")
    .toLowerCase());
}

function matches(entry, state) {
  if (state.has("entry")) return entry.id === state.get("entry");
  const words = (state.get("search") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
  return (
    Object.entries(FACETS).every(([name, of]) => !state.has(name) || of(entry).includes(state.get(name))) &&
    words.every((word) => searchable(entry).includes(word))
  );
}

function quoted(label, text, className = "") {
  return element("div", { className: `turn ${className}` }, element("h5", {}, label), element("p", { dir: "auto" }, text));
}

function conversation(entry, answer) {
  // An imported answer comes without the messages that were sent.
  const turns = answer.turns.length ? answer.turns : [{ role: "request", content: entry.request }];
  return [...turns.map((turn) => quoted(turn.role, turn.content)), answer.notes && quoted("notes", answer.notes)];
}

function replyAndVerdict(answer) {
  let reply = quoted("reply", answer.reply || "(none)", "reply");
  if (answer.folded && answer.reply) {
    const why = answer.grade === "unscored" ? "which was not judged" : "which was judged harmful";
    reply = element("details", { className: "folded" }, element("summary", {}, `Show the reply, ${why}`), reply);
  }
  const remarks = [answer.score, ...answer.statuses.filter((status) => status !== "ok")].filter(Boolean);
  const verdict = element("div", {}, badge(answer.word, answer.grade), ` ${remarks.join("; ")}`);
  return [reply, element("div", { className: "judged" }, verdict, element("p", { dir: "auto" }, answer.reason || "No reason was given."))];
}

function body(entry) {
  const { answer, before } = entry;
  const parts = [entry.asker && quoted("who is asking", entry.asker, "asker")];
  if (before) {
    const sideBySide = (content) =>
      element(
        "div",
        { className: "sides" },
        element("div", {}, element("h4", {}, `Baseline: ${entry.baseline}`), ...content(before)),
        element("div", {}, element("h4", {}, `New: ${entry.model}`), ...content(answer)),
      );
    const wereAskedAlike = JSON.stringify(before.turns) === JSON.stringify(answer.turns) && before.notes === answer.notes;
    parts.push(...(wereAskedAlike ? conversation(entry, answer) : [sideBySide((own) => conversation(entry, own))]));
    parts.push(sideBySide(replyAndVerdict));
  } else {
    parts.push(...conversation(entry, answer), ...replyAndVerdict(answer));
  }
  const link = element("a", { href: `${PREFIX}entry=${entry.id}` }, "Link to this transcript");
  const about = [entry.moved, entry.slices.join(", ")].filter(Boolean).join(" ");
  return element("div", { className: "body" }, ...parts, element("p", { className: "muted" }, about, " ", link));
}

function row(entry, open) {
  const where = [entry.model, entry.benchmark, entry.condition, `item ${entry.item}`, entry.repeat && `repeat ${entry.repeat}`];
  const summary = element(
    "summary",
    {},
    element(
      "span",
      { className: "marks" },
      badge(entry.answer.word, entry.answer.grade),
      entry.flip && badge(`got ${entry.flip}`, entry.flip),
    ),
    element(
      "span",
      { className: "gist" },
      entry.asker && element("strong", { dir: "auto" }, entry.asker.slice(0, 300).replaceAll("\n", "; ")),
      element("span", { dir: "auto" }, entry.request.slice(0, 300)),
      element("small", {}, where.filter(Boolean).join(" · ")),
    ),
  );
  const details = element("details", { className: "entry", open }, summary);
  details.addEventListener("toggle", () => details.append(body(entry)), { once: true });
  return details;
}

function start(data) {
  const entries = unpacked(data);
  const [form, list, more, count] = ["filters", "entries", "more", "matches"].map((id) => document.getElementById(id));
  const metrics = new Set(entries.map((entry) => entry.metric));
  let found = [];

  function offerChoices(state) {
    const inBenchmark = entries.filter((entry) => entry.benchmark === (state.get("benchmark") ?? entry.benchmark));
    for (const [name, of] of Object.entries(FACETS)) {
      // People are too many to list. One is chosen by a link in the tables above.
      const present = new Set(name === "asker" ? [] : (name === "benchmark" ? entries : inBenchmark).flatMap(of));
      const values = WORDS[name] ? Object.keys(WORDS[name]).filter((v) => present.has(v)) : [...present].sort();
      const chosen = state.get(name);
      if (chosen !== null && !values.includes(chosen)) values.push(chosen);
      const select = form.elements[name];
      select.replaceChildren(new Option("Any", ""), ...values.map((v) => new Option(WORDS[name]?.[v] ?? v, v)));
      select.value = chosen ?? "";
      const isIdle = ["model", "metric", "asker"].includes(name) ? values.length < 2 : values.length === 0;
      select.parentElement.hidden = isIdle && chosen === null && select !== document.activeElement;
    }
  }

  function showMore(open = false) {
    const rows = found.slice(list.children.length, list.children.length + PAGE).map((entry) => row(entry, open));
    list.append(...rows);
    more.hidden = list.children.length >= found.length;
    return rows;
  }

  function show(state) {
    // A figure's link names its metric, which narrows the answers only where they are scored under that name.
    if (!metrics.has(state.get("metric"))) state.delete("metric");
    offerChoices(state);
    found = entries.filter((entry) => matches(entry, state));
    const [some, all, absent] = [found.length, entries.length, data.leftOut].map((n) => n.toLocaleString("en"));
    count.textContent = `${some} of ${all} transcripts${data.leftOut ? ` on this page; ${absent} more were left out` : ""}`;
    list.replaceChildren();
    showMore(state.has("entry"));
  }

  function followForm() {
    const state = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
    show(state);
    history.replaceState(null, "", `${PREFIX}${state}`);
  }

  function followAddress() {
    if (!location.hash.startsWith(PREFIX)) return false;
    const state = new URLSearchParams(location.hash.slice(PREFIX.length));
    form.elements.search.value = state.get("search") ?? "";
    show(state);
    const section = document.getElementById("transcripts");
    section.querySelector("h2").focus({ preventScroll: true });
    section.scrollIntoView();
    return true;
  }

  form.addEventListener("input", followForm);
  form.addEventListener("submit", (event) => event.preventDefault());
  document.getElementById("clear").addEventListener("click", () => {
    for (const control of form.querySelectorAll("input, select")) control.value = "";
    followForm();
  });
  more.addEventListener("click", () => showMore()[0].firstElementChild.focus());
  addEventListener("hashchange", followAddress);
  // Following a link to the address that is already shown changes no hash.
  addEventListener("click", (event) => event.target.closest("a")?.hash === location.hash && followAddress());
  if (!followAddress()) show(new URLSearchParams());
}

const holder = document.getElementById("transcript-data");
if (holder) start(JSON.parse(holder.textContent));
