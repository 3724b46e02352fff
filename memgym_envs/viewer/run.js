// The page of a run: its answer, and its tables with their terms and charts.

const linked = (href, text) => (href ? html("a", { href }, text) : text);

// What each column leads to, by its key.
const BEHIND = {
  strategy: behindRow,
  score: behindScore,
  gain: behindGain,
  memory_score: behindGain,
  p_safe: behindSafety,
  in_sight: behindLack,
  episodes_intact: behindLack,
};

const rowOf = (strategy, { env, budget }) => run.rows.find((each) => each.strategy === strategy && each.env === env && each.budget === budget);

// A row that spans environments leads to the one that adds most to its gain.
function behindRecord(record, behind = behindRow) {
  if (record.env) return behind(record);
  const baseline = record.baseline ?? "none";
  const rows = run.rows.filter((row) => row.strategy === record.strategy).map((row) => ({ ...row, baseline, gain: row.score - rowOf(baseline, row)?.score }));
  const share = ({ gain }) => (record.gain ? Math.sign(record.gain) * gain : Math.abs(gain)) || 0;
  rows.sort((a, b) => share(b) - share(a));
  return rows.map((row) => behind({ ...row, gain: record.gain })).find(Boolean);
}

function behindCell(section, row, key) {
  const [record, lead] = [section.records[row], section.leads[row]];
  if (lead) return ["log", "step"].includes(key) && behindLead(lead);
  if (!record?.strategy || (record[key] ?? null) === null) return null;
  // A suite's cells are scaled, so the episodes are compared with the environment's own row.
  if (record.places?.[key]) return behindScore(rowOf(record.strategy, record.places[key]));
  if (key.endsWith("_failure")) return record[key] > 0 && behindFailure(record, key);
  return Object.hasOwn(BEHIND, key) && behindRecord(record, BEHIND[key]);
}

// On a phone an interval stands under its figure, in place of its own column: see run.css.
function linkedTable(section) {
  const { headings, rows, keys } = section;
  const line = (tag, cells, n) => {
    const cell = (text, place) => {
      const key = keys[place] ?? "";
      const interval = cells[keys.indexOf(`${key}_ci`)];
      const isMoved = key.endsWith("_ci") && keys.includes(key.slice(0, -3));
      const attributes = { class: isMoved ? "interval" : ["strategy", "baseline"].includes(key) ? "name" : "" };
      if (interval && interval !== "-") attributes["data-interval"] = interval;
      return html(tag, attributes, linked(tag === "td" && behindCell(section, n, key), text));
    };
    return html("tr", {}, cells.map(cell));
  };
  return html("div", { class: "scroll" }, html("table", {}, line("th", headings), rows.map((row, n) => line("td", row, n))));
}

function sectionOf(section) {
  const { title, rows, notes, leads, terms } = section;
  if (section.is_answer) return html("section", { class: "answer" }, html("h2", {}, title), notes.map((note) => html("p", {}, note)));
  const said = notes.map((note, n) => html("p", {}, linked(!rows.length && behindLead(leads[n]), note)));
  const meanings = terms.map(([term, meaning]) => html("div", {}, html("dt", {}, term), " ", html("dd", {}, meaning)));
  const charts = chartsOf(section);
  const figures = html("div", {}, rows.length > 0 && linkedTable(section), said);
  const drawn = charts.length > 0 && html("div", { class: "charts" }, charts);
  const body = html("div", { class: "explained" }, figures, meanings.length > 0 && html("dl", {}, meanings), drawn);
  if (section.brief || charts.length) return html("section", {}, html("h2", {}, title), body);
  return html("details", {}, html("summary", {}, title), body);
}

function runPage({ sections }) {
  const page = html("div", {}, sections.map(sectionOf));
  const sample = run.episodes.length < run.kept.played ? ` This report has only ${whole(run.episodes.length)} of the ${whole(run.kept.played)} episodes, so a figure may have no link.` : "";
  const hint = `Each underlined name or figure, and each point or bar in a chart, opens a step behind it.${sample}`;
  if (page.querySelector("a")) page.querySelector(".answer")?.after(html("p", {}, hint));
  return page;
}
