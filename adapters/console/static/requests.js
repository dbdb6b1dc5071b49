// Open permission requests and questions: deciding them, their time left, and a sign of one that is out of sight.

import { serverTime } from "./live.js";
import { call, on, texts } from "./page.js";
import { lock } from "./presses.js";

const banner = document.getElementById("waiting");

function timeLeft(expires) {
  const seconds = Math.max(0, Math.round(expires - serverTime()));
  return texts.time_left.replace("{}", `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")}`);
}

// A request counts as seen when its end, which has the buttons, is between the header and the composer.
function isInSight(request) {
  const { bottom } = request.getBoundingClientRect();
  const floor = document.querySelector(".dock")?.getBoundingClientRect().top ?? innerHeight;
  return bottom > banner.parentElement.offsetHeight + 40 && bottom <= floor + 12;
}

const firstUnseen = () => [...document.querySelectorAll("[data-ask]")].find((request) => !isInSight(request));

export function showRequests() {
  const unseen = firstUnseen();
  if (banner.hidden !== !unseen) banner.hidden = !unseen;
  banner.lastElementChild.dataset.expires = unseen?.querySelector("[data-expires]").dataset.expires ?? "";
  for (const clock of document.querySelectorAll("[data-expires]")) {
    const text = clock.dataset.expires && timeLeft(Number(clock.dataset.expires));
    if (clock.textContent !== text) clock.textContent = text;
  }
}

export function startRequests(api) {
  const decide = (control, values) =>
    call("POST", `${api}/asks/${encodeURIComponent(control.closest("[data-ask]").dataset.ask)}`, { values });

  on("submit", "[data-ask] form", async (form, event) => {
    event.preventDefault();
    const values = new FormData(form, event.submitter).getAll("values").filter((value) => value.trim());
    if (values.length) await decide(form, values);
  });
  on("click", "[data-skip]", (button) => decide(button, ["deny"]));
  on("click", "#waiting", () => {
    const [request, covered] = [firstUnseen(), document.querySelector(".dock")?.offsetHeight ?? 0];
    scrollBy(0, request.getBoundingClientRect().bottom + covered + 16 - innerHeight);
    // A second tap must not land on a button that has just come under the finger.
    for (const button of request.querySelectorAll("button")) lock(button);
  });

  for (const type of ["scroll", "resize"]) addEventListener(type, showRequests, { passive: true });
  setInterval(showRequests, 1000);
  showRequests();
}
