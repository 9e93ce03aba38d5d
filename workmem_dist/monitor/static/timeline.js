// Attempts over time, by worker. Attempts that overlap get lanes of their own.

import { counted, duration, empty, h, muted, number, svg } from "./dom.js";
import { colourOf, outcomeOf } from "./replay.js";

const MOST_ATTEMPTS = 5000;
const TICKS = 5;

export function timelineTab(page) {
  const element = h("div", { class: "timeline" });

  function update() {
    const attempts = page.replay.attempts.slice(-MOST_ATTEMPTS);
    if (!attempts.length) return element.replaceChildren(empty("No step has started."));
    const last = Date.parse(page.events[page.replay.position - 1].at);
    const until = page.isLive && page.counts.running ? Math.max(last, Date.now() + page.clockSkew) : last;
    const [start, span] = [attempts[0].from, Math.max(until - attempts[0].from, 1)];
    const percent = (milliseconds) => `${(100 * milliseconds) / span}%`;
    const ticks = Array.from({ length: TICKS + 1 }, (_, tick) => h("span", null, duration((span * tick) / TICKS)));
    element.replaceChildren(h("div", { class: "axis muted" }, ticks));
    for (const [worker, own] of Map.groupBy(attempts, (attempt) => attempt.worker.split("/")[0])) {
      const lanes = [];
      const placed = own.map((attempt) => {
        const free = lanes.findIndex((end) => end <= attempt.from);
        const lane = free < 0 ? lanes.length : free;
        lanes[lane] = attempt.to ?? Infinity;
        return [attempt, lane];
      });
      const height = Math.max(Math.min(Math.floor(220 / lanes.length), 24), 3);
      const bars = placed.map(([attempt, lane]) => {
        const took = (attempt.to ?? until) - attempt.from;
        const box = { x: percent(attempt.from - start), y: lane * height, width: percent(Math.max(took, span / 400)), height: height - 1 };
        const look = `${colourOf(attempt)} ${attempt.step === page.selected ? "chosen" : ""}`;
        return svg(
          "svg",
          { ...box, class: look, onpointerdown: () => page.select(attempt.step) },
          svg("title", null, `${attempt.step}, attempt ${attempt.number}: ${outcomeOf(attempt)}, ${duration(took)}`),
          svg("rect", { width: "100%", height: "100%", rx: 3 }),
          height >= 16 && took > span / 20 && svg("text", { x: 5, y: height / 2 + 3 }, attempt.step),
        );
      });
      const about = `${[...new Set(own.map((attempt) => attempt.role))].join(", ")} · ${counted(own.length, "attempt")}`;
      element.append(
        h("div", { class: "lane-title" }, h("span", { class: "mono" }, worker), " ", muted(about)),
        svg("svg", { class: "lanes", width: "100%", height: lanes.length * height, role: "img", "aria-label": about }, bars),
      );
    }
    if (page.replay.attempts.length > MOST_ATTEMPTS) element.append(empty(`These are the last ${number(MOST_ATTEMPTS)} attempts.`));
  }

  return { element, update };
}
