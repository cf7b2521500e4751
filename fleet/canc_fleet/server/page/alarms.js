// Alarms over time, and single reports with their frames.

import { ago, counted, element, moment, quiet, table } from "./dom.js";

const FRAMES_SHOWN = 8;
const EXTENDED = 1;

export function chart({ start_at, bucket_seconds, counts }) {
  const most = Math.max(...counts);
  const total = counts.reduce((sum, count) => sum + count, 0);
  const startOf = (bucket) => moment(start_at + bucket * bucket_seconds);
  const bars = counts.map((count, bucket) => {
    const bar = element(count ? "div.bar" : "div");
    bar.style.height = `${(100 * count) / (most || 1)}%`;
    return Object.assign(element("div", bar), { title: `${counted(count, "alarm")} from ${startOf(bucket)}` });
  });
  const peak = most ? `, at most ${most.toLocaleString("en")} from ${startOf(counts.indexOf(most))}` : "";
  return [
    element("p", element("strong.figure", counted(total, "alarm")), element("span.quiet", ` received${peak}`)),
    Object.assign(element("div.chart", bars), { role: "img", ariaLabel: `${counted(total, "alarm")}${peak}` }),
    element("div.row.spread.quiet", element("small", startOf(0)), element("small", "now")),
  ];
}

export function reportTable(reports, withFrames) {
  if (!reports.length) return quiet("No reports.");
  const rows = reports.map(({ terminal, received_at, event, frames }) => [
    ago(received_at),
    terminal,
    [
      element("strong", event.verdict ?? event.rule),
      ` on ${[event.bus, event.id, event.name].filter(Boolean).join(" ")}`,
      element("div.quiet", `${[event.stage, event.rule].filter(Boolean).join(", ")}: ${event.message}`),
    ],
    ...(withFrames ? [frameLines(frames)] : []),
  ]);
  return table(["Received", "Terminal", "Alarm", ...(withFrames ? ["Frames"] : [])], rows);
}

function frameLines(frames) {
  const lines = frames.slice(0, FRAMES_SHOWN).map(({ bus, id, flags, data }) => {
    const spelled = id.toString(16).padStart(flags & EXTENDED ? 8 : 3, "0");
    return `${bus}  ${[spelled, "", ...(data.match(/../g) ?? [])].join(" ").toUpperCase()}`;
  });
  const more = frames.length - lines.length;
  return [element("pre", lines.join("\n")), more > 0 && element("small.quiet", `and ${more} more`)];
}
