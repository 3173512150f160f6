// The verdict above the graph.

function colourBy(name) {
  applyMeasure(name);
  drawRanking();
  drawGraph();
  drawChart();
}

/** The measure in whose colours a finding stands out. */
function measureFor({ kind, node }) {
  if (kind === "diverge") return nodes[node]?.impact ? "impact" : "created";
  return kind === "nonfinite" && nodes[node] && !nodes[node].fault ? "range" : "nonfinite";
}

function showFinding(finding) {
  const node = nodes[finding.node];
  if (node) foldAll();
  colourBy(measureFor(finding));
  if (!node) return;
  reveal(node);
  lookAt(node);
}

/** The view moves only for what is new: another verdict, or another chain that was asked for. */
function showSurvey(survey) {
  const [old, [first = {}]] = [state.survey, survey.findings];
  const isUntouched = old || !state.selected;
  byId("toolbar").hidden = byId("depth").hidden = false;
  takeSurvey(survey);
  drawFindings();
  drawWhy();
  const isNew = survey.headline !== old?.headline;
  colourBy(isNew ? measureFor(first) : Object.keys(MEASURES).find((name) => MEASURES[name] === state.measure));
  if (!old && isUntouched) fit(0.7); // The chart has taken some of the room.
  if (isNew && isUntouched) showFinding(first);
  if (survey.why?.is_asked && survey.why.question !== old?.why?.question) {
    reveal(nodes[survey.why.links.findLast(({ node }) => node !== null)?.node]);
    byId("why").scrollIntoView({ block: "nearest" });
  }
}
