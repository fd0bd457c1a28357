// The entry point of an exported page, which renders with WebGL2.

import { startViewer } from "../app.js";
import { setMessage } from "../dom.js";
import { createRenderer } from "./renderer.js";
import { readTensors } from "./tensors.js";

const { data } = window.lfnf;
const descriptionEnd = data.indexOf(0);
const { info, manifest } = JSON.parse(new TextDecoder().decode(data.subarray(0, descriptionEnd)));
try {
  const renderer = createRenderer(info, manifest, readTensors(manifest.tensors, data.subarray(descriptionEnd + 1)));
  window.lfnf = renderer;
  startViewer(info, renderer);
} catch (error) {
  document.body.classList.add("inactive", "unsupported");
  setMessage("browser", `This is only the middle view. ${error.message}`);
}
