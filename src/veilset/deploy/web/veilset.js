// From a photo to a payload, in the browser. It follows pixels.py, payload.py and spectrum.py.
const FLOAT_BITS = 32;
const PRECISION = 2 ** 22; // Pillow's fixed point, so that both round alike
const STRIP_PIXELS = 2 ** 22; // read at a time: Safari on iOS refuses a canvas of over 2 ** 24, less than many photos
const TIMEOUT_SECONDS = 20; // of silence. An answer takes milliseconds, so this is for a slow network
const COLOURS = [[1, 1, 1], [1, 0, -1].map((x) => x / Math.sqrt(2 / 3)), [-1, 2, -1].map((x) => x / Math.SQRT2)];

// Resizes every line from `from` to `to` pixels, and returns the result transposed, as RGB.
function resizeLines(pixels, channels, lines, from, to) {
  const scale = from / to;
  const reach = Math.max(scale, 1);
  const result = new Uint8ClampedArray(to * lines * 3);
  for (let x = 0; x < to; x++) {
    const centre = (x + 0.5) * scale;
    const first = Math.max(Math.trunc(centre - reach + 0.5), 0);
    const length = Math.min(Math.trunc(centre + reach + 0.5), from) - first;
    const triangle = Array.from({ length }, (_, i) => Math.max(1 - Math.abs((first + i + 0.5 - centre) / reach), 0));
    const total = triangle.reduce((a, b) => a + b);
    const weights = triangle.map((weight) => Math.trunc(0.5 + (weight / total) * PRECISION));
    for (let line = 0; line < lines; line++) {
      for (let channel = 0; channel < 3; channel++) {
        let sum = PRECISION / 2;
        for (let i = 0; i < length; i++) sum += weights[i] * pixels[(line * from + first + i) * channels + channel];
        result[(x * lines + line) * 3 + channel] = Math.floor(sum / PRECISION);
      }
    }
  }
  return result;
}

// Browsers differ on whether they turn a WebP by its EXIF tag. So it is hidden from them, and its orientation returned.
async function withoutWebpExif(photo) {
  const tag = (data, at) => String.fromCharCode(...new Uint8Array(data.buffer, at, 4));
  if (await photo.slice(8, 16).text() !== "WEBPVP8X") return [photo, 1];
  const data = new DataView(await photo.arrayBuffer());
  data.setUint8(20, data.getUint8(20) & ~8); // the flag that announces EXIF
  try {
    let at = 12;
    while (tag(data, at) !== "EXIF") at += 8 + 2 * Math.ceil(data.getUint32(at + 4, true) / 2);
    const tiff = at + (tag(data, at + 8) === "Exif" ? 14 : 8);
    const little = tag(data, tiff).startsWith("II");
    const first = tiff + data.getUint32(tiff + 4, little);
    const entries = Array.from({ length: data.getUint16(first, little) }, (_, i) => first + 2 + 12 * i);
    const entry = entries.find((place) => data.getUint16(place, little) === 0x0112);
    return [new Blob([data]), entry ? data.getUint16(entry + 8, little) : 1];
  } catch { // it has no EXIF, or a broken one
    return [new Blob([data]), 1];
  }
}

/** The photo's central square, upright and on white, as size × size × 3 bytes. */
export async function square(photo, size) {
  const [plain, orientation] = await withoutWebpExif(photo);
  const bitmap = await createImageBitmap(plain, { imageOrientation: "from-image", colorSpaceConversion: "none" });
  const { width: w, height: h } = bitmap;
  const turn = { // by EXIF orientation, as a canvas's matrix
    2: [-1, 0, 0, 1, w, 0], 3: [-1, 0, 0, -1, w, h], 4: [1, 0, 0, -1, 0, h],
    5: [0, 1, 1, 0, 0, 0], 6: [0, 1, -1, 0, h, 0], 7: [0, -1, -1, 0, h, w], 8: [0, -1, 1, 0, 0, w],
  }[orientation] ?? [1, 0, 0, 1, 0, 0];
  const side = Math.min(w, h);
  const [left, top] = (turn[0] ? [w, h] : [h, w]).map((length) => Math.floor((length - side) / 2));
  const height = Math.min(Math.ceil(STRIP_PIXELS / side), side);
  const context = new OffscreenCanvas(side, height).getContext("2d", { willReadFrequently: true });
  const across = new Uint8ClampedArray(size * side * 3);
  context.fillStyle = "white";
  for (let y = 0; y < side; y += height) {
    const lines = Math.min(height, side - y);
    context.resetTransform();
    context.fillRect(0, 0, side, height);
    context.translate(-left, -top - y);
    context.transform(...turn);
    context.drawImage(bitmap, 0, 0);
    const strip = resizeLines(context.getImageData(0, 0, side, lines).data, 4, lines, side, size);
    for (let x = 0; x < size; x++) across.set(strip.subarray(x * lines * 3, (x + 1) * lines * 3), (x * side + y) * 3);
  }
  bitmap.close();
  return new Uint8Array(resizeLines(across, 3, size, side, size));
}

function pack(codes, bits) {
  const payload = new Uint8Array(Math.ceil((codes.length * bits) / 8));
  codes.forEach((code, i) => {
    if (bits === FLOAT_BITS) return new DataView(payload.buffer).setFloat32(4 * i, code, true);
    for (let bit = 0, at = i * bits; bit < bits; bit++, at++) payload[at >> 3] |= ((code >> (bits - 1 - bit)) & 1) << (7 - (at & 7));
  });
  return payload;
}

// Fails when `work` takes too long, which a download that hangs would do for ever.
function inTime(work, name) {
  let timer;
  const late = new Promise((_, reject) => {
    timer = setTimeout(() => reject(new Error(`Nothing of ${name} came for ${TIMEOUT_SECONDS} seconds.`)), 1000 * TIMEOUT_SECONDS);
  });
  return Promise.race([work, late]).finally(() => clearTimeout(timer));
}

async function download(name) {
  const stop = new AbortController();
  const unreachable = () => { throw new Error("The server cannot be reached."); };
  try {
    // A cached copy is checked with the server, or an earlier release's encoder could pass for this one's.
    const request = fetch(new URL(name, import.meta.url), { cache: "no-cache", signal: stop.signal });
    const response = await inTime(request.catch(unreachable), name);
    if (!response.ok) throw new Error(`The server answered ${name} with status ${response.status}.`);
    const [reader, parts] = [response.body.getReader(), []];
    for (let part; !(part = await inTime(reader.read().catch(unreachable), name)).done; ) parts.push(part.value);
    return new Blob(parts);
  } catch (error) {
    stop.abort();
    throw error;
  }
}

const failure = (message, status) => Object.assign(new Error(message), { status });
const isPrediction = (answer) => typeof (answer?.value ?? answer?.probabilities?.[answer.label]) === "number";
let Tensor, failedLoads = 0;

export class Obfuscator {
  /** Loads the release that lies beside this module. After a failure it can be called again. */
  static async load() {
    try {
      const [spec, model, wasmBinary] = await Promise.all([
        download("release.json").then(async (file) => JSON.parse(await file.text())),
        ...["client.onnx", "ort-wasm-simd-threaded.wasm"].map(async (name) => (await download(name)).arrayBuffer()),
      ]);
      // The browser and the runtime each remember a failure. Under another address, the module starts afresh.
      const ort = await inTime(import(`./ort.wasm.bundle.min.mjs${failedLoads ? `?again=${failedLoads}` : ""}`), "the runtime");
      Object.assign(ort.env.wasm, { numThreads: 1, wasmBinary });
      Tensor = ort.Tensor;
      return new Obfuscator(spec, await ort.InferenceSession.create(model));
    } catch (error) {
      failedLoads++;
      throw error;
    }
  }

  constructor(spec, session) {
    this.spec = spec;
    this.session = session;
  }

  /** Takes a File or Blob. Nothing leaves the device. */
  async encode(photo) {
    const { size, bits } = this.spec;
    const pixels = new Tensor("uint8", await square(photo, size), [1, size, size, 3]);
    const codes = Array.from((await this.session.run({ pixels })).codes.data);
    return { codes, payload: pack(codes, bits) };
  }

  /** The low-pass image that the codes stand for, as ImageData. */
  render(codes) {
    const { size, bits, waves } = this.spec;
    const rgb = new Float32Array(size * size * 3);
    waves.forEach(([down, across, phase, colour], i) => {
      const level = ((codes[i] + 0.5) / 2 ** bits - 0.5) / Math.sqrt(waves.length) + (i ? 0 : 0.5);
      const angle = (at) => (2 * Math.PI * (down * Math.floor(at / size) + across * (at % size))) / size;
      const pattern = Array.from({ length: size * size }, (_, at) => Math[phase](angle(at)));
      const weight = (bits === FLOAT_BITS ? codes[i] : level) / Math.sqrt(pattern.reduce((sum, x) => sum + x * x, 0) / pattern.length);
      pattern.forEach((x, at) => COLOURS[colour].forEach((share, channel) => (rgb[at * 3 + channel] += weight * share * x)));
    });
    const image = new ImageData(size, size);
    image.data.forEach((_, i) => (image.data[i] = i % 4 === 3 ? 255 : 255 * rgb[(i >> 2) * 3 + (i % 4)]));
    return image;
  }

  /** Sends the payload, and nothing else, to a `veilset serve`. An error says what to do, and has any reply's `status`. */
  async predict(payload, { server = new URL(".", import.meta.url), token = "", timeout = TIMEOUT_SECONDS } = {}) {
    if (/[^ -\xff]/.test(token)) throw failure("No header can hold this token.", 401);
    const waiting = new AbortController();
    const timer = setTimeout(() => waiting.abort(), 1000 * timeout);
    let response, reply;
    try {
      response = await fetch(new URL(`releases/${this.spec.release}/predict`, server), {
        method: "POST",
        headers: { "Content-Type": "application/octet-stream", ...(token && { Authorization: `Bearer ${token}` }) },
        body: payload,
        credentials: "omit",
        referrerPolicy: "no-referrer",
        signal: waiting.signal,
      });
      reply = await response.json();
    } catch {
      if (waiting.signal.aborted) throw failure(`The server did not answer within ${timeout} seconds. Send again later.`);
      if (!response) throw failure("The server cannot be reached. Check your connection and that it runs, then send again.");
    } finally {
      clearTimeout(timer);
    }
    const [{ ok, status }, predictions] = [response, Object.values(reply ?? {})];
    if (ok && predictions.length && predictions.every(isPrediction)) return reply;
    if ([401, 409, 422].includes(status) && typeof reply?.detail === "string") throw failure(reply.detail, status);
    // 501 is how a plain file server refuses a POST.
    if (status === 429 || (status >= 500 && status !== 501)) throw failure(`The server is down or busy (status ${status}). Send again later.`, status);
    throw failure(`The reply (status ${status}) is not from a veilset server. Sign in to the network if it asks, or open the address that veilset serve prints.`, status);
  }
}
