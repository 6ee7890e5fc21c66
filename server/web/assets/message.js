// One message on the page.
import { copy, element, fitHeight, fromTemplate, makeMessageBox } from "./dom.js";
import { MarkdownView } from "./markdown.js";

const count = (number) => number.toLocaleString("en");
const duration = (ms) => (ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`);

// Times are taken in the browser, so they include the network and any wait in the queue.
function figures({ usage, firstMs, lastMs, finish }) {
  const parts = [];
  const add = (text, className = "") => parts.push(element("span", [text], { className }));
  if (finish === "length") add("Cut off at the token limit");
  if (finish === "stopped") add("Stopped");
  if (!usage) return parts;
  const tokens = usage.completion_tokens;
  add(`${count(tokens)} ${tokens === 1 ? "token" : "tokens"}`);
  if (tokens > 1 && lastMs > firstMs) add(`${((1000 * (tokens - 1)) / (lastMs - firstMs)).toFixed(1)} tokens/s`);
  if (firstMs) add(`first in ${duration(firstMs)}`);
  const reused = usage.prompt_tokens_details.cached_tokens;
  add(`${count(reused)} of ${count(usage.prompt_tokens)} prompt tokens reused`, reused > 0 ? "reused" : "");
  return parts;
}

export class MessageView {
  node = fromTemplate("message");
  #message;
  #actions;
  #reasoning = new MarkdownView(this.#part(".reasoning > div"));
  #answer = new MarkdownView(this.#part(".text"));

  // `actions` has retry(message), replace(message, text), turn(message, step) and leave().
  constructor(message, actions) {
    this.#message = message;
    this.#actions = actions;
    this.node.className = message.role;
    this.node.ariaLabel = message.role === "user" ? "You" : "Reply";
    if (message.role === "user") this.#part(".text").textContent = message.content;
    else this.#part(".text").classList.add("markdown");
    this.button("copy").onclick = () => copy(message.content, this.button("copy"));
    this.button("edit").onclick = () => this.edit();
    this.button("retry").onclick = () => actions.retry(message);
    this.button("back").onclick = () => actions.turn(message, -1);
    this.button("next").onclick = () => actions.turn(message, 1);
  }

  #part(selector) {
    return this.node.querySelector(selector);
  }

  button(action) {
    return this.#part(`[data-action="${action}"]`);
  }

  showVersion(index, total) {
    this.#part(".versions").hidden = total === 1;
    this.#part(".versions > span").textContent = `${index + 1}/${total}`;
    this.button("back").disabled = index === 0;
    this.button("next").disabled = index === total - 1;
  }

  showReply(streaming) {
    const { content, reasoning, error } = this.#message;
    this.node.ariaBusy = streaming;
    this.#part(".reasoning").hidden = !reasoning.trim();
    this.#part("summary").textContent = streaming && !content ? "Reasoning…" : "Reasoning";
    this.#reasoning.show(reasoning);
    this.#answer.show(content);
    this.#part(".error").textContent = error ?? "";
    this.#part(".figures").replaceChildren(...figures(this.#message));
  }

  edit() {
    this.#part(".editor")?.remove();
    const form = this.node.appendChild(fromTemplate("editor"));
    const textarea = form.querySelector("textarea");
    textarea.value = this.#message.content;
    makeMessageBox(textarea);
    fitHeight(textarea);
    textarea.focus();
    const close = (event) => {
      event.preventDefault();
      event.stopPropagation(); // or Escape would also stop a reply
      form.remove();
      this.#actions.leave();
    };
    form.onreset = close;
    form.onkeydown = (event) => {
      if (event.key === "Escape" && !event.isComposing) close(event);
    };
    form.onsubmit = (event) => {
      close(event);
      if (textarea.value.trim()) this.#actions.replace(this.#message, textarea.value);
    };
  }
}
