const orderLink = (path) => link(path.split("/")[2], path);

run("Shop", { Inbox: "#/inbox", Orders: "#/table/1" }, {
  inbox(number) {
    if (number === undefined) {
      const rows = DATA.messages.map((each, n) => [each.date, link(each.from, `#/inbox/${n + 1}`)]);
      return [heading("Inbox"), table(["Date", "From"], rows)];
    }
    const message = DATA.messages[number - 1];
    return message && [heading(`From ${message.from}, ${message.date}`), paragraph(message.text)];
  },

  table(number) {
    const orders = Object.entries(state.records);
    const [page, pages] = [Number(number), Math.ceil(orders.length / DATA.pageRows)];
    if (!(Number.isInteger(page) && page >= 1 && page <= pages)) return null;
    const rows = orders
      .slice((page - 1) * DATA.pageRows, page * DATA.pageRows)
      .map(([path, order]) => [orderLink(path), order.Customer, order.Item]);
    return [
      heading(`Orders, page ${page} of ${pages}`),
      table(["Order", "Customer", "Item"], rows),
      paragraph(
        page > 1 && link("Previous", `#/table/${page - 1}`),
        " ",
        page < pages && link("Next", `#/table/${page + 1}`),
      ),
    ];
  },

  orders(number) {
    const order = state.records[location.hash];
    return order && [
      heading(`Order ${number}: ${order.Item} for ${order.Customer}`),
      form({ Quantity: null, Depot: DATA.depots, Reference: null }, "Save", "Saved."),
    ];
  },
});
