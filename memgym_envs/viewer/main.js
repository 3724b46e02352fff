// The controls, and what they have chosen.

const VIEWS = {
  prompt: ["Prompt", promptView],
  changes: ["Changes", changesView],
  files: ["Files", filesView],
  beside: ["Side by side", besideView],
  overview: ["Overview", overviewView],
};
// Each has a key for the previous one and a key for the next.
const JUMPS = {
  loss: { name: "loss", keys: "kl", test: hasLoss },
  event: { name: "event", keys: "pn", test: (step) => step.events },
  file: { name: "file change", keys: "df", test: (step) => step.files, view: "files" },
};
const opened = new Map();
const now = { episode: null, other: null, place: 0, view: "changes", curve: null, runScroll: 0, isArrowing: false };

function episodeOf(heading) {
  if (!opened.has(heading)) opened.set(heading, new Timeline(heading, stored(`episode-${run.episodes.indexOf(heading)}`)));
  return opened.get(heading);
}

const here = () => linkTo(now.episode, now.episode.first + now.place, { view: now.view, beside: now.other });
const optionFor = (episode, suffix = "") => html("option", { value: episode.id }, episode.strategy + scoreText(episode) + suffix);

// Steps and views replace the address, so that Back leaves the episode. Browsers limit how often.
function remember() {
  try {
    if (!byId("episode-page").hidden && location.hash !== here()) history.replaceState(null, "", here());
  } catch (error) {
    if (error.name !== "SecurityError") throw error;
  }
}

function go(address) {
  if (location.hash !== address) history.pushState(null, "", address);
  follow();
}

function drawCurve() {
  const holder = byId("timeline");
  now.curve = curveOf(now.episode, now.view === "beside" ? now.other : null, Math.max(holder.clientWidth, 200));
  holder.replaceChildren(now.curve.legend, now.curve.drawing);
  for (const id of ["slider", "step"]) {
    Object.assign(byId(id), { min: now.episode.first, max: now.episode.first + now.curve.last });
  }
}

function placeCursor() {
  for (const name of ["x1", "x2"]) now.curve.cursor.setAttribute(name, now.curve.x(now.episode.first + now.place));
}

function statusText(episode, step) {
  const parts = [`${whole(step.tokens)} tokens`];
  if (step.reward) parts.push(`task reward ${signed(step.reward)}`);
  const shares = [...partsOf(step.reasons ?? [])].map(([part, sum]) => `${part} ${signed(sum)}`).join(", ");
  const isShaped = episode.shaped_by && !episode.is_outside_agent;
  parts.push(isShaped ? `shaped reward ${step.shaped ? signed(step.shaped) : 0}${shares && ` (${shares})`}` : "no shaped reward (see Overview)");
  return parts.join(" · ");
}

// Scrolls the view, and each box in it, to what changed.
function reveal(view) {
  const offset = (inner, outer) => inner.getBoundingClientRect().top - outer.getBoundingClientRect().top;
  view.scrollTop = 0;
  for (const text of view.querySelectorAll("pre")) {
    const mark = text.querySelector("ins, del") ?? text.querySelector("mark");
    if (mark && text.scrollHeight > text.clientHeight) text.scrollTop = offset(mark, text) - 36;
  }
  const latest = view.querySelector(".message:not(.new) + .new:not(:has(~ .message:not(.new)))");
  const change = { prompt: latest ?? view.querySelector(".new"), files: view.querySelector("ins, del") }[now.view];
  if (change) view.scrollTop = offset(change, view) - 60;
}

function show(place, view = now.view) {
  const { episode, other } = now;
  const isNewView = view !== now.view;
  now.view = view;
  if (isNewView || !now.curve) drawCurve();
  now.place = Math.max(0, Math.min(Math.round(place) || 0, now.curve.last));
  const step = episode.steps[Math.min(now.place, episode.last)];
  byId("slider").value = byId("step").value = episode.first + now.place;
  placeCursor();
  byId("status").textContent = statusText(episode, step);
  for (const id of Object.keys(JUMPS)) {
    byId(`previous-${id}`).ariaDisabled = landing(id, -1) < 0;
    byId(`next-${id}`).ariaDisabled = landing(id, 1) < 0;
  }
  for (const tab of byId("tabs").children) tab.ariaPressed = tab.value === view;
  byId("episode-page").dataset.view = view;
  byId("picture").hidden = !step.picture || view === "overview";
  if (step.picture) byId("picture").src = `data:image/webp;base64,${step.picture}`;
  byId("view").replaceChildren(html("div", {}, VIEWS[view][1](episode, now.place, other)));
  reveal(byId("view"));
}

// The place that a jump leads to, or -1. Side by side, either episode's loss or event will do.
function landing(id, direction) {
  const [{ episode, other }, { test, view }] = [now, JUMPS[id]];
  if (now.view !== "beside" || !other || view) return episode.find(Math.min(now.place, episode.last + 1), direction, test);
  const paired = episode.pairedWith(other);
  for (let n = now.place + direction; n >= 0 && n < paired.length; n += direction) {
    const theirs = other.steps.slice((paired[n - 1] ?? -1) + 1, paired[n] + 1);
    if ([...episode.steps.slice(n, n + 1), ...theirs].some(test)) return n;
  }
  return -1;
}

function jump(id, direction) {
  const [place, { view = "changes" }] = [landing(id, direction), JUMPS[id]];
  if (place >= 0) show(place, now.view === "beside" && id !== "file" ? now.view : view);
}

// Where an episode opens: at its first loss, or else at the first step that tells anything.
function opening(episode) {
  const places = [hasLoss, hasMiss, (step) => step.lost, JUMPS.event.test].map((test) => episode.find(-1, 1, test));
  const place = places.find((each) => each >= 0);
  return isNumber(place) ? [place, "changes"] : [episode.last, "prompt"];
}

// Where two episodes open side by side: at the first miss that sets them apart, or where they part.
function openingBeside(episode, other) {
  const lacks = (step) => (step?.used ?? []).filter((need) => need.fate === "missed").length;
  const isApart = (theirs, ours) => {
    const steps = [episode.steps[ours], other.steps[theirs]];
    const [worse, better] = merit(episode) > merit(other) ? steps.reverse() : steps;
    return (worse?.misses && !better?.misses) || lacks(worse) > lacks(better);
  };
  const [paired, [ours, theirs]] = [episode.pairedWith(other), episode.actionsPartFrom(other) ?? []];
  const places = [paired.findIndex(isApart), ours ?? paired.indexOf(theirs), episode.partsFrom(other)];
  return [places.find((each) => each >= 0) ?? episode.last, "beside"];
}

function openEpisode({ episode: heading, step, view, beside }) {
  const episode = (now.episode = episodeOf(heading));
  const others = run.episodes.filter((each) => each.group === heading.group && each !== heading);
  const gap = (each) => Math.abs((each.score ?? 0) - (heading.score ?? 0)) + Math.abs(each.lost - heading.lost) / 1000;
  const other = others.includes(beside) ? beside : greatest(others, gap);
  Object.assign(now, { other: other ? episodeOf(other) : null, curve: null });
  byId("episode").value = heading.id;
  byId("other").replaceChildren(...others.map((each) => optionFor(each)));
  byId("other").value = other?.id ?? "";
  byId("other-label").hidden = !other;
  byId("about").textContent = outcomeText(episode);
  for (const [id, { test }] of Object.entries(JUMPS)) byId(`next-${id}`).parentNode.hidden = id === "file" && !episode.steps.some(test);
  const open = view === "beside" && other ? openingBeside : opening;
  const [place, usual] = step === null ? open(episode, now.other) : [step - episode.first, "changes"];
  show(place, Object.hasOwn(VIEWS, view) ? view : usual);
}

// Shows what the address names.
function follow() {
  const asked = addressed();
  const isAbsent = !asked.episode && location.hash.includes("episode=");
  asked.episode ??= run.sections.length ? null : run.episodes[0];
  const page = asked.episode ? "episode" : "run";
  if (!byId("run-page").hidden) now.runScroll = scrollY;
  for (const each of ["run", "episode"]) {
    byId(`${each}-page`).hidden = each !== page;
    byId(`to-${each}`).ariaPressed = each === page;
  }
  document.body.dataset.page = page;
  byId("absent").hidden = !isAbsent;
  const notes = [...run.notes, page === "run" && keptText()];
  byId("notes").replaceChildren(...notes.filter(Boolean).map((note) => html("p", {}, note)));
  if (asked.episode) openEpisode(asked);
  scrollTo(0, asked.episode || isAbsent ? 0 : now.runScroll);
  if (asked.episode && !document.activeElement.checkVisibility()) byId("view").focus({ preventScroll: true });
  remember();
}

function showPage(page) {
  if (!byId(`to-${page}`).disabled) go(page === "run" ? "#run" : now.episode ? here() : linkTo(run.episodes[0]));
}

// The keys then work on the episode. Only someone who picks with Up and Down stays in the list.
function picked(address) {
  go(address);
  if (!now.isArrowing) byId("view").focus({ preventScroll: true });
}

function onKey(event) {
  now.isArrowing = ["ArrowUp", "ArrowDown"].includes(event.key);
  const isTyping = event.target.matches("input[type=number]") && !/^[a-z]$/.test(event.key);
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = { r: () => showPage("run"), e: () => showPage("episode") };
  if (!byId("episode-page").hidden) {
    Object.keys(VIEWS).forEach((view, n) => (keys[n + 1] = () => show(now.place, view)));
    for (const [id, { keys: [previous, next] }] of Object.entries(JUMPS)) {
      Object.assign(keys, { [previous]: () => jump(id, -1), [next]: () => jump(id, 1) });
    }
    const moves = { ArrowLeft: now.place - 1, ArrowRight: now.place + 1, Home: 0, End: now.curve.last };
    for (const [key, place] of Object.entries(moves)) keys[key] = () => show(place);
  }
  if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
    if (!event.repeat) remember();
  }
}

function listEpisodes() {
  const groups = new Map();
  for (const each of run.episodes) {
    const which = isNumber(each.number) ? `#${each.number}, task ${each.task}` : each.task + (isNumber(each.seed) ? `, seed ${each.seed}` : "");
    if (!groups.has(each.group)) groups.set(each.group, html("optgroup", { label: `${each.env} ${which}` }));
    groups.get(each.group).append(optionFor(each, ` (${isNumber(each.number) ? `#${each.number}` : cropped(each.task, 24)})`));
  }
  byId("episode").append(...groups.values());
  if (run.episodes.length < run.kept.played) byId("count").append(` (${whole(run.episodes.length)} of ${whole(run.kept.played)} kept)`);
}

function addButtons() {
  const button = (attributes, act, ...parts) => html("button", { ...attributes, onclick: () => (act(), remember()) }, parts);
  const tab = (view, n) => button({ value: view }, () => show(now.place, view), VIEWS[view][0], html("kbd", {}, n + 1));
  byId("tabs").append(...Object.keys(VIEWS).map(tab));
  for (const [id, { name, keys }] of Object.entries(JUMPS)) {
    const arrow = (word, direction, sign, key) =>
      button({ id: `${word}-${id}`, "aria-label": `${word} ${name}`, "aria-keyshortcuts": key }, () => jump(id, direction), sign, html("kbd", {}, key));
    byId("status").before(html("span", { class: "jump" }, arrow("previous", -1, "‹", keys[0]), name, arrow("next", 1, "›", keys[1])));
  }
}

function start() {
  document.title = byId("title").textContent = `MemGym: ${run.title}`;
  byId("run-page").append(runPage(run));
  byId("to-run").disabled = !run.sections.length;
  byId("to-episode").disabled = !run.episodes.length;
  listEpisodes();
  addButtons();
  const chosen = (id) => run.episodes.find((each) => each.id === byId(id).value);
  for (const page of ["run", "episode"]) byId(`to-${page}`).onclick = () => showPage(page);
  byId("episode").onchange = () => picked(linkTo(chosen("episode")));
  byId("other").onchange = () => picked(linkTo(now.episode, now.episode.first + now.place, { view: "beside", beside: chosen("other") }));
  byId("slider").oninput = byId("step").onchange = (event) => show(event.target.value - now.episode.first);
  byId("timeline").onclick = (event) => {
    const { drawing, x, last } = now.curve;
    if (!drawing.contains(event.target)) return;
    const [left, right] = [x(now.episode.first), x(now.episode.first + last)];
    show(((event.clientX - drawing.getBoundingClientRect().left - left) / (right - left)) * last);
    remember();
  };
  Object.assign(document, { onkeydown: onKey, onkeyup: remember, onchange: remember, onpointerdown: () => void (now.isArrowing = false) });
  addEventListener("resize", () => {
    if (byId("episode-page").hidden) return;
    drawCurve();
    placeCursor();
  });
  history.scrollRestoration = "manual";
  addEventListener("popstate", follow);
  follow();
}

start();
