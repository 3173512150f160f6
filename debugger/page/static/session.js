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
const LOST = "graphdbg does not answer. It may have exited; the page keeps trying.";
const BUSY_AFTER = 250; // Milliseconds. A quicker command would only make the page flicker.

const link = {
  queue: Promise.resolve(),
  waiting: 0, // The commands in it.
  pauses: 0, // By this count a command knows whether one has come while it waited.
  surveys: 0, // And by this one a survey, whether a newer is on its way.
  isPausing: false,
  isAskingWhy: false,
  isFetchingDetails: false,
  wantsDetails: false,
  busyTimer: 0,
};

async function ask(path, method = "GET") {
  try {
    return await (await fetch(path, { method, headers: { "If-Match": data.standing.model } })).json();
  } catch {
    return { error: LOST };
  }
}

/** It stays until it is clicked, or until the next one or the next command. */
function notify(text, tone = "") {
  Object.assign(byId("notice"), { className: tone, onclick: () => notify() });
  fill("notice", text && worded(text));
}

/** Commands run in the order of the clicks. None is taken while the terminal runs one of its own. */
function command(action, number) {
  const { running } = state.standing;
  if (running && !link.waiting && document.body.classList.contains("busy")) {
    return notify(`\`${running}\` is running in the terminal. Wait for it, or press Pause.`);
  }
  const { pauses } = link;
  notify();
  link.waiting++;
  link.queue = link.queue.then(async () => {
    const answer = pauses === link.pauses ? await ask(["do", action, number].filter((part) => part !== undefined).join("/"), "POST") : {};
    link.waiting--;
    if (answer.paused) link.pauses++; // Ctrl-C in the terminal drops the rest too.
    if (answer.error) notify(answer.error, "bad");
  });
}

async function pause() {
  link.pauses++;
  link.isPausing = true;
  notify("Pausing…");
  const [wasWaiting, { paused, error }] = [link.waiting, await ask("do/pause", "POST")];
  if (paused || !link.isPausing) return;
  link.isPausing = false;
  const { running } = state.standing;
  if (error) notify(error, "bad");
  else if (running) notify(`\`${running}\` cannot be paused from here. Ctrl-C in the terminal stops it.`);
  else notify(wasWaiting ? "Paused." : "Nothing is running.");
}

/** For when any work has ended. */
function acknowledgePause() {
  if (link.isPausing) notify("Paused.");
  link.isPausing = false;
}

const breakpointsAt = (node) => state.standing.points.filter((point) => point.nodes.includes(node.id));

/** A breakpoint that has other nodes too, or a condition, is left alone. */
function toggleBreakpoint(node = state.selected?.kind === "node" ? state.selected : nodes[state.standing.current]) {
  if (!node) return;
  const own = breakpointsAt(node).find((point) => point.is_plain);
  command(own ? "delete" : "break", own?.id ?? node.id);
}

/** The second click of a double one would land on the button that has taken this one's place. */
const pressOnce = (onclick, label) => button("", ({ detail }) => detail < 2 && onclick(), label);

function nodeButtons(node, when) {
  const points = breakpointsAt(node);
  const toggle = pressOnce(() => toggleBreakpoint(node), points.some((point) => point.is_plain) ? "Clear breakpoint" : "Break here");
  toggle.title = "Key: b";
  const go = pressOnce(() => command("goto", node.id), "Go here");
  go.disabled = ["now", "inside"].includes(when) || (when === "past" && !node.tensor);
  const shared = points.filter((point) => !point.is_plain).map(({ id, what, nodes: all }) => {
    const remove = pressOnce(() => command("delete", id), all.length > 1 ? `Delete it on all ${all.length} nodes` : "Delete it");
    remove.className = "link";
    return element("p.remark", `Breakpoint ${id}, `, element("code", what), ", is here too. ", remove);
  });
  return [element("div.buttons", toggle, go, pressOnce(() => fetchWhy(node), "Why?")), shared];
}

/** One request at a time: a browser has few connections, and a pause must find one free. */
async function fetchDetails() {
  link.wantsDetails = true;
  if (link.isFetchingDetails) return;
  link.isFetchingDetails = true;
  while (link.wantsDetails && state.selected?.kind === "node") {
    const node = state.selected;
    link.wantsDetails = false;
    const details = await ask(`node/${node.id}`);
    if (node === state.selected) drawDetails(node, details);
  }
  link.isFetchingDetails = false;
  if (!state.standing.running) acknowledgePause();
}

async function fetchWhy(node) {
  const show = (why) => {
    state.why = why;
    showList("why");
    drawGraph();
  };
  if (link.isAskingWhy) return;
  link.isAskingWhy = true;
  show({ question: `Following ${node.name} back…`, links: [] });
  const why = await ask(`why/${node.id}`);
  link.isAskingWhy = false;
  show(why.error ? { question: `No answer for ${node.name}: ${why.error}.`, links: [] } : why);
  acknowledgePause();
}

async function fetchSurvey() {
  const own = ++link.surveys;
  if (!state.survey) drawNoVerdict("Looking for faults…", "Values and commands wait until that is done. Pause cuts it short.");
  byId("verdict").classList.add("stale");
  const survey = await ask("survey");
  acknowledgePause();
  if (own !== link.surveys) return;
  if (!survey.error) return showSurvey(survey);
  drawNoVerdict("Not checked for faults", `The check did not end (${survey.error}).`, button(".link", fetchSurvey, "Try again"));
}

/** While a command runs, the position and the verdict may no longer hold, and are drawn so. */
function markBusy() {
  const mark = (isBusy) => {
    document.body.classList.toggle("busy", isBusy);
    drawStatus();
  };
  clearTimeout(link.busyTimer);
  if (state.standing.running) link.busyTimer = setTimeout(mark, BUSY_AFTER, true);
  else mark(false);
}

function takeStanding(standing) {
  const old = state.standing;
  state.standing = standing;
  markBusy();
  if (String(standing.edit_ids) !== String(old.edit_ids)) forgetSurvey();
  if (standing.survey !== old.survey) fetchSurvey();
  const hasMoved = standing.clock !== old.clock || standing.current !== old.current;
  if (hasMoved) takeTypes();
  if (hasMoved && standing.current !== null) reveal(nodes[standing.current]);
  else if (!standing.running) select(state.selected);
  if (standing.running) return;
  if (old.running && !byId("notice").className) notify(); // An error stays.
  acknowledgePause();
}

function markLost(isLost) {
  document.body.classList.toggle("lost", isLost);
  for (const control of byId("controls").children) control.disabled = isLost;
}

/** Each answer comes when a command has begun or ended, whoever gave it. */
async function follow() {
  for (let wasLost = false; ; ) {
    const standing = await ask(`standing/${wasLost ? 0 : state.standing.version}`);
    if (standing.error) notify(standing.error, "bad");
    else if (wasLost) notify();
    markLost((wasLost = Boolean(standing.error)));
    if (standing.error === LOST) await new Promise((resume) => setTimeout(resume, 1000));
    else if (standing.error) return; // Another session has taken the port.
    else if (standing.model !== data.standing.model) break;
    else if (standing.version !== state.standing.version) takeStanding(standing);
  }
  location.reload();
}

function joinSession(keys) {
  const controls = CONTROLS.map(([action, label, key]) => {
    keys[key] = action === "pause" ? pause : () => command(action);
    const title = `${action} (${key === key.toLowerCase() ? key : `Shift+${key}`})`;
    return Object.assign(button("", keys[key], label), { title, id: action });
  });
  Object.assign(keys, { b: toggleBreakpoint, N: () => command("reverse-next") });
  fill("controls", controls);
  byId("controls").hidden = false;
  markBusy();
  fetchSurvey();
  follow();
}
