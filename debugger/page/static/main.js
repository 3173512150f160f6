// What a click or a key leads to, and the start.

function colourBy(name) {
  applyMeasure(name);
  drawRanking();
  drawGraph();
  drawChart();
}

async function select(node) {
  const isNew = node !== state.selected;
  state.selected = node;
  drawGraph();
  markChart();
  if (isNew) document.querySelector("aside").scrollTop = 0;
  if (!data.live || !node) {
    const lack = data.nodes ? "This report has no room for its values." : "report() adds the values.";
    return drawDetails(node, data.nodes?.[node?.id] ?? { note: lack });
  }
  if (isNew) drawDetails(node);
  const details = await ask(`node/${node.id}`);
  if (node === state.selected) drawDetails(node, details);
}

/** Opens the boxes around a node, selects it and brings it into sight. */
function reveal(node) {
  if (!node) return;
  const wasDrawn = byId(`box-${node.id}`);
  openAround(node);
  select(node);
  if (!wasDrawn || !isInSight(node)) lookAt(node);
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

function start() {
  document.title = `${data.outline.name} · graphdbg`;
  fill("model", element("b", data.outline.name), element("span.faint", `   ${counted(nodes.length, "node")}`));
  if (data.nodes) fill("promise", "This report holds statistics and small pictures, and no weights.");
  const keys = { "/": () => byId("search").focus(), "+": () => zoom(1.25), "-": () => zoom(0.8), 0: fit };
  document.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(keys, event.key)) return;
    event.preventDefault();
    keys[event.key]();
  };
  byId("fold").onclick = () => {
    foldAll();
    drawGraph();
    fit(0.7);
  };
  matchMedia("(prefers-color-scheme: dark)").onchange = () => {
    drawChart();
    select(state.selected);
  };
  listenToCamera();
  listenToChart();
  listenToSearch();
  byId("fold").click();
  drawDetails(null);
  drawStatus();
  if (state.standing.reason !== "start" && !data.survey) reveal(nodes[state.standing.current]);
  if (data.survey) showSurvey(data.survey);
  if (data.live) joinSession(keys);
}

start();
