// The settings form. An empty field is left out of requests, so that the server's default holds.
import { byId } from "./dom.js";

const form = byId("settings");
const values = () => Object.fromEntries(new FormData(form));

for (const [name, value] of Object.entries(JSON.parse(localStorage.getItem("reprise.settings")) ?? {})) {
  if (form.elements[name]) form.elements[name].value = value;
}
form.addEventListener("input", () => localStorage.setItem("reprise.settings", JSON.stringify(values())));
form.addEventListener("reset", () => localStorage.removeItem("reprise.settings"));

// The fields of a request for a reply to these messages.
export function requestFor(history) {
  const { system, thinking, ...numbers } = values();
  const messages = history.map(({ role, content, reasoning }) => ({ role, content, reasoning_content: reasoning || undefined }));
  const fields = { messages: system.trim() ? [{ role: "system", content: system }, ...messages] : messages };
  if (thinking) fields.chat_template_kwargs = { enable_thinking: thinking === "on" };
  for (const [name, text] of Object.entries(numbers)) {
    // A 64-bit seed has more digits than a JavaScript number.
    if (text) fields[name] = /^-?[1-9]\d{15,}$/.test(text) ? JSON.rawJSON(text) : Number(text);
  }
  return fields;
}
