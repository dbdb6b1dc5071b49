// The bar of attachments. Each uploads as soon as it is added, and keeps its place whenever it finishes.

import { call, texts } from "./page.js";

class Chip {
  element = document.getElementById("chip").content.firstElementChild.cloneNode(true);
  reference = null;
  #tray;
  #request = null;
  #uploadId = null;

  constructor(tray, name) {
    this.#tray = tray;
    this.#part(".name").textContent = this.element.title = name;
    this.#part(".remove").onclick = () => this.discard();
    const picture = this.#part("img");
    picture.onload = () => (picture.hidden = false);
  }

  get state() {
    return this.element.dataset.state;
  }

  upload(file, name) {
    this.#part(".retry").onclick = () => this.upload(file, name);
    if (file.size > this.#tray.largest) return this.#enter("failed", texts.too_large);
    if (file.type.startsWith("image/") && file.type !== "image/svg+xml") this.#preview(URL.createObjectURL(file));

    // Unlike fetch, XMLHttpRequest reports how much has been sent.
    const request = (this.#request = new XMLHttpRequest());
    const progress = this.#part("progress");
    progress.value = 0;
    request.upload.onprogress = (event) => (progress.value = event.loaded / (event.total || 1));
    request.onloadend = () => {
      if (request.status !== 201) return this.#enter("failed", request.response?.message ?? texts.offline);
      this.#uploadId = request.response.id;
      this.accept(request.response);
    };
    request.open("POST", `${this.#tray.api}/uploads?${new URLSearchParams({ name })}`);
    request.responseType = "json";
    request.send(file);
    this.#enter("uploading");
  }

  accept(stored) {
    this.reference = stored.reference;
    if (stored.preview_url) this.#preview(stored.preview_url);
    this.#enter("ready");
  }

  discard() {
    this.#request?.abort();
    // If this fails, the daily sweep removes the file.
    if (this.#uploadId) call("DELETE", `${this.#tray.api}/uploads/${this.#uploadId}`).catch(() => {});
    this.#preview(null);
    this.#tray.drop([this]);
  }

  #preview(address) {
    const picture = this.#part("img");
    URL.revokeObjectURL(picture.src);
    if (address) picture.src = address;
  }

  #enter(state, reason = "") {
    this.element.dataset.state = state;
    this.#part(".reason").textContent = reason;
    this.#tray.changed();
  }

  #part(selector) {
    return this.element.querySelector(selector);
  }
}

export class Tray {
  chips = [];

  constructor(api, largest, changed) {
    Object.assign(this, { api, largest, changed });
  }

  // Why nothing can be sent yet, if so.
  get whyNotReady() {
    if (this.chips.some((chip) => chip.state === "failed")) return texts.upload_failed;
    return this.chips.some((chip) => chip.state !== "ready") ? texts.uploading : "";
  }

  upload(file, name = file.name) {
    this.#newChip(name).upload(file, name);
  }

  reuse(stored) {
    this.#newChip(stored.name).accept(stored);
  }

  add(chips) {
    this.chips.push(...chips);
    document.getElementById("tray").append(...chips.map((chip) => chip.element));
  }

  drop(chips) {
    this.chips = this.chips.filter((chip) => !chips.includes(chip));
    for (const chip of chips) chip.element.remove();
    this.changed();
  }

  #newChip(name) {
    const chip = new Chip(this, name);
    this.add([chip]);
    return chip;
  }
}
