import { Obfuscator } from "./veilset.js";

const [picker, photo, release, bytes, size, send, token, answer, status] = [
  "picker", "photo", "release", "bytes", "size", "send", "token", "answer", "status",
].map((id) => document.getElementById(id));
const loading = Obfuscator.load();
let payload;

function line(text) {
  return Object.assign(document.createElement("div"), { textContent: text });
}

picker.addEventListener("change", async () => {
  const [file] = picker.files;
  if (!file) return;
  send.disabled = true;
  answer.replaceChildren();
  bytes.textContent = size.textContent = "";
  status.textContent = "Encoding on this device…";
  try {
    const obfuscator = await loading;
    const encoded = await obfuscator.encode(file);
    if (file !== picker.files[0]) return; // another photo was picked meanwhile
    payload = encoded.payload;
    URL.revokeObjectURL(photo.src);
    photo.src = URL.createObjectURL(file);
    release.width = release.height = obfuscator.spec.size;
    release.getContext("2d").putImageData(obfuscator.render(encoded.codes), 0, 0);
    bytes.textContent = Array.from(payload, (byte) => byte.toString(16).padStart(2, "0")).join(" ");
    size.textContent = `${payload.length} byte${payload.length > 1 ? "s" : ""}, from a file of ${file.size.toLocaleString()}`;
    status.textContent = "Nothing has been sent.";
    send.disabled = false;
  } catch (error) {
    status.textContent = `This file could not be encoded. Try a JPEG, PNG or WebP photo. (${error.message})`;
  }
});

send.addEventListener("click", async () => {
  try {
    const predictions = Object.entries(await (await loading).predict(payload, { token: token.value }));
    answer.replaceChildren(...predictions.map(([target, { label, probabilities, value }]) =>
      line(probabilities ? `${target}: ${label} (${(100 * probabilities[label]).toFixed(1)}%)` : `${target}: ${value.toPrecision(4)}`)));
    status.textContent = "The bytes above were sent. The photo stayed here.";
  } catch (error) {
    token.hidden &&= error.status !== 401;
    status.textContent = error.status === 401 ? "The server needs its token." : error.message;
  }
});
