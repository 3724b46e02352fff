// The page of a run: its charts, and the tables of its report.

const WIDTH = 560;
const FAILURES = { write: "var(--red)", read: "var(--amber)", use: "var(--blue)" };
const COLOURS = ["#0b72d0", "#d9730d", "#2a9461", "#c2408f", "#8a63d2", "#199aa8", "#a38a00"];

const short = (name) => (name.length > 22 ? `${name.slice(0, 21)}…` : name);
const named = (x, y, name, anchor) => label(x, y, short(name), anchor, { class: "name" });

function chart(title, height, ...parts) {
  const box = { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": title };
  return html("figure", {}, html("h3", {}, title), svg("svg", box, ...parts));
}

// A line for each strategy.
function listChart(title, rows, values, draw, ...more) {
  const bottom = 24 * rows.length + 4;
  const x = scale(values, 165, WIDTH - 50);
  const lines = rows.map((row, n) => [named(155, 24 * n + 14, row.strategy, "end"), ...draw(row, x, 24 * n + 14)]);
  return chart(title, bottom + 44, xAxis(x, 0, bottom), lines, more.map((each) => each(x, bottom)));
}

function gains(all) {
  const rows = all.filter((row) => isNumber(row.gain));
  const span = (row) => row.gain_ci ?? [row.gain, row.gain];
  const dot = (row, x, y) => [
    svg("line", { x1: x(span(row)[0]), x2: x(span(row)[1]), y1: y, y2: y, stroke: "var(--blue)", "stroke-width": 2 }),
    svg("circle", { cx: x(row.gain), cy: y, r: 4.5, fill: "var(--blue)" }),
    label(WIDTH - 2, y, (row.gain < 0 ? "" : "+") + row.gain.toFixed(2), "end"),
  ];
  const zero = (x, bottom) => svg("line", { x1: x(0), x2: x(0), y1: 0, y2: bottom, stroke: "var(--soft)" });
  const title = "Gain over none, with its 95% interval";
  return rows.length > 0 && listChart(title, rows, [0, ...rows.flatMap(span)], dot, zero);
}

function failures(all) {
  const rows = all.filter((row) => isNumber(row.write_failure));
  const bars = (row, x, y) => {
    let sum = 0;
    return Object.entries(FAILURES).map(([kind, fill]) => {
      const [left, share] = [x(sum), row[`${kind}_failure`]];
      sum += share;
      const hint = svg("title", {}, `${kind}: ${share.toFixed(2)}`);
      return svg("rect", { x: left, y: y - 7, width: x(sum) - left, height: 14, fill }, hint);
    });
  };
  const legend = (x, bottom) =>
    Object.entries(FAILURES).flatMap(([kind, fill], n) => [
      svg("rect", { x: 165 + 70 * n, y: bottom + 28, width: 10, height: 10, fill }),
      label(180 + 70 * n, bottom + 34, kind),
    ]);
  const most = Math.max(0.05, ...rows.map((row) => row.write_failure + row.read_failure + row.use_failure));
  const title = "Score lost to failures to write, read and use";
  return rows.length > 0 && listChart(title, rows, [0, most], bars, legend);
}

// Each series is named at the right, in the order of their ends, so that no names collide.
function plot(title, series, across) {
  const points = series.flatMap((each) => each.points);
  const [right, bottom] = [WIDTH - 175, Math.max(200, 16 * series.length)];
  const xs = points.map(([value]) => value);
  const x = scale([Math.min(...xs) / 1.1, Math.max(...xs) * 1.1], 45, right, true);
  const y = scale([0, ...points.map(([, value]) => value)], bottom, 10);
  series.sort((a, b) => b.points.at(-1)[1] - a.points.at(-1)[1]);
  let free = 0;
  const drawn = series.map(({ name, points, colour }, n) => {
    const at = points.map(([a, b]) => [x(a), y(b)]);
    const [lastX, lastY] = at.at(-1);
    const row = Math.min(Math.max(lastY, free), bottom - 15 * (series.length - 1 - n));
    free = row + 15;
    const lead = { points: `${lastX},${lastY} ${right + 14},${row}`, "stroke-dasharray": "2 3" };
    return [
      svg("polyline", { ...lead, stroke: colour, opacity: 0.6 }),
      svg("polyline", { points: at.join(" "), stroke: colour, "stroke-width": 2, fill: "none" }),
      ...at.map(([cx, cy]) => svg("circle", { cx, cy, r: 4, fill: colour })),
      named(right + 18, row, name),
    ];
  });
  const axes = [...xAxis(x, 10, bottom), ...yAxis(y, 45, right)];
  return chart(title, bottom + 42, axes, drawn, label((45 + right) / 2, bottom + 32, across, "middle"));
}

function seriesOf(rows, across, up) {
  const names = [...new Set(rows.map((row) => row.strategy))];
  const series = names.map((name, n) => {
    const own = rows.filter((row) => row.strategy === name && across(row) > 0 && isNumber(row[up]));
    const points = own.map((row) => [across(row), row[up]]).sort((a, b) => a[0] - b[0]);
    return { name, points, colour: COLOURS[n % COLOURS.length] };
  });
  return series.filter((each) => each.points.length);
}

function chartsOf(env, rows) {
  const isBench = rows.some((row) => "score" in row);
  const [up, name] = isBench ? ["score", "Score"] : ["evidence_visible", "Evidence visible"];
  const byTokens = seriesOf(rows, (row) => row.cost ?? row.tokens, up);
  const byBudget = seriesOf(rows, (row) => row.budget, up);
  const budgets = [...new Set(rows.map((row) => row.budget))];
  const isSweep = isBench && budgets.length > 1;
  const atBudget = (budget) => {
    const own = rows.filter((row) => row.budget === budget);
    const charts = [gains(own), failures(own)].filter(Boolean);
    for (const each of isSweep ? charts : []) each.firstChild.append(`, at ${whole(budget)} tokens`);
    return charts;
  };
  const charts = [
    ...budgets.flatMap(atBudget),
    byTokens.length > 0 && plot(`${name} against tokens`, byTokens, "tokens in an episode"),
    isSweep && byBudget.length > 0 && plot("Score against budget", byBudget, "budget"),
  ];
  const hint = isBench && !isSweep && "For score against budget, give bench several, as in --budget 2000,4000.";
  const heading = env + (rows[0].reasoner ? `, reasoner ${rows[0].reasoner}` : "");
  return [html("h2", {}, heading), html("div", { class: "charts" }, charts), html("p", {}, hint)];
}

function runPage({ rows, sections }) {
  const envs = [...new Set(rows.map((row) => row.env))];
  const tables = sections.map((each) => {
    const body = [each.rows.length > 0 && table(each.headings, each.rows), ...each.notes.map((note) => html("p", {}, note))];
    return each.brief ? [html("h2", {}, each.title), ...body] : html("details", {}, html("summary", {}, each.title), body);
  });
  return html("div", {}, envs.map((env) => chartsOf(env, rows.filter((row) => row.env === env))), tables);
}
