// Both apps at `starter` and `standard`. One page shows each batch of values once, and the forms
// stay hidden until the last, so they neither say what will be needed nor hold notes.
const { title, source, target, batches, subjects, fields } = DATA;
const opened = () => Number(state.records[source.path].Opened);
const section = (page) => page.path.split("/")[1];

function open() {
  const lines = batches[opened()].map((line) => make("li", {}, line));
  change({ Opened: String(opened() + 1) }, make("ul", {}, ...lines));
}

if (!location.hash) history.replaceState(null, "", source.path);
run(title, { [source.name]: source.path, [target.name]: target.path }, {
  [section(source)]: () => [
    heading(`${source.name}, batches left: ${batches.length - opened()}`),
    opened() < batches.length ? button(source.button, open) : link(`Go to ${target.name}`, target.path),
  ],

  [section(target)](number) {
    if (opened() < batches.length) {
      return [heading(target.name), paragraph(`Locked until nothing is left in ${source.name}.`)];
    }
    if (number === undefined) {
      const links = subjects.map((name, n) => paragraph(link(name, `${target.path}/${n + 1}`)));
      return [heading("To be entered"), ...links];
    }
    const name = subjects[number - 1];
    return name && [heading(`${target.form} ${name}`), form(fields, "Save", "Saved.")];
  },
});
