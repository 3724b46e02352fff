// What both apps share: their state, which goes to the server after each change, and their parts.
const state = JSON.parse(localStorage.state ?? "null") ?? { records: DATA.records, changes: 0 };
let draw;

function make(tag, attributes, ...children) {
  const element = Object.assign(document.createElement(tag), attributes);
  element.append(...children.filter(Boolean));
  return element;
}

const heading = (text) => make("h1", {}, text);
const paragraph = (...parts) => make("p", {}, ...parts);
const link = (text, href) => make("a", { href }, text);
const button = (text, onclick, disabled) => make("button", { onclick, disabled }, text);
const row = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
const table = (columns, rows) =>
  make("table", {}, row("th", columns), ...rows.map((cells) => row("td", cells)));

function publish() {
  localStorage.state = JSON.stringify(state);
  fetch("/api/state", { method: "PUT", body: localStorage.state });
}

// The notice lasts until the next page, and is kept nowhere.
function change(fields, notice) {
  Object.assign(state.records[location.hash], fields);
  state.changes++;
  publish();
  draw(notice);
}

// Edits this page's record. `choices` gives each field its options, or null for free text.
function form(choices, action, notice) {
  const fields = Object.entries(choices).map(([name, options]) => {
    const offered = (options ?? []).map((text) => make("option", {}, text));
    const control = make(options ? "select" : "input", { name }, ...offered);
    control.value = state.records[location.hash][name];
    return make("label", {}, name, control);
  });
  const onsubmit = (event) => {
    event.preventDefault();
    const entered = [...new FormData(event.target)].map(([name, text]) => [name, text.trim()]);
    change(Object.fromEntries(entered), notice);
  };
  return make("form", { onsubmit, autocomplete: "off" }, ...fields, button(action));
}

// `pages` maps the first part of an address to a function of the second.
function run(title, menu, pages) {
  const status = make("span", { role: "status" });
  document.title = title;
  document.querySelector("nav").append(...Object.entries(menu).map((each) => link(...each)), status);
  draw = (notice) => {
    const [, section = "", name] = location.hash.split("/");
    const page = section ? Object.hasOwn(pages, section) && pages[section](name) : [heading(title)];
    const [first, ...rest] = page || [heading("No such page")];
    const alert = notice ? [make("p", { role: "alert" }, notice)] : [];
    status.textContent = `${state.changes} changes made`;
    document.querySelector("main").replaceChildren(first, ...alert, ...rest);
  };
  addEventListener("hashchange", () => draw());
  draw();
  publish();
}
