// The conversation on the page: sending, streaming, stopping, editing and retrying.
import { streamChat } from "./api.js";
import { Conversation } from "./conversation.js";
import { byId, fitHeight, makeMessageBox } from "./dom.js";
import { MessageView } from "./message.js";
import { requestFor } from "./settings.js";

const conversation = new Conversation();
const views = new WeakMap();
const [list, scroller, prompt] = ["messages", "scroller", "prompt"].map(byId);
let running = null; // the reply being streamed, and its AbortController

const actions = {
  retry: (message) => generate(conversation.add("assistant", "", message.parent)),
  replace(message, text) {
    conversation.add("user", text, message.parent);
    generate(conversation.add("assistant", ""));
  },
  turn(message, step) {
    const versions = conversation.versions(message);
    const other = versions[versions.indexOf(message) + step];
    conversation.choose(other);
    draw();
    const buttons = (step < 0 ? ["back", "next"] : ["next", "back"]).map((name) => views.get(other).button(name));
    buttons.find((button) => !button.disabled).focus();
  },
  leave() {
    if (!matchMedia("(pointer: coarse)").matches) prompt.focus(); // a phone would raise its keyboard over the reply
  },
};

function draw() {
  const nodes = conversation.shown().map((message) => {
    if (!views.has(message)) views.set(message, new MessageView(message, actions));
    const view = views.get(message);
    const versions = conversation.versions(message);
    view.showVersion(versions.indexOf(message), versions.length);
    if (message.role === "assistant") view.showReply(message === running?.reply);
    return view.node;
  });
  // Nodes that stay are not touched, so that they keep the focus and the selection.
  let same = 0;
  while (same < nodes.length && list.children[same] === nodes[same]) same++;
  while (list.children.length > same) list.lastChild.remove();
  list.append(...nodes.slice(same));
  byId("send").hidden = running !== null;
  byId("stop").hidden = running === null;
}

// Follows a growing reply, unless the user has scrolled up to read.
function following(change) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 24;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

function stop() {
  running?.controller.abort();
}

async function receive(reply, signal) {
  const start = performance.now();
  let frame = null;
  for await (const { choices, usage } of streamChat(requestFor(conversation.shown().slice(0, -1)), signal)) {
    const { delta, finish_reason } = choices[0] ?? {};
    if (delta?.content || delta?.reasoning_content) reply.firstMs ??= performance.now() - start;
    reply.lastMs = performance.now() - start;
    reply.content += delta?.content ?? "";
    reply.reasoning += delta?.reasoning_content ?? "";
    reply.finish = finish_reason ?? reply.finish;
    reply.usage = usage ?? reply.usage;
    frame ??= requestAnimationFrame(() => {
      frame = null;
      following(() => views.get(reply).showReply(reply === running?.reply));
    });
  }
}

async function generate(reply) {
  stop();
  const controller = new AbortController();
  running = { reply, controller };
  reply.finish = "stopped"; // until the server says otherwise
  byId("announcement").textContent = "";
  draw();
  actions.leave();
  scroller.scrollTop = scroller.scrollHeight;
  try {
    await receive(reply, controller.signal);
  } catch (error) {
    if (!controller.signal.aborted) Object.assign(reply, { error: error.message, finish: null });
  }
  if (running?.reply !== reply) return; // another has taken its place
  running = null;
  if (document.activeElement === byId("stop")) actions.leave();
  following(draw);
  byId("announcement").textContent = reply.error ?? views.get(reply).node.querySelector(".text").innerText;
}

export function startChat() {
  makeMessageBox(prompt);
  byId("composer").onsubmit = (event) => {
    event.preventDefault();
    if (running || !prompt.value.trim()) return;
    conversation.add("user", prompt.value);
    prompt.value = "";
    fitHeight(prompt);
    generate(conversation.add("assistant", ""));
  };
  prompt.addEventListener("keydown", (event) => {
    const last = conversation.shown().findLast((message) => message.role === "user");
    if (event.key !== "ArrowUp" || prompt.value || !last) return;
    event.preventDefault();
    views.get(last).edit();
  });
  byId("stop").onclick = stop;
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing && !byId("key-dialog").open) stop();
  });
  byId("new-chat").onclick = () => {
    stop();
    conversation.clear();
    draw();
    actions.leave();
  };
  addEventListener("pagehide", () => conversation.save());
  document.addEventListener("visibilitychange", () => conversation.save()); // a hidden tab may be dropped unwarned
  draw();
  scroller.scrollTop = scroller.scrollHeight;
}
