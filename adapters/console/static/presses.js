// Keeps a control from taking a click, tap or key press that was meant for another.
//
// A control is locked for a moment when it appears, and when it lies where another has just been. Moving alone does
// not lock it, so Stop stays usable while an answer pushes it down the page.

const CONTROLS = "a[href], button, label";
// The usual limit for a double click, and less than anyone needs to read a request.
export const LOCK_MS = 500;
// After a finger has been lifted, its click can take this long to follow.
const CLICK_MS = 100;

// Both are keyed by `identify`. `shown` holds each visible control's place in the window.
let shown = new Map();
const lockedUntil = new Map();
let timer;
// The places that controls have left in the last moment.
let vacated = [];
// The control on which the current press began, if it was locked then.
let pressedEarly = null;
// While a pointer holds a control down, the changes to the page that wait for it.
let postponed = null;
let releaseTimer;

// A block's elements are made anew whenever it changes, so its controls are told apart by what they do.
function identify(control) {
  const block = control.closest("#blocks > *");
  if (!block) return control;
  const action = control.href ?? `${control.dataset.post} ${control.value} ${control.textContent}`;
  const message = [...block.children].indexOf(control.closest(".message"));
  return `${block.id} ${message} ${control.closest("[data-ask]")?.dataset.ask} ${action}`;
}

function measure() {
  const controls = new Map();
  for (const control of document.querySelectorAll(CONTROLS)) {
    const [id, place] = [identify(control), control.getBoundingClientRect()];
    if (place.width) controls.set(id, { place, isOnTop: Boolean(control.closest(".top, .dock")) });
  }
  return controls;
}

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
const isSamePlace = (a, b) => a.x === b.x && a.y === b.y && a.width === b.width && a.height === b.height;
const isInWindow = (place) => place.bottom > 0 && place.top < innerHeight;

const isLocked = (control, at) => at < (lockedUntil.get(identify(control)) ?? 0);

export function lock(control, ms = LOCK_MS) {
  lockedUntil.set(identify(control), performance.now() + ms);
  showLocks();
}

export const unlock = (control) => lock(control, 0);

function showLocks() {
  const now = performance.now();
  let next = Infinity;
  for (const [id, until] of lockedUntil) {
    if (until <= now) lockedUntil.delete(id);
    else next = Math.min(next, until);
  }
  for (const control of document.querySelectorAll(CONTROLS)) control.ariaDisabled = isLocked(control, now) || null;
  clearTimeout(timer);
  if (lockedUntil.size) timer = setTimeout(showLocks, next - now);
}

// Changes to the document are noticed by themselves. Call this after scrolling the page from a script.
export function lockDisplaced() {
  const [before, now] = [shown, performance.now()];
  shown = measure();
  vacated = vacated.filter(({ until }) => until > now);
  for (const [id, { place, isOnTop }] of before) {
    const hasLeft = !shown.has(id) || !isSamePlace(place, shown.get(id).place);
    if (hasLeft && isInWindow(place)) vacated.push({ id, place, isOnTop, until: now + LOCK_MS });
  }
  for (const [id, { place, isOnTop }] of shown) {
    // What scrolls by beneath the header or the composer could not have been aimed at there.
    const other = vacated.findLast((old) => old.id !== id && (old.isOnTop || !isOnTop) && overlap(old.place, place));
    const until = before.has(id) ? other?.until : now + LOCK_MS;
    if (until > (lockedUntil.get(id) ?? 0)) lockedUntil.set(id, until);
  }
  showLocks();
}

function notePress(event) {
  const control = event.target.closest?.(CONTROLS);
  pressedEarly = control && isLocked(control, event.timeStamp) ? control : null;
}

// The browser clicks a form's button for Enter in one of its fields. That press was meant for the field.
const isEnterInField = (event, control) =>
  !event.detail && document.activeElement.matches("input") && document.activeElement.form === control.form;

function refuseIfLocked(event) {
  const control = event.target.closest?.(CONTROLS);
  if (!control || !event.isTrusted || isEnterInField(event, control)) return;
  if (control !== pressedEarly && !isLocked(control, event.timeStamp)) return;
  event.preventDefault();
  event.stopImmediatePropagation();
  // Locking again keeps out the rest of a run of quick presses.
  lock(control);
}

// A control that moves or is made anew in the middle of a press would get no click.
export function afterPress(change) {
  if (postponed) postponed.push(change);
  else change();
}

function hold(event) {
  if (event.button || !event.target.closest?.(CONTROLS)) return;
  clearTimeout(releaseTimer);
  postponed ??= [];
}

function release() {
  clearTimeout(releaseTimer);
  releaseTimer = setTimeout(() => {
    const changes = postponed ?? [];
    postponed = null;
    for (const change of changes) change();
  }, CLICK_MS);
}

addEventListener("pointerdown", hold, true);
for (const type of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(type, release, true);
addEventListener("blur", release);
for (const type of ["pointerdown", "keydown"]) addEventListener(type, notePress, true);
for (const type of ["click", "auxclick"]) addEventListener(type, refuseIfLocked, true);
// People who scroll or resize the window know where things go.
for (const type of ["scroll", "resize"]) addEventListener(type, () => (shown = measure()), true);
// The browser can bring a page back from its history without loading it again.
addEventListener("pagehide", () => shown.clear());
addEventListener("pageshow", lockDisplaced);
new MutationObserver(lockDisplaced).observe(document.body, {
  subtree: true,
  childList: true,
  attributeFilter: ["data-state", "hidden", "open", "style"],
});
lockDisplaced();
