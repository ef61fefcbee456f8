const PLOT = { width: 520, height: 170, left: 52, right: 512, top: 10, bottom: 146 };
const BARS = 36;
const BAR_SECONDS = [5, 10, 30, 60, 120, 300];

// Both charts end now, so windows that have stopped leave a visible blank.
function timeline(status) {
  const end = seconds(status.read_at);
  const start = seconds(status.recent_windows[0]?.started_at ?? status.read_at);
  const step = BAR_SECONDS.find((length) => length * BARS >= end - start) ?? BAR_SECONDS.at(-1);
  const from = end - step * BARS;
  const periods = status.recent_windows
    .map((period) => ({ ...period, start: seconds(period.started_at), end: seconds(period.ended_at) }))
    .filter((period) => period.end >= from);
  const x = (time) => PLOT.left + (Math.max(0, time - from) / (end - from)) * (PLOT.right - PLOT.left);
  return { from, end, step, periods, x };
}

function roundedUp(number) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(number, 10)));
  return unit * [1, 2, 4, 6, 8, 10].find((factor) => unit * factor >= number);
}

function chart(title, time, highest, label, draw) {
  const top = roundedUp(highest);
  const y = (value) => PLOT.bottom - (value / top) * (PLOT.bottom - PLOT.top);
  const levels = [0, top / 2, top].flatMap((value) => [
    shape("line", { class: "grid", x1: PLOT.left, x2: PLOT.right, y1: y(value), y2: y(value) }),
    shape("text", { x: PLOT.left - 8, y: y(value) + 4, "text-anchor": "end" }, label(value)),
  ]);
  const times = Object.entries({ start: time.from, middle: (time.from + time.end) / 2, end: time.end }).map(
    ([anchor, at]) => shape("text", { x: time.x(at), y: PLOT.height - 6, "text-anchor": anchor }, clock(at)),
  );
  const failures = time.periods.filter((period) => period.failures).map((period) => {
    const [x, width] = [time.x(period.start) - 2, time.x(period.end) - time.x(period.start) + 4];
    const place = { x, width, y: PLOT.top, height: PLOT.bottom - PLOT.top };
    return shape("rect", { class: "failure", ...place }, shape("title", {}, `${period.failures} failed`));
  });
  const attributes = { viewBox: `0 0 ${PLOT.width} ${PLOT.height}`, role: "img", "aria-label": title };
  return shape("svg", attributes, ...levels, ...times, ...failures, ...draw(y));
}

function lagChart(time, lagNow) {
  const points = time.periods.flatMap((period) => {
    const wasIdle = !period.lag_seconds && !period.changes && !period.snapshot_rows;
    return [...(wasIdle ? [[period.start, 0]] : []), [period.end, period.lag_seconds]];
  });
  if (lagNow !== null) points.push([time.end, lagNow]);
  const highest = Math.max(0, ...points.map(([, lag]) => lag));
  return chart("Lag", time, highest, span, (y) => [
    shape("polyline", { class: "trace", points: points.map(([at, lag]) => `${time.x(at)},${y(lag)}`).join(" ") }),
    ...points.map(([at, lag]) =>
      shape("circle", { class: "point", cx: time.x(at), cy: y(lag), r: 2.5 }, shape("title", {}, `${clock(at)}: ${span(lag)}`)),
    ),
  ]);
}

function throughputChart(time) {
  const bars = Array.from({ length: BARS }, () => ({ changes: 0, rows: 0 }));
  const barAt = (moment) => Math.min(BARS - 1, Math.floor((moment - time.from) / time.step));
  for (const period of time.periods) {
    const [first, last] = [barAt(period.start), barAt(period.end)];
    for (const bar of bars.slice(Math.max(0, first), last + 1)) {
      bar.changes += period.changes / (last - first + 1);
      bar.rows += period.snapshot_rows / (last - first + 1);
    }
  }
  const [highest, width] = [Math.max(...bars.map((bar) => bar.changes + bar.rows)), (PLOT.right - PLOT.left) / BARS];
  return chart("Throughput", time, highest, brief, (y) =>
    bars.flatMap(({ changes, rows }, index) => {
      const part = (kind, amount, below, words) => {
        const height = Math.max(1.5, y(0) - y(amount));
        const place = { x: PLOT.left + index * width + 1, width: width - 2, y: y(below) - height, height, rx: 1.5 };
        const title = shape("title", {}, `${count(Math.round(amount))} ${words}`);
        return amount ? [shape("rect", { class: kind, ...place }, title)] : [];
      };
      return [...part("changes", changes, 0, "changes"), ...part("rows", rows, changes, "rows loaded")];
    }),
  );
}

