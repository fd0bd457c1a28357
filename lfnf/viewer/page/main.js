// The entry point of lfnf-view: a renderer that asks the server, and the polling of its status.

import { startViewer } from "./app.js";
import { setMessage, showError } from "./dom.js";
import { formatBytes } from "./info.js";
import { sleep } from "./tasks.js";

const DOWNLOAD_POLL_INTERVAL_MS = 300;
const IDLE_POLL_INTERVAL_MS = 1000;
const STOPPED_MESSAGE = "lfnf-view has stopped. This page continues when it is started again.";

let instanceId; // of the server process that the page's `info` describes
let hasLostConnection = false;

async function fetchEndpoint(endpoint, parameters = {}, signal, onRendered) {
  let response, body;
  try {
    response = await fetch(`api/${endpoint}?${new URLSearchParams(parameters)}`, { signal });
    onRendered?.();
    body = await response.arrayBuffer();
  } catch (error) {
    if (signal?.aborted) throw error;
    hasLostConnection = true;
    throw new Error(STOPPED_MESSAGE);
  }
  const responseInstanceId = response.headers.get("X-Instance");
  if (endpoint !== "info" && responseInstanceId && responseInstanceId !== instanceId) {
    hasLostConnection = true;
    throw new DOMException("The server has restarted.", "AbortError");
  }
  const decodeText = () => new TextDecoder().decode(body);
  if (!response.ok) throw new Error(decodeText());
  return { headers: response.headers, body, decodeText };
}

const renderer = {
  async renderFrame(endpoint, parameters, signal, onRendered) {
    const { headers, body } = await fetchEndpoint(endpoint, parameters, signal, onRendered);
    const layout = JSON.parse(headers.get("X-Frame"));
    const SampleArray = !layout.bitDepth ? Float32Array : layout.bitDepth > 8 ? Uint16Array : Uint8Array;
    return { ...layout, stride: layout.channelCount, samples: new SampleArray(body) };
  },
  scoreView: async (position) => JSON.parse((await fetchEndpoint("scores", position)).decodeText()),
};

async function fetchInfo() {
  const { headers, decodeText } = await fetchEndpoint("info");
  return { text: decodeText(), id: headers.get("X-Instance") };
}

async function main() {
  const { text: infoText, id } = await fetchInfo();
  instanceId = id;
  const info = JSON.parse(infoText);
  const { refreshImages, updateStatus } = startViewer(info, renderer);
  let shownBytes;

  async function reconnect() {
    const { text, id } = await fetchInfo();
    if (text !== infoText) {
      history.replaceState(null, "", location.pathname); // the state belongs to the previous file
      location.reload();
      return new Promise(() => {});
    }
    instanceId = id;
    hasLostConnection = false;
    refreshImages();
  }

  // Returns whether a download is in progress.
  async function pollStatus() {
    if (hasLostConnection) await reconnect();
    const { fetchedBytes, error } = JSON.parse((await fetchEndpoint("progress")).decodeText());
    setMessage("server", error ?? "");
    const isDownload = error !== undefined;
    if (fetchedBytes !== shownBytes) {
      updateStatus({ Fetched: `${formatBytes(fetchedBytes)} (${Math.floor((100 * fetchedBytes) / info.bytes)}%)` });
      if (isDownload) refreshImages();
    }
    shownBytes = fetchedBytes;
    return isDownload && fetchedBytes < info.bytes;
  }

  while (true) {
    const isUrgent = await pollStatus().catch((error) => {
      if (error.name !== "AbortError") setMessage("server", error.message);
      return hasLostConnection;
    });
    await sleep(isUrgent ? DOWNLOAD_POLL_INTERVAL_MS : IDLE_POLL_INTERVAL_MS);
  }
}

main().catch(showError);
