// Draws each mode's timeline on a canvas, all with one view of the time axis. Names only ever become text.
"use strict";
(() => {
  const byId = (id) => document.getElementById(id);
  const { basis, charts } = JSON.parse(byId("data").textContent);
  const LEFT = 104, RIGHT = 12, AXIS = 20, MOST_ARROWS = 150;
  const INK = "#1c2530", DIM = "#5b6673", CRITICAL = "#ff9f66";
  const COLOURS = { kernel: "#8fd3ae", copy: "#c4b0ef", fill: "#e8d77f", gemm: "#7fd0d9", call: "#eeb0d3",
    host: "#c9d68a", spin: "#9cc3f2", join: "#b8c0cb" };
  const lengthOf = (chart) => chart.bars.reduce((end, bar) => Math.max(end, bar.end_us), 0);
  const whole = Math.max(1, ...charts.map(lengthOf));
  let from = 0, span = whole, hovered = null, wanted = "", dragging = null;

  const time = (us, digits = 1) => `${us.toFixed(digits)} µs`;
  const plotWidth = (chart) => Math.max(1, chart.canvas.clientWidth - LEFT - RIGHT);
  const xOf = (chart, us) => LEFT + ((us - from) / span) * chart.width;
  const yOf = (chart, lane) => (lane + 0.5) * chart.row;
  const offset = (chart, event) => {
    const box = chart.canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  };

  function element(parent, tag, text = "") {
    const child = parent.appendChild(document.createElement(tag));
    child.textContent = text;
    return child;
  }

  function fit(pen, text, room) {
    const letters = [...text.slice(0, 400)];
    const count = Math.floor((letters.length * room) / Math.max(1, pen.measureText(letters.join("")).width));
    if (count >= letters.length) return letters.join("");
    return count > 3 ? `${letters.slice(0, count - 1).join("")}…` : "";
  }

  function drawFrame(chart, pen, bottom) {
    const every = chart.row >= 12 ? 1 : Math.ceil(20 / chart.row);
    chart.lanes.forEach((label, lane) => {
      pen.fillStyle = "#f6f8fa";
      if (lane % 2 === 0) pen.fillRect(LEFT, lane * chart.row, chart.width, chart.row);
      pen.fillStyle = DIM;
      if (lane % every === 0) pen.fillText(fit(pen, label, LEFT - 6), 0, Math.max(6, yOf(chart, lane)));
    });
    const least = (span * 110) / chart.width, power = 10 ** Math.floor(Math.log10(least));
    const step = [1, 2, 5, 10].map((digit) => digit * power).find((size) => size >= least);
    for (let tick = Math.ceil(from / step); tick * step <= from + span; tick++) {
      const x = Math.round(xOf(chart, tick * step));
      const label = time(tick * step, Math.max(0, -Math.floor(Math.log10(step))));
      const width = pen.measureText(label).width;
      pen.fillStyle = "#e3e7ec";
      pen.fillRect(x, 0, 1, bottom + 3);
      pen.fillStyle = DIM;
      pen.fillText(label, Math.min(x - width / 2, LEFT + chart.width + RIGHT - width), bottom + 12);
    }
  }

  function drawBars(chart, pen) {
    const height = chart.row > 6 ? chart.row - 3 : chart.row * 0.8;
    chart.bars.forEach((bar, at) => {
      if (bar.end_us < from || bar.start_us > from + span) return;
      const left = Math.max(LEFT, xOf(chart, bar.start_us)), top = yOf(chart, bar.lane) - height / 2;
      const full = Math.min(LEFT + chart.width, xOf(chart, bar.end_us)) - left;
      const width = full > 3 ? full - 1 : Math.max(1, full);
      pen.globalAlpha = bar.key.includes(wanted) ? 1 : 0.15;
      pen.fillStyle = bar.critical ? CRITICAL : (COLOURS[bar.op] ?? COLOURS.join);
      pen.fillRect(left, top, width, height);
      pen.fillStyle = INK;
      if (height >= 11 && width > 24) pen.fillText(fit(pen, bar.task, width - 8), left + 4, top + height / 2 + 0.5);
      if (at === hovered) pen.strokeRect(left, top, width, height);
    });
    pen.globalAlpha = 1;
  }

  function drawArrows(chart, pen) {
    const inView = (us) => us >= from && us <= from + span;
    const seen = chart.arrows.filter(([a, b]) => inView(chart.bars[a].end_us) || inView(chart.bars[b].start_us));
    for (const [a, b] of seen) {
      const own = a === hovered || b === hovered;
      // A crowd of arrows would hide the tasks, so then only those of the task pointed at are drawn.
      if (!own && seen.length > MOST_ARROWS) continue;
      const x1 = xOf(chart, chart.bars[a].end_us), y1 = yOf(chart, chart.bars[a].lane);
      const x2 = xOf(chart, chart.bars[b].start_us), y2 = yOf(chart, chart.bars[b].lane);
      const angle = Math.atan2(y2 - y1, x2 - x1);
      pen.globalAlpha = own ? 1 : 0.4;
      pen.beginPath();
      pen.moveTo(x1, y1);
      pen.lineTo(x2, y2);
      for (const turn of [-0.45, 0.45]) {
        pen.moveTo(x2, y2);
        pen.lineTo(x2 - 6 * Math.cos(angle + turn), y2 - 6 * Math.sin(angle + turn));
      }
      pen.stroke();
    }
  }

  function draw() {
    const digits = span < 10 ? 2 : 1;
    byId("range").textContent = `${from.toFixed(digits)} to ${time(from + span, digits)}, ${basis}`;
    for (const chart of charts) {
      const { canvas } = chart, bottom = chart.row * chart.lanes.length, scale = window.devicePixelRatio;
      canvas.style.height = `${bottom + AXIS}px`;
      chart.width = plotWidth(chart);
      canvas.width = canvas.clientWidth * scale;
      canvas.height = (bottom + AXIS) * scale;
      const pen = canvas.getContext("2d");
      pen.scale(scale, scale);
      Object.assign(pen, { font: "11px system-ui, sans-serif", textBaseline: "middle", strokeStyle: INK });
      drawFrame(chart, pen, bottom);
      pen.rect(LEFT - 1, 0, chart.width + 2, bottom);
      pen.clip();
      drawBars(chart, pen);
      drawArrows(chart, pen);
    }
  }

  function show(start, length) {
    span = length;
    from = Math.max(0, Math.min(start, whole - span));
    draw();
  }

  // `anchor` is the share of the view that stays where it is.
  function zoom(factor, anchor) {
    const length = Math.min(whole, Math.max(0.5, span * factor));
    show(from + anchor * (span - length), length);
  }

  // The task under the pointer, or one within a few pixels of it, since many are thinner than that.
  function taskAt(chart, [x, y]) {
    let found = null, nearest = 4;
    chart.bars.forEach((bar, at) => {
      if (x < LEFT - 4 || bar.lane !== Math.floor(y / chart.row)) return;
      const distance = Math.max(0, xOf(chart, bar.start_us) - x, x - xOf(chart, bar.end_us));
      if (distance < nearest) [found, nearest] = [at, distance];
    });
    return found;
  }

  function hover(chart, at, event) {
    const tip = byId("tip");
    tip.hidden = at === null;
    if (at !== null) {
      const bar = chart.bars[at];
      const awaited = chart.arrows.filter(([, b]) => b === at).map(([a]) => chart.bars[a].task);
      const more = awaited.length > 6 ? ` and ${awaited.length - 6} more` : "";
      tip.firstChild.textContent = bar.task;
      tip.lastChild.textContent = [
        `${bar.op} on ${chart.lanes[bar.lane]}${bar.critical ? ", on the critical path" : ""}`,
        `${time(bar.end_us - bar.start_us)}, from ${bar.start_us.toFixed(1)} to ${time(bar.end_us)} (${basis})`,
        ...(awaited.length ? [`waits by event for ${awaited.slice(0, 6).join(", ")}${more}`] : []),
      ].join("\n");
      tip.style.left = "0";
      tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 24))}px`;
      tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 8)}px`;
    }
    if (at !== hovered) {
      hovered = at;
      draw();
    }
  }

  function listen(chart) {
    const on = (name, handler) => chart.canvas.addEventListener(name, handler, { passive: false });
    on("wheel", (event) => {
      const pixels = event.deltaMode ? 30 : 1, before = [from, span].join();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
        show(from + (event.deltaX * pixels * span) / chart.width, span);
      } else {
        zoom(Math.exp(event.deltaY * pixels * 0.003), Math.max(0, (offset(chart, event)[0] - LEFT) / chart.width));
      }
      // Once the whole run is in view, the wheel scrolls the page.
      if (before !== [from, span].join()) event.preventDefault();
    });
    on("pointerdown", (event) => (dragging = { x: event.clientX, from }));
    on("pointermove", (event) => {
      if (!event.buttons) dragging = null;
      hover(chart, dragging ? null : taskAt(chart, offset(chart, event)), event);
      if (dragging) show(dragging.from - ((event.clientX - dragging.x) * span) / chart.width, span);
    });
    on("pointerleave", () => hover(chart, null));
    on("dblclick", () => show(0, whole));
  }

  for (const chart of charts) {
    const heading = element(byId("charts"), "h3", chart.mode);
    element(heading, "span", `${time(chart.wall_us)} a run; ${time(lengthOf(chart))} in this timed one (${basis})`);
    chart.canvas = element(byId("charts"), "canvas");
    chart.canvas.setAttribute("role", "img");
    chart.canvas.setAttribute("aria-label", `Timeline of ${chart.mode} mode`);
    const lanes = Math.max(1, chart.lanes.length);
    chart.row = Math.min(24, Math.max(260 / lanes, Math.min(3, 4000 / lanes)));
    for (const bar of chart.bars) bar.key = bar.task.toLowerCase();
    listen(chart);
  }
  const operations = new Set(charts[0].bars.filter((bar) => !bar.critical).map((bar) => bar.op));
  for (const [label, colour] of [["critical path", CRITICAL], ...[...operations].map((op) => [op, COLOURS[op]])]) {
    element(byId("legend"), "i").style.background = colour;
    byId("legend").append(label);
  }
  // From the left edge, since the faster modes have ended by the middle.
  byId("zoom-in").onclick = () => zoom(0.5, 0);
  byId("zoom-out").onclick = () => zoom(2, 0);
  byId("zoom-all").onclick = () => show(0, whole);
  byId("find").oninput = (event) => {
    wanted = event.target.value.toLowerCase();
    draw();
  };
  window.addEventListener("resize", draw);
  draw();
})();
