// Calls to the server. Paths are relative, so that the page also works below a proxy's prefix.

export function setKey(key) {
  // A header holds bytes, one to a character.
  sessionStorage.setItem("reprise.key", String.fromCharCode(...new TextEncoder().encode(key)));
}

// Throws an Error with a message for the user and, if the server answered, a `status`.
async function request(path, options = {}) {
  const key = sessionStorage.getItem("reprise.key");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers }).catch(() => {
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  const message = body?.error?.message ?? `The server answered with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export async function get(path) {
  return (await request(path, { signal: AbortSignal.timeout(10000) })).json();
}

// Yields the chunks of a chat completion, and throws unless the stream comes to its proper end.
export async function* streamChat(fields, signal) {
  const body = JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } });
  const response = await request("v1/chat/completions", { method: "POST", body, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value } = await reader.read().catch(() => ({}));
    if (value === undefined) throw new Error("The connection was lost before the reply was complete.");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines) {
      if (!line.startsWith("data: ")) continue;
      if (line === "data: [DONE]") return;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Error(chunk.error.message);
      yield chunk;
    }
  }
}
