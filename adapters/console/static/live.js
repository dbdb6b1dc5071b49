// Follows the server's stream of a page, and says so when it is lost.

import { apply, container } from "./blocks.js";
import { say, texts, withdrawPage } from "./page.js";
import { afterPress } from "./presses.js";

const RECONNECT_MS = 3000;
// How late a heartbeat may be before the server counts as lost.
const GRACE_MS = 5000;
const TURNED_AWAY = [401, 403, 404];

let clockOffset = 0;

// In seconds. The reader's own clock may be wrong.
export const serverTime = () => Date.now() / 1000 + clockOffset;

// An EventSource does not tell why it was turned away, as when a login or a link has expired.
async function refusalAt(address) {
  const response = await fetch(address).catch(() => null);
  if (!TURNED_AWAY.includes(response?.status)) return void response?.body.cancel();
  return (await response.json().catch(() => null))?.message;
}

function showOffline(isOffline) {
  if (document.body.classList.contains("offline") === isOffline) return;
  document.body.classList.toggle("offline", isOffline);
  say(isOffline ? texts.offline : "", { lasting: true });
}

// `around` gets each update and the function that applies it.
export function follow(around = (_page, update) => update()) {
  let source;
  let timer;

  function disconnect() {
    source?.close();
    clearTimeout(timer);
  }

  function end(message) {
    disconnect();
    document.removeEventListener("visibilitychange", connect);
    afterPress(() => withdrawPage(message));
  }

  function reconnectAfter(ms) {
    clearTimeout(timer);
    timer = setTimeout(() => {
      showOffline(true);
      connect();
    }, ms);
  }

  // Browsers allow six connections to a server, so a hidden tab gives up its own.
  function connect() {
    disconnect();
    if (document.hidden) return;
    source = new EventSource(container.dataset.events);
    reconnectAfter(3 * GRACE_MS);
    source.addEventListener("heartbeat", (event) => {
      const { now, next_within } = JSON.parse(event.data);
      clockOffset = now - Date.now() / 1000;
      showOffline(false);
      reconnectAfter(next_within * 1000 + GRACE_MS);
    });
    source.addEventListener("page", (event) => {
      const page = JSON.parse(event.data);
      afterPress(() => around(page, () => apply(page)));
    });
    source.addEventListener("end", (event) => end(JSON.parse(event.data).message));
    source.addEventListener("error", async ({ target }) => {
      const hasGivenUp = target.readyState === EventSource.CLOSED;
      const refusal = hasGivenUp && (await refusalAt(target.url));
      if (refusal) return end(refusal);
      showOffline(true);
      if (hasGivenUp) reconnectAfter(RECONNECT_MS);
    });
  }

  document.addEventListener("visibilitychange", connect);
  connect();
}
