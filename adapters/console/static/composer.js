// Writing a message: the text box, and picking, pasting and dropping files.

import { Drafts } from "./drafts.js";
import { call, on, texts } from "./page.js";
import { LOCK_MS, lock, unlock } from "./presses.js";
import { Tray } from "./tray.js";

// In Safari, the Enter that confirms an input method's text has `isComposing` false, and only this code reveals it.
const IME_KEY_CODE = 229;

const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function startComposer(api, onSent) {
  const form = document.getElementById("composer");
  const box = form.querySelector("textarea");
  const picker = form.querySelector("input[type=file]");
  const editing = document.getElementById("editing");
  const declined = document.getElementById("declined");
  const sendButton = document.getElementById("send");
  const hasKeyboard = matchMedia("(pointer: coarse)").matches === false;
  const sideButton = document.getElementById("side");
  const blocked = document.getElementById("blocked");
  const tray = new Tray(api, form.dataset, edited);
  const drafts = new Drafts(form.dataset.chat);
  const saved = drafts.load();
  let isSaved = true;
  let isSending = false;
  // It stays the same until the draft changes, so that trying again after a lost response sends nothing twice.
  let draftId;
  // What was being written each time that an earlier message was taken up for editing, the latest last.
  const setAside = [];
  // Whether the box holds an earlier message just as it was, which is not worth keeping.
  let isUntouchedEdit = false;
  // Enter is meant for the box wherever Send lies, so it does not obey that button's own lock.
  let ignoresEnterUntil = 0;

  function pauseSending() {
    ignoresEnterUntil = performance.now() + LOCK_MS;
    lock(sendButton);
  }

  function edited() {
    draftId = newId();
    isUntouchedEdit = false;
    editing.hidden = !setAside.length;
    box.style.height = "auto";
    box.style.height = `${box.scrollHeight}px`;
    refresh();
  }

  function refresh() {
    const isBlocked = isSending || Boolean(tray.whyNotReady);
    blocked.textContent = tray.whyNotReady;
    sideButton.disabled = isBlocked;
    sendButton.disabled = isBlocked || !(box.value.trim() || tray.chips.length);
    const layers = [...setAside, { text: box.value, chips: tray.chips }].map(({ text, chips }) => ({
      text,
      files: chips.map(({ name, stored }) => ({ name, stored })),
    }));
    isSaved = drafts.save({ id: draftId, layers });
  }

  function restore({ id, layers }) {
    layers.forEach(({ text, files }, index) => {
      if (index) putAside();
      box.value = text;
      for (const file of files) tray.restore(file);
    });
    edited();
    draftId = id;
    refresh();
  }

  function putAside() {
    setAside.push({ text: box.value, chips: tray.chips });
    box.value = "";
    tray.drop(tray.chips);
  }

  async function send(endpoint) {
    const [text, chips] = [box.value, [...tray.chips]];
    const draft = { id: draftId, text, attachments: chips.map((chip) => chip.stored.reference), may_answer: false };
    isSending = true;
    declined.textContent = "";
    refresh();
    try {
      const sent = await call("POST", `${api}/${endpoint}`, draft);
      if (sent.outcome === "declined") {
        declined.textContent = sent.message;
        // Under the same id, the next attempt would be dropped as a repeat.
        draftId = newId();
        return;
      }
      // Whatever was typed or attached meanwhile stays.
      if (box.value.startsWith(text)) box.value = box.value.slice(text.length);
      tray.drop(chips);
      // A second press must not send the draft that comes back.
      if (setAside.length) pauseSending();
      resumeDraft();
      if (sent.url === location.pathname) onSent();
      else location.assign(sent.url);
    } catch (error) {
      declined.textContent = error.message;
    } finally {
      isSending = false;
      refresh();
    }
  }

  function clear() {
    box.value = "";
    for (const chip of tray.chips) chip.discard();
  }

  function resumeDraft() {
    if (!setAside.length) return;
    const { text, chips } = setAside.pop();
    box.value = text + box.value;
    tray.add(chips);
    edited();
  }

  function stopEditing() {
    clear();
    resumeDraft();
  }

  on("submit", "#composer", (_form, event) => {
    event.preventDefault();
    return send("messages");
  });
  on("click", "#side", () => send("side"));
  on("click", "#attach", () => picker.click());
  on("click", "#editing button", stopEditing);

  on("click", "[data-edit]", (button, event) => {
    if (isSending) return;
    const { text, files } = JSON.parse(button.dataset.edit);
    if (isUntouchedEdit) clear();
    else putAside();
    box.value = text;
    for (const file of files) tray.reuse(file);
    edited();
    isUntouchedEdit = true;
    box.focus();
    // If a key pressed this button, a second press would land in the box and send the message unchanged.
    if (!event.detail) pauseSending();
  });

  box.addEventListener("input", () => {
    ignoresEnterUntil = 0;
    unlock(sendButton);
    edited();
  });
  box.addEventListener("keydown", (event) => {
    if (event.isComposing || event.keyCode === IME_KEY_CODE) return;
    if (event.key === "Escape" && !editing.hidden) stopEditing();
    if (event.key !== "Enter" || event.shiftKey || !(hasKeyboard || event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (!event.repeat && event.timeStamp >= ignoresEnterUntil) sendButton.click();
  });

  picker.addEventListener("change", () => {
    for (const file of picker.files) tray.upload(file);
    picker.value = "";
    box.focus();
  });

  document.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // Office programs put a picture of the copied text beside it; then the text is what was meant.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    // Browsers call every pasted bitmap image.png.
    for (const file of files) tray.upload(file, file.name === "image.png" ? "screenshot.png" : file.name);
  });

  function attachDropped(items) {
    for (const item of items) {
      const entry = item.webkitGetAsEntry();
      if (entry?.isDirectory) tray.refuse(entry.name, texts.folder);
      else if (item.kind === "file") tray.upload(item.getAsFile());
    }
  }

  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") attachDropped(event.dataTransfer.items);
    });
  }

  // Only a file that is still on its way cannot be saved, or a text that the browser has no room for.
  addEventListener("beforeunload", (event) => {
    const chips = [...tray.chips, ...setAside.flatMap((draft) => draft.chips)];
    if (!isSaved || chips.some((chip) => chip.state === "uploading")) event.preventDefault();
  });

  restore(saved ?? { id: newId(), layers: [] });
  if (hasKeyboard) box.focus({ preventScroll: true });
}
