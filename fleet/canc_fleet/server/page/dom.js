// Building elements. Every string becomes a text node, so nothing from the server is ever parsed as markup.

export const byId = (id) => document.getElementById(id);

// Control and direction codes could hide or reorder the text around them.
const visible = (text) =>
  String(text).replace(/(?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu, (code) => `\\u{${code.codePointAt(0).toString(16)}}`);

export function fill(parent, ...children) {
  const present = children.flat(Infinity).filter((child) => child !== null && child !== undefined && child !== false);
  parent.replaceChildren(...present.map((child) => (child instanceof Node ? child : visible(child))));
  return parent;
}

/** `kind` is a tag with its classes, such as "span.badge.live". */
export function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  return fill(made, children);
}

export const button = (kind, label, onclick) => Object.assign(element(kind, label), { onclick });
export const badge = (tone, text) => element(`span.badge.${tone}`, text);
export const quiet = (...children) => element("p.quiet", children);
export const rank = (numbers) => numbers?.join(".") ?? "none";
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function moment(seconds) {
  const style = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  return new Date(seconds * 1000).toLocaleString("en", style);
}

export function ago(seconds) {
  const past = Date.now() / 1000 - seconds;
  const [unit, size] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, size]) => past >= size) ?? [];
  const text = unit ? `${counted(Math.floor(past / size), unit)} ago` : "just now";
  return Object.assign(element("time", text), { title: moment(seconds) });
}

/** Each cell knows its heading, which a narrow window shows beside it. */
export function table(headings, rows) {
  function cell(content, column) {
    const made = element("td", element("div", content));
    made.dataset.heading = headings[column];
    return made;
  }
  const head = element("thead", element("tr", headings.map((heading) => element("th", heading))));
  return element("table", head, element("tbody", rows.map((row) => element("tr", row.map(cell)))));
}

/** One page of `items` at a time. `draw` makes the elements of a page. */
export function paged(items, size, draw) {
  const [body, place] = [element("div"), element("span.quiet")];
  let first = 0;
  const [back, on] = [button("button", "Previous", () => turn(-size)), button("button", "Next", () => turn(size))];
  function turn(by) {
    if (first + by < 0 || first + by >= items.length) return;
    first += by;
    fill(body, draw(items.slice(first, first + size)));
    fill(place, `${first + 1} to ${Math.min(first + size, items.length)} of ${items.length.toLocaleString("en")}`);
    // A button that is really disabled would drop the keyboard's focus.
    back.ariaDisabled = first === 0;
    on.ariaDisabled = first + size >= items.length;
  }
  turn(0);
  return [body, items.length > size && element("div.row.pager", place, back, on)];
}

/** Buttons of which one is pressed. `counts` has a label and a number for each. */
export function choices(parent, counts, chosen, choose) {
  const buttons = counts.map(([label, count]) => {
    const made = button("button.choice", [label, " ", element("b", count.toLocaleString("en"))], () => {
      for (const other of buttons) other.ariaPressed = other === made;
      choose(label);
    });
    made.ariaPressed = label === chosen;
    return made;
  });
  fill(parent, buttons);
}

/** Wraps a handler, so that its failure reaches the one place that shows failures. */
export function guarded(action) {
  return async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      document.dispatchEvent(new CustomEvent("failure", { detail: error }));
    }
  };
}
