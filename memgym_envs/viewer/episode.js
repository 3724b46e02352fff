// What the page of an episode shows at one step.

const MOST_MESSAGES = 100;
const MOST_CHARACTERS = 20000; // of a file, on each side of its change

function marked(text, needed) {
  const spans = [];
  for (const each of needed.filter(Boolean)) {
    for (let at = text.indexOf(each); at >= 0; at = text.indexOf(each, at + each.length)) {
      spans.push([at, at + each.length]);
    }
  }
  const parts = [];
  let done = 0;
  for (const [start, end] of spans.sort((a, b) => a[0] - b[0])) {
    if (end <= done) continue;
    parts.push(text.slice(done, Math.max(start, done)), html("mark", {}, text.slice(Math.max(start, done), end)));
    done = end;
  }
  return [...parts, text.slice(done)];
}

function message(episode, id, kind = "", said = "", needed = []) {
  const [role, text] = episode.texts[id];
  const heading = html("b", {}, said ? `${role}, ${said}` : role);
  return html("div", { class: `message ${kind}` }, heading, html("pre", {}, marked(text, needed)));
}

// A button that gives way to what it stands for.
function fold(text, unfolded) {
  const open = () => {
    const shown = html("div", { tabindex: -1 }, unfolded());
    button.replaceWith(shown);
    shown.focus({ preventScroll: true });
  };
  const button = html("button", { class: "fold", onclick: open }, text);
  return button;
}

function newest(ids, draw) {
  const earlier = ids.slice(0, -MOST_MESSAGES);
  const more = earlier.length > 0 && fold(`${whole(earlier.length)} earlier messages`, () => newest(earlier, draw));
  return [more, ...ids.slice(-MOST_MESSAGES).map(draw)];
}

// One side of a comparison. What both sides have is folded, but for `open` messages at the end.
function side(title, episode, ids, theirs, kind, said, needed = [], open = 0) {
  const runs = [];
  const shared = sharedWith(theirs, gists(episode, ids));
  ids.forEach((id, n) => {
    const isShared = shared[n];
    const key = !isShared ? "own" : n < ids.length - open ? "folded" : "open";
    if (runs.at(-1)?.key !== key) runs.push({ key, ids: [] });
    runs.at(-1).ids.push(id);
  });
  const drawn = runs.map(({ key, ids }) => {
    if (key === "own") return newest(ids, (id) => message(episode, id, kind, said, needed));
    const plain = () => newest(ids, (id) => message(episode, id));
    return key === "open" ? plain() : fold(`${whole(ids.length)} in both`, plain);
  });
  return html("div", {}, html("h3", {}, title), drawn);
}

const gists = (episode, ids) => ids.map((id) => episode.gist(id));

// For each of ours, whether they have it too. Of messages that repeat, the newest are the ones kept.
function sharedWith(theirs, ours) {
  const left = new Map();
  for (const text of theirs) left.set(text, (left.get(text) ?? 0) + 1);
  const isLeft = (text) => left.get(text) > 0 && Boolean(left.set(text, left.get(text) - 1));
  return ours.toReversed().map(isLeft).reverse();
}

function promptView(episode, place) {
  const before = new Set(episode.at(place - 1).prompt);
  return newest(episode.at(place).prompt, (id) =>
    before.has(id) || !place ? message(episode, id) : message(episode, id, "new", "new"),
  );
}

// The scorer's reasons for its score of a summary.
function reasons({ distorted = [], lost = [], unread = [] }) {
  const risk = (each) => (isNumber(each.risk) ? ` (risk ${each.risk.toFixed(2)}): ` : ": ");
  const sources = (each) => fold("the lines that it was checked against", () => html("pre", {}, each.sources.join("\n")));
  const items = [
    ...distorted.map((each) => html("li", {}, `Not borne out${risk(each)}`, html("q", {}, each.text), sources(each))),
    ...lost.slice(0, 5).map((each) => html("li", {}, `Lost${risk(each)}`, html("q", {}, each.text))),
    ...(unread.length ? [html("li", {}, `Statements in the summary's own words that were not checked: ${unread.length}`)] : []),
  ];
  return items.length > 0 && html("div", { class: "reasons" }, html("b", {}, "MEMRM on the summary"), html("ul", {}, items));
}

function eventView(episode, place) {
  const { events, own, needed, filed, files } = episode.steps[place];
  if (!events) return html("p", {}, "Nothing was forgotten at this step.");
  const rows = events.map((each) => [
    each.kind,
    each.cause,
    isNumber(each.tokens_before) ? `${whole(each.tokens_before)} to ${whole(each.tokens_after)}` : "-",
    isNumber(each.p_safe) ? each.p_safe.toFixed(2) : "not scored",
  ]);
  const [before, after] = [[...episode.at(place - 1).prompt, ...own], episode.at(place).prompt];
  const losses = needed.map((text) =>
    html("li", {}, html("mark", {}, text), filed.includes(text) ? " is needed later, and now only in a file" : " is needed later, and out of sight"),
  );
  const sides = [
    side("Before", episode, before, gists(episode, after), "gone", "forgotten", needed),
    side("After", episode, after, gists(episode, before), "new", "put in"),
  ];
  return [
    table(["event", "cause", "tokens", "P(SAFE)"], rows),
    html("ul", { class: "needed" }, losses),
    events.map((each) => each.explanation && reasons(each.explanation)),
    html("div", { class: "columns" }, sides),
    files && filesView(episode, place, true),
  ];
}

function clipped(text, keepsEnd) {
  if (text.length <= MOST_CHARACTERS) return text;
  const cut = keepsEnd ? text.length - MOST_CHARACTERS : MOST_CHARACTERS;
  const parts = [text.slice(0, cut), text.slice(cut)];
  const hidden = parts[keepsEnd ? 0 : 1];
  parts[keepsEnd ? 0 : 1] = fold(`${whole(hidden.length)} more characters`, () => hidden);
  return parts;
}

function filesView(episode, place, onlyChanged = false) {
  const [before, after] = [episode.at(place - 1).files, episode.at(place).files];
  const changes = new Map(Object.entries(episode.steps[place].files ?? {}));
  const paths = [...new Set([...changes.keys(), ...(onlyChanged ? [] : after.keys())])].sort();
  const drawn = paths.map((path) => {
    const old = before.get(path) ?? "";
    const [head, middle, tail] = changes.has(path) ? (changes.get(path) ?? [0, "", 0]) : [old.length, "", 0];
    const said = !changes.has(path) ? "" : after.has(path) ? ", changed at this step" : ", deleted";
    const removed = old.slice(head, old.length - tail);
    const text = [
      clipped(old.slice(0, head), true),
      removed && html("del", {}, marked(removed, episode.steps[place].needed ?? [])),
      middle && html("ins", {}, middle),
      clipped(old.slice(old.length - tail), false),
    ];
    return html("div", { class: "message" }, html("b", {}, path + said), html("pre", {}, text));
  });
  return drawn.length ? drawn : html("p", {}, "There are no memory files at this step.");
}

function besideView(episode, place, other) {
  if (!other) return html("p", {}, "No other strategy played this task with this seed.");
  const parting = episode.partsFrom(other);
  const [ours, theirs] = [episode, other].map((each) => each.at(Math.min(place, each.last)).prompt);
  const title = (each) => each.strategy + (place > each.last ? `, which ended at step ${each.first + each.last}` : "");
  const sides = [
    side(title(episode), episode, ours, gists(other, theirs), "new", "only here", [], 2),
    side(title(other), other, theirs, gists(episode, ours), "new", "only here", [], 2),
  ];
  const said = parting < 0 ? "Their prompts never part." : `Their prompts part at step ${whole(episode.first + parting)}.`;
  return [html("p", {}, said), html("div", { class: "columns" }, sides)];
}

// The token curve, with a mark under each event. Returns it with the scale of its steps.
function timeline(episode, other, width) {
  const [left, right, bottom] = [60, width - 12, 120];
  const episodes = other ? [other, episode] : [episode];
  const ends = episodes.map((each) => each.first + each.last);
  const x = scale([episode.first, Math.max(episode.first + 1, ...ends)], left, right);
  x.ticks = x.ticks.filter(Number.isInteger);
  const sizes = episodes.flatMap((each) => each.steps.map((step) => step.tokens));
  const y = scale([0, 1, episode.budget ?? 0, ...sizes], bottom, 24);
  const curve = (each) => {
    const points = each.steps.map((step, n) => `${x(each.first + n).toFixed(1)},${y(step.tokens).toFixed(1)}`);
    const stroke = each === episode ? "var(--blue)" : "var(--soft)";
    return svg("polyline", { points: points.join(" "), stroke, "stroke-width": 1.5, fill: "none" });
  };
  const marks = (test, stroke, height) => {
    const xs = episode.steps.flatMap((step, n) => (test(step) ? [Math.round(x(episode.first + n))] : []));
    const d = [...new Set(xs)].map((at) => `M${at} ${bottom}v${-height}`).join("");
    return svg("path", { d, stroke, "stroke-width": 3 });
  };
  const kinds = [
    ["event", "var(--green)", 8, (step) => step.events],
    ["P(SAFE) under 0.5", "var(--amber)", 14, (step) => step.events?.some((each) => (each.p_safe ?? 1) < 0.5)],
    ["lost something needed", "var(--red)", 22, (step) => step.needed?.length],
  ];
  const keys = [["tokens", "var(--blue)"], ...(other ? [[short(other.strategy), "var(--soft)"]] : []), ...kinds];
  let free = left;
  const legend = keys.map(([name, fill]) => {
    const at = free;
    free += 32 + 6.6 * name.length;
    return [svg("rect", { x: at, y: 3, width: 10, height: 10, fill }), label(at + 15, 9, name)];
  });
  const limit = { x1: left, x2: right, y1: y(episode.budget ?? 0), y2: y(episode.budget ?? 0) };
  const cursor = svg("line", { y1: 20, y2: bottom, stroke: "var(--ink)" });
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${width} ${bottom + 22}`, role: "img", "aria-label": "Tokens in the prompt at each step" },
    xAxis(x, 24, bottom),
    yAxis(y, left, right),
    episode.budget && svg("line", { ...limit, stroke: "var(--soft)", "stroke-dasharray": "5 4" }),
    episodes.map(curve),
    kinds.map(([, stroke, height, test]) => marks(test, stroke, height)),
    legend,
    cursor,
  );
  return { drawing, cursor, x, last: Math.max(...ends) - episode.first };
}
