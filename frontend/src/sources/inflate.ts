/** Reads zlib-deflated JSON, the form in which everything leaves Python. */
export async function inflate<T>(bytes: ArrayBuffer | ArrayBufferView): Promise<T> {
  const stream = new Blob([bytes as BlobPart]).stream().pipeThrough(new DecompressionStream("deflate"));
  // `Response` would be shorter, but Chromium reports its errors as "Failed to fetch".
  const reader = stream.pipeThrough(new TextDecoderStream()).getReader();
  let text = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) text += chunk.value;
  return JSON.parse(text);
}
