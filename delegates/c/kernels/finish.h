// ---- From sums to outputs ----

HELPER int32_t wrapping_add(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }

SHARED void store_sums(const Layer *layer, const int32_t *sums, unsigned char *out, int32_t first, int32_t count,
                       int32_t pixels) {
  const int32_t *biases = (const int32_t *)layer->biases + first;
  for (int32_t p = 0; p < pixels; p++) {
    int32_t *pixel = (int32_t *)(void *)(out + p * layer->out.pixel_step) + first;
    for (int32_t k = 0; k < count; k++) pixel[k] = wrapping_add(sums[p * BLOCK + k], biases[k]);
  }
}

// How a sum is scaled. It is multiplied by a fraction from 1/2 to 1, and then shifted right with rounding.
enum {
  ROUND_ONCE,       // only the shift rounds
  ROUND_TWICE,      // the product is rounded too, and the shift rounds ties away from zero
  ROUND_RECTIFIED   // the same, where all negative results are clamped, so that their ties do not matter
};

// `multiplier` is (fraction - 1) * 2^32. The result has one bit below the point, which `to_byte` rounds away.
HELPER int32_t scale(int32_t sum, int32_t multiplier, int32_t shift, const int rounding) {
  int32_t product;
#if HAS_DSP
  if (rounding == ROUND_ONCE) {
    __asm__("smmla %0, %1, %2, %1" : "=r"(product) : "r"(sum), "r"(multiplier));
  } else {
    __asm__("smmlar %0, %1, %2, %1" : "=r"(product) : "r"(sum), "r"(multiplier));
  }
#else
  product = sum + (int32_t)(((int64_t)sum * multiplier + (rounding == ROUND_ONCE ? 0 : 0x80000000)) >> 32);
#endif
  return (rounding == ROUND_TWICE ? product + (product >> 31) : product) >> shift;
}

HELPER unsigned char to_byte(int32_t halves, int32_t low, int32_t high, const int is_all_of_int8) {
  if (!is_all_of_int8) return (unsigned char)clamp(halves >> 1, low, high);
#if HAS_DSP
  __asm__("ssat %0, #8, %0, asr #1" : "+r"(halves) : : "cc");
  return (unsigned char)halves;
#else
  return (unsigned char)clamp(halves >> 1, -128, 127);
#endif
}

// The last four arguments are constants, so each use of this becomes a loop with no tests in it.
HELPER void requantize_pixels(const Layer *layer, const int32_t *sums, unsigned char *out, int32_t first, int32_t count,
                              const int pixels, const int rounding, const int is_per_channel,
                              const int is_all_of_int8) {
  const int32_t *biases = (const int32_t *)layer->biases + first, *end = sums + count;
  const int32_t *multipliers = layer->multipliers + (is_per_channel ? first : 0);
  const uint8_t *shifts = layer->shifts + (is_per_channel ? first : 0);
  const int32_t offset = 2 * layer->output_offset + 1, low = layer->low, high = layer->high;
  const int32_t step = layer->out.pixel_step;
  int32_t multiplier = *multipliers, shift = *shifts;
  out += first;
  do {
    const int32_t bias = *biases++;
    if (is_per_channel) multiplier = *multipliers++, shift = *shifts++;
#define OUTPUT(p) \
  to_byte(scale(wrapping_add(sums[p * BLOCK], bias), multiplier, shift, rounding) + offset, low, high, is_all_of_int8)
    if (pixels > 3) out[3 * step] = OUTPUT(3);
    if (pixels > 2) out[2 * step] = OUTPUT(2);
    if (pixels > 1) out[step] = OUTPUT(1);
    *out++ = OUTPUT(0);
  } while (++sums != end);
}

HELPER void requantize(const Layer *layer, const int32_t *sums, unsigned char *out, int32_t first, int32_t count,
                       int32_t pixels, const int rounding, const int is_per_channel, const int is_all_of_int8) {
  switch (pixels) {
    case 4: requantize_pixels(layer, sums, out, first, count, 4, rounding, is_per_channel, is_all_of_int8); break;
    case 3: requantize_pixels(layer, sums, out, first, count, 3, rounding, is_per_channel, is_all_of_int8); break;
    case 2: requantize_pixels(layer, sums, out, first, count, 2, rounding, is_per_channel, is_all_of_int8); break;
    default: requantize_pixels(layer, sums, out, first, count, 1, rounding, is_per_channel, is_all_of_int8);
  }
}
