// The view of what one step did: its losses, events, summaries and rewards.

const EVENTS = {
  evict: "The oldest messages were dropped",
  cut: "A message was cut short",
  condense: "Messages were condensed",
  mask: "Old outputs were masked",
  recall: "Recalled text was replaced",
  file: "Text in a memory file was replaced or deleted",
  recorded: "Messages were dropped",
};
const CAUSES = {
  overflow: "because the prompt was over its token budget",
  strategy: "by the memory strategy",
  policy: "by the agent",
  agent: "by the agent",
};
const PARTS = {
  carried: "for needed facts that memory holds",
  false: "for a false note",
  room: "for filling memory with what is not needed",
  solved: "for solving the task",
};
const UNSAFE = 0.5;
const EVENT_TERMS =
  "An event is a change that takes text out of memory. P(SAFE) is the chance that it did no harm, as the scorer MEMRM estimates it without seeing later steps.";

const signed = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(Math.abs(value) < 0.001 && value ? 5 : 3);
const titled = (title, ...body) => html("div", {}, html("h3", {}, title), body);

function eventLine({ kind, cause, tokens_before, tokens_after, p_safe }) {
  const sizes = isNumber(tokens_before) && tokens_before !== tokens_after ? `, from ${whole(tokens_before)} to ${whole(tokens_after)} tokens` : "";
  const score = isNumber(p_safe) ? `P(SAFE) ${p_safe.toFixed(2)}` : "Not scored";
  const said = `${EVENTS[kind] ?? kind} ${CAUSES[cause] ?? cause}${sizes}.`;
  return html("li", {}, badge(p_safe < UNSAFE ? "doubt" : "plain", score), " ", said);
}

function eventList(events) {
  return [html("ul", { class: "events" }, events.map(eventLine)), hint(EVENT_TERMS)];
}

// A summary, with the scorer's reasons beside it.
function summaryOf({ summary, explanation, misquoted = [] }) {
  const { distorted = [], lost = [], unread = [] } = explanation ?? {};
  const risk = (each) => (isNumber(each.risk) ? `, risk ${each.risk.toFixed(2)}` : "");
  const source = (line) => html("div", { class: "source" }, "Source: ", html("q", {}, cropped(line, 400)));
  const closest = ({ text, sources }) => {
    const words = new Set(text.match(/\w+/g));
    const shared = (line) => [...new Set(line.match(/\w+/g))].filter((word) => words.has(word)).length;
    const lines = sources.toSorted((a, b) => shared(b) - shared(a)).map(source);
    return [lines.slice(0, 2), lines.length > 2 && fold(counted(lines.length - 2, "more source line"), () => lines.slice(2))];
  };
  const item = (tone, title, text, ...more) => html("li", {}, badge(tone, title), " ", html("q", {}, cropped(text, 400)), more);
  const wrong = [
    ...misquoted.map((each) => item("bad", `Misquoted, and used at step ${each.used_at}`, each.line, source(each.source))),
    ...distorted.map((each) => item("bad", `Distorted${risk(each)}`, each.text, closest(each))),
  ];
  const gone = lost.map((each) => item("doubt", `Lost${risk(each)}`, each.text));
  const reasons = [
    html("ul", {}, wrong, gone.slice(0, 3)),
    gone.length > 3 && fold(`${counted(gone.length - 3, "more lost line")}`, () => html("ul", {}, gone.slice(3))),
    !explanation && hint("This summary has no explanation: its scorer gives none, or the log lacks one side of it."),
    explanation && !wrong.length && !gone.length && html("p", {}, "It found nothing lost or distorted."),
    wrong.length + gone.length > 0 && hint(wrong.length > 0 && "Distorted means that the source does not bear it out. ", "Risk is the chance that this alone does harm."),
    unread.length > 0 && hint(`This scorer could not check ${counted(unread.length, "statement")} in the summary's own words. The memrm scorer can.`),
  ];
  const doubted = [{ id: "", words: [...distorted.map((each) => each.text), ...misquoted.map((each) => each.line)] }];
  const text = summary && titled("The summary", box("as it was written", "summary", ...marked(summary, doubted)));
  return html("div", { class: "columns" }, text, html("div", { class: "reasons" }, html("h3", {}, "What MEMRM found"), reasons));
}

function partsOf(reasons) {
  const sums = new Map();
  for (const { part, reward } of reasons) sums.set(part, (sums.get(part) ?? 0) + reward);
  return sums;
}

function rewardOf(episode, { shaped, reasons }) {
  if (!reasons) return null;
  const line = ({ part, reward, text, written_at }) => {
    const written = isNumber(written_at) ? [" (written at ", stepLink(episode, written_at - episode.first), ")"] : [];
    const title = badge(reward < 0 ? "bad" : "good", `${signed(reward)} ${part}`);
    return html("li", {}, title, " ", cropped(text, 200), written);
  };
  const lines = reasons.map(line);
  return titled(
    `Shaped reward ${signed(shaped ?? 0)}`,
    html("ul", { class: "rewards" }, lines.slice(0, MOST_NEEDS)),
    lines.length > MOST_NEEDS && fold(`${lines.length - MOST_NEEDS} more`, () => html("ul", { class: "rewards" }, lines.slice(MOST_NEEDS))),
    hint("This is a training signal, and no part of the score. ", [...partsOf(reasons).keys()].map((part) => `“${part}” is ${PARTS[part] ?? "a part of it"}. `)),
  );
}

function changesView(episode, place) {
  const step = episode.steps[place];
  const { events = [], own = [], misses = [], files } = step;
  const needs = [...new Set(["used", "lost", "back", "erased"].flatMap((key) => step[key] ?? []))];
  const [before, after] = [episode.at(place - 1).prompt, episode.at(place).prompt];
  const added = side(episode, after, gists(episode, before), "new", "added", needs);
  const sides = events.length
    ? html(
        "div",
        { class: "columns" },
        titled("Before", side(episode, [...before, ...own], gists(episode, after), "gone", "forgotten", needs)),
        titled("After", added),
      )
    : titled(place ? "Added to the prompt" : "The first prompt", added);
  const earned = step.reward ? `the action, which earned a task reward of ${signed(step.reward)}` : "the action";
  const happened = [
    misses.map((miss) => missLine(episode, miss)),
    (step.used || step.misses || step.reward) && step.did && box(earned, "action", ...marked(cropped(step.did, 2000), needs)),
    needs.length > 0 && needList(episode, needs),
    events.length > 0 && eventList(events),
  ];
  return [
    html("div", { class: "columns" }, happened.flat().some(Boolean) && html("div", {}, happened), rewardOf(episode, step)),
    events.filter((each) => each.summary || each.explanation).map(summaryOf),
    files && titled("Memory files", changedFiles(episode, place)),
    sides,
  ];
}
