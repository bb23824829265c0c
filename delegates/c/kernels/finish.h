// ---- From sums to outputs ----

HELPER void store_sums(const Layer *layer, const int32_t *sums, int32_t first, int32_t count, unsigned char *pixel) {
  const int32_t *biases = (const int32_t *)layer->biases + first;
  int32_t *out = (int32_t *)(void *)pixel + first;
  for (int32_t k = 0; k < count; k++) out[k] = (int32_t)((uint32_t)sums[k] + (uint32_t)biases[k]);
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

// The last three arguments are constants, so each use of this becomes a loop with no tests in it.
HELPER void requantize(const Layer *layer, const int32_t *sums, int32_t first, int32_t count, unsigned char *pixel,
                       const int rounding, const int is_per_channel, const int is_all_of_int8) {
  const int32_t *biases = (const int32_t *)layer->biases + first;
  const int32_t *multipliers = layer->multipliers + (is_per_channel ? first : 0);
  const uint8_t *shifts = layer->shifts + (is_per_channel ? first : 0);
  const int32_t multiplier = *multipliers, shift = *shifts;
  const int32_t offset = 2 * layer->output_offset + 1, low = layer->low, high = layer->high;
  unsigned char *out = pixel + first;
#define ONE_OUTPUT                                                                                            \
  *out++ = to_byte(scale((int32_t)((uint32_t)*sums++ + (uint32_t)*biases++),                                  \
                         is_per_channel ? *multipliers++ : multiplier, is_per_channel ? *shifts++ : shift,    \
                         rounding) + offset, low, high, is_all_of_int8)
  for (; count >= 4; count -= 4) {
    ONE_OUTPUT;
    ONE_OUTPUT;
    ONE_OUTPUT;
    ONE_OUTPUT;
  }
  for (; count > 0; count--) ONE_OUTPUT;
#undef ONE_OUTPUT
}
