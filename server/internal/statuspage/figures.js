// The live figures: one scrape of /metrics a second, compared with earlier ones.

const windowMs = 60_000;
// The scrapes of the last minute, oldest first. They span less if the page is new, or was hidden.
let scrapes = [];

// Returns the series of Prometheus text as a map from name to a list of {labels, value}.
function parseMetrics(text) {
  const series = new Map();
  for (const [, name, labelText, value] of text.matchAll(/^([\w:]+)(?:\{([^\n]*)\})? (\S+)$/gm)) {
    const pairs = [...(labelText ?? "").matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map((match) => match.slice(1));
    if (!series.has(name)) series.set(name, []);
    series.get(name).push({ labels: Object.fromEntries(pairs), value: Number(value) });
  }
  return series;
}

// A missing scrape counts as zero, which makes a difference from it a total since the start.
function sum(scrape, name, wanted = {}) {
  return (scrape?.series.get(name) ?? [])
    .filter(({ labels }) => Object.entries(wanted).every(([label, value]) => labels[label] === value))
    .reduce((total, { value }) => total + value, 0);
}

const rise = (from, to, name, wanted) => sum(to, name, wanted) - sum(from, name, wanted);

const span = (from, to) => `in the last ${count((to.at - from.at) / 1000)} s`;

const hitRate = (from, to) =>
  rise(from, to, "radish_cache_hit_tokens_total") / rise(from, to, "sglang:prefill_effective_tokens_total");

// Interpolates within a bucket, as Prometheus does.
function quantile(from, to, name, q) {
  const rank = q * rise(from, to, `${name}_count`);
  if (!(rank > 0)) return NaN;
  let lower = 0;
  let below = 0;
  for (const le of new Set(to.series.get(`${name}_bucket`).map(({ labels }) => labels.le))) {
    if (le === "+Inf") break;
    const within = rise(from, to, `${name}_bucket`, { le });
    if (within >= rank) return lower + ((Number(le) - lower) * (rank - below)) / (within - below);
    lower = Number(le);
    below = within;
  }
  return lower;
}

function drawTrend(id, valueOf, top = 1) {
  const values = scrapes.map((scrape) => valueOf(scrape) || 0);
  const scale = 28 / Math.max(top, ...values);
  const xs = scrapes.map(({ at }) => 122 - (124 * (scrapes.at(-1).at - at)) / (windowMs - 2000));
  const line = values.map((value, i) => `L${xs[i].toFixed(1)} ${(29 - value * scale).toFixed(1)}`).join("");
  $(id).setAttribute("d", `M${xs[0].toFixed(1)} 32${line}V32`);
}

function showTiles(first, now) {
  const recent = hitRate(first, now);
  show("hit", percent(hitRate(null, now)));
  show("hit-note", Number.isFinite(recent) ? `${percent(recent)} ${span(first, now)}` : "since the start");
  drawTrend("hit-trend", (scrape) => hitRate(null, scrape));

  show("queue", `${count(sum(now, "sglang:num_queue_reqs"))} waiting`);
  show("queue-note", `${count(sum(now, "sglang:num_running_reqs"))} running · ${count(sum(now, "sglang:num_retracted_requests_total"))} retracted`);
  drawTrend("queue-trend", (scrape) => sum(scrape, "sglang:num_queue_reqs"));

  show("speed", `${count(sum(now, "sglang:gen_throughput"))} tokens/s`);
  show("speed-note", `${count(sum(now, "sglang:num_requests_total"))} requests finished`);
  drawTrend("speed-trend", (scrape) => sum(scrape, "sglang:gen_throughput"));
}

function showCache(now) {
  const pool = sum(now, "sglang:max_total_num_tokens");
  show("pool-note", `${count(pool)} tokens · ${count(sum(now, "sglang:evicted_tokens_total"))} evicted so far`);
  show("free", count(sum(now, "sglang:kv_available_tokens")));
  for (const [id, name] of [["used", "sglang:kv_used_tokens"], ["cached", "sglang:kv_evictable_tokens"]]) {
    show(id, count(sum(now, name)));
    fill($(`${id}-bar`), sum(now, name), pool);
  }
  const host = sum(now, "sglang:hicache_host_total_tokens");
  show("host", host ? `Host tier ${count(sum(now, "sglang:hicache_host_used_tokens"))} of ${count(host)}` : "");
  showDisk(now);
  showDivision(now, pool);

  for (const row of $("misses").rows) {
    const tokens = sum(now, "radish_cache_missed_tokens_total", { reason: row.dataset.reason });
    row.lastElementChild.textContent = count(tokens);
    fill(row.querySelector("i"), tokens, sum(now, "radish_cache_missed_tokens_total"));
  }
}

// The limit is 0 without a disk tier, and 2^63 for none.
function showDisk(now) {
  const gigabytes = (bytes) => `${(bytes / 1e9).toFixed(1)} GB`;
  const limit = sum(now, "radish_disk_max_bytes");
  const outOf = limit < 2 ** 63 ? ` of ${gigabytes(limit)}` : "";
  show("disk", limit ? `Disk tier ${gigabytes(sum(now, "radish_disk_used_bytes"))}${outOf}` : "");
}

// Only a model with window or recurrent layers divides its pool, or can miss for want of a state.
function showDivision(now, pool) {
  const { state_slots: stateSlots, window_slots: windowSlots } = info.caches;
  const forgets = stateSlots > 0 || windowSlots > 0;
  $("division").hidden = !forgets;
  $("no-state").hidden = !forgets;
  const share = (cache) => percent(sum(now, "radish_pool_slots", { cache }) / pool);
  const units = (prefix) => `${count(sum(now, `sglang:${prefix}_used_tokens`))} in use, ${count(sum(now, `sglang:${prefix}_evictable_tokens`))} cached`;
  show("kv-share", `Full KV ${share("kv")}`);
  show("window-share", windowSlots ? `Window tokens ${share("window")}: ${units("swa")}` : "");
  show("state-share", stateSlots ? `States ${share("state")}: ${units("mamba")}` : "");
}

function showLatency(first, now) {
  const from = rise(first, now, "sglang:time_to_first_token_seconds_count") > 0 ? first : null;
  show("latency-note", `${from ? span(from, now) : "since the start"}; percentiles are estimates`);
  for (const row of $("latency").tBodies[0].rows) {
    const name = `sglang:${row.dataset.series}_seconds`;
    const mean = rise(from, now, `${name}_sum`) / rise(from, now, `${name}_count`);
    [mean, ...[0.5, 0.9, 0.99].map((q) => quantile(from, now, name, q))].forEach((seconds, i) => {
      row.cells[i + 1].textContent = duration(seconds);
    });
  }
}

function showFigures(now) {
  scrapes = [...scrapes.filter(({ at }) => now.at - at < windowMs), now];
  const restarts = sum(now, "radish_scheduler_restarts_total");
  const facts = [info.device, info.dtype, `context ${count(info.context_length)}`, info.version];
  if (restarts) facts.push(`scheduler restarts: ${restarts}`);
  show("model", info.served_model_name);
  show("facts", facts.join(" · "));
  showTiles(scrapes[0], now);
  showCache(now);
  showLatency(scrapes[0], now);
}
