// Runs before an app's own scripts. Time passes only in `settle`, so an episode repeats under any
// load, and nothing has to be waited for by the wall clock.
({ seed, start }) => {
  if (window !== top || location.protocol !== "http:") return;
  const real = { Date, fetch: fetch.bind(window), frame: requestAnimationFrame.bind(window) };
  const opened = Number(sessionStorage.memgymClock ?? start); // a reload goes on from there
  let now = opened;

  function FixedDate(...given) {
    if (!new.target) return new real.Date(now).toString();
    return Reflect.construct(real.Date, given.length ? given : [now], new.target);
  }
  Object.setPrototypeOf(FixedDate, real.Date).prototype = real.Date.prototype;
  FixedDate.now = () => now;
  window.Date = FixedDate;
  performance.now = () => now - opened;

  let counter = (seed + opened) % 2 ** 32;
  Math.random = () => {
    let bits = (counter = (counter + 0x9e3779b9) >>> 0); // a Weyl sequence, mixed
    bits = Math.imul(bits ^ (bits >>> 16), 0x85ebca6b);
    bits = Math.imul(bits ^ (bits >>> 13), 0xc2b2ae35);
    return ((bits ^ (bits >>> 16)) >>> 0) / 2 ** 32;
  };
  const below = (limit) => Math.floor(Math.random() * limit);
  crypto.getRandomValues = (array) => {
    const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
    bytes.set(bytes.map(() => below(256)));
    return array;
  };
  crypto.randomUUID = () =>
    "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx".replace(/x/g, () => below(16).toString(16));

  const timers = new Map();
  let lastTimer = 0;
  const schedule = (repeats) => (work, delay, ...given) => {
    const wait = Math.max(Number(delay) || 0, 4);
    timers.set(++lastTimer, { run: () => work(...given), due: now + wait, every: repeats && wait });
    return lastTimer;
  };
  window.setTimeout = schedule(false);
  window.setInterval = schedule(true);
  window.requestAnimationFrame = (work) => setTimeout(() => work(performance.now()), 16);
  window.clearTimeout = window.clearInterval = window.cancelAnimationFrame = (id) => {
    timers.delete(id);
  };

  // Requests and navigations in flight. Requests go in turn, so the newest state arrives last.
  let pending = Promise.resolve();
  const waitFor = (work) => (pending = Promise.allSettled([pending, work]));
  const next = (target, name) => new Promise((go) => target.addEventListener(name, go, { once: true }));
  window.fetch = (...given) => {
    const response = pending.then(() => real.fetch(...given)).then(async (answer) => {
      await answer.clone().arrayBuffer();
      return answer;
    });
    waitFor(response);
    return response;
  };
  const { send } = XMLHttpRequest.prototype;
  XMLHttpRequest.prototype.send = function (body) {
    const ended = next(this, "loadend");
    send.call(this, body);
    waitFor(ended);
  };

  let notices = [];
  navigation.addEventListener("navigate", (event) => {
    const { url, sameDocument } = event.destination;
    if (event.downloadRequest !== null || new URL(url).origin !== location.origin) {
      event.preventDefault();
      notices.push("Other origins and downloads are blocked.");
    } else if (event.hashChange) {
      waitFor(Promise.race([next(window, "hashchange"), next(navigation, "navigateerror")]));
    } else if (!sameDocument) {
      waitFor(next(navigation, "navigateerror")); // or else this document ends
    }
  });
  // There is one tab, and the clipboard would be shared with other episodes.
  window.open = (url) => (url && location.assign(url), null);
  addEventListener("click", (event) => event.target.closest?.("a")?.removeAttribute("target"), true);
  addEventListener("submit", (event) => event.target.removeAttribute("target"), true);
  addEventListener("paste", (event) => (event.preventDefault(), event.stopPropagation()), true);
  const dialog = (answer) => (message, offered) => {
    notices.push(`A dialog was accepted: ${message}`);
    return answer(offered);
  };
  window.alert = dialog(() => undefined);
  window.confirm = dialog(() => true);
  window.prompt = dialog((offered) => offered ?? "");

  const turn = () => scheduler.postTask(() => {}, { priority: "user-visible" });
  async function quiet() {
    for (let seen, rounds = 0; seen !== pending && rounds < 100; rounds++) {
      await (seen = pending);
      await turn();
    }
  }

  async function settle(milliseconds) {
    if (document.readyState !== "complete") await next(window, "load");
    const end = now + milliseconds;
    for (;;) {
      await quiet();
      const [id, timer] = [...timers].sort((a, b) => a[1].due - b[1].due)[0] ?? [];
      if (!timer || timer.due > end) break;
      now = timer.due;
      if (timer.every) timer.due += timer.every;
      else timers.delete(id);
      try {
        timer.run();
      } catch (error) {
        console.error(error);
      }
    }
    sessionStorage.memgymClock = now = end;
    for (const animation of document.getAnimations()) {
      if (animation.effect.getComputedTiming().endTime === Infinity) animation.cancel();
      else animation.finish();
    }
    return { url: location.href, notices: notices.splice(0) };
  }

  // Scrolls to an element if need be, and gives a point at which a click would reach it.
  async function reach(element) {
    const point = () => {
      for (const box of element.getClientRects()) {
        for (const share of [0.5, 0.1, 0.9]) {
          const [x, y] = [box.x + box.width * share, box.y + box.height * share];
          const hit = element.getRootNode().elementFromPoint(x, y);
          if (element.contains(hit) || hit?.closest("label")?.control === element) return [x, y];
        }
      }
    };
    if (point()) return point();
    element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
    await new Promise(real.frame); // scroll events come with the frame
    return point();
  }

  async function inspect(element) {
    if (element.matches(":disabled")) return { problem: "is disabled" };
    const isList = element.matches("select, option");
    const options = isList ? [...(element.options ?? [])].filter((each) => !each.disabled) : null;
    return {
      point: await reach(element),
      options: options?.map(({ label, value, index }) => ({ label, value, index })),
      takesText: element.matches(":read-write, input[type=range], input[type=color]"),
    };
  }

  Object.defineProperty(window, "memgym", { value: { settle, inspect, reach } });
}
