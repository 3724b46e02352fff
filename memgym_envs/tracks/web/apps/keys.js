const isSealed = () => state.records["#/vault"].State === "sealed";

function services(section, column, describe) {
  const paths = Object.keys(DATA.services).map((name) => [name, `#/${section}/${name}`]);
  const rows = paths.map(([name, path]) => [link(name, path), describe(state.records[path])]);
  return table(["Service", column], rows);
}

run("Keys", { Vault: "#/vault", Deployments: "#/deploy" }, {
  vault(name) {
    if (name === undefined) {
      return [
        heading(`Vault: ${state.records["#/vault"].State}`),
        button("Seal vault", () => change({ State: "sealed" }, "Sealed."), isSealed()),
        services("vault", "Key", (record) => record.State),
      ];
    }
    const record = state.records[location.hash];
    if (!record) return null;
    const { key, callers } = DATA.services[name];
    const issue = () => change({ State: "issued" }, `The new key for ${name} is ${key}`);
    return [
      heading(`Key of ${name}: ${record.State}`),
      button("Issue key", issue, isSealed() || record.State === "issued"),
      table(["Caller", "Last call", "Calls"], callers),
    ];
  },

  deploy(name) {
    if (!isSealed()) return [heading("Deployments"), paragraph("Seal the vault first.")];
    if (name === undefined) {
      const describe = (record) => (record.Key ? "today" : "last year");
      return [heading("Deployments"), services("deploy", "Deployed", describe)];
    }
    return state.records[location.hash] && [
      heading(`Deploy the new key for ${name}`),
      form({ Key: null }, "Deploy", "Deployed."),
    ];
  },
});
