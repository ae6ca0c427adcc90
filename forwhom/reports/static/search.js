// Finding a search's words in a transcript, and marking them.

// Words in quotes are one phrase. Straight and curly apostrophes match each other.
function patternsOf(search) {
  const terms = (search ?? "").replace(/[“”„]/g, '"').match(/"[^"]*"|[^\s"]+/g) ?? [];
  const source = (term) => term.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&").replace(/['‘’ʼ]/g, "['‘’ʼ]").replace(/\s+/g, "\\s+");
  return terms.map((term) => term.replaceAll('"', "").trim()).filter(Boolean).map((term) => new RegExp(source(term), "iu"));
}

// The entry's own texts, each with its name. The baseline's answer is not among them.
function searchable({ item, asker, request, answer }) {
  const turns = [...answer.turns, ...answer.afterwards].map((turn) => ["conversation", turn.content]);
  return [["reply", answer.reply], ["request", request], ["profile", asker], ...turns, ["judge's reason", answer.reason], ["case's id", item]];
}

function hasAll(entry, patterns) {
  return patterns.every((pattern) => searchable(entry).some(([, text]) => pattern.test(text)));
}

// The text as strings and <mark> elements, so that none of it is read as markup.
function marked(text, patterns) {
  if (!patterns.length) return [text];
  const longestFirst = patterns.map((pattern) => pattern.source).sort((a, b) => b.length - a.length);
  const pieces = text.split(new RegExp(`(${longestFirst.join("|")})`, "iu"));
  return pieces.map((piece, place) => (place % 2 ? element("mark", {}, piece) : piece));
}

// Where the first word was found, with the words around it unless the reply is to stay folded.
function hit(entry, patterns) {
  const [name, text] = searchable(entry).find(([, text]) => patterns[0].test(text));
  const { index, 0: word } = patterns[0].exec(text);
  const isFolded = name === "reply" && entry.answer.folded;
  const start = Math.max(index - 30, 0);
  const shown = isFolded ? word : (start ? "…" : "") + text.slice(start, index + 200);
  return [`In the ${isFolded ? "folded " : ""}${name}: `, ...marked(shown, patterns)];
}
