// The charts of a run. Each is drawn at the width that it is shown at, so its text keeps its size.

const FAILURES = { write: "var(--red)", read: "var(--amber)", use: "var(--blue)" };
const COLOURS = ["#0b72d0", "#d9730d", "#2a9461", "#c2408f", "#8a63d2", "#199aa8", "#a38a00"];
const LETTER = 7.2; // pixels, for a wide one
const LINE = 26;

function roomFor(names, width) {
  return Math.min(0.36 * width, 8 + LETTER * Math.max(...names.map((name) => name.length)));
}

function nameLabel(x, y, name, room, anchor) {
  const fits = Math.floor((room - 7) / LETTER);
  const text = name.length > fits ? `${name.slice(0, fits - 1)}…` : name;
  return label(x, y, [text, svg("title", {}, name)], anchor, { class: "name" });
}

const leadingTo = (href, name, ...parts) => svg(href ? "a" : "g", href ? { href, "aria-label": name } : {}, ...parts);

// `draw` takes a width, and gives a height and the parts.
function chart(title, caption, draw) {
  const [ruler, holder] = [html("div", {}), html("div", {})];
  const redraw = (width) => {
    const [height, ...parts] = draw(width);
    holder.replaceChildren(svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": title }, ...parts));
  };
  redraw(560);
  new ResizeObserver(() => ruler.clientWidth && redraw(ruler.clientWidth)).observe(ruler);
  return html("figure", {}, html("h3", {}, title), ruler, holder, html("figcaption", {}, caption));
}

// A line for each strategy. `marks` draws one, from its record, the scale and its height.
function listChart(title, caption, records, values, marks) {
  return chart(title, caption, (width) => {
    const [left, bottom] = [roomFor(records.map((each) => each.strategy), width), LINE * records.length];
    const x = scale(values, left + 14, width - 54);
    if (width < 480 && x.ticks.length > 4) x.ticks = x.ticks.filter((_, n) => (n - x.ticks.indexOf(0)) % 2 === 0);
    const lines = records.map((record, n) => {
      const y = LINE * (n + 0.5);
      const band = svg("rect", { class: "band", x: 0, y: LINE * n, width, height: LINE });
      const name = nameLabel(left - 2, y, record.strategy, left, "end");
      const { own = [], apart = [], text, href } = marks(record, x, y);
      return [leadingTo(href ?? behindRecord(record), record.strategy, band, name, ...own, label(width - 2, y, text, "end")), ...apart];
    });
    const zero = svg("line", { x1: x(0), x2: x(0), y1: 0, y2: bottom, stroke: "var(--soft)" });
    return [bottom + 22, xAxis(x, 0, bottom), zero, lines];
  });
}

function gainChart({ records, rows, keys }) {
  const unit = keys.includes("in_sight") ? 100 : 1; // a replay's gains are in points
  const known = records.filter((each) => isNumber(each.gain));
  const ends = (record) => (record.gain_ci ?? [record.gain, record.gain]).map((each) => unit * each);
  const marks = (record, x, y) => {
    const [[x1, x2], stroke] = [ends(record).map(x), record.established ? "var(--blue)" : "var(--soft)"];
    const dot = { cx: x(unit * record.gain), cy: y, r: 4.5, fill: record.established ? stroke : "var(--paper)" };
    const own = [svg("line", { x1, x2, y1: y, y2: y, stroke, "stroke-width": 2 }), svg("circle", { ...dot, stroke, "stroke-width": 2 })];
    return { own, text: rows[records.indexOf(record)][keys.indexOf("gain")], href: behindRecord(record, behindGain) };
  };
  const title = `Gain over ${known[0]?.baseline ?? "none"}, with its 95% interval`;
  const caption = "A filled point is established: its interval does not reach zero.";
  return known.length > 0 && listChart(title, caption, known, [0, ...known.flatMap(ends)], marks);
}

function failureChart({ records }) {
  const known = records.filter((each) => isNumber(each.write_failure));
  const total = (record) => record.write_failure + record.read_failure + record.use_failure;
  const marks = (record, x, y) => {
    let sum = 0;
    const apart = Object.entries(FAILURES).map(([kind, fill]) => {
      const [left, share] = [x(sum), record[`${kind}_failure`]];
      sum += share;
      const name = `${record.strategy}, ${kind} failure: ${share.toFixed(2)}`;
      const bar = svg("rect", { class: "share", x: left, y: y - 8, width: x(sum) - left, height: 16, fill }, svg("title", {}, name));
      return share > 0 && leadingTo(behindFailure(record, `${kind}_failure`), name, bar);
    });
    return { apart, text: total(record).toFixed(2) };
  };
  const legend = Object.entries(FAILURES).map(([kind, fill]) => [html("i", { style: `background: ${fill}` }), `${kind} failure`]);
  const title = "Score lost to failures to write, read and use";
  return known.length > 0 && listChart(title, legend, known, [0, Math.max(0.05, ...known.map(total))], marks);
}

// Points of {record, x, y}. Each strategy is named at the right, in the order of their ends, so no names collide.
function plot(title, across, all) {
  const points = all.filter((each) => each.x > 0 && isNumber(each.y)).sort((a, b) => a.x - b.x);
  const names = [...new Set(all.map((each) => each.record.strategy))];
  const series = names
    .map((name, n) => ({ name, own: points.filter((each) => each.record.strategy === name), colour: COLOURS[n % COLOURS.length] }))
    .filter((each) => each.own.length)
    .sort((a, b) => b.own.at(-1).y - a.own.at(-1).y);
  const draw = (width) => {
    const room = roomFor(names, width);
    const [right, bottom] = [width - room - 24, Math.max(170, 10 + 17 * series.length)];
    const x = scale([points[0].x / 1.1, points.at(-1).x * 1.1], 42, right, true);
    if (right - 42 < 56 * x.ticks.length) x.ticks = x.ticks.filter((_, n) => n % 2 === 0);
    const y = scale([0, ...points.map((each) => each.y)], bottom, 10);
    let free = 0;
    const drawn = series.map(({ name, own, colour }, n) => {
      const last = own.at(-1);
      const row = Math.min(Math.max(y(last.y), free), bottom - 17 * (series.length - 1 - n));
      free = row + 17;
      const dot = (each) => svg("circle", { class: "point", cx: x(each.x), cy: y(each.y), r: 4.5, fill: colour });
      return [
        svg("polyline", { class: "lead", points: `${x(last.x)},${y(last.y)} ${right + 12},${row}`, stroke: colour }),
        svg("polyline", { class: "series", points: own.map((each) => `${x(each.x)},${y(each.y)}`).join(" "), stroke: colour }),
        ...own.map((each) => leadingTo(behindRecord(each.record), `${name}, ${whole(each.x)}`, dot(each))),
        svg("rect", { x: right + 12, y: row - 4, width: 8, height: 8, fill: colour }),
        leadingTo(behindRecord(last.record), name, nameLabel(right + 24, row, name, room)),
      ];
    });
    return [bottom + 42, xAxis(x, 10, bottom), yAxis(y, 42, right), drawn, label((42 + right) / 2, bottom + 32, across, "middle")];
  };
  return points.length > 0 && chart(title, "", draw);
}

function costChart({ records, keys }) {
  const [up, name, unit] = keys.includes("in_sight") ? ["in_sight", "Percentage in sight", 100] : ["score", "Score", 1];
  const points = records.flatMap((record) => {
    const row = rowOf(record.strategy, record);
    return row ? [{ record, x: "cost" in row ? row.cost : row.tokens + row.writer_tokens, y: unit * (record[up] ?? NaN) }] : [];
  });
  return plot(`${name} against tokens`, "tokens in an episode", points);
}

function sweepCharts() {
  const envs = [...new Set(run.rows.map((row) => row.env))];
  return envs.map((env) => {
    const points = run.rows.filter((row) => row.env === env).map((record) => ({ record, x: record.budget, y: record.score }));
    const title = "Score against budget" + (envs.length > 1 ? `, on ${env}` : "");
    return new Set(points.map((each) => each.x)).size > 1 && plot(title, "budget in tokens", points);
  });
}

// Those that show what a table holds.
function chartsOf(section) {
  const has = (key) => section.keys.includes(key);
  const isMain = (has("gain") || has("in_sight")) && !has("baseline");
  const charts = [
    isMain && gainChart(section),
    isMain && costChart(section),
    has("write_failure") && failureChart(section),
    ...(section.records[0]?.places ? sweepCharts() : []),
  ];
  return charts.filter(Boolean);
}
