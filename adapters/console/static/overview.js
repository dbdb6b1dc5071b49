// The list of conversations, and the panels.

import { follow } from "./live.js";
import { call, on } from "./page.js";

follow();

on("click", "[data-open]", async (button) => {
  location.assign((await call("POST", "/api/conversations", { channel: button.dataset.open })).url);
});

on("keydown", "body", (_body, event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target === search) return;
  event.preventDefault();
  search.focus();
});
