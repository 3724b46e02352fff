// The page of a run: its answer, and its tables with their terms and charts.

const linked = (href, text) => (href ? html("a", { href }, text) : text);

// A row that spans environments leads to the one on which its strategy differs most from none.
function behindRecord(record) {
  const baseline = record.baseline ?? "none";
  if (record.env) return behindRow(record, baseline);
  const rows = run.rows.filter((row) => row.strategy === record.strategy);
  rows.sort((a, b) => Math.abs(b.gain ?? 0) - Math.abs(a.gain ?? 0));
  return rows.map((row) => behindRow(row, baseline)).find(Boolean);
}

function behindCell(section, row, key) {
  const [record, lead] = [section.records[row], section.leads[row]];
  if (lead) return ["log", "step"].includes(key) && behindLead(lead);
  if (!record?.strategy) return null;
  if (record.places?.[key]) return behindRow({ ...record, ...record.places[key] });
  if (key?.endsWith("_failure")) return record[key] > 0 && behindFailure(record, key);
  return key === "strategy" && behindRecord(record);
}

function linkedTable(section) {
  const cells = section.rows.map((row, n) => row.map((cell, place) => linked(behindCell(section, n, section.keys[place]), cell)));
  return table(section.headings, cells);
}

function sectionOf(section) {
  const { title, rows, notes, leads, terms } = section;
  if (section.is_answer) return html("section", { class: "answer" }, html("h2", {}, title), notes.map((note) => html("p", {}, note)));
  const said = notes.map((note, n) => html("p", {}, linked(!rows.length && behindLead(leads[n]), note)));
  const meanings = terms.map(([term, meaning]) => html("div", {}, html("dt", {}, term), " ", html("dd", {}, meaning)));
  const charts = chartsOf(section);
  const figures = html("div", {}, rows.length > 0 && linkedTable(section), said);
  const body = [
    html("div", { class: "explained" }, figures, meanings.length > 0 && html("dl", {}, meanings)),
    charts.length > 0 && html("div", { class: "charts" }, charts),
  ];
  if (section.brief || charts.length) return html("section", {}, html("h2", {}, title), body);
  return html("details", {}, html("summary", {}, title), body);
}

function runPage({ sections }) {
  const page = html("div", {}, sections.map(sectionOf));
  const hint = "Each underlined name or figure, and each point or bar in a chart, opens the episode behind it.";
  if (page.querySelector("a")) page.querySelector(".answer")?.after(html("p", {}, hint));
  return page;
}
