// Elements and axes. Strings become text nodes here, and nothing is ever parsed as HTML.
"use strict";

const byId = (id) => document.getElementById(id);
const stored = (id) => JSON.parse(byId(id).textContent);
const whole = (value) => Math.round(value).toLocaleString("en");
const isNumber = Number.isFinite;

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// From values to pixels, with round ticks.
function scale(values, from, to, isLog = false) {
  const bend = isLog ? Math.log10 : (value) => value;
  let low = bend(values.reduce((a, b) => Math.min(a, b)));
  let high = bend(values.reduce((a, b) => Math.max(a, b)));
  if (high === low) [low, high] = [low - 0.5, high + 0.5];
  const place = (value) => from + ((bend(value) - low) / (high - low)) * (to - from);
  const [first, last] = isLog ? [10 ** low, 10 ** high] : [low, high];
  const unit = 10 ** Math.floor(Math.log10((last - first) / 5));
  const gap = [1, 2, 5, 10].map((each) => each * unit).find((each) => (last - first) / each <= 6);
  place.ticks = [];
  if (isLog && high - low > 0.7) {
    const steps = high - low > 2.5 ? [1] : [1, 2, 5];
    for (let power = Math.floor(low); power <= high; power++) {
      place.ticks.push(...steps.map((each) => each * 10 ** power));
    }
  } else {
    for (let n = Math.ceil(first / gap); n * gap <= last + 1e-9; n++) place.ticks.push(n * gap);
  }
  place.ticks = place.ticks.filter((each) => each >= first - 1e-9 && each <= last + 1e-9);
  return place;
}

function tickText(value) {
  const notation = Math.abs(value) >= 10000 ? "compact" : "standard";
  return (value || 0).toLocaleString("en", { notation, maximumSignificantDigits: 3 });
}

function label(x, y, text, anchor = "start", attributes = {}) {
  return svg("text", { x, y, "text-anchor": anchor, "dominant-baseline": "middle", ...attributes }, text);
}

function xAxis(x, top, bottom) {
  return x.ticks.map((tick) => [
    svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: top, y2: bottom }),
    label(x(tick), bottom + 12, tickText(tick), "middle"),
  ]);
}

function yAxis(y, left, right) {
  return y.ticks.map((tick) => [
    svg("line", { class: "grid", x1: left, x2: right, y1: y(tick), y2: y(tick) }),
    label(left - 8, y(tick), tickText(tick), "end"),
  ]);
}
