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
