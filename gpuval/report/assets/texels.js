// An image's values, in the type that the device gave them.

const ARRAYS = {
  f4: Float32Array, f8: Float64Array,
  u1: Uint8Array, u2: Uint16Array, u4: Uint32Array, u8: BigUint64Array,
  i1: Int8Array, i2: Int16Array, i4: Int32Array, i8: BigInt64Array,
};

function fromHalf(bits) {
  const [sign, exponent, fraction] = [bits >> 15 ? -1 : 1, (bits >> 10) & 31, bits & 1023];
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? fraction + 1024 : 2 * fraction) * 2 ** (exponent - 25);
}

function roundToHalf(value) {
  const step = 2 ** (Math.max(Math.floor(Math.log2(Math.abs(value))), -14) - 10);
  return Math.round(value / step) * step;
}

const ROUNDING = { f2: roundToHalf, f4: Math.fround, f8: Number };

class Texels {
  static async load({ width, height, dtype, channels, discardMark, depthLevels }, { side, label, blob }) {
    const planes = await unpack(blob);
    const bytes = new Uint8Array(planes.length);
    const [count, size] = [width * height, planes.length / (width * height)];
    for (let plane = 0; plane < size; plane++) {
      for (let pixel = 0; pixel < count; pixel++) bytes[pixel * size + plane] = planes[plane * count + pixel];
    }
    const bits = new ARRAYS[`u${dtype[1]}`](bytes.buffer);
    const values = dtype === "f2" ? Float32Array.from(bits, fromHalf) : new ARRAYS[dtype](bytes.buffer);
    return Object.assign(new Texels(), { side, label, dtype, channels, bits, values, discardMark, depthLevels });
  }

  get isFloat() {
    return this.dtype[0] === "f";
  }

  // The value that is shown as white, unless the range is fitted.
  get white() {
    if (this.depthLevels) return this.depthLevels;
    return this.isFloat ? 1 : 2 ** (8 * this.dtype[1] - (this.dtype[0] === "i")) - 1;
  }

  // What a value of 1 stands for. A depth that is stored as an integer is shown from 0 to 1.
  get unit() {
    return 1 / (this.depthLevels || 1);
  }

  // Whether the pixel of this element still holds what the target was filled with.
  isDiscarded(index) {
    if (this.discardMark == null) return false;
    const first = index - (index % this.channels);
    return this.values.subarray(first, first + this.channels).every((value) => Number(value) === this.discardMark);
  }

  // The shortest text that reads back as this element, spelt as on the terminal.
  text(index) {
    const value = this.values[index];
    if (this.isDiscarded(index)) return "discarded";
    if (this.depthLevels > 1) return `${(value / this.depthLevels).toFixed(String(this.depthLevels).length)} (level ${value})`;
    if (!this.isFloat) return String(value);
    if (Number.isNaN(value)) return `nan(0x${this.bits[index].toString(16)})`;
    if (!Number.isFinite(value)) return value > 0 ? "inf" : "-inf";
    let short = value;
    for (let digits = 17; digits >= 1 && value; digits--) {
      const rounded = Number(value.toPrecision(digits));
      if (ROUNDING[this.dtype](rounded) === value) short = rounded;
    }
    return Object.is(value, -0) ? "-0.0" : String(short).replace(/^-?\d+$/, "$&.0");
  }

  // -1 where the bits agree. Zeros of unlike sign differ by 0, and a NaN is infinitely far from anything.
  gap(other, index) {
    if (this.bits[index] === other.bits[index]) return -1;
    const gap = Math.abs(Number(this.values[index] - other.values[index]));
    return Number.isNaN(gap) ? Infinity : gap;
  }

  // The numbers in some channels, in order.
  sortedValues(picks) {
    const shown = (value, index) => Number.isFinite(value) && picks.includes(index % this.channels) && !this.isDiscarded(index);
    return Float64Array.from(this.values, Number).filter(shown).sort();
  }
}
