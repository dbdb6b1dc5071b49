// What every page needs: its texts, a way to say things, the API, and times in the reader's zone.

import "./presses.js";

export const texts = JSON.parse(document.getElementById("texts").textContent);

const toast = document.getElementById("toast");
let hiding;

export function say(message, { lasting = false } = {}) {
  toast.textContent = message;
  clearTimeout(hiding);
  if (!lasting) hiding = setTimeout(() => (toast.textContent = ""), 4000);
}

// Rejects with a sentence for people.
export async function call(method, path, body) {
  const request = { method, body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(path, request).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (!response?.ok) throw new Error(answer?.message ?? texts.offline);
  return answer;
}

// Listens for an event on elements that may not exist yet, and shows what goes wrong.
export function on(type, selector, act) {
  document.addEventListener(type, async (event) => {
    const element = event.target.closest?.(selector);
    try {
      if (element) await act(element, event);
    } catch (error) {
      say(error.message);
    }
  });
}

// Takes everything off a page that its reader may no longer see.
export function withdrawPage(message) {
  const card = Object.assign(document.createElement("main"), { className: "message-page card" });
  const home = Object.assign(document.createElement("a"), { className: "brand", href: "/", textContent: "dingbridge" });
  card.append(home, Object.assign(document.createElement("p"), { textContent: message }));
  document.body.replaceChildren(card);
  document.title = "dingbridge";
}

export function localiseTimes(within) {
  const now = new Date();
  const language = document.documentElement.lang;
  for (const element of within.querySelectorAll("time")) {
    const moment = new Date(element.dateTime);
    const format = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    if (moment.toDateString() !== now.toDateString()) Object.assign(format, { month: "short", day: "numeric" });
    if (moment.getFullYear() !== now.getFullYear()) format.year = "numeric";
    element.textContent = moment.toLocaleString(language, format);
    element.title = moment.toLocaleString(language);
  }
}

localiseTimes(document);
on("click", "[data-post]", async ({ dataset }) => {
  if (!dataset.confirm || confirm(dataset.confirm)) await call("POST", dataset.post);
});
// A page that the browser has kept in its history shows an old draft, and what may since have been deleted.
addEventListener("pageshow", (event) => event.persisted && location.reload());
