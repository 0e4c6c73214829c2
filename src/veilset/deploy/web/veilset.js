// From a photo to a payload, in the browser. It follows data/pixels.py, release/payload.py and release/spectrum.py.
import * as ort from "./ort.wasm.bundle.min.mjs";

const FLOAT_BITS = 32;
const PRECISION = 2 ** 22; // Pillow's fixed point, so that both round alike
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

/** The photo's central square, upright and on white, as size × size × 3 bytes. */
export async function square(photo, size) {
  const bitmap = await createImageBitmap(photo, { imageOrientation: "from-image", colorSpaceConversion: "none" });
  const side = Math.min(bitmap.width, bitmap.height);
  const context = new OffscreenCanvas(side, side).getContext("2d", { willReadFrequently: true });
  context.fillStyle = "white";
  context.fillRect(0, 0, side, side);
  context.drawImage(bitmap, -Math.floor((bitmap.width - side) / 2), -Math.floor((bitmap.height - side) / 2));
  bitmap.close();
  const across = resizeLines(context.getImageData(0, 0, side, side).data, 4, side, side, size);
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

export class Obfuscator {
  /** Loads the release that lies beside this module. */
  static async load() {
    const [spec, model] = await Promise.all(["release.json", "client.onnx"].map((name) => fetch(new URL(name, import.meta.url))));
    ort.env.wasm.numThreads = 1;
    return new Obfuscator(await spec.json(), await ort.InferenceSession.create(await model.arrayBuffer()));
  }

  constructor(spec, session) {
    this.spec = spec;
    this.session = session;
  }

  /** Takes a File or Blob. Nothing leaves the device. */
  async encode(photo) {
    const { size, bits } = this.spec;
    const pixels = new ort.Tensor("uint8", await square(photo, size), [1, size, size, 3]);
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

  /** Sends the payload, and nothing else, to a `veilset serve`. */
  async predict(payload, { server = new URL(".", import.meta.url), token = "" } = {}) {
    const response = await fetch(new URL(`releases/${this.spec.release}/predict`, server), {
      method: "POST",
      headers: { "Content-Type": "application/octet-stream", ...(token && { Authorization: `Bearer ${token}` }) },
      body: payload,
      credentials: "omit",
      referrerPolicy: "no-referrer",
    });
    if (response.ok) return response.json();
    const detail = (await response.json().catch(() => ({}))).detail ?? "No veilset server answers here.";
    throw Object.assign(new Error(detail), { status: response.status });
  }
}
