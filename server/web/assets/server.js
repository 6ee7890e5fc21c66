// The live view of the server, and the dialog that asks for a key when the server wants one.
import { get, setKey } from "./api.js";
import { byId, element } from "./dom.js";

const POLL_MS = 1000;
const STATES = { ready: "Ready", draining: "Shutting down", stalled: "Stalled", 401: "Needs a key", 503: "Loading" };

const dialog = byId("key-dialog");

function size(bytes) {
  return bytes < 2 ** 30 ? `${Math.round(bytes / 2 ** 20)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`;
}

function showGauge(id, text, used, total) {
  byId(id).querySelector("b").textContent = text;
  byId(id).querySelector("i").style.width = `${total > 0 ? (100 * used) / total : 0}%`;
}

function showSlots({ total, busy, requests }) {
  const cells = Array.from({ length: total }, (_, i) => element("i", [], { className: requests[i]?.phase ?? "" }));
  const reading = requests.filter((request) => request.phase === "prompt").length;
  byId("slots").querySelector("b").textContent = `${busy} of ${total} busy${reading > 0 ? `, ${reading} reading` : ""}`;
  byId("slots").querySelector(".cells").replaceChildren(...cells);
}

function showState(state) {
  byId("state").textContent = STATES[state] ?? "No status";
  byId("state").className = state === "ready" ? "ready" : "";
  byId("gauges").className = typeof state === "string" ? "" : "stale";
}

function showStatus({ model, state, slots, queue, cache, totals }) {
  if (byId("model").textContent !== model) byId("model").textContent = model;
  showState(state);
  showSlots(slots);
  showGauge("queue", `${queue.waiting} waiting`, queue.waiting, queue.limit);
  const cached = cache.budget_bytes > 0 ? `${size(cache.used_bytes)} of ${size(cache.budget_bytes)}` : "off";
  showGauge("cache", cached, cache.used_bytes, cache.budget_bytes);
  const reused = (100 * totals.cached_tokens) / Math.max(totals.prompt_tokens, 1);
  showGauge("reuse", `${Math.round(reused)}%`, reused, 100);
}

// Returns whether the server let us in.
async function refresh() {
  try {
    showStatus(await get("status"));
    return true;
  } catch (error) {
    showState(error.status);
    return error.status !== 401;
  }
}

function askForKey() {
  if (dialog.open) return;
  byId("key").value = "";
  byId("key-problem").textContent = "";
  dialog.showModal();
}

export async function watchServer() {
  let admitted = true; // a refused key is not sent again every second
  byId("change-key").onclick = askForKey;
  byId("key-cancel").onclick = () => dialog.close();
  dialog.querySelector("form").onsubmit = async (event) => {
    event.preventDefault();
    setKey(byId("key").value.trim());
    admitted = await refresh();
    if (admitted) dialog.close();
    else byId("key-problem").textContent = "The server does not accept this key.";
  };
  for (;;) {
    if (admitted && !document.hidden && !dialog.open) {
      admitted = await refresh();
      if (!admitted) askForKey();
    }
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
  }
}
