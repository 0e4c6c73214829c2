const [picker, problem, retry, photo, release, bytes, size, form, send, save, token, answer, status] = [
  "picker", "problem", "retry", "photo", "release", "bytes", "size", "form", "send", "save", "token", "answer", "status",
].map((id) => document.getElementById(id));
const SHORT_PAYLOAD = 12; // bytes that fit their box in large type
const DOUBLE_CLICK_MS = 500; // a quick server has answered before the second click, so the button waits this long
const IMPORT_SECONDS = 20;
let loading, failedLoads = 0;
let picked = {}; // each pick has an object of its own, so that work for an earlier one can tell that it is late

const inBytes = (count) => `${count.toLocaleString("en")} byte${count === 1 ? "" : "s"}`;
const line = (text) => Object.assign(document.createElement("div"), { textContent: text });

function tell(text, kind = "") {
  Object.assign(status, { textContent: text, className: kind });
}

// What became of each payload. The tab's history keeps it through Back and a reload.
const remember = (hex, fate) => history.replaceState({ ...history.state, [hex]: fate }, "");
const fateOf = (hex) => history.state?.[hex] ?? `Nothing has been sent${history.state ? " for this photo" : ""} since this page was opened.`;

async function load() {
  // A browser remembers that a module failed to load, so each further try asks under another address.
  const module = import(`./veilset.js${failedLoads ? `?again=${failedLoads}` : ""}`);
  const late = new Promise((_, reject) => setTimeout(reject, 1000 * IMPORT_SECONDS));
  const { Obfuscator } = await Promise.race([module, late]).catch(() => {
    failedLoads++;
    throw new Error("The server did not deliver veilset.js.");
  });
  return Obfuscator.load();
}

function clear() {
  URL.revokeObjectURL(photo.src);
  photo.removeAttribute("src");
  release.width = 0;
  bytes.className = "";
  for (const part of [problem, bytes, size, answer, status]) part.replaceChildren();
  retry.hidden = send.disabled = save.disabled = true;
}

function show(file, obfuscator, { codes, payload }) {
  photo.src = URL.createObjectURL(file);
  release.width = release.height = obfuscator.spec.size;
  release.getContext("2d").putImageData(obfuscator.render(codes), 0, 0);
  bytes.textContent = Array.from(payload, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
  bytes.classList.toggle("long", payload.length > SHORT_PAYLOAD);
  size.textContent = `${inBytes(payload.length)}, from a file of ${inBytes(file.size)}`;
  tell(fateOf(bytes.textContent));
  send.disabled = save.disabled = false;
}

function offerSaving() {
  form.hidden = answer.parentElement.hidden = true;
  save.parentElement.hidden = false;
  document.title = document.querySelector("h1").textContent = "Share a few bytes, not the photo";
}

function saveBytes() {
  const href = URL.createObjectURL(new Blob([picked.encoded.payload]));
  Object.assign(document.createElement("a"), { href, download: "payload.bin" }).click();
  tell("Look for payload.bin among your downloads. The photo stayed here.");
}

async function pick() {
  const [file] = picker.files;
  const thisPick = (picked = { file });
  clear();
  try {
    if (file) tell("Loading the encoder…");
    thisPick.obfuscator = await (loading ??= load());
    if (!thisPick.obfuscator.spec.predicts) offerSaving();
    if (!file || thisPick !== picked) return;
    tell("Encoding on this device…");
    thisPick.encoded = await thisPick.obfuscator.encode(file);
    if (thisPick === picked) show(file, thisPick.obfuscator, thisPick.encoded);
  } catch (error) {
    if (thisPick !== picked) return;
    tell("");
    if (thisPick.obfuscator) {
      problem.textContent = "This file cannot be read as an image. Pick a JPEG, PNG or WebP photo.";
    } else {
      problem.textContent = `The encoder could not be loaded. Check your connection and that the server runs. (${error.message})`;
      retry.hidden = false;
      loading = undefined;
    }
  }
}

function inWords([target, { label, probabilities, value }]) {
  if (probabilities) return `${target}: ${label} (${(100 * probabilities[label]).toFixed(1)}%)`;
  return `${target}: ${value.toLocaleString("en", { maximumSignificantDigits: 4 })}`;
}

function refusal({ status, message }, given) {
  if (status === 401) return given ? "The token was not accepted. Check it, and send again." : "The server needs its token. Enter it, and send again.";
  return status === 409 ? "The server now runs another release. Reload this page." : message;
}

async function submit() {
  const [thisPick, given, hex] = [picked, token.value.trim(), bytes.textContent];
  const pause = new Promise((resolve) => setTimeout(resolve, DOUBLE_CLICK_MS));
  send.disabled = true;
  answer.replaceChildren();
  tell("Sending…");
  if (!history.state?.[hex]) remember(hex, "You tried to send these bytes before. The photo stayed here.");
  try {
    const predictions = await thisPick.obfuscator.predict(thisPick.encoded.payload, { token: given });
    remember(hex, "These bytes were sent before. The photo stayed here.");
    if (thisPick !== picked) return;
    answer.replaceChildren(...Object.entries(predictions).map(inWords).map(line));
    tell("The bytes above were sent. The photo stayed here.");
  } catch (error) {
    if (thisPick !== picked) return;
    tell(refusal(error, given), "error");
    if (error.status === 401) Object.assign(token, { hidden: false }).focus();
    status.scrollIntoView({ block: "nearest" }); // on a small phone it lies below the button, off the screen
  }
  await pause;
  if (thisPick === picked) send.disabled = false;
}

if (location.protocol !== "file:") { // from disk, a browser either does not run this or cannot fetch the encoder
  picker.addEventListener("change", pick);
  retry.addEventListener("click", pick);
  save.addEventListener("click", saveBytes);
  // After Back, a browser puts the file into the picker again, and fires no change.
  addEventListener("pageshow", () => setTimeout(() => picker.files[0] !== picked.file && pick()));
  form.addEventListener("submit", (event) => { event.preventDefault(); submit(); });
  form.addEventListener("keydown", (event) => { if (event.repeat && event.key === "Enter") event.preventDefault(); });
  document.getElementById("not-started").remove();
  pick();
}
