// The only uncompressed script of an exported page. It unpacks the archive, and runs the script in that.

async function loadArchive() {
  const text = atob(document.getElementById("archive").textContent);
  const compressed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) compressed[i] = text.charCodeAt(i);
  const stream = new Response(compressed).body.pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const scriptEnd = bytes.indexOf(0);
  window.lfnf = { data: bytes.subarray(scriptEnd + 1) };
  const textContent = new TextDecoder().decode(bytes.subarray(0, scriptEnd));
  document.body.append(Object.assign(document.createElement("script"), { type: "module", textContent }));
}

loadArchive().catch((error) => {
  document.body.classList.add("unsupported");
  const textContent = `This is only the middle view: the page is damaged, or this browser is too old (${error.name}).`;
  Object.assign(document.getElementById("message"), { textContent, hidden: false });
});
