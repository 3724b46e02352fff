// An episode's prompt and files at any step, rebuilt from the changes that each step made.

const STATUS = /\n\[\d+(\/\d+)? tokens(;.*)?\]$/;
const CHECKPOINT = 200;

class Timeline {
  constructor(heading, stored) {
    Object.assign(this, heading, stored);
    this.last = this.steps.length - 1;
    this.checkpoints = [{ prompt: [], files: new Map() }]; // each from before its step
    this.pairings = new Map();
    // The first stories say only that a text was needed at some later time.
    const vague = (step, lost_at) => (step.needed ?? []).map((text) => ({ text, words: [text], lost_at, fate: "unknown" }));
    this.needs ??= this.steps.flatMap(vague);
    const note = (place, key, item) => this.steps[place] && (this.steps[place][key] ??= []).push(item);
    for (const need of this.needs) {
      for (const key of ["lost", "back", "used", "erased"]) note(need[`${key}_at`], key, need);
    }
    for (const miss of this.misses ?? []) note(miss.step - this.first, "misses", miss);
  }

  // After the step at this place. Before the first there is nothing.
  at(place) {
    const nearest = Math.min(Math.floor((place + 1) / CHECKPOINT), this.checkpoints.length - 1);
    const copied = ({ prompt, files }) => ({ prompt: [...prompt], files: new Map(files) });
    const state = copied(this.checkpoints[nearest]);
    for (let n = nearest * CHECKPOINT; n <= place; n++) {
      if (n === this.checkpoints.length * CHECKPOINT) this.checkpoints.push(copied(state));
      const { keep, add, files } = this.steps[n];
      state.prompt.length = keep;
      for (const id of add) state.prompt.push(id);
      for (const [path, change] of Object.entries(files ?? {})) {
        const [old, [head, middle, tail]] = [state.files.get(path) ?? "", change ?? []];
        if (!change) state.files.delete(path);
        else if (head === old.length) state.files.set(path, old + middle);
        else state.files.set(path, old.slice(0, head) + middle + old.slice(old.length - tail));
      }
    }
    return state;
  }

  // A message without its counters, which name the budget.
  gist(id) {
    return `${this.texts[id][0]}\n${this.texts[id][1].replace(STATUS, "")}`;
  }

  // The place of the next step that passes the test, in this direction, or -1.
  find(from, direction, test) {
    for (let n = from + direction; n >= 0 && n <= this.last; n += direction) {
      if (test(this.steps[n])) return n;
    }
    return -1;
  }

  // For each place, the other's after as many task commands, until both have ended.
  // Steps with only memory operations put one episode behind the other.
  pairedWith(other) {
    if (this.pairings.has(other)) return this.pairings.get(other);
    const hasCommands = [this, other].every((each) => each.steps.some((step) => step.did));
    const isCommand = (episode, n) => !hasCommands || n > episode.last || episode.steps[n].did;
    const places = [0];
    for (let n = 1, theirs = 0; n <= this.last || theirs < other.last; n++) {
      if (n <= this.last && isCommand(this, n)) while (!isCommand(other, ++theirs));
      else if (n > this.last || theirs >= other.last || !isCommand(other, theirs + 1)) theirs++;
      places.push(theirs);
    }
    this.pairings.set(other, places);
    return places;
  }

  // The first place at which the two prompts differ, or -1.
  partsFrom(other) {
    const shared = Math.min(this.last, other.last);
    const added = (episode, n) => episode.steps[n].add.map((id) => episode.gist(id)).join("\0");
    const all = (episode, n) => episode.at(n).prompt.map((id) => episode.gist(id)).join("\0");
    for (let n = 0; n <= shared; n++) {
      const text = this.steps[n].keep === other.steps[n].keep ? added : all;
      if (text(this, n) !== text(other, n)) return n;
    }
    return this.last === other.last ? -1 : shared;
  }

  // The two places of the first task commands that differ, or null. Memory operations do not count.
  actionsPartFrom(other) {
    const [ours, theirs] = [this, other].map((each) => each.steps.flatMap((step, n) => (step.did ? [n] : [])));
    if (!ours.length || !theirs.length) return null;
    for (let n = 0; n < Math.max(ours.length, theirs.length); n++) {
      if (this.steps[ours[n]]?.did !== other.steps[theirs[n]]?.did) return [ours[n], theirs[n]];
    }
    return null;
  }
}
