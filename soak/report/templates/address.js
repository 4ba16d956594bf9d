// The address holds the view: each axis's zoom, the instance (i), the time zone (z), the hidden lines (h) and the place
// on the page (at). So Back undoes a step, and a link shows what its sender saw.
"use strict";

function keepViewInAddress() {
  const controls = one("#controls"), usualZone = controls?.zone.options[0].value ?? "0";
  const offered = (menu, value) => (controls && [...controls[menu].options].some((each) => each.value === value) ? value : null);

  // A plain link to a section gives only the place.
  function parse(hash) {
    const given = new URLSearchParams(hash.slice(1));
    if (!hash.includes("=")) return { place: [...given.keys()][0] ?? "" };
    const ranges = Object.fromEntries([...given].map(([axis, range]) => [axis, range.split(",").map(Number)])
      .filter(([axis, [low, high]]) => low < high && isFinite(high - low) && (axis !== "t" || controls)));
    if (ranges.t) ranges.t = wholeSeconds(...ranges.t, +controls.dataset.length);
    const offset = +(offered("zone", given.get("z")) ?? usualZone);
    return { ranges, instance: offered("instance", given.get("i")) ?? "", offset, hidden: given.getAll("h"), place: given.get("at") ?? "" };
  }

  function hashOf(at) {
    const fields = { ...view.ranges, i: view.instance, z: `${view.offset}` === usualZone ? "" : `${view.offset}` };
    const pairs = [...Object.entries(fields), ...view.hidden.map((key) => ["h", key]), ["at", at]];
    const text = `${new URLSearchParams(pairs.filter(([, value]) => value))}`.replaceAll("%2C", ",");
    return text.startsWith("at=") ? `#${at}` : text && `#${text}`;
  }

  function go(place) {
    const target = document.getElementById(place);
    if (!target) return;
    target.closest("details")?.setAttribute("open", "");
    target.scrollIntoView();
    (one(".area", target) ?? one("summary", target))?.focus({ preventScroll: true });
  }

  // An entry with a state has been seen before, and the browser itself returns to where the reader was.
  const push = (hash) => hash !== location.hash && history.pushState({}, "", hash || location.pathname + location.search);
  let shown;
  function show({ place, ...choices }) {
    shown = null;
    change(choices);
    shown = hashOf("");
  }
  function read() {
    const given = parse(location.hash);
    show({ ranges: {}, instance: "", offset: +usualZone, hidden: [], ...given });
    if (!history.state) go(given.place);
    history.replaceState({}, "");
  }
  view.listeners.push(() => {
    if (shown === null || shown === (shown = hashOf(""))) return;
    const inSight = all("section[id], .finding[open]").findLast((each) => each.offsetHeight && each.getBoundingClientRect().top < innerHeight / 2);
    push(hashOf(inSight?.id ?? ""));
  });
  addEventListener("popstate", read);
  read();

  for (const link of all("a[data-view]")) link.setAttribute("href", `#${link.dataset.view}`);
  addEventListener("click", (event) => {
    const link = event.target.closest?.("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const given = parse(link.getAttribute("href"));
    show({ ...given, offset: view.offset });
    push(hashOf(given.place));
    go(given.place);
  });
}

keepViewInAddress();
