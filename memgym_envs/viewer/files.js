// The memory files, with a step's change.

const MOST_CHARACTERS = 20000; // of a file, on each side of its change
const CHARACTERS_AROUND = 200; // where only the change is wanted

function clipped(text, keepsEnd, most, needs) {
  if (text.length <= most) return marked(text, needs);
  const cut = keepsEnd ? text.length - most : most;
  const [hidden, shown] = keepsEnd ? [text.slice(0, cut), text.slice(cut)] : [text.slice(cut), text.slice(0, cut)];
  const more = fold(`${whole(hidden.length)} more characters`, () => marked(hidden, needs));
  return keepsEnd ? [more, ...marked(shown, needs)] : [...marked(shown, needs), more];
}

// A step's change is stored as one span, which may hold lines that stayed between two edits.
function edits(removed, added, most, needs) {
  const [old, fresh] = [removed, added].map((text) => text.match(/[^\n]*\n|[^\n]+/g) ?? []);
  const [stays, stayed] = [sharedWith(fresh, old), sharedWith(old, fresh)];
  const parts = [];
  for (let [i, j] = [0, 0]; i < old.length || j < fresh.length; ) {
    let [gone, come, same] = ["", "", ""];
    while (stays[i] === false) gone += old[i++];
    while (stayed[j] === false) come += fresh[j++];
    for (; stays[i] && stayed[j]; i++) same += fresh[j++];
    parts.push(gone && html("del", {}, marked(gone, needs)), come && html("ins", {}, marked(come, needs)), clipped(same, false, most, needs));
  }
  return parts;
}

function fileBoxes(episode, place, onlyChanged, most) {
  const [before, after] = [episode.at(place - 1).files, episode.at(place).files];
  const changes = new Map(Object.entries(episode.steps[place].files ?? {}));
  const paths = [...new Set([...changes.keys(), ...(onlyChanged ? [] : after.keys())])].sort();
  const needs = episode.needs.filter((need) => need.lost_at <= place && place <= (need.used_at ?? place));
  return paths.map((path) => {
    const old = before.get(path) ?? "";
    const [head, middle, tail] = changes.has(path) ? (changes.get(path) ?? [0, "", 0]) : [old.length, "", 0];
    const said = !changes.has(path) ? "" : after.has(path) ? ", changed at this step" : ", deleted";
    // A change to several lines is shown in whole lines, so that those which stayed can be told.
    let [from, to] = [head, old.length - tail];
    if (middle.includes("\n") && old.slice(from, to).includes("\n")) {
      [from, to] = [old.slice(0, from).lastIndexOf("\n") + 1, old.indexOf("\n", to) + 1 || old.length];
    }
    const added = old.slice(from, head) + middle + old.slice(old.length - tail, to);
    return box(
      path + said,
      said ? "file changed" : "file",
      clipped(old.slice(0, from), true, most, needs),
      edits(old.slice(from, to), added, most, needs),
      clipped(old.slice(to), false, most, needs),
    );
  });
}

const changedFiles = (episode, place) => fileBoxes(episode, place, true, CHARACTERS_AROUND);

function filesView(episode, place) {
  const drawn = fileBoxes(episode, place, false, MOST_CHARACTERS);
  const terms = "Memory files are notes that last for the whole episode, whatever leaves the prompt.";
  return drawn.length ? [hint(terms), drawn] : html("p", {}, `${terms} There are none at this step.`);
}
