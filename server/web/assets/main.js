import { startChat } from "./chat.js";
import { byId } from "./dom.js";
import { watchServer } from "./server.js";

function showPanel(shown) {
  byId("panel").hidden = !shown;
  byId("toggle-panel").ariaExpanded = shown;
}

const narrow = matchMedia("(max-width: 52rem)");
narrow.onchange = () => showPanel(!narrow.matches);
showPanel(!narrow.matches);
byId("toggle-panel").onclick = () => showPanel(byId("panel").hidden);
byId("new-chat").addEventListener("click", () => narrow.matches && showPanel(false));

startChat();
watchServer();
