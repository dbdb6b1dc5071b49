// The bar of attachments. Each uploads as soon as it is added, and keeps its place whenever it finishes.

import { call, texts } from "./page.js";

const isReadable = (file) => file.slice(0, 1).arrayBuffer().then(() => true, () => false);

class Chip {
  element = document.getElementById("chip").content.firstElementChild.cloneNode(true);
  name;
  // The server's description of the file, once it has it.
  stored = null;
  #tray;
  #request = null;

  constructor(tray, name) {
    this.#tray = tray;
    this.#part(".name").textContent = this.element.title = this.name = name;
    this.#part(".remove").onclick = () => this.discard();
    const picture = this.#part("img");
    picture.onload = () => (picture.hidden = false);
  }

  get state() {
    return this.element.dataset.state;
  }

  upload(file) {
    this.#part(".retry").onclick = () => this.upload(file);
    if (file.size > this.#tray.largest) return this.refuse(this.#tray.tooLarge);
    if (file.type.startsWith("image/") && file.type !== "image/svg+xml") this.#preview(URL.createObjectURL(file));

    // Unlike fetch, XMLHttpRequest reports how much has been sent.
    const request = (this.#request = new XMLHttpRequest());
    const progress = this.#part("progress");
    progress.value = 0;
    request.upload.onprogress = (event) => (progress.value = event.loaded / (event.total || 1));
    request.onloadend = async () => {
      const { status, response } = request;
      if (status === 201) return this.accept(response);
      // The browser reports a file that it cannot read just as it does a lost connection.
      if (!status && !(await isReadable(file))) return this.refuse(texts.unreadable);
      const mayPass = !status || status === 401 || status === 408 || status >= 500;
      this.#enter(mayPass ? "failed" : "refused", response?.message ?? (status ? `HTTP ${status}` : texts.offline));
    };
    request.open("POST", `${this.#tray.api}/uploads?${new URLSearchParams({ name: this.name })}`);
    request.responseType = "json";
    request.send(file);
    this.#enter("uploading");
  }

  accept(stored) {
    this.stored = stored;
    if (stored.preview_url) this.#preview(stored.preview_url);
    this.#enter("ready");
  }

  // For a cause that trying again cannot mend.
  refuse(reason) {
    this.#enter("refused", reason);
  }

  discard() {
    this.#request?.abort();
    // If this fails, the daily sweep removes the file.
    if (this.stored?.id.startsWith("u")) {
      call("DELETE", `/api${this.stored.url.replace("/files/", "/uploads/")}`).catch(() => {});
    }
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

  constructor(api, { largest, tooLarge }, changed) {
    Object.assign(this, { api, largest: Number(largest), tooLarge, changed });
  }

  // Why nothing can be sent yet, if so.
  get whyNotReady() {
    if (this.chips.some((chip) => chip.state === "refused")) return texts.upload_failed;
    if (this.chips.some((chip) => chip.state === "failed")) return texts.upload_retry;
    return this.chips.some((chip) => chip.state !== "ready") ? texts.uploading : "";
  }

  upload(file, name = file.name) {
    this.#newChip(name).upload(file);
  }

  refuse(name, reason) {
    this.#newChip(name).refuse(reason);
  }

  // Brings back a file of a saved draft. It may have been swept or deleted since.
  async restore({ name, stored }) {
    const chip = this.#newChip(name);
    if (!stored) return chip.refuse(texts.upload_cut_off);
    chip.accept(stored);
    const response = await fetch(stored.url, { method: "HEAD" }).catch(() => null);
    if (response?.status === 404) chip.refuse(texts.upload_gone);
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
