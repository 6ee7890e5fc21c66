export const byId = (id) => document.getElementById(id);

export const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);

// Strings among the children become text nodes, so nothing is ever read as HTML.
export function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  for (const child of children) made.append(child);
  return made;
}

export function fitHeight(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

// Makes a textarea grow with its text, and submit on Enter. A touch keyboard has no Shift-Enter, so there it does not.
export function makeMessageBox(textarea) {
  textarea.addEventListener("input", () => fitHeight(textarea));
  textarea.addEventListener("keydown", (event) => {
    const composing = event.isComposing || event.keyCode === 229; // Safari marks an input method's last key only so
    if (event.key !== "Enter" || event.shiftKey || composing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}

// Not navigator.clipboard, which a page served over plain HTTP from another machine lacks.
export function copy(text, button) {
  const fill = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  button.classList.toggle("copied", document.execCommand("copy"));
  document.removeEventListener("copy", fill);
  setTimeout(() => button.classList.remove("copied"), 600);
}
