// A page that `soak view` serves. It shows the live status and its own age, and gives way to a newer page without
// losing the reader's place. It says "live" only on the strength of a recent answer.
"use strict";

const ASK_MS = 5_000, SOON_MS = 1_000, ANSWER_MS = 30_000;
const IDLE_MS = 15_000;  // without input, after which the page may be replaced
const FRESH_S = 45;
const PLACE = `place ${location.pathname}`;

// The address holds the view. This holds the rest: what is open, and what is at the top of the window.
function reloadInPlace() {
  const top = (each) => each.getBoundingClientRect().top;
  const marks = all("main [id]:not(#controls)").filter((each) => each.offsetHeight && !each.closest("details:not([open]) > :not(summary)"));
  const mark = scrollY ? marks.reduce((best, each) => (Math.abs(top(each)) <= Math.abs(top(best)) ? each : best)) : null;
  const open = Object.fromEntries(all("details[id]").map((each) => [each.id, each.open]));
  try {
    sessionStorage.setItem(PLACE, JSON.stringify({ id: mark?.id, top: mark && top(mark), y: scrollY, open }));
    history.scrollRestoration = "manual";
  } catch {}  // storage is turned off, and the browser's own guess must do
  location.reload();
}

function returnToPlace() {
  let place;
  try {
    place = JSON.parse(sessionStorage.getItem(PLACE));
    sessionStorage.removeItem(PLACE);
  } catch {}
  if (!place) return;
  for (const each of all("details[id]")) each.open = place.open[each.id] ?? each.open;
  if (!place.y) return void (history.scrollRestoration = "auto");
  // Charts and lists take their size as they come into sight, so the place is held until the reader moves.
  const mark = document.getElementById(place.id);
  const drift = () => (mark ? mark.getBoundingClientRect().top - place.top : place.y - scrollY);
  let held;
  const hold = () => (scrollBy(0, drift()), (held = scrollY));
  const sizes = new ResizeObserver(hold);
  sizes.observe(one("main"));
  hold();
  const release = () => (sizes.disconnect(), (history.scrollRestoration = "auto"));
  for (const type of ["keydown", "pointerdown"]) addEventListener(type, release, { once: true });
  addEventListener("scroll", () => scrollY !== held && Math.abs(drift()) > 2 && release());
}

function follow() {
  const waiting = one("#waiting"), text = element("span");
  const button = element("button", { onclick: () => (status.ready ? reloadInPlace() : ((wanted = true), ask("&renew=1"))) });
  const notice = element("div", { id: "renew", hidden: true }, text, button);
  document.body.append(notice);
  let status = { live: [] }, heard = Date.now(), offline = false, wanted = false, used = 0, timer, drawn;
  for (const type of ["pointermove", "keydown", "wheel", "touchstart"]) addEventListener(type, () => (used = Date.now()), { passive: true });

  // A newer page could not bring back a list that has been opened or lengthened, or a selection.
  const busy = () => Date.now() - used < IDLE_MS || one(".rows [open], .rows details:nth-of-type(11), .problem [open]") ||
    !getSelection().isCollapsed;
  const ago = (seconds) => ({ time: duration(Math.round(seconds)) });

  function glance({ run, lines: [doing, ...rest], done, troubled, silent_s }, fresh) {
    const silent = silent_s > FRESH_S, listed = !one("#tabs");
    const badge = !fresh ? say("not_live") : silent ? say("silent", ago(silent_s)) : say("live");
    return element("div", { className: troubled ? "bad" : fresh && !silent ? "good" : "unsure" },
      element("p", {}, element("span", { className: "live" }, badge),
        listed && element("a", { href: `run/${encodeURIComponent(run)}/` }, run), element("b", {}, doing),
        done !== null && element("progress", { value: done }), element("span", { className: "aside" })),
      ...rest.map((line) => element("p", {}, line)));
  }

  function show() {
    const since = (Date.now() - heard) / 1000, fresh = !offline && since < FRESH_S, { live, outdated, ready, asked, error } = status;
    if (drawn !== (drawn = JSON.stringify([live, fresh]))) one("#now").replaceChildren(...live.map((each) => glance(each, fresh)));
    for (const age of all("#now .aside")) age.textContent = fresh ? "" : say("heard", ago(since));
    const behind = !waiting && live.length > 0;
    const sentences = [
      offline && say("offline"), outdated && say("outdated"), behind && say("analysed", ago(status.age_s + since)),
      !offline && (error ? say("failed", { reason: error }) : asked && !ready && !waiting && say("making")),
    ].filter(Boolean);
    text.textContent = sentences.join(" ");
    Object.assign(button, { textContent: say(ready ? "newer" : "renew"), hidden: offline || (asked && !ready) });
    notice.hidden = !sentences.length;
    if (waiting) waiting.hidden = Boolean(error);
    document.body.classList.toggle("outdated", Boolean(outdated));
  }

  async function ask(more = "") {
    clearTimeout(timer);
    if (!document.hidden) {
      try {
        const answer = await fetch(`${location.pathname}?shown=${setup.served}${more}`, { signal: AbortSignal.timeout?.(ANSWER_MS) });
        [status, heard, offline] = [await answer.json(), Date.now(), false];
      } catch {
        offline = true;
      }
      show();
      if (!offline && status.ready && (waiting || wanted || !busy())) reloadInPlace();
    }
    clearTimeout(timer);
    timer = setTimeout(ask, status.asked && !offline ? SOON_MS : ASK_MS);
  }

  document.addEventListener("visibilitychange", () => ask());
  setInterval(show, 1000);
  ask();
}

if (setup.served) {
  if (!one("#waiting")) returnToPlace();
  follow();
}
