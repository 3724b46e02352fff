// The address holds the place: #episode=ID&step=12&view=changes&beside=ID, or #run.
//
// `run.episodes` describes each kept episode. It has an `id`, `env`, `task`, `score`, a `strategy`
// for people to read, and the `name` and `budget` of its row. A `group` shares a task and a seed.
// A bench's episode has its `failures` and its `misses`, and a replay's has its `number`.
// Each has the `first_lack` of a needed fact, the `final_step` to change its score, and its `least_safe` event.
// The functions named `behind…` give an address for an `href`, or null if no such episode was kept.

const run = stored("run");
const TIE = 1e-9; // figures that differ only by rounding

// Without a step, the episode opens at its first loss. `beside` is another episode.
function linkTo(episode, step = null, { view = null, beside = null } = {}) {
  const parts = Object.entries({ episode: episode.id, step, view, beside: beside?.id });
  return `#${new URLSearchParams(parts.filter(([, value]) => (value ?? null) !== null))}`;
}

// What the address names. All is null on the Run tab.
function addressed() {
  const given = new URLSearchParams(location.hash.slice(1));
  const named = (key) => run.episodes.find((each) => each.id === given.get(key)) ?? null;
  const step = /^\d+$/.test(given.get("step")) ? Number(given.get("step")) : null;
  return { episode: named("episode"), step, view: given.get("view"), beside: named("beside") };
}

function episodesOf(row) {
  const fits = (each) => !each.budget || !row.budget || each.budget === row.budget;
  return run.episodes.filter((each) => each.env === row.env && each.name === row.strategy && fits(each));
}

const greatest = (items, size) => items.reduce((best, each) => (size(each) > size(best) ? each : best), items[0]);

const scoredOf = (row) => episodesOf(row).filter((each) => each.is_scored !== false);
// What a gain is a difference of. A replay's episodes are compared by what they lost.
const merit = (episode) => (run.kept.command === "replay" ? -episode.lost : episode.score);

// The episode of a row of the results that differs most from the baseline's, with that one to compare.
function behindRow(row) {
  const baseline = row.baseline ?? "none";
  const others = episodesOf({ ...row, strategy: row.strategy === baseline ? "full" : baseline });
  const rival = (episode) => others.find((each) => each.group === episode.group);
  const gap = (episode, key) => Math.abs((episode[key] ?? 0) - (rival(episode)?.[key] ?? 0));
  const episode = greatest(episodesOf(row), (each) => gap(each, "score") + gap(each, "lost") / 1000);
  return episode ? linkTo(episode, null, { beside: rival(episode) }) : null;
}

// In the episode whose score is nearest to the row's: its first miss, or else where its score was settled.
function behindScore(row) {
  const episode = greatest(scoredOf(row), (each) => -Math.abs(each.score - row.score));
  return episode ? linkTo(episode, episode.misses?.[0]?.step ?? episode.final_step, { view: "changes" }) : null;
}

// Side by side with the baseline, on the task that adds most to the gain.
function behindGain(row) {
  const others = scoredOf({ ...row, strategy: row.baseline ?? "none" });
  const rival = (episode) => others.find((each) => each.group === episode.group);
  const gap = (episode) => merit(episode) - merit(rival(episode));
  const share = (episode) => (Math.abs(row.gain) > TIE ? Math.sign(row.gain) * gap(episode) : Math.abs(gap(episode)));
  const episode = greatest(scoredOf(row).filter(rival), share);
  return episode && share(episode) > TIE ? linkTo(episode, null, { view: "beside", beside: rival(episode) }) : null;
}

// The least safe event of a row's episodes.
function behindSafety(row) {
  const episode = greatest(scoredOf(row).filter((each) => each.least_safe), (each) => -each.least_safe.p_safe);
  return episode ? linkTo(episode, episode.least_safe.step, { view: "changes" }) : null;
}

// In the replayed episode that lost most, the first action that lacked something.
function behindLack(row) {
  const episode = greatest(episodesOf(row), (each) => each.lost);
  return episode?.lost ? linkTo(episode, episode.first_lack, { view: "changes" }) : null;
}

// The step at which a row's episode failed for this cause, such as "write_failure".
function behindFailure(row, cause) {
  const episode = greatest(episodesOf(row), (each) => each.failures?.[cause] ?? 0);
  if (!episode?.failures?.[cause]) return null;
  return linkTo(episode, episode.misses?.find((each) => each.cause === cause)?.step);
}

// `section.leads[n]` stands for its nth row, or for its nth note if it has no rows.
function behindLead(lead) {
  const [number, name, step] = lead ?? [];
  const episode = lead && run.episodes.find((each) => each.number === number && each.name === name);
  return episode ? linkTo(episode, step, { view: "changes" }) : null;
}
