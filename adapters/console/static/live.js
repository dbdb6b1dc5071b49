// Keeps #blocks as the server says it should be, touching only the blocks that changed.

import { localiseTimes, say, texts } from "./page.js";

const container = document.getElementById("blocks");
const RECONNECT_MS = 3000;

function fill(element, block) {
  const wasOpen = element.querySelector("details")?.open;
  const focused = [...element.querySelectorAll("a, button, summary")].indexOf(document.activeElement);
  element.innerHTML = block.html;
  element.dataset.version = block.version;
  if (wasOpen) element.querySelector("details")?.setAttribute("open", "");
  // Focus goes back to the block, never to a button that may now mean something else.
  if (focused >= 0) {
    element.tabIndex = -1;
    element.focus({ preventScroll: true });
  }
  localiseTimes(element);
}

function apply(blocks) {
  const wanted = new Set(blocks.map((block) => block.id));
  for (const element of [...container.children]) if (!wanted.has(element.id)) element.remove();
  let next = container.firstElementChild;
  for (const block of blocks) {
    const element = document.getElementById(block.id) ?? Object.assign(document.createElement("div"), { id: block.id });
    if (element.dataset.version !== block.version) fill(element, block);
    if (element === next) next = next.nextElementSibling;
    else container.insertBefore(element, next);
  }
}

// An EventSource does not tell why it was turned away, as when a login or a link has expired.
async function refusalAt(address) {
  const response = await fetch(address).catch(() => null);
  if (response?.ok) return void response.body.cancel();
  return (await response?.json().catch(() => null))?.message;
}

// `around` gets each update and the function that applies it.
export function follow(around = (_page, update) => update()) {
  if (!container?.dataset.events) return;
  let source;
  let isOffline = false;

  // Browsers allow six connections to a server, so a hidden tab gives up its own.
  function connect() {
    source?.close();
    if (document.hidden) return;
    source = new EventSource(container.dataset.events);
    source.addEventListener("page", (event) => {
      if (isOffline) say("");
      isOffline = false;
      const page = JSON.parse(event.data);
      around(page, () => apply(page.blocks));
    });
    source.addEventListener("end", (event) => {
      source.close();
      say(JSON.parse(event.data).message, { lasting: true });
    });
    source.addEventListener("error", async ({ target }) => {
      const hasGivenUp = target.readyState === EventSource.CLOSED;
      const refusal = hasGivenUp && (await refusalAt(target.url));
      isOffline = true;
      say(refusal || texts.offline, { lasting: true });
      if (hasGivenUp && !refusal) setTimeout(connect, RECONNECT_MS);
    });
  }

  document.addEventListener("visibilitychange", connect);
  connect();
}
