// Messages and prompts, with the words that are needed marked.

const MOST_MESSAGES = 100;
const COUNTER = /\[(?:(?:recalled at )?steps? \d+(?:-\d+)?|\d+(?:\/\d+)? tokens)[\];]/g;
const counted = (count, noun, plural = `${noun}s`) => `${whole(count)} ${count === 1 ? noun : plural}`;
const cropped = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const hint = (...parts) => html("p", { class: "hint" }, parts);

// Where the needs' words stand in a text. A value does not stand inside a longer word, or in a counter of ours.
function placesOf(text, needs) {
  const spans = [];
  const counters = needs.length ? [...text.matchAll(COUNTER)] : [];
  const isCounter = (at) => counters.some((each) => each.index < at && at < each.index + each[0].length);
  for (const need of needs) {
    for (const words of need.words.filter(Boolean)) {
      for (let at = text.indexOf(words); at >= 0; at = text.indexOf(words, at + words.length)) {
        const [before, after] = [text.slice(Math.max(at - 2, 0), at), text.charAt(at + words.length)];
        const isInside = (/\w$/.test(before) && before !== "\\n") || /\w/.test(after);
        if (need.id !== undefined || !(isInside || isCounter(at))) spans.push([at, at + words.length]);
      }
    }
  }
  return spans.sort((a, b) => a[0] - b[0]);
}

function marked(text, needs) {
  const parts = [];
  let done = 0;
  for (const [start, end] of placesOf(text, needs)) {
    if (end <= done) continue;
    parts.push(text.slice(done, Math.max(start, done)), html("mark", {}, text.slice(Math.max(start, done), end)));
    done = end;
  }
  return [...parts, text.slice(done)];
}

function box(heading, kind, ...text) {
  return html("div", { class: `message ${kind}` }, html("b", {}, heading), html("pre", {}, text));
}

function message(episode, id, kind = "", said = "", needs = []) {
  const [role, text] = episode.texts[id];
  return box(said ? `${role}, ${said}` : role, kind, ...marked(text, needs));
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

function newest(ids, draw, most = MOST_MESSAGES) {
  const earlier = ids.slice(0, -most);
  const more = earlier.length > 0 && fold(counted(earlier.length, "earlier message"), () => newest(earlier, draw));
  return [more, ...ids.slice(-most).map(draw)];
}

const gists = (episode, ids) => ids.map((id) => episode.gist(id));

// For each of ours, whether they have it too. Of messages that repeat, the newest are the ones kept.
function sharedWith(theirs, ours) {
  const left = new Map();
  for (const text of theirs) left.set(text, (left.get(text) ?? 0) + 1);
  const isLeft = (text) => left.get(text) > 0 && Boolean(left.set(text, left.get(text) - 1));
  return ours.toReversed().map(isLeft).reverse();
}

// One side of a comparison: the messages that hold what is needed, or else the newest that only
// this side has. The rest is folded, or it would push those out of view.
function side(episode, ids, theirs, kind, said, needs = [], most = 6) {
  const isShared = sharedWith(theirs, gists(episode, ids));
  const [shared, own] = [true, false].map((wanted) => ids.filter((_, n) => isShared[n] === wanted));
  const holders = own.filter((id) => placesOf(episode.texts[id][1], needs).length > 0);
  const others = holders.length ? own.filter((id) => !holders.includes(id)) : [];
  const draw = (id) => message(episode, id, kind, said, needs);
  const alike = now.view === "beside" ? "on both sides" : "unchanged";
  const drawShared = (id) => message(episode, id, "", "", needs);
  return [
    newest(holders.length ? holders : own, draw, most),
    others.length > 0 && fold(`${counted(others.length, "other message")}, ${said}`, () => newest(others, draw)),
    shared.length > 0 && fold(`${counted(shared.length, "message")} ${alike}`, () => newest(shared, drawShared)),
  ];
}

function promptView(episode, place) {
  const before = new Set(episode.at(place - 1).prompt);
  const needs = episode.needs.filter((need) => need.used_at === place + 1 || need.lost_at === place + 1);
  const draw = (id) => message(episode, id, ...(before.has(id) || !place ? ["", ""] : ["new", "new"]), needs);
  return newest(episode.at(place).prompt, draw);
}
