// Runs the notebook's own widget modules under a stand-in for their model.

const sources = JSON.parse(document.getElementById("modules").textContent);
const addresses = {};

function fromBase64(text) {
  const characters = atob(text);
  const bytes = new Uint8Array(characters.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = characters.charCodeAt(at);
  return bytes;
}

async function unpack(text) {
  const stream = new Blob([fromBase64(text)]).stream().pipeThrough(new DecompressionStream("gzip"));
  const revive = (_, value) => (value?.$bytes === undefined ? value : new DataView(fromBase64(value.$bytes).buffer));
  return JSON.parse(await new Response(stream).text(), revive);
}

function standIn(traits) {
  const listeners = new Map();
  return {
    get: (name) => traits[name],
    set(name, value) {
      if (traits[name] === value) return;
      traits[name] = value;
      for (const listener of listeners.get(`change:${name}`) ?? []) listener();
    },
    on: (event, listener) => listeners.set(event, (listeners.get(event) ?? new Set()).add(listener)),
    off: (event, listener) => listeners.get(event)?.delete(listener),
    save_changes() {},
  };
}

async function mount(el) {
  const name = el.dataset.module;
  try {
    addresses[name] ??= URL.createObjectURL(new Blob([sources[name]], { type: "text/javascript" }));
    const model = standIn(await unpack(el.dataset.model));
    (await import(addresses[name])).default.render({ model, el });
  } catch (error) {
    el.textContent = `This view failed: ${error}`;
    throw error;
  }
}

// A view is unpacked when its part is first open, so a capture of many launches opens at once.
const waiting = new Set(document.querySelectorAll(".view"));
function mountOpenViews() {
  for (const el of waiting) if (!el.closest("details:not([open])") && waiting.delete(el)) mount(el);
}
document.addEventListener("toggle", mountOpenViews, true);
mountOpenViews();
