// Two strategies on one task, after the same number of task commands.

const MOST_COMPARED = 3; // needs

// What either one has lost by this step and has yet to need, with the other's account of the same.
// First comes what this step lost or needed.
function atStake(places) {
  const isOpen = (need, place) => need.lost_at <= place && place <= (need.used_at ?? Infinity);
  const placeOf = new Map([...places].flatMap(([each, place]) => each.needs.filter((need) => isOpen(need, place)).map((need) => [need, place])));
  const needs = [...placeOf.keys()];
  const urgency = (need) => (need.lost_at === placeOf.get(need) ? 0 : (need.used_at ?? Number.MAX_SAFE_INTEGER) - placeOf.get(need));
  const lasting = needs.filter(isLasting).sort((a, b) => urgency(a) - urgency(b));
  const pressing = lasting.filter((need) => urgency(need) === urgency(lasting[0])).slice(0, MOST_COMPARED);
  return needs.filter((need) => pressing.some((each) => each.text === need.text));
}

function partings(episode, other) {
  const [prompts, actions] = [episode.partsFrom(other), episode.actionsPartFrom(other)];
  const link = (place) => stepLink(episode, Math.min(place, episode.last), "beside");
  const first = prompts < 0 ? ["Their prompts never differ."] : ["Their prompts first differ at ", link(prompts), "."];
  if (!actions) {
    const reason = run.kept.command === "replay" ? ", because a replay keeps the recorded ones" : "";
    return html("p", { class: "parting" }, first, ` Their actions never differ${reason}.`);
  }
  const [ours = "", theirs = ""] = [episode.steps[actions[0]]?.did, other.steps[actions[1]]?.did];
  let alike = 0;
  while (ours[alike] === theirs[alike]) alike++;
  const fromParting = (text) => cropped(alike > 30 ? `…${text.slice(alike - 20)}` : text, 70);
  const did = (each, place) => [
    `${each.strategy} `,
    ...(isNumber(place) ? ["sent ", html("q", {}, fromParting(each.steps[place].did))] : ["had ended"]),
    actions.every(isNumber) && place !== actions[0] && ` (at its step ${whole(each.first + place)})`,
  ];
  const second = [" Their actions first differ at ", link(actions[0] ?? episode.last), ", where "];
  return html("p", { class: "parting" }, first, second, did(episode, actions[0]), " and ", did(other, actions[1]), ".");
}

function besideView(episode, place, other) {
  if (!other) return html("p", {}, "This report has no other strategy on this task and seed.");
  const places = new Map([[episode, place], [other, episode.pairedWith(other)[place]]]);
  const stake = atStake(places);
  // What an action could draw on is in the prompt before it.
  const isUse = [...places].some(([each, at]) => each.needs.some((need) => need.used_at === at && stake.includes(need)));
  const prompts = new Map([...places].map(([each, at]) => [each, each.at(Math.min(at - isUse, each.last)).prompt]));
  const column = (each, rival) => {
    const [step, theirs] = [each, rival].map((one) => one.steps[places.get(one)]);
    const shifted = places.get(each) === place ? "" : `, at its step ${whole(each.first + places.get(each))}`;
    const where = step ? shifted : `, which ended at step ${each.first + each.last}`;
    const differs = !theirs || (theirs.did && theirs.did !== step?.did);
    const own = each.needs.filter((need) => stake.includes(need));
    return titled(
      each.strategy + scoreText(each) + where,
      step?.did && box(differs ? "this step's action, which differs" : "this step's action", differs ? "action differs" : "action", cropped(step.did, 2000)),
      own.length > 0 && needList(each, own, MOST_COMPARED),
      side(each, prompts.get(each), gists(rival, prompts.get(rival)), "new", "only here", stake, 2),
    );
  };
  const shown = isUse && hint("The messages below are from the prompts in which this step's actions were chosen.");
  const paired = places.get(other) !== place && hint("Steps are paired by task commands, so those with only memory operations do not count.");
  return [partings(episode, other), paired, shown, html("div", { class: "columns" }, column(episode, other), column(other, episode))];
}
