// A transcript, and what can be done to it.

import { startComposer } from "./composer.js";
import { follow } from "./live.js";
import { call, on, say, texts } from "./page.js";
import { lockDisplaced } from "./presses.js";
import { showRequests, startRequests } from "./requests.js";

const api = `/api/conversations/${document.querySelector("main").dataset.conversation}`;
const page = document.documentElement;
const NEAR_END_PX = 80;
const isLatest = !document.querySelector("a[rel=next]");
const LOOPBACK = /^(localhost|127\.[\d.]+|\[::1\])$/;

const distanceFromEnd = () => page.scrollHeight - scrollY - innerHeight;

function toEnd() {
  scrollTo(0, page.scrollHeight);
  lockDisplaced();
}

async function copy(text, done) {
  try {
    await navigator.clipboard.writeText(text);
    say(done);
  } catch {
    // There is no clipboard over plain HTTP.
    prompt(texts.copy_this, text);
  }
}

follow(({ title }, update) => {
  const wasAtEnd = distanceFromEnd() < NEAR_END_PX;
  update();
  if (wasAtEnd && isLatest) toEnd();
  showRequests();
  if (!title) return;
  document.querySelector("h1").textContent = title;
  document.title = `${title} · dingbridge`;
});

on("click", "[data-copy]", (button) => copy(button.dataset.copy, texts.copied));
on("click", "#continue", async () => location.assign((await call("POST", `${api}/current`)).url));

on("click", "#share", async () => {
  const { url, public_url } = await call("POST", `${api}/share`);
  const isLocal = !public_url && LOOPBACK.test(location.hostname);
  await copy(public_url ?? location.origin + url, isLocal ? texts.shared_locally : texts.shared);
});

on("click", "#delete", async () => {
  if (!confirm(texts.confirm_delete)) return;
  await call("DELETE", api);
  location.assign("/");
});

const composer = document.getElementById("composer");
if (composer) {
  startComposer(api, toEnd);
  // As the composer grows, it must not cover the last message.
  let height = composer.offsetHeight;
  new ResizeObserver(() => {
    if (distanceFromEnd() < NEAR_END_PX + composer.offsetHeight - height) toEnd();
    height = composer.offsetHeight;
  }).observe(composer);
}
if (!location.hash && !new URLSearchParams(location.search).has("since")) toEnd();
startRequests(api);
