// The panel's description of the file: its shape, size and metadata.

import { createElement, getElement, renderDefinitionList } from "./dom.js";

const MAX_METADATA_CHARACTERS = 400; // shown for one value
const BYTE_UNITS = [[1e6, "MB"], [1e3, "kB"]];
const CHANNEL_LAYOUTS = ["Grey", "Grey and alpha", "RGB", "RGBA"];

const mapValues = (object, transform) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, transform(value)]));

export function formatBytes(byteCount) {
  for (const [unitBytes, unit] of BYTE_UNITS) {
    if (byteCount >= unitBytes) return `${Number((byteCount / unitBytes).toPrecision(3))} ${unit}`;
  }
  return `${byteCount} B`;
}

function formatMetadataValue(value) {
  return (typeof value === "string" ? value : JSON.stringify(value)).slice(0, MAX_METADATA_CHARACTERS);
}

export function showFileInfo(info) {
  const [rows, cols, height, width, channelCount] = info.shape;
  document.title = getElement("name").textContent = info.name;
  renderDefinitionList("file-info", {
    Views: `${rows} × ${cols}, each ${width} × ${height}`,
    Samples: `${CHANNEL_LAYOUTS[channelCount - 1]}, ${info.bitDepth} bits`,
    Size: info.bytes && `${formatBytes(info.bytes)}, ${info.bpp.toPrecision(3)} bpp`,
    Source: info.origin,
  });
  const { bytesByCategory = {} } = info;
  renderDefinitionList("size-legend", mapValues(bytesByCategory, formatBytes));
  for (const byteCount of Object.values(bytesByCategory)) {
    getElement("size-bar").appendChild(createElement("span")).style.flex = byteCount;
  }
  renderDefinitionList("meta", mapValues(info.meta, formatMetadataValue));
  getElement("meta-section").hidden = Object.keys(info.meta).length === 0;
}
