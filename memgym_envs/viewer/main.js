// The controls, and what they have chosen.

const VIEWS = {
  Prompt: promptView,
  "Before and after": eventView,
  Files: (episode, place) => filesView(episode, place),
  "Side by side": besideView,
};
const [PROMPT, EVENT, , BESIDE] = Object.keys(VIEWS);
const isEvent = (step) => step.events;
const isLoss = (step) => step.needed?.length;
const JUMPS = { previous: [-1, isEvent], next: [1, isEvent], loss: [1, isLoss] };
const opened = new Map();
const now = { episode: null, other: null, place: 0, view: PROMPT, timeline: null };

function episodeAt(number) {
  if (!opened.has(number)) opened.set(number, new Timeline(stored(`episode-${number}`)));
  return opened.get(number);
}

function optionFor(episode, number) {
  const score = isNumber(episode.score) ? `, score ${episode.score.toFixed(2)}` : "";
  return html("option", { value: number }, `${episode.strategy}${score}`);
}

function drawTimeline() {
  const holder = byId("timeline");
  now.timeline = timeline(now.episode, now.view === BESIDE ? now.other : null, Math.max(holder.clientWidth, 560));
  holder.replaceChildren(now.timeline.drawing);
  for (const id of ["slider", "step"]) {
    Object.assign(byId(id), { min: now.episode.first, max: now.episode.first + now.timeline.last });
  }
}

function show(place, view = now.view) {
  const { episode, other } = now;
  const isNewView = view !== now.view;
  now.view = view;
  if (isNewView || !now.timeline) drawTimeline();
  now.place = Math.max(0, Math.min(Math.round(place) || 0, now.timeline.last));
  const [number, step] = [episode.first + now.place, episode.steps[Math.min(now.place, episode.last)]];
  byId("slider").value = byId("step").value = number;
  for (const name of ["x1", "x2"]) now.timeline.cursor.setAttribute(name, now.timeline.x(number));
  byId("status").textContent = `${whole(step.tokens)} tokens after step ${whole(number)}`;
  for (const [id, jump] of Object.entries(JUMPS)) byId(id).ariaDisabled = episode.find(now.place, ...jump) < 0;
  for (const tab of byId("tabs").children) tab.ariaPressed = tab.value === view;
  byId("view").replaceChildren(html("div", {}, VIEWS[view](episode, now.place, other)));
  for (const mark of [...document.querySelectorAll("pre > mark")].reverse()) {
    mark.parentNode.scrollTop = mark.offsetTop - 60;
  }
  byId("picture").hidden = !step.picture;
  if (step.picture) byId("picture").src = `data:image/webp;base64,${step.picture}`;
}

function showView(view) {
  const parting = view === BESIDE && now.other ? now.episode.partsFrom(now.other) : -1;
  show(parting < 0 ? now.place : parting, view);
}

function jump(id) {
  const place = now.episode.find(Math.min(now.place, now.episode.last), ...JUMPS[id]);
  if (place >= 0) show(place, EVENT);
}

function chooseOther() {
  now.other = byId("other").value ? episodeAt(byId("other").value) : null;
  now.timeline = null;
}

function openEpisode(number) {
  const episode = (now.episode = episodeAt(number));
  const others = run.episodes.map((each, n) => each.group === episode.group && `${n}` !== number && optionFor(each, n));
  byId("other").replaceChildren(...others.filter(Boolean));
  byId("other").disabled = !byId("other").length;
  const ending = episode.end_reason ? `, ended as ${episode.end_reason}` : "";
  byId("about").textContent = `${episode.env}, task ${episode.task}: ${whole(episode.last)} steps${ending}`;
  chooseOther();
  const [loss, event] = [isLoss, isEvent].map((test) => episode.find(-1, 1, test));
  if (event < 0) show(episode.last, PROMPT);
  else show(loss < 0 ? event : loss, EVENT);
}

function showPage(page) {
  if (byId(`to-${page}`).disabled) return;
  for (const each of ["run", "episode"]) {
    byId(`${each}-page`).hidden = each !== page;
    byId(`to-${each}`).ariaPressed = each === page;
  }
  if (page === "episode" && !now.episode) openEpisode(byId("episode").value);
}

function onKey(event) {
  const isTyping = event.target.matches("select, input[type=number]");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  const keys = { r: () => showPage("run"), e: () => showPage("episode") };
  if (!byId("episode-page").hidden) {
    Object.keys(VIEWS).forEach((view, n) => (keys[n + 1] = () => showView(view)));
    Object.keys(JUMPS).forEach((id) => (keys[id[0]] = () => jump(id)));
    const moves = { ArrowLeft: now.place - 1, ArrowRight: now.place + 1, Home: 0, End: now.timeline.last };
    for (const [key, place] of Object.entries(moves)) keys[key] = () => show(place);
  }
  if (Object.hasOwn(keys, event.key)) {
    event.preventDefault();
    keys[event.key]();
  }
}

function follow() {
  const { episode, step, view, beside } = addressed();
  showPage(episode || !run.sections.length ? "episode" : "run");
  if (!episode) return;
  openEpisode((byId("episode").value = `${run.episodes.indexOf(episode)}`));
  if (beside) byId("other").value = run.episodes.indexOf(beside);
  chooseOther();
  show(step === null ? now.place : step - now.episode.first, view === "changes" ? EVENT : now.view);
}

function listEpisodes() {
  const groups = new Map();
  run.episodes.forEach((each, n) => {
    if (!groups.has(each.group)) groups.set(each.group, html("optgroup", { label: `${each.env}, ${each.task}` }));
    groups.get(each.group).append(optionFor(each, n));
  });
  byId("episode").append(...groups.values());
}

function start() {
  document.title = byId("title").textContent = `MemGym: ${run.title}`;
  byId("run-page").append(runPage(run));
  const notes = run.episodes.length ? run.notes : [...run.notes, "This run has no recorded episode. Give bench --record."];
  byId("notes").append(...notes.map((note) => html("p", {}, note)));
  byId("to-run").disabled = !run.sections.length;
  byId("to-episode").disabled = !run.episodes.length;
  listEpisodes();
  const tab = (view, n) => html("button", { value: view, onclick: () => showView(view) }, view, html("kbd", {}, n + 1));
  byId("tabs").append(...Object.keys(VIEWS).map(tab));

  for (const page of ["run", "episode"]) byId(`to-${page}`).onclick = () => showPage(page);
  for (const id of Object.keys(JUMPS)) byId(id).onclick = () => jump(id);
  byId("episode").onchange = (event) => openEpisode(event.target.value);
  byId("other").onchange = () => {
    chooseOther();
    showView(BESIDE);
  };
  byId("slider").oninput = byId("step").onchange = (event) => show(event.target.value - now.episode.first);
  byId("timeline").onclick = (event) => {
    const { drawing, x, last } = now.timeline;
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(drawing.getScreenCTM().inverse()).x;
    const [left, right] = [x(now.episode.first), x(now.episode.first + last)];
    show(((at - left) / (right - left)) * last);
  };
  document.onkeydown = onKey;
  window.onhashchange = follow;
  follow();
}

start();
