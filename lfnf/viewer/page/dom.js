// Helpers for the document. Strings from the file are inserted as text, never as markup.

export const getElement = (id) => document.getElementById(id);

export const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

export function drawImageData(canvas, image) {
  if (canvas.width !== image.width) canvas.width = image.width;
  if (canvas.height !== image.height) canvas.height = image.height;
  canvas.getContext("2d").putImageData(image, 0, 0);
}

// Fills the <dl> with this `id` from an object, omitting its empty values.
export function renderDefinitionList(id, definitions) {
  const children = Object.entries(definitions)
    .filter(([, text]) => text)
    .flatMap(([term, text]) => [
      createElement("dt", { textContent: term }),
      createElement("dd", { textContent: text }),
    ]);
  getElement(id).replaceChildren(...children);
}

const messagesByTopic = new Map();

// Shows `text` until the next call for the same `topic`, which clears it if its text is empty.
export function setMessage(topic, text) {
  if ((messagesByTopic.get(topic) ?? "") === text) return;
  messagesByTopic.set(topic, text);
  const textContent = [...new Set(messagesByTopic.values())].filter(Boolean).join(" ");
  Object.assign(getElement("message"), { textContent, hidden: !textContent });
}

export function showError(error) {
  if (error.name !== "AbortError") setMessage("request", error.message);
}

export const clearError = () => setMessage("request", "");
