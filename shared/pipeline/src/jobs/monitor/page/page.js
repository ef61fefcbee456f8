const TABLES_SHOWN = 200;
const WINDOWS_SHOWN = 8;
const URGENCY = ["held", "different", "stale", "left_out", "paused", "loading", "repairing", "waiting", "skipped", "streaming"];

const part = (id) => document.getElementById(id);
const given = JSON.parse(part("given").textContent);
let shown = null;

const badge = (state, words = state.replace("_", " ")) => element("span", { class: `badge ${state}` }, words);
const figure = (text) => element("td", { class: "number" }, text);
const ago = (moment) => `${span(seconds(shown.read_at) - seconds(moment))} ago`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

function showHealth({ state, message }) {
  document.title = `${state} · ${given.status.pipeline} · tidegate`;
  part("health").className = state;
  part("state").textContent = state;
  part("message").textContent = sentence(message);
}

function showFigures({ lag, retained_wal_bytes, oplog_seconds_left, measured_at, reported_at, recent_windows }) {
  const measured = measured_at ? `measured ${ago(measured_at)}` : "not measured yet";
  const known = (value, format) => (value === null ? "–" : format(value));
  const sum = (key) => recent_windows.reduce((total, period) => total + period[key], 0);
  const log = oplog_seconds_left === null
    ? ["Retained WAL", known(retained_wal_bytes, size), measured]
    : ["Oplog left", span(oplog_seconds_left), measured];
  const cards = [
    ["Lag, at most", known(lag.seconds, span), lag.bytes === null ? "" : `${size(lag.bytes)} of log when measured`],
    log,
    ["Recent changes", count(sum("changes")), `and ${count(sum("snapshot_rows"))} rows loaded`],
    ["Last report", known(reported_at, ago), `${count(sum("failures"))} of ${count(sum("windows"))} recent windows failed`],
  ];
  const card = ([name, value, note]) =>
    element("div", { class: "card" }, element("p", { class: "quiet" }, name), element("p", { class: "figure" }, value),
      element("p", { class: "quiet" }, note));
  part("figures").replaceChildren(...cards.map(card));
}

function showErrors({ last_error, recent_errors }) {
  const item = (error, state, word) =>
    element("li", {}, badge(state, `${word}, ${ago(error.at)}`), " ", error.message);
  const past = recent_errors.filter((error) => error.at !== last_error?.at).reverse();
  const items = [...(last_error ? [item(last_error, "failing", "now")] : []), ...past.map((e) => item(e, "past", "past"))];
  part("errors").replaceChildren(...items);
  part("errors-card").hidden = !items.length;
}

function details({ last_error, progress, reason, proven_at }) {
  if (last_error) return [badge("failing", "named in the error")];
  if (!progress) return [reason ?? (proven_at ? `proven equal ${ago(proven_at)}` : "")];
  const left = progress.seconds_left === null ? "" : `, ${span(progress.seconds_left)} left`;
  const words = `${count(progress.rows)} of about ${count(progress.estimated_rows)} rows${left}`;
  return [element("progress", { max: 100, value: progress.percent }), words];
}

function tableRow(table) {
  const last = table.recent_changes?.at(-1);
  return element("tr", {}, element("td", { class: "name" }, table.table), element("td", {}, badge(table.state)),
    figure(typeof table.lag_seconds === "number" ? span(table.lag_seconds) : "–"),
    figure(last ? `${count(last.changes)} · ${ago(last.at)}` : "–"), element("td", {}, ...details(table)));
}

function showTables({ tables, last_window, skipped_tables }) {
  const listed = last_window?.report.skipped_tables ?? [];
  const all = new Map(listed.map((skipped) => [skipped.table, { ...skipped, state: "skipped" }]));
  for (const table of tables) all.set(table.table, { ...table, reason: table.reason ?? all.get(table.table)?.reason });
  const rank = (table) => (table.last_error ? -1 : URGENCY.indexOf(table.state));
  const wanted = [...all.values()]
    .filter((table) => table.table.toLowerCase().includes(part("filter").value.toLowerCase()))
    .sort((a, b) => rank(a) - rank(b) || a.table.localeCompare(b.table));
  part("tables-title").textContent = `Tables (${count(all.size)})`;
  part("tables").replaceChildren(...wanted.slice(0, TABLES_SHOWN).map(tableRow));
  part("unlisted").textContent = [
    wanted.length > TABLES_SHOWN ? `${count(wanted.length - TABLES_SHOWN)} more match; use the filter.` : "",
    skipped_tables > listed.length ? `${count(skipped_tables)} are skipped in all; see tidegate discover.` : "",
  ].join(" ");
}

function windowsRow(period) {
  const [start, end] = [seconds(period.started_at), seconds(period.ended_at)];
  return element("tr", {}, element("td", {}, clock(end)), figure(span(end - start)), figure(count(period.windows)),
    figure(period.failures ? badge("failing", count(period.failures)) : "0"), figure(count(period.changes)),
    figure(count(period.snapshot_rows)), figure(span(period.lag_seconds)));
}

// Without an answer, the older figures stay, dimmed.
function show(status) {
  if (status.error) {
    part("details").hidden = !shown;
    return showHealth({ state: "unknown", message: status.error });
  }
  shown = status;
  const time = timeline(status);
  part("details").hidden = false;
  part("route").textContent = `${status.source} → ${status.target}`;
  part("read-at").textContent = `as of ${new Date(status.read_at).toLocaleString("en-GB")}`;
  part("pause").hidden = !given.canPause;
  part("pause").textContent = status.paused ? "Resume" : "Pause";
  part("step").textContent = span(time.step);
  part("lag-chart").replaceChildren(lagChart(time, status.lag.seconds));
  part("throughput-chart").replaceChildren(throughputChart(time));
  part("windows").replaceChildren(...status.recent_windows.slice(-WINDOWS_SHOWN).reverse().map(windowsRow));
  showHealth(status.health);
  showFigures(status);
  showErrors(status);
  showTables(status);
}

function unanswered() {
  const advice = "If it has ended, its log and `tidegate status` say why; start it again and this page goes on";
  const last = shown?.health.state === "failing" ? `. Its last report: ${shown.health.message}` : "";
  return { error: `the server of this page does not answer. ${advice}${last}` };
}

async function refresh() {
  const answer = fetch(`status.json${location.search}`, { signal: AbortSignal.timeout(20000) });
  const status = await answer.then((reply) => reply.json(), unanswered).catch(unanswered);
  show(status.health || status.error ? status : unanswered());
}

async function togglePause() {
  const reply = await fetch(shown.paused ? "resume" : "pause", { method: "POST" }).catch(() => null);
  if (reply && !reply.ok) show({ error: await reply.text() });
  else await refresh();
}

part("pipeline").textContent = given.status.pipeline;
part("pause").addEventListener("click", togglePause);
part("filter").addEventListener("input", () => showTables(shown));
show(given.status);
// A saved copy has no server to ask.
if (location.protocol !== "file:") setInterval(() => document.hidden || refresh(), given.refreshSeconds * 1000);
