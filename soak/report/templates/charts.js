// Draws the charts that soak/report/charts.py describes. Bokeh paints the plots. Legends, tooltips and all that the
// reader does are plain elements, so that others' text is only ever text and a finger can still scroll the page.
"use strict";

const all = (css, within = document) => [...within.querySelectorAll(css)];
const one = (css, within = document) => within.querySelector(css);
const setup = JSON.parse(one("#page-data").textContent);
const say = (key, fields = {}) => setup.words[key].replace(/\{(\w+)\}/g, (_, name) => fields[name]);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const figure = (value) => value.toLocaleString("en", { maximumSignificantDigits: 6 });
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter((child) => child));
  return made;
}

async function unpack(holder) {
  const text = atob(holder.textContent), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// What the reader has chosen. `ranges` holds the zoom of each axis; `offset` is the time zone's, in seconds.
// `hidden` names the lines that are switched off, each after its chart's title.
const view = { ranges: {}, instance: "", offset: 0, hidden: [], listeners: [] };
const charts = [];

function change(choices) {
  Object.assign(view, choices);
  for (const listener of view.listeners) listener();
}

const rangeOf = (axis) => view.ranges[axis.id] ?? [axis.low, axis.high];
const scaleOf = (axis) => (axis.log ? [Math.log, Math.exp] : [Number, Number]);

// What is counted is tallied by the second, so a range of time has whole ones. The whole run is no range.
function wholeSeconds(from, to, length) {
  const low = clamp(Math.round(from), 0, Math.max(Math.ceil(length) - 1, 0)), high = Math.min(Math.max(Math.round(to), low + 1), length);
  return low > 0 || high < length ? [low, high] : undefined;
}

// Shows so much of an axis, where 0 and 1 are the ends of what it shows.
function zoom(axis, from, to) {
  const [scale, back] = scaleOf(axis), [low, high] = rangeOf(axis).map(scale);
  const least = scale(axis.low), whole = scale(axis.high) - least;
  const width = clamp((to - from) * (high - low), axis.origin === null ? whole / 1000 : Math.min(5, whole), whole);
  const start = clamp(low + ((from + to) / 2) * (high - low) - width / 2, least, least + whole - width);
  const range = width < whole * 0.999 ? [back(start), back(start + width)] : undefined;
  change({ ranges: { ...view.ranges, [axis.id]: range && axis.id === "t" ? wholeSeconds(...range, axis.high) : range } });
}

// 2026-01-31 14:03:20, in the chosen zone.
const clock = (utc) => new Date(Math.floor(utc + view.offset + 1e-3) * 1000).toISOString().slice(0, 19).replace("T", " ");

function duration(seconds, units = 2) {
  if (Math.abs(seconds) < 10) return `${figure(+seconds.toFixed(2))} ${say("s")}`;
  const whole = Math.round(Math.abs(seconds));
  const parts = [[Math.floor(whole / 3600), "h"], [Math.floor(whole / 60) % 60, "min"], [whole % 60, "s"]];
  const shown = parts.slice(parts.findIndex(([n]) => n)).slice(0, units).filter(([n]) => n);
  return (seconds < 0 ? "−" : "") + shown.map(([n, unit]) => `${n} ${say(unit)}`).join(" ");
}
const elapsed = (seconds, units) => (seconds < 0 ? "" : "+") + duration(seconds, units);

function roundSteps(low, high, most, steps, shift = 0) {
  const power = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = [...steps, ...[1, 2, 2.5, 5, 10].map((n) => n * power)].find((each) => each * most >= high - low);
  const first = Math.ceil((low + shift) / step);
  const count = Math.floor((high + shift) / step) - first + 1;
  return [Array.from({ length: count }, (_, n) => +((first + n) * step - shift).toPrecision(12)), step];
}
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, ...[1, 2, 3, 6, 12, 24, 48, 168].map((n) => n * 3600)];
const STRIP = 14, TOP = 4, RIGHT = 8;  // pixels
const WIDE = 12;  // pixels of a window, past which a slope to the next would be taken for a change within it

class Chart {
  constructor(box) {
    this.box = box;
    this.area = one(".area", box);
    this.tip = element("div", { className: "tip", role: "status", hidden: true });
    this.brush = element("div", { className: "brush", hidden: true });
    this.cursor = element("div", { className: "cursor", hidden: true });
    this.notes = element("div", { className: "notes" });
    this.area.append(this.cursor, this.brush, this.tip);
    this.area.before(this.notes);
  }

  async open() {
    Object.assign(this, await unpack(one("script", this.box)));
    for (const level of this.lines.flatMap((line) => line.levels)) {
      level.x ??= level.y.map((_, n) => (n + 0.5) * level.step);
    }
    this.left = parseInt(themed("gutter"));
    this.bottom = this.axis.origin === null && !this.axis.links ? 28 : 44;
    Object.assign(this.area.style, { inset: `${TOP}px ${RIGHT}px ${this.bottom}px ${this.left}px` });
    const plot = (this.plot = Bokeh.Plotting.figure({
      sizing_mode: "stretch_both", tools: [], toolbar_location: null, context_menu: null,
      x_range: [this.axis.low, this.axis.high], y_range: [0, 1], x_axis_type: this.axis.log ? "log" : "linear",
      min_border_left: this.left, min_border_right: RIGHT, min_border_top: TOP, min_border_bottom: this.bottom,
      background_fill_color: null, border_fill_color: null, outline_line_color: null,
    }));
    this.ticks = [...plot.xaxes, ...plot.yaxes];
    for (const axis of this.ticks) {
      axis.setv({ ticker: new Bokeh.FixedTicker({ ticks: [] }), axis_line_color: null, major_tick_in: 0, major_label_standoff: 3 });
      axis.setv({ major_tick_out: axis === this.ticks[0] ? 4 : 0, major_label_text_font: themed("sans"), major_label_text_font_size: "11px" });
    }
    for (const grid of plot.center) grid.visible = false;
    // One glyph of each sort holds all of a chart's marks, which keeps a zoom quick.
    this.sources = {};
    const add = (glyph, columns, fixed) => {
      const names = columns.split(" ");
      const source = new Bokeh.ColumnDataSource({ data: Object.fromEntries(names.map((name) => [name, []])) });
      this.sources[glyph] = source;
      plot[glyph]({ ...Object.fromEntries(names.map((field) => [field, { field }])), ...fixed, source });
    };
    add("quad", "left right top bottom fill_color", { line_color: null });
    add("patches", "xs ys fill_color", { line_color: null, fill_alpha: 0.18 });
    add("multi_line", "xs ys line_color line_width line_alpha line_dash", { line_join: "round" });
    add("scatter", "x y fill_color size", { line_color: null });
    this.listen();
    this.draw();
    await Bokeh.Plotting.show(plot, one(".canvas", this.box));
    this.box.dataset.drawn = "";
  }

  key(entry) {
    return `${one("h3", this.box).textContent}: ${entry}`;
  }

  toggle(entry) {
    const key = this.key(entry);
    change({ hidden: view.hidden.includes(key) ? view.hidden.filter((each) => each !== key) : [...view.hidden, key] });
  }

  refresh() {
    if (this.visible) this.plot ? this.draw() : (this.opening ??= this.open().catch(fallBack));
  }

  // The lines of the chosen view, each with the finest of its levels that the width has room for.
  chosen(low, high) {
    const own = this.lines.filter((line) => line.instances.includes(view.instance));
    const beside = (line) => !this.shades.length || !own.length || line.group === own[0].group;  // the strips of its card
    return this.lines.filter((line) => (!line.detail || own.includes(line)) && beside(line)).map((line) => {
      const style = !own.length ? line.style : own.includes(line) ? line.style ?? 0 : null;
      const room = Math.min(this.area.clientWidth / 3, 1.9 * line.levels[0].y.length);
      const roomy = line.levels.filter((level) => (high - low) / level.step <= room);
      const { x, y, step } = roomy.at(-1) ?? line.levels[0];
      const flat = step * this.area.clientWidth / (high - low) > WIDE, reach = flat ? step / 2 : 0;
      const first = Math.max(x.findLastIndex((at) => at - reach <= low), 0), stop = x.findIndex((at) => at + reach >= high) + 1 || x.length;
      const part = (values) => values.slice(first, stop).map((value) => value ?? NaN);
      const name = own[0]?.detail && !line.detail ? `${say("fleet")} ${line.name}` : line.name;
      const entry = style === null ? "others" : name;
      return { ...line, name, style, entry, step, flat, x: part(x), y: part(y), labels: line.labels.slice(first, stop), interval: line.interval?.map(part) };
    });
  }

  draw() {
    const [low, high] = rangeOf(this.axis), lines = this.chosen(low, high);
    const marks = { quad: [], patches: [], multi_line: [], scatter: [] };
    const stroke = (xs, ys, colour, width, dash = [], alpha = 1) =>
      marks.multi_line.push([xs, ys, colour, width, alpha, dash.map((length) => Math.round(2 * length))]);
    this.shown = lines.filter((line) => !view.hidden.includes(this.key(line.entry)));
    this.notes.replaceChildren();
    const [bottom, top] = (this.yRange = this.shades.length ? this.drawStrips(marks) : this.drawLines(marks, stroke));
    for (const [start, end] of this.gaps) marks.quad.push([start, end, top, bottom, themed("gap")]);
    for (const { at } of this.rules) stroke([at, at], [bottom, top], themed("ink"), 1, [1, 2], this.rules[12] ? 0.25 : 0.6);
    for (const [glyph, source] of Object.entries(this.sources)) {
      source.data = Object.fromEntries(Object.keys(source.data).map((name, n) => [name, marks[glyph].map((row) => row[n])]));
    }
    this.plot.x_range.setv({ start: low, end: high });
    this.plot.y_range.setv({ start: bottom, end: top });
    // Ticks that are links bear others' names, so they are elements. They take two rows, and the last has a place first.
    const links = this.axis.links ? [...this.axis.ticks].reverse() : [];
    this.label(this.ticks[0], this.axis.links ? links.map(([at]) => [at, ""]) : this.xTicks(low, high));
    const across = (at) => `calc(${this.left}px + ${this.share(at)} * (100% - ${this.left + RIGHT}px))`;
    const first = this.apart(links), second = this.apart(links.filter(([at]) => !first.some(([other]) => other === at)));
    for (const [row, bottom] of [[first, 24], [second, 8]]) {
      for (const [at, text, title, href] of row) {
        const shift = `min(-50%, ${(1 - this.share(at)) * this.area.clientWidth + RIGHT}px - 100%)`;  // within the right edge
        this.notes.append(element("a", { href, title, style: `left: ${across(at)}; bottom: ${bottom}px; translate: ${shift}` }, text));
      }
    }
    for (const [at, text] of this.labelled ? this.apart(this.rules.map((rule) => [rule.at, rule.label])) : []) {
      this.notes.append(element("span", { style: `left: ${across(at)}; translate: ${-100 * this.share(at)}% -100%` }, text));
    }
    for (const { x, y, labels } of this.shown) {
      const above = (value) => TOP + this.area.clientHeight * (top - value) / (top - bottom) - 2;
      labels.forEach((text, n) => text && x[n] >= low && x[n] <= high && !isNaN(y[n]) &&
        this.notes.append(element("span", { style: `left: ${across(x[n])}; top: ${above(y[n])}px; translate: -50% -100%` }, text)));
    }
    this.drawLegend(lines);
  }

  drawLines(marks, stroke) {
    const reach = [...this.span, ...this.limits.map((limit) => limit.at)];
    let low = Math.min(...reach), high = Math.max(...reach);
    for (const value of this.shown.flatMap((line) => [line.y, ...(line.interval ?? [])]).flat()) {
      if (value < low) low = value;
      if (value > high) high = value;
    }
    if (low > high) low = high = 0;
    const margin = 0.05 * (high - low) || 1, ends = [this.axis.low, this.axis.high];
    const [ticks] = roundSteps(low - margin, high + margin, this.height < 100 ? 3 : 5.6, []);
    this.label(this.ticks[1], ticks.map((at) => [at, at.toLocaleString("en", { notation: at < 1e5 ? "standard" : "compact", maximumSignificantDigits: 5 })]));
    for (const at of ticks) stroke(ends, [at, at], themed("rule"), 1);
    for (const { at } of this.limits) stroke(ends, [at, at], themed("ink"), 1, setup.dashes[3]);
    for (const { x, y, style, mark, interval, step, flat } of [...this.shown].sort((a, b) => (b.style === null) - (a.style === null))) {
      const colour = this.colour(style), dots = mark.endsWith("dots"), width = style === null ? 1 : 1.8;
      const dash = style === null ? [] : setup.dashes[style % 4];
      if (flat) {
        const joined = mark === "dots" ? [NaN] : [];
        stroke(x.flatMap((at) => [at - step / 2, at + step / 2, ...joined]), y.flatMap((value) => [value, value, ...joined]),
          colour, dots ? 3 : width, dots ? [] : dash);
        continue;
      }
      const stairs = (values, skip) => (mark === "steps" ? values.flatMap((value) => [value, value]).slice(skip, 2 * values.length - 1 + skip) : values);
      const xs = stairs(x, 1);
      if (mark !== "dots") stroke(xs, stairs(y, 0), colour, width, dash);
      if (interval && !dots) marks.patches.push([[...xs, ...[...xs].reverse()], [...stairs(interval[0], 0), ...[...stairs(interval[1], 0)].reverse()], colour]);
      y.forEach((value, n) => {
        if (interval && dots) stroke([x[n], x[n]], [interval[0][n], interval[1][n]], colour, 6, [], 0.25);
        if (!isNaN(value) && (dots || (isNaN(y[n - 1]) && isNaN(y[n + 1])))) marks.scatter.push([x[n], value, colour, x[60] ? 4 : 7]);
      });
    }
    return [low - margin, high + margin];
  }

  // Each strip is a row of STRIP pixels, and so is the heading of each group.
  drawStrips(marks) {
    const colours = this.shades.map((_, n) => themed(`shade-${n}`));
    let row = 0, group = "";
    for (const line of this.shown) {
      const place = () => `top: ${TOP + STRIP * row}px`;
      if (line.group !== group) {
        this.notes.append(element("b", { style: `${place()}; left: ${this.left}px` }, (group = line.group)));
        row++;
      }
      const [instance] = line.instances, pressed = instance === view.instance;
      const onclick = () => change({ instance: pressed ? "" : instance });
      this.notes.append(element("button", { style: `${place()}; width: ${this.left - 4}px`, tabIndex: -1, ariaPressed: pressed, onclick }, line.name));
      const half = line.step / 2;
      let open = null;
      line.y.forEach((value, n) => {
        const colour = colours[this.shades.findIndex(([under]) => value < under)];
        if (open?.[4] === colour && colour) open[1] = line.x[n] + half;
        else if ((open = colour && [line.x[n] - half, line.x[n] + half, -row - 0.06, -row - 0.94, colour])) marks.quad.push(open);
      });
      line.row = row++;
    }
    this.area.parentElement.style.height = `${TOP + STRIP * row + this.bottom}px`;
    return [-row, 0];
  }

  colour(style) {
    return themed(style === null ? "faint" : `line-${style % 8}`);
  }

  drawLegend(lines) {
    const legend = one(".legend", this.box), focused = legend.contains(document.activeElement) && document.activeElement.name;
    const swatch = (colour, sort) => element("i", { className: sort, style: `color: ${colour}` });
    const crowd = lines.filter((line) => line.style === null);
    const entries = this.shades.length ? [] : [...lines.filter((line) => line.style !== null && line.name), ...crowd.slice(0, 1)];
    const others = lines.some((line) => line.detail) ? say("fleet") : crowd[1] ? say("others", { n: crowd.length }) : crowd[0]?.name;
    legend.replaceChildren(
      ...this.shades.map(([, label], n) => element("span", {}, swatch(themed(`shade-${n}`), "shade"), label)),
      ...entries.map(({ entry, name, style, mark }) => element("button", {
        name: entry, ariaPressed: !view.hidden.includes(this.key(entry)), onclick: () => this.toggle(entry),
      }, swatch(this.colour(style), mark === "dots" ? "dot" : `dash-${(style ?? 0) % 4}`), style === null ? others : name)),
      ...this.limits.map(({ label, due }) => element("span", {}, swatch(themed("ink"), "dash-3"), label, due && ` ${clock(this.axis.origin + due).slice(0, 16)}`)),
    );
    const steps = [...new Set(this.shown.filter((line) => line.flat).map((line) => duration(line.step)))];
    if (steps.length && view.ranges[this.axis.id]) legend.append(element("span", { className: "aside" }, say("steps", { time: steps.join(" / ") })));
    if (view.ranges[this.axis.id] && this.axis.id !== "t") {
      legend.append(element("button", { className: "link", onclick: () => zoom(this.axis, -1e6, 1e6) }, say("whole")));
    }
    all("button", legend).find((button) => button.name === focused)?.focus();
  }

  // Only soak's own numbers and dates go to Bokeh as text: it would take "$$" in a name for TeX.
  label(axis, ticks) {
    axis.ticker.ticks = ticks.map(([at]) => at);
    axis.setv({ major_label_overrides: new Map(ticks), major_label_text_color: themed("muted"), major_tick_line_color: themed("faint") });
  }

  xTicks(low, high) {
    const { origin, ticks } = this.axis, width = this.area.clientWidth;
    if (ticks.length) return this.apart(ticks);
    if (origin === null) return roundSteps(low, high, width / 80, [])[0].map((at) => [at, figure(at)]);
    const [times, step] = roundSteps(low, high, Math.max(width / 125, 2.7), TIME_STEPS, origin + view.offset);
    const day = (at) => clock(origin + at).slice(step < 60 ? 11 : 5, step < 60 ? 19 : 16);
    return times.filter((at) => (1 - this.share(at)) * width > 35).map((at) => [at, `${day(at)}\n${elapsed(at, step < 60 ? 3 : 2)}`]);
  }

  // The labels in sight that do not run into an earlier one.
  apart(labels) {
    const kept = [], pixel = (at) => this.share(at) * this.area.clientWidth;
    for (const [at, text, ...more] of labels.filter(([at]) => this.share(at) >= 0 && this.share(at) <= 1)) {
      if (kept.every(([other, its]) => Math.abs(pixel(at) - pixel(other)) > 4.5 * (text + its).length)) kept.push([at, text, ...more]);
    }
    return kept;
  }

  share(x) {
    const [scale] = scaleOf(this.axis), [low, high] = rangeOf(this.axis).map(scale);
    return (scale(x) - low) / (high - low);
  }

  // Gives the values at a point of the plot, whose corners are 0, 0 and 1, 1.
  point(across, down) {
    this.at = [clamp(across, 0, 1), clamp(down, 0, 0.999)];
    const [bottom, top] = this.yRange, y = top - this.at[1] * (top - bottom);
    const nearest = (items, distance) => items.reduce((best, item) => (distance(item) < distance(best) || isNaN(distance(best)) ? item : best), items[0]);
    const [scale, back] = scaleOf(this.axis), [low, high] = rangeOf(this.axis).map(scale);
    const here = back(low + Math.min(this.at[0], 0.9999) * (high - low));
    const ahead = this.shown.some((line) => line.mark === "forecast" && here > line.x[0]);
    let read = this.shown.filter((line) => (line.mark === "forecast") === ahead).map((line) => {
      if (ahead) {
        const share = Math.min((here - line.x[0]) / (line.x[1] - line.x[0]), 1), along = ([from, to]) => from + share * (to - from);
        const rough = (values) => +along(values).toPrecision(3);
        return { ...line, x: along(line.x), y: rough(line.y), interval: line.interval.map(rough) };
      }
      const places = line.x.map((_, n) => n).filter((n) => line.mark !== "steps" || !n || line.x[n] <= here);
      const n = nearest(places, (n) => Math.abs(this.share(line.x[n]) - this.share(here)));
      return { ...line, x: line.mark === "steps" ? here : line.x[n], y: line.y[n], interval: line.interval?.map((end) => end[n]) };
    });
    const crowd = nearest(read.filter((line) => line.style === null), (line) => Math.abs(line.y - y));
    if (this.shades.length) read = [nearest(read, (line) => Math.abs(line.row + 0.5 + y))];
    else read = [...read.filter((line) => line.style !== null), ...(crowd ? [crowd] : [])];
    if (!read.length) return;
    // Lines may differ in their windows, so each value stands under its own.
    const rows = new Map();
    for (const line of read) {
      const { name, style, y, interval } = line, heading = this.heading(line);
      rows.set(heading, [...(rows.get(heading) ?? []), element("div", {},
        !this.shades.length && element("i", { className: "dot", style: `color: ${this.colour(style)}` }), `${name} `,
        element("b", {}, isNaN(y) ? say("no_data") : figure(y) + (this.shades.length ? "%" : "")),
        interval?.every(isFinite) && ` (${interval.map(figure).join(" – ")})`)]);
    }
    this.tip.replaceChildren(...[...rows].flatMap(([heading, own]) => [element("div", { className: "aside" }, heading), ...own]));
    this.tip.hidden = false;
    const width = this.area.clientWidth, pixel = this.at[0] * width, own = this.tip.offsetWidth;
    this.tip.style.left = `${clamp(pixel + (this.at[0] < 0.5 ? 14 : -14 - own), -this.left, width - own)}px`;
    this.tip.style.top = this.shades.length ? `${100 * this.at[1]}%` : 0;
    for (const chart of charts.filter((chart) => chart.plot)) {
      Object.assign(chart.cursor, { hidden: chart.axis.id !== this.axis.id }).style.left = `${100 * this.at[0]}%`;
      chart.tip.hidden = chart !== this;
    }
  }

  heading({ x, step }) {
    const { origin, ticks } = this.axis, [, tick, name = tick] = ticks.find(([at]) => at === x) ?? [];
    if (origin === null) return name ?? figure(+x.toPrecision(4));
    const start = x - (step ?? 0) / 2, until = step ? ` – ${clock(origin + start + step).slice(11)}` : "";
    return `${clock(origin + start).slice(5)}${until}\n${elapsed(Math.max(start, 0), 3)}`;
  }

  listen() {
    const { area, axis, brush } = this;
    const place = ({ clientX, clientY }) => {
      const { left, top, width, height } = area.getBoundingClientRect();
      return [clamp((clientX - left) / width, 0, 1), (clientY - top) / height];
    };
    let from = null;
    area.onpointerdown = (event) => {
      if (event.button) return;
      area.setPointerCapture(event.pointerId);
      [from] = place(event);
      this.point(...place(event));
    };
    area.onpointermove = (event) => {
      const [to, down] = place(event);
      this.point(to, down);
      brush.hidden = from === null;
      Object.assign(brush.style, { left: `${100 * Math.min(from, to)}%`, width: `${100 * Math.abs(to - from)}%` });
    };
    area.onpointerup = (event) => {
      const [to] = place(event), start = from ?? to;
      from = null;
      brush.hidden = true;
      if (Math.abs(to - start) * area.clientWidth > 6) leave(), zoom(axis, Math.min(start, to), Math.max(start, to));
    };
    area.onpointercancel = () => ((from = null), leave());
    // A tap on another chart shows its values first, and takes the focus only then.
    area.onblur = () => this.tip.hidden || leave();
    area.onpointerleave = (event) => event.pointerType === "mouse" && leave();
    area.ondblclick = () => zoom(axis, -1e6, 1e6);
    area.onkeydown = (event) => {
      const [x, y] = this.at ?? [0.5, 0], row = this.shades.length ? -1 / this.yRange[0] : 0.1;
      const sideways = (sign) => (event.shiftKey ? zoom(axis, sign / 2, 1 + sign / 2) : (this.at = [x + sign / 100, y]));
      const closer = () => zoom(axis, x * 0.75, x * 0.75 + 0.25);
      const action = {
        ArrowLeft: () => sideways(-1), ArrowRight: () => sideways(1),
        ArrowUp: () => (this.at = [x, y - row]), ArrowDown: () => (this.at = [x, y + row]),
        "+": closer, "=": closer, "-": () => zoom(axis, -3 * x, 4 - 3 * x), 0: () => zoom(axis, -1e6, 1e6),
      }[event.key];
      if (event.key === "Escape") leave();
      if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action();
      this.point(...(this.at ?? [x, y]));
    };
  }
}

const leave = () => all(".tip, .cursor, .brush").forEach((each) => (each.hidden = true));

// A browser that is too old for any of this keeps the pictures.
function fallBack(error) {
  document.documentElement.classList.remove("scripted");
  throw error;
}

// A chart is drawn only while it is in sight, or nearly.
document.documentElement.classList.add("scripted");
const refresh = () => charts.forEach((chart) => chart.refresh());
for (const box of all(".chart")) {
  const chart = new Chart(box);
  charts.push(chart);
  new IntersectionObserver((seen) => {
    chart.visible = seen.at(-1).isIntersecting;
    chart.refresh();
  }, { rootMargin: "100px" }).observe(box);
}
view.listeners.push(leave, refresh);  // values that were read belong to the view before
addEventListener("resize", refresh);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", refresh);
