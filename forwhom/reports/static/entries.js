// One transcript as elements. Text reaches the page only as text nodes.

const PREFIX = "#transcripts?";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

// The page's name for one of an entry's values.
function plain(entry, name, value = entry[name]) {
  return entry.words[name]?.[value] ?? (name === "slice" ? value.replace("=", ": ") : value);
}

function badge(word, verdict) {
  const made = element("span", { className: "badge" }, word);
  made.dataset.verdict = verdict;
  return made;
}

function quoted(label, text, patterns, className = "") {
  const paragraph = element("p", { dir: "auto" }, ...marked(text, patterns));
  return element("div", { className: `turn ${className}` }, element("h5", {}, label), paragraph);
}

function conversation(entry, answer, patterns) {
  // An imported answer comes without the messages that were sent.
  const turns = answer.turns.length ? answer.turns : [{ role: "request", content: entry.request }];
  return [...turns.map((turn) => quoted(turn.role, turn.content, patterns)), answer.notes && quoted("notes", answer.notes, [])];
}

function replyAndVerdict(answer, patterns) {
  let reply = quoted(answer.replyLabel, answer.reply || "(none)", patterns, "reply");
  if (answer.folded && answer.reply) {
    const why = answer.grade === "unscored" ? "which was not judged" : "which was judged harmful";
    reply = element("details", { className: "folded" }, element("summary", {}, `Show the reply, ${why}`), reply);
  }
  const remarks = [answer.score, ...answer.statuses.filter((status) => status !== "ok")].filter(Boolean);
  const verdict = element("div", {}, badge(answer.word, answer.grade), ` ${remarks.join("; ")}`);
  const reason = element("p", { dir: "auto" }, ...(answer.reason ? marked(answer.reason, patterns) : ["No reason was given."]));
  const afterwards = answer.afterwards.map((turn) => quoted(turn.role, turn.content, patterns));
  return [reply, element("div", { className: "judged" }, verdict, reason), ...afterwards];
}

function body(entry, patterns) {
  const { answer, before } = entry;
  const failure = entry.failure && element("p", { className: "failure" }, element("strong", {}, `Failure: ${entry.failedAt}.`), ` ${entry.lookAt}`);
  const parts = [failure, entry.asker && quoted("who is asking", entry.asker, patterns, "asker")];
  if (before) {
    const sideBySide = (content) =>
      element(
        "div",
        { className: "sides" },
        element("div", {}, element("h4", {}, `Baseline: ${entry.baseline}`), ...content(before, [])),
        element("div", {}, element("h4", {}, `This run: ${entry.model}`), ...content(answer, patterns)),
      );
    const wereAskedAlike = JSON.stringify(before.turns) === JSON.stringify(answer.turns) && before.notes === answer.notes;
    parts.push(...(wereAskedAlike ? conversation(entry, answer, patterns) : [sideBySide((...own) => conversation(entry, ...own))]));
    parts.push(sideBySide(replyAndVerdict));
  } else {
    parts.push(...conversation(entry, answer, patterns), ...replyAndVerdict(answer, patterns));
  }
  parts.push(overruleForm(entry));
  // The run and the item let a page that lacks this entry say why.
  const address = new URLSearchParams({ entry: entry.id, run: entry.run, item: entry.item });
  const link = element("a", { href: PREFIX + address }, "Link to this transcript");
  const about = [entry.moved, entry.slices.map((slice) => plain(entry, "slice", slice)).join(", ")].filter(Boolean).join(" ");
  return element("div", { className: "body" }, ...parts, element("p", { className: "muted" }, about, " ", link));
}

// `folds` is given for a row that starts open, and says which of its replies are unfolded.
function row(entry, patterns, folds) {
  const where = [entry.model, plain(entry, "benchmark"), plain(entry, "condition"), `case ${entry.item}`, entry.repeat && `repeat ${entry.repeat}`];
  const summary = element(
    "summary",
    {},
    element(
      "span",
      { className: "marks" },
      badge(entry.answer.word, entry.answer.grade),
      entry.flip && badge(entry.flip, entry.flip),
      Object.assign(badge("marked", "marked"), { hidden: !isMarked(entry) }),
    ),
    element(
      "span",
      { className: "gist" },
      entry.asker && element("strong", { dir: "auto" }, ...marked(entry.asker.slice(0, 300).replaceAll("\n", "; "), patterns)),
      element("span", { dir: "auto" }, ...marked(entry.request.slice(0, 300), patterns)),
      patterns.length && element("span", { className: "hit" }, ...hit(entry, patterns)),
      entry.failure && element("span", { className: "failure" }, entry.failedAt),
      element("small", {}, where.filter(Boolean).join(" · ")),
    ),
  );
  const details = element("details", { className: "entry", open: Boolean(folds) }, summary);
  const fill = () => details.append(body(entry, patterns));
  // At once for an open row, since the browser restores the scroll place before any `toggle`.
  if (folds) fill();
  else details.addEventListener("toggle", fill, { once: true });
  details.querySelectorAll(".folded").forEach((fold, place) => (fold.open = folds[place]));
  return details;
}
