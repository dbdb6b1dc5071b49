// Makes #blocks what the server says it should be, touching only the blocks that changed.

import { localiseTimes } from "./page.js";

export const container = document.getElementById("blocks");

// An open question's fields are told apart from those of the next one.
const fieldKey = (field) => `${field.closest("[data-ask]")?.dataset.ask} ${field.type} ${field.defaultValue}`;

function fill(element, block) {
  const wereOpen = [...element.querySelectorAll("details")].map((details) => details.open);
  const fields = new Map([...element.querySelectorAll("input")].map((field) => [fieldKey(field), field]));
  const focused = element.contains(document.activeElement) ? document.activeElement : null;
  element.innerHTML = block.html;
  element.dataset.version = block.version;
  element.querySelectorAll("details").forEach((details, index) => (details.open = Boolean(wereOpen[index])));
  for (const field of element.querySelectorAll("input")) field.replaceWith(fields.get(fieldKey(field)) ?? field);
  // Focus goes back to a field or to the block, never to a button that may now mean something else.
  if (focused) {
    element.tabIndex = -1;
    (focused.isConnected ? focused : element).focus({ preventScroll: true });
  }
  localiseTimes(element);
}

// Entries that have fallen off the latest page stay, because someone may be reading them.
const isOlder = (element, page) => Boolean(element.dataset.at) && Number(element.dataset.at) < page.earlier;

// If the page has missed entries, as a hidden tab does, the new link to earlier ones stands in their place.
function markGap(older, page) {
  if (page.blocks.some(({ id, at }) => at && document.getElementById(id))) return;
  const start = page.blocks[0];
  const gap = Object.assign(document.createElement("div"), { innerHTML: start.html ?? "" });
  gap.dataset.at = older.at(-1).dataset.at;
  older.at(-1).after(gap);
  older.push(gap);
}

export function apply(page) {
  const older = [...container.children].filter((element) => isOlder(element, page));
  if (older.length) markGap(older, page);
  // The first block links to what came before the oldest entry that is shown.
  const kept = new Set(older.length ? [container.firstElementChild, ...older] : []);
  const blocks = page.blocks.slice(older.length ? 1 : 0);
  const wanted = new Set(blocks.map((block) => block.id));
  for (const element of [...container.children]) if (!wanted.has(element.id) && !kept.has(element)) element.remove();
  let next = container.firstElementChild;
  for (const block of blocks) {
    const element = document.getElementById(block.id) ?? Object.assign(document.createElement("div"), { id: block.id });
    if (element.dataset.version !== block.version) fill(element, block);
    element.dataset.at = block.at ?? "";
    while (kept.has(next)) next = next.nextElementSibling;
    if (element === next) next = next.nextElementSibling;
    else container.insertBefore(element, next);
  }
}
