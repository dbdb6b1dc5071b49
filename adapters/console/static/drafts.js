// Keeps what is being written, so that it outlives the page.
//
// A draft belongs to one tab, so that tabs cannot overwrite each other's, and to a chat, so that it follows `/new`.

export class Drafts {
  #key;

  constructor(chat) {
    this.#key = `dingbridge draft ${chat}`;
  }

  load() {
    return JSON.parse(sessionStorage.getItem(this.#key));
  }

  // False if the browser has no room for it.
  save(state) {
    try {
      sessionStorage.setItem(this.#key, JSON.stringify(state));
      return true;
    } catch {
      return false;
    }
  }
}
