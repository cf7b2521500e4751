// Alarms over time, and single reports with their frames.

import { ago, counted, element, moment, quiet, table } from "./dom.js";

const FRAMES_SHOWN = 8;
const CLASSES_SHOWN = 4;
const EXTENDED = 1;

const sum = (counts) => counts.reduce((total, count) => total + count, 0);

export function chart({ start_at, bucket_seconds, counts, classes }) {
  const [most, total] = [Math.max(...counts), sum(counts)];
  const startOf = (bucket) => moment(start_at + bucket * bucket_seconds);
  const named = Object.entries(classes).sort(([, a], [, b]) => sum(b) - sum(a)).slice(0, CLASSES_SHOWN);
  const rest = counts.map((count, bucket) => count - sum(named.map(([, own]) => own[bucket])));
  const series = [...named.map(([name, own], at) => [name, own, `hue-${at}`]), ["others", rest, "plain"]];
  const columns = counts.map((_, bucket) => {
    const present = series.filter(([, own]) => own[bucket]);
    const bars = present.map(([, own, hue]) => {
      const bar = element(`div.bar.${hue}`);
      bar.style.height = `${(100 * own[bucket]) / most}%`;
      return bar;
    });
    const title = [`From ${startOf(bucket)}`, ...present.map(([name, own]) => `${name}: ${own[bucket]}`)].join("\n");
    return Object.assign(element("div", bars), { title });
  });
  const legend = series
    .filter(([, own]) => sum(own))
    .map(([name, own, hue]) => element("small", element(`span.${hue}`, "■ "), `${name} ${sum(own).toLocaleString("en")}`));
  const peak = most ? `, at most ${most.toLocaleString("en")} from ${startOf(counts.indexOf(most))}` : "";
  return [
    element("p", element("strong.figure", counted(total, "alarm")), element("span.quiet", ` received${peak}`)),
    Object.assign(element("div.chart", columns), { role: "img", ariaLabel: `${counted(total, "alarm")}${peak}` }),
    element("div.row.spread.quiet", element("small", startOf(0)), element("small", "now")),
    element("div.row", legend),
  ];
}

export function reportTable(reports, withFrames) {
  if (!reports.length) return quiet("No reports.");
  const rows = reports.map(({ terminal, received_at, event, frames }) => [
    ago(received_at),
    terminal,
    [
      element("strong", event.verdict ?? event.rule),
      event.kind === "status" && element("span.quiet", " (status)"),
      ` on ${[event.bus, event.id, event.name].filter(Boolean).join(" ")}`,
      element("div.quiet", `${[event.stage, event.rule].filter(Boolean).join(", ")}: ${event.message}`),
    ],
    ...(withFrames ? [frameLines(frames)] : []),
  ]);
  return table(["Received", "Terminal", "Event", ...(withFrames ? ["Frames"] : [])], rows);
}

function frameLines(frames) {
  const repeats = new Map();
  for (const { bus, id, flags, data } of frames) {
    const spelled = id.toString(16).padStart(flags & EXTENDED ? 8 : 3, "0");
    const line = `${bus} ${[spelled, "", ...(data.match(/../g) ?? [])].join(" ").toUpperCase()}`;
    repeats.set(line, (repeats.get(line) ?? 0) + 1);
  }
  const lines = [...repeats].map(([line, count]) => (count > 1 ? `${line} ×${count}` : line));
  const more = lines.splice(FRAMES_SHOWN).length;
  return [element("pre", lines.join("\n")), more > 0 && element("small.quiet", `and ${more} more`)];
}
