// Talks to the live session. A report uses none of this.

// The command, its label and its key.
const CONTROLS = [
  ["restart", "Restart", "R"],
  ["reverse-continue", "Rewind", "C"],
  ["reverse-step", "◂ Back", "S"],
  ["step", "Step ▸", "s"],
  ["next", "Next", "n"],
  ["finish", "Finish", "f"],
  ["continue", "Continue", "c"],
  ["pause", "Pause", "p"],
];
const ENDED = "The session has ended.";

async function ask(path, method = "GET") {
  try {
    return await (await fetch(path, { method })).json();
  } catch {
    return { error: ENDED };
  }
}

let lastCommand = Promise.resolve();

/** Commands run in the order of the clicks. Only a pause does not wait. */
function command(action, node) {
  if (action === "pause") return ask("do/pause", "POST");
  lastCommand = lastCommand.then(async () => {
    const slow = setTimeout(() => drawStatus(`Running ${action}…`), 300);
    const { error } = await ask(node ? `do/${action}/${node.id}` : `do/${action}`, "POST");
    clearTimeout(slow);
    drawStatus(error, error && "bad");
  });
}

function toggleBreakpoint(node = state.selected ?? nodes[state.standing.current]) {
  if (node) command(state.standing.breakpoints.includes(node.id) ? "clear" : "break", node);
}

function nodeButtons(node) {
  const isSet = state.standing.breakpoints.includes(node.id);
  const toggle = button("", () => toggleBreakpoint(node), isSet ? "Clear breakpoint" : "Break here");
  toggle.title = "Key: b";
  const onTensor = [["goto", "Go here"], ["why", "Why?"]];
  const others = onTensor.map(([action, label]) => button("", () => command(action, node), label));
  return element("div.buttons", toggle, node.tensor && others);
}

async function fetchSurvey() {
  if (!state.survey) drawVerdict("", "Looking for faults…", "The model runs aside, and the position stays.");
  const survey = await ask("survey");
  if (!survey.error) return showSurvey(survey);
  drawVerdict("", "No survey of the run", [survey.error, " ", button(".link", fetchSurvey, "Try again")]);
}

/** Each answer comes when a command has ended, whoever gave it. */
async function follow() {
  for (;;) {
    const [old, standing] = [state.standing, await ask(`standing/${state.standing.version}`)];
    if (standing.error) break;
    if (standing.model !== old.model) return location.reload();
    if (standing.version === old.version) continue;
    state.standing = standing;
    const hasMoved = standing.clock !== old.clock || standing.current !== old.current;
    drawStatus();
    if (hasMoved && standing.current !== null) reveal(nodes[standing.current]);
    else select(state.selected);
    if (standing.survey !== old.survey) fetchSurvey();
  }
  for (const control of byId("controls").children) control.disabled = true;
  drawStatus(ENDED, "bad");
}

function joinSession(keys) {
  const controls = CONTROLS.map(([action, label, key]) => {
    keys[key] = () => command(action);
    const title = `${action} (${key === key.toLowerCase() ? key : `Shift+${key}`})`;
    return Object.assign(button("", keys[key], label), { title, id: action });
  });
  Object.assign(keys, { b: toggleBreakpoint, N: () => command("reverse-next") });
  fill("controls", controls);
  byId("controls").hidden = false;
  fetchSurvey();
  follow();
}
