// The messages form a tree: an edit or a retry adds a version beside the old one, which stays within reach.
export class Conversation {
  // Each has the id of its `parent`, and of the child that is `shown`. The first is a root that holds no message.
  #nodes = JSON.parse(sessionStorage.getItem("reprise.chat")) ?? [{ id: 0 }];

  // `parent` is an id, by default that of the last message shown.
  add(role, content, parent = this.shown().at(-1)?.id ?? 0) {
    const message = { id: this.#nodes.length, parent, role, content, reasoning: "" };
    this.#nodes.push(message);
    this.choose(message);
    return message;
  }

  choose(message) {
    this.#nodes[message.parent].shown = message.id;
  }

  shown() {
    const path = [];
    for (let id = this.#nodes[0].shown; id; id = this.#nodes[id].shown) path.push(this.#nodes[id]);
    return path;
  }

  versions(message) {
    return this.#nodes.filter((node) => node.parent === message.parent);
  }

  clear() {
    this.#nodes = [{ id: 0 }];
  }

  // Keeps the conversation over a reload of this tab.
  save() {
    sessionStorage.removeItem("reprise.chat"); // one that outgrows the storage must not come back in an older state
    sessionStorage.setItem("reprise.chat", JSON.stringify(this.#nodes));
  }
}
