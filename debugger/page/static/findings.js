// The verdict above the graph: what is wrong, what to do next, and what that holds for.

const MOST_IN_BANNER = 4;

/** A message may start with a name, which keeps its case. */
const sentence = (text) => worded(text.replace(/^(the|an?|it|they|one?|no|from|index|rounding) /, (word) => word[0].toUpperCase() + word.slice(1)));

function drawVerdict(tone, ...parts) {
  Object.assign(byId("verdict"), { className: tone, hidden: false });
  fill("verdict", parts);
}

/** In place of a verdict, while there is none that holds. */
function drawNoVerdict(title, ...words) {
  drawVerdict("", element("div", element("h1", title), element("p", words)));
}

function drawCommand(line) {
  const code = element("code.command", line);
  const copy = button(".copy", () => {
    getSelection().selectAllChildren(code);
    if (document.execCommand("copy")) copy.textContent = "Copied";
  }, "Copy");
  return element("p.copyable", code, copy);
}

/** What to change, and the command that opens the evidence. A command or a statement in the cure gets a line too. */
function drawAdvice({ cure, mending, next }) {
  const isPython = /^\w+ = .+\)$/.test(cure);
  const [words, line] = isPython ? ["in your program, write", cure] : [cure, mending];
  return [
    cure && element("p.cure", element("b", "What to do: "), worded(words)),
    line && drawCommand(line),
    next && [element("p", element("b", "To see it in the debugger:")), drawCommand(next)],
    `${next}${mending}`.includes("…") && element("p.faint", "Put your own input in place of the dots: a report leaves it out."),
  ].flat();
}

/** The line of code at fault, and the other side's if there is one. */
function drawSides({ sides }) {
  const drawn = sides.map(({ model, op, module, place, code }) => {
    const where = [place, op && module ? `${op} in ${module}` : op].filter(Boolean).join(" · ");
    const side = model && element("b", `${model} `);
    return element("p.source", element("span", side, element("span.faint", where)), code && element("code", code));
  });
  return drawn.length > 0 && element("div.sides", drawn);
}

/** The inputs that the verdict holds for, and how much it leaves open. */
function drawBasis({ given, not_checked: gaps, notes }) {
  const inputs = given.map(({ names, origin, is_generated }, at) => {
    return [at > 0 && "; ", element(is_generated ? "span.warning" : "span", element("code", names), ` ${origin}`)];
  });
  const counts = [gaps.length && `${counted(gaps.length, "thing")} not checked`, notes.length && counted(notes.length, "note")];
  const rest = counts.filter(Boolean).join(", ");
  return element("p.basis", inputs.length > 0 && ["Inputs: ", ...inputs, ". "], rest && button(".link", () => bringList("checks"), rest));
}

function drawEdits({ edits, is_sound_as_edited: isSound }) {
  const texts = edits.map(({ text }, at) => [at > 0 && ", ", element("code", text)]);
  const outcome = isSound ? "That run has no harmful NaN or Inf, but the" : "The";
  const lead = element("b", `The graph shows the run with ${edits.length > 1 ? "your edits" : "your edit"} `);
  return edits.length > 0 && element("p.edits.warning", lead, texts, `. ${outcome} model itself is unchanged.`);
}

/** Most faults of a conversion show only beside the original. */
function drawHintToCompare() {
  const way = data.live ? "type `compare ORIGINAL` at the prompt" : "make this report with `--against ORIGINAL`";
  return element("p.cure", element("b", "It was compared with nothing. "), worded(`If it was converted or ported from another model, ${way}.`));
}

/** One finding stands open. The others have a line each. */
function drawFindings(open) {
  const { survey } = state;
  const { headline, findings, checked, edits } = survey;
  if (!open) {
    const words = element("div", element("h1", headline), element("p", `Checked: ${checked.join("; ") || "nothing"}.`));
    const hint = survey.is_cut_short ? element("p", worded("`diagnose` at the prompt runs them all.")) : survey.agrees === null && drawHintToCompare();
    return drawVerdict(edits.length || survey.is_cut_short ? "warning" : "good", drawEdits(survey), words, hint, drawBasis(survey));
  }
  const number = (finding) => findings.length > 1 && element("span.number", `${findings.indexOf(finding) + 1} of ${findings.length}`);
  const show = nodes[open.node] && [" ", button(".link", () => (showFinding(open), showStage()), "Show it")];
  const frames = open.frames.length > 0 && ` In ${open.frames.join(" › ")}.`;
  const others = findings.filter((finding) => finding !== open);
  const rows = others.slice(0, MOST_IN_BANNER - 1).map((finding) => {
    const words = element("span", element("b", finding.headline), " ", element("span.faint", sentence(finding.message)));
    return button(".other", () => showFinding(finding), number(finding), words);
  });
  const more = others.length - rows.length;
  drawVerdict(
    "bad",
    drawEdits(survey),
    element("div.headline", number(open), element("h1", open.headline)),
    element("div", element("p", sentence(open.message), frames, show), drawSides(open)),
    element("div.advice", drawAdvice(open)),
    rows.length > 0 && element("div.others", rows, more > 0 && button(".link", () => bringList("checks"), `and ${more} more`)),
    drawBasis(survey),
  );
}

/** The measure in whose colours a finding stands out. */
function measureFor({ kind, node }) {
  if (kind === "nonfinite" || !nodes[node]?.differs || !nodes[node].created) return "faults";
  return nodes[node].impact ? "impact" : "created";
}

function showFinding(finding) {
  if (state.survey.findings.includes(finding)) drawFindings(finding);
  const node = nodes[finding.node];
  if (node) foldAll();
  colourBy(measureFor(finding));
  if (!node) return;
  reveal(node);
  lookAt(node);
}

/** The view moves only for what is new: another verdict, or another chain that was asked for. */
function showSurvey(survey) {
  const [old, [first]] = [state.survey, survey.findings];
  const isUntouched = old || !state.selected;
  const isNew = survey.headline !== old?.headline;
  byId("toolbar").hidden = byId("depth").hidden = false;
  if (survey.captured) byId("model").firstChild.textContent = survey.captured;
  takeSurvey(survey);
  state.why = survey.why;
  if (isNew) state.list = survey.why ? "why" : first || !survey.notes.length ? "ranking" : "checks";
  drawFindings(first);
  drawEvidence(survey);
  colourBy(isNew ? measureFor(first ?? {}) : state.measure.name);
  if (isNew && isUntouched && first) showFinding(first);
  else if (state.selected) select(state.selected);
  if (survey.why?.is_asked && survey.why.question !== old?.why?.question) {
    showList("why");
    reveal(nodes[survey.why.links.findLast(({ node }) => node !== null)?.node]);
  }
}

/** After an edit, nothing that was measured holds. */
function forgetSurvey() {
  takeSurvey(null);
  state.why = null;
  byId("toolbar").hidden = byId("depth").hidden = byId("evidence").hidden = true;
  colourBy("faults");
}
