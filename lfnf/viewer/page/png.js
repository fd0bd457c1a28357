// A PNG encoder. A canvas premultiplies alpha, so its own encoder changes translucent colours.

const SIGNATURE = [0x89, 0x50, 0x4e, 0x47, 0x0d, 0x0a, 0x1a, 0x0a];
const RGBA_FORMAT = [8, 6, 0, 0, 0]; // bit depth, colour type, compression, filter and interlace methods
const UP_FILTER = 2;
const CRC_TABLE = new Uint32Array(256).map((_, crc) => {
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  return crc;
});

const encodeInteger = (value) => Uint8Array.of(value >>> 24, value >>> 16, value >>> 8, value);

function encodeChunk(type, data) {
  const parts = [new TextEncoder().encode(type), data];
  const updateCrc = (crc, byte) => CRC_TABLE[(crc ^ byte) & 255] ^ (crc >>> 8);
  const crc = parts.reduce((partialCrc, part) => part.reduce(updateCrc, partialCrc), ~0);
  return [encodeInteger(data.length), ...parts, encodeInteger(~crc)];
}

// Resolves to a Blob of the ImageData.
export async function encodePng({ width, height, data }) {
  const rowBytes = 4 * width;
  const rows = new Uint8Array(height * (1 + rowBytes));
  for (let y = 0, input = 0, output = 0; y < height; y++) {
    rows[output++] = UP_FILTER;
    for (let i = 0; i < rowBytes; i++, input++) rows[output++] = data[input] - (y ? data[input - rowBytes] : 0);
  }
  const stream = new Response(rows).body.pipeThrough(new CompressionStream("deflate"));
  const chunks = {
    IHDR: Uint8Array.of(...encodeInteger(width), ...encodeInteger(height), ...RGBA_FORMAT),
    IDAT: new Uint8Array(await new Response(stream).arrayBuffer()),
    IEND: new Uint8Array(),
  };
  const parts = Object.entries(chunks).flatMap(([type, chunkData]) => encodeChunk(type, chunkData));
  return new Blob([Uint8Array.from(SIGNATURE), ...parts], { type: "image/png" });
}
