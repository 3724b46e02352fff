// An episode as a whole, and why the report has it.

const WHY = {
  differ: "the strategies' scores differ most on this task",
  write_failure: "it shows this strategy's write failure",
  read_failure: "it shows this strategy's read failure",
  use_failure: "it shows this strategy's use failure",
  low_score: "this strategy scored below another here",
  gain: "this strategy scored above none here",
  loss: "this strategy scored below none here",
  worst: "this log is among those that lost most",
  listed: "the Run tab lists it",
  again: "no second run of none differs more from its first",
  compare: "another kept episode can be compared with it",
};
const CHOICES = {
  bench: "the tasks on which the strategies differ most, and an episode for each way in which a strategy failed, gained or lost",
  replay: "those that the Run tab lists, and the logs that lost most",
};

const scoreText = (episode) => (isNumber(episode.score) ? `, score ${episode.score.toFixed(2)}` : "");

function keptText() {
  const [{ command, played, recorded }, shown] = [run.kept, run.episodes.length];
  if (shown && shown === played) return `This report has ${shown > 1 ? `all ${whole(shown)} episodes` : "one episode"}.`;
  const isChosen = run.episodes.some((each) => each.why.some((why) => why in WHY));
  const choice = isChosen ? `: ${CHOICES[command]}` : recorded > shown && shown ? ": the tasks on which scores differ most" : "";
  const unit = command === "replay" && run.rows.length > 1 ? " A logged episode counts once for each strategy." : "";
  const remedy = command === "bench" ? "--sample N or --record" : "--sample N";
  const more = recorded > shown ? "give memgym view --tasks N or --task ID" : `give memgym ${command} ${remedy}`;
  return played ? `This report has ${whole(shown)} of the ${whole(played)} episodes${choice}.${unit} For more, ${more}.` : "";
}

// In a line.
function outcomeText(episode) {
  const count = (...fates) => episode.needs.filter((need) => fates.includes(need.fate)).length;
  const parts = [
    [count("missed"), "missing"],
    [count("open"), "never came back"],
    [count("back"), "back in time"],
    [count("harmless"), "done without"],
    [count("hidden", "unknown"), "uncertain"],
  ].flatMap(([number, text]) => (number ? [`${whole(number)} ${text}`] : []));
  const noun = episode.has_facts ? "facts" : "values";
  if (parts.length) return `Needed ${noun} that left the prompt: ${parts.join(", ")}.`;
  return episode.uses === 0 ? "No action used an earlier fact or value, so no loss can be traced." : "No needed fact or value was lost.";
}

function shapingText(episode) {
  if (episode.is_outside_agent) return "An agent that keeps its own history gets no shaped reward.";
  if (!episode.shaped_by && run.kept.command === "replay") return "A replay has no shaped reward. memgym bench records one.";
  if (!episode.shaped_by) return "No shaped reward was recorded. To get one, record RecordTrajectory(MemRMReward(env), folder).";
  const sums = partsOf(episode.steps.flatMap((step) => step.reasons ?? []));
  const parts = [...sums].map(([part, sum]) => `${signed(sum)} ${part} (${PARTS[part] ?? ""})`).join(", ");
  const total = episode.steps.reduce((sum, step) => sum + (step.shaped ?? 0), 0);
  return `The shaped reward, a training signal for memory, adds up to ${signed(total)}${parts && `: ${parts}`}. The scorer was ${episode.shaped_by}.`;
}

function overviewView(episode) {
  const ending = episode.end_reason ? `, and ended as ${episode.end_reason}` : "";
  const why = episode.why.flatMap((each) => WHY[each] ?? []).join(", and ");
  const needed = episode.has_facts
    ? "Needed means that the environment declared it as a fact that a later action depends on. A note in other words counts as holding it."
    : "No facts were declared, so needed means an identifier, date or amount that a later command used.";
  return [
    html("p", {}, `${episode.strategy} on ${episode.env}, task ${episode.task}${scoreText(episode)}. It has ${counted(episode.last, "step")}${ending}.`),
    html("p", {}, why && `It was kept because ${why}. `, keptText()),
    html("p", {}, shapingText(episode)),
    titled(outcomeText(episode), hint(needed), episode.needs.length > 0 && needList(episode, episode.needs, 50)),
    episode.misses?.length > 0 && titled("Where the score went", episode.misses.map((miss) => missLine(episode, miss))),
    hint("The budget is the most tokens that a prompt may have. ", EVENT_TERMS),
  ];
}
