// Draws each <canvas data-chart> from the JSON in its data-values. Its bars lead where the links inside it do.
"use strict";

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// The unit that suits the largest of some times, so that an axis's ticks are round.
function timeUnit(times) {
  const largest = Math.max(...times.map(Math.abs));
  const [name, seconds] = [["h", 3600], ["min", 60], ["s", 1]].find(([, s]) => largest >= 2 * s)
    ?? (largest >= 0.5 ? ["s", 1] : ["ms", 0.001]);
  return { of: (time) => time / seconds, show: (amount) => `${Number(amount.toPrecision(3))} ${name}` };
}

const timeline = { grid: { display: false }, ticks: { maxRotation: 0, maxTicksLimit: 6, autoSkipPadding: 16 } };
const tooltip = (describe) => ({
  callbacks: { label: (item) => `${item.dataset.label}: ${describe(item)}` },
  filter: (item) => item.raw !== null,
});

// Reads 0% or 100% only if it is.
function percent(amount) {
  if (amount > 0 && amount < 1) return amount < 0.1 ? "<0.1%" : `${amount.toFixed(1)}%`;
  if (amount > 99 && amount < 100) return amount > 99.9 ? ">99.9%" : `${amount.toFixed(1)}%`;
  return `${Math.round(amount)}%`;
}

// A series with a bar wherever its value is not null.
const bars = (label, shade, data) => ({ label, data, backgroundColor: colour(shade), grouped: false, maxBarThickness: 36 });

const charts = {
  savings({ labels, saved }) {
    const time = timeUnit(saved);
    const only = (keep) => saved.map((seconds) => (keep(seconds) ? time.of(seconds) : null));
    return {
      data: { labels, datasets: [bars("saved", "exact", only((s) => s >= 0)), bars("lost", "loss", only((s) => s < 0))] },
      options: {
        scales: { x: timeline, y: { ticks: { callback: time.show, maxTicksLimit: 6 } } },
        plugins: { tooltip: tooltip((item) => time.show(item.raw)) },
      },
    };
  },

  rates({ labels, splits }) {
    const all = labels.map((_, at) => splits.exact[at] + splits.subset[at] + splits.computed[at]);
    const datasets = ["exact", "subset", "computed"].map((outcome) => ({
      label: outcome, backgroundColor: colour(outcome), maxBarThickness: 36,
      data: splits[outcome].map((count, at) => (100 * count) / (all[at] || 1)),
    }));
    const y = { stacked: true, max: 100, ticks: { stepSize: 25, callback: (share) => `${share}%` } };
    const describe = (item) => `${splits[item.dataset.label][item.dataIndex]} (${percent(item.raw)})`;
    return {
      data: { labels, datasets },
      options: { scales: { x: { ...timeline, stacked: true }, y }, plugins: { tooltip: tooltip(describe) } },
    };
  },

  times({ labels, seconds, stopped, predicted }) {
    const time = timeUnit([...seconds, ...predicted]);
    const only = (wanted) => seconds.map((took, at) => (stopped[at] === wanted ? time.of(took) : null));
    const marks = {
      type: "line", label: "predicted", showLine: false, order: -1, pointRadius: 2, backgroundColor: colour("text"),
      data: predicted.map((guess) => (guess === null ? null : time.of(guess))),
    };
    return {
      data: { labels, datasets: [bars("took", "subset", only(false)), bars("failed", "loss", only(true)), marks] },
      options: {
        scales: { x: timeline, y: { min: 0, ticks: { callback: time.show, maxTicksLimit: 6 } } },
        plugins: { tooltip: tooltip((item) => time.show(item.raw)) },
      },
    };
  },

  errors({ labels, errors }) {
    const only = (keep) => errors.map((error) => (error !== null && keep(error) ? 100 * error : null));
    return {
      data: { labels, datasets: [bars("too high", "share", only((e) => e >= 0)), bars("too low", "computed", only((e) => e < 0))] },
      options: {
        scales: { x: timeline, y: { ticks: { callback: (error) => `${error}%`, maxTicksLimit: 6 } } },
        plugins: { tooltip: tooltip((item) => percent(Math.abs(item.raw))) },
      },
    };
  },

  prediction({ predicted, low, high, actual }) {
    const time = timeUnit([predicted, actual, high ?? 0]);
    const rows = [
      ["predicted", [predicted], colour("subset")],
      ...(low === null || high === null ? [] : [["80% interval", [low, high], `${colour("subset")}66`]]),
      ["actual", [actual], colour("exact")],
    ];
    const data = rows.map(([, times]) => (times.length > 1 ? times.map(time.of) : time.of(times[0])));
    const backgroundColor = rows.map((row) => row[2]);
    return {
      data: { labels: rows.map(([label]) => label), datasets: [{ label: "time", data, backgroundColor, maxBarThickness: 22 }] },
      options: {
        indexAxis: "y",
        interaction: { axis: "y" },
        scales: { x: { min: 0, ticks: { callback: time.show, maxTicksLimit: 7 } }, y: { grid: { display: false } } },
        plugins: { legend: { display: false }, tooltip: tooltip((item) => [item.raw].flat().map(time.show).join(" to ")) },
      },
    };
  },
};

Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false });
Object.assign(Chart.defaults.interaction, { mode: "index", intersect: false });
Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
Chart.defaults.plugins.legend.position = "bottom";
Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 10, boxHeight: 10 });

function linked(canvas) {
  const links = canvas.querySelectorAll("a");
  const linkAt = (bars) => links[bars[0]?.index];
  return {
    onClick: (_, bars) => linkAt(bars) && location.assign(linkAt(bars).href),
    onHover: (_, bars) => canvas.classList.toggle("pointing", Boolean(linkAt(bars))),
  };
}

function draw() {
  Object.assign(Chart.defaults, { color: colour("muted"), borderColor: colour("line") });
  for (const canvas of document.querySelectorAll("canvas[data-chart]")) {
    Chart.getChart(canvas)?.destroy();
    const { data, options } = charts[canvas.dataset.chart](JSON.parse(canvas.dataset.values));
    new Chart(canvas, { type: "bar", data, options: { ...options, ...linked(canvas) } });
  }
}

draw();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
// Only the browser knows the address as it is outside any proxy.
for (const place of document.querySelectorAll("[data-address]")) {
  place.textContent = new URL(".", location).href.replace(/\/$/, "");
}
