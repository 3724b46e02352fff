// An episode's token curve, with a mark for each thing that happened.

const hasLoss = (step) => step.lost?.some(isLasting) || step.erased?.some(isLasting);
const hasMiss = (step) => step.misses || step.used?.some((need) => need.fate === "missed");
// Each has a shape of its own, for those who cannot tell the colours apart.
const MARKS = [
  ["event", "soft", 0, "v-6h1.5v6z", (step) => step.events],
  ["P(SAFE) under 0.5", "amber", 0, "m-1 0v-12h3v12z", (step) => step.events?.some((each) => each.p_safe < UNSAFE)],
  ["lost, back in time", "green", 15, "m-3.5 -4a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0 -7 0", (step) => step.lost?.some((need) => need.fate === "back")],
  ["lost, not back", "red", 25, "l-5.5 -10h11z", hasLoss],
  ["missed here", "red", 38, "m0 -3l3 3l2 -2l-3 -3l3 -3l-2 -2l-3 3l-3 -3l-2 2l3 3l-3 3l2 2z", hasMiss],
];

function legendOf(keys) {
  const key = ([name, colour, shape]) => {
    const sign = svg("svg", { viewBox: "-7 -12 14 14", "aria-hidden": true }, svg("path", { d: `M0 0${shape}`, fill: `var(--${colour})` }));
    return html("span", {}, sign, name);
  };
  return html("div", { class: "keys" }, keys.map(key));
}

// Drawn at its real size, so that its text stays legible. Returns it with the scale of its steps.
function curveOf(episode, other, width) {
  const [left, right, top, bottom] = [46, width - 12, 6, 72];
  const episodes = other ? [other, episode] : [episode];
  const paired = episode.pairedWith(other ?? episode);
  const last = paired.length - 1;
  const x = scale([episode.first, episode.first + Math.max(last, 1)], left, right);
  const sizes = episodes.flatMap((each) => each.steps.map((step) => step.tokens));
  const y = scale([0, 1, episode.budget ?? 0, ...sizes], bottom, top);
  x.ticks = x.ticks.filter(Number.isInteger);
  y.ticks = y.ticks.filter((_, n) => y.ticks.length < 5 || n % 2 === 0);
  const line = (each) => {
    const steps = each === episode ? each.steps : paired.flatMap((place) => each.steps[place] ?? []);
    const points = steps.map((step, n) => `${x(episode.first + n).toFixed(1)},${y(step.tokens).toFixed(1)}`);
    const stroke = each === episode ? "var(--blue)" : "var(--soft)";
    return svg("polyline", { points: points.join(" "), stroke, "stroke-width": 1.5, fill: "none" });
  };
  const kinds = MARKS.filter(([, , , , test]) => episode.steps.some(test));
  const marks = kinds.map(([name, colour, height, shape, test]) => {
    const xs = episode.steps.flatMap((step, n) => (test(step) ? [Math.round(x(episode.first + n))] : []));
    const d = [...new Set(xs)].map((at) => `M${at} ${bottom - height}${shape}`).join("");
    return svg("path", { d, fill: `var(--${colour})`, "data-mark": name });
  });
  const limit = { x1: left, x2: right, y1: y(episode.budget ?? 0), y2: y(episode.budget ?? 0) };
  const cursor = svg("line", { y1: 0, y2: bottom + 3, stroke: "var(--ink)", "stroke-width": 1.5 });
  const drawing = svg(
    "svg",
    { viewBox: `0 0 ${width} ${bottom + 20}`, height: bottom + 20, role: "img", "aria-label": "Tokens in the prompt at each step" },
    xAxis(x, top, bottom),
    yAxis(y, left, right),
    episode.budget && svg("line", { ...limit, stroke: "var(--soft)", "stroke-dasharray": "5 4" }),
    episodes.map(line),
    cursor,
    marks,
  );
  const stroke = "m-7 -6h14v2h-14z";
  const legend = legendOf([
    ["prompt tokens", "blue", stroke],
    ...(other ? [[cropped(other.strategy, 22), "soft", stroke]] : []),
    ...(episode.budget ? [["budget", "soft", "m-7 -6h5v2h-5zm9 0h5v2h-5z"]] : []),
    ...kinds.map(([name, colour, , shape]) => [name, colour, shape]),
  ]);
  return { legend, drawing, cursor, x, last };
}
