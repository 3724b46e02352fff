// What was lost and needed, in words. Python made the judgement: see harness/replay/evidence.py.

const FAILED = {
  write_failure: ["Write failure", "something that it needed was stored nowhere"],
  read_failure: ["Read failure", "all that it needed was stored, but not all was in the prompt"],
  use_failure: ["Use failure", "all that it needed was in the prompt, and it still failed"],
};
const FATES = {
  missed: ["bad", "Missing when needed"],
  back: ["good", "Came back in time"],
  open: ["doubt", "Never came back"],
  harmless: ["plain", "Done without"],
  hidden: ["doubt", "Perhaps lost"],
  unknown: ["doubt", "Needed later"],
};
const MOST_NEEDS = 4; // in a list, before the rest are folded

const isLasting = (need) => !["back", "harmless"].includes(need.fate);
const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

function stepLink(episode, place, view = "changes") {
  const number = episode.first + place;
  const beside = episode === now.episode ? now.other : now.episode;
  return html("a", { href: linkTo(episode, number, { view, beside }) }, `step ${whole(number)}`);
}

function storyOf(episode, need) {
  const at = (key) => stepLink(episode, need[`${key}_at`]);
  const left = ["It left the prompt at ", at("lost")];
  const needed = ["when ", isNumber(need.used_at) && at("used"), " needed it"];
  const story = {
    back: () => [left, ", came back at ", at("back"), ", and was in sight ", ...needed, "."],
    missed: () => [left, ", and was out of sight ", ...needed, "."],
    harmless: () => [left, ", and was out of sight ", ...needed, ", but that step was not scored as a miss."],
    hidden: () => [left, ", and ", at("used"), " used it. The log hides the summary, which may have held it."],
    open: () => [left, ", and was still wanted when the episode stopped at ", stepLink(episode, episode.last), "."],
    unknown: () => [left, ". This replay did not store when it was needed: run it again to see that."],
  }[need.fate]();
  return [
    story,
    need.by_question && " The question itself pushed it out, and only until it was answered.",
    need.file && ` It was in the file ${need.file}.`,
    ...(isNumber(need.erased_at) ? [" A file held it until ", at("erased"), "."] : []),
    need.needed_for && html("span", { class: "for" }, ` Needed for: ${cropped(need.needed_for, 160)}`),
  ];
}

function needList(episode, needs, most = MOST_NEEDS) {
  const item = (need) => {
    const text = html("mark", {}, cropped(need.text, 200));
    return html("li", { "data-fate": need.fate }, badge(...FATES[need.fate]), " ", text, html("div", {}, storyOf(episode, need)));
  };
  const ranked = needs.toSorted((a, b) => isLasting(b) - isLasting(a));
  const rest = ranked.slice(most);
  const more = rest.length > 0 && fold(`${whole(rest.length)} more`, () => needList(episode, rest, 200));
  return [html("ul", { class: "needs" }, ranked.slice(0, most).map(item)), more];
}

function missLine(episode, miss) {
  const [name, meaning] = FAILED[miss.cause];
  const step = stepLink(episode, miss.step - episode.first);
  return html("p", { class: "miss" }, badge("bad", name), " The action of ", step, ` missed: ${meaning}.`);
}
