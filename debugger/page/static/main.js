// What a click or a key leads to, and the start.

function select(box) {
  const isNew = box !== state.selected;
  state.selected = box;
  drawGraph();
  markChart();
  if (box && isPort(box)) drawPort(box);
  else showDetails(box, isNew);
}

/** Opens the boxes around this one and brings it into sight. A module opens; all else is selected. */
function reveal(box) {
  if (!box) return;
  const [wasDrawn, hadFocus] = [byId(`box-${box.id}`), hasFocusInGraph()];
  const isSet = box.kind !== "node" && !isPort(box);
  openAround(box);
  if (isSet) openBox(box);
  select(isSet ? state.selected : box);
  const keepInSight = () => isInSight(box) || lookAt(box);
  if (wasDrawn && isInSight(box)) camera.aim = keepInSight;
  else lookAt(box);
  if (hadFocus) focusBox(box);
}

/** In a narrow window the page scrolls. This puts the graph at its top, and the details below. */
function showStage() {
  const [header, main] = document.querySelectorAll("header, main");
  scrollTo(0, main.offsetTop - header.offsetHeight);
}

/** What a fault looks like where the graph cannot show it: in the inputs, or in earlier steps. */
function drawEvidence({ training, inputs }) {
  const pairs = inputs.filter(({ other }) => other);
  const titles = [training && trainingTitle(training), pairs.length && "The inputs of the two sides"];
  const shown = [training && drawTraining(training), pairs.length > 0 && element("div.pairs", pairs.map(drawPair))];
  fill("evidence", element("summary", titles.filter(Boolean).join(". ")), shown);
  byId("evidence").hidden = !titles.some(Boolean);
}

function start() {
  document.title = `${data.outline.name} · graphdbg`;
  fill("model", element("b", data.outline.name), element("span.faint", `   ${counted(nodes.length, "node")}`));
  if (data.nodes) fill("promise", "This report holds rounded statistics and small pictures, and no weights.");
  byId("fold").onclick = () => {
    foldAll();
    drawGraph();
    fit(0.7);
  };
  matchMedia("(prefers-color-scheme: dark)").onchange = () => {
    drawChart();
    select(state.selected);
    if (state.survey) drawEvidence(state.survey);
  };
  listenToKeys();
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
