// ---- Integer depthwise convolution ----
//
// The weights are [taps down][taps across][channels]. Padding adds nothing, so each pixel has a list of only those taps
// that fall inside the source. Most pixels of a row share one list.

typedef struct {
  int32_t source, weights;  // in bytes, from the window's left edge and from the first weight
} Tap;

#if HAS_DSP
#define TAP                                                                          \
  "ldrd r8, r9, [r2], #8\n ldr r8, [r0, r8]\n ldr r9, [r1, r9]\n"                    \
  "sxtab16 r10, r12, r8\n sxtab16 r8, r12, r8, ror #8\n"                             \
  "sxtab16 r11, lr, r9\n sxtab16 r9, lr, r9, ror #8\n"                               \
  "smlabb r4, r10, r11, r4\n smlabb r5, r8, r9, r5\n smlatt r6, r10, r11, r6\n smlatt r7, r8, r9, r7\n"

// Sums four channels at a time. The taps up to `middle` go three at a time.
typedef struct {
  const Tap *taps, *middle, *end;
  int32_t *sums, *sums_end;
  uint32_t input_offsets, weight_offsets;
} Window;

ASSEMBLY void sum_window(IN_ASSEMBLY uintptr_t source, IN_ASSEMBLY const int8_t *weights,
                         IN_ASSEMBLY const Window *window) {
  __asm__("push {r4-r11, lr}\n ldm r2, {r4-r8, r12, lr}\n push {r4-r8}\n"
          "1: ldrd r2, r3, [sp]\n movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n cmp r2, r3\n beq 3f\n"
          "2:\n" TAP TAP TAP "cmp r2, r3\n bne 2b\n"
          "3: ldr r3, [sp, #8]\n cmp r2, r3\n beq 5f\n"
          "4:\n" TAP "cmp r2, r3\n bne 4b\n"
          "5: ldrd r2, r3, [sp, #12]\n stm r2!, {r4-r7}\n str r2, [sp, #12]\n"
          "adds r0, #4\n adds r1, #4\n cmp r2, r3\n bne 1b\n"
          "add sp, #20\n pop {r4-r11, pc}\n");
}
#endif

HELPER void depthwise_row(unsigned char *arena, const Layer *layer, int32_t row, const int is_int16) {
  const int32_t image = row / layer->down.outputs, y = row % layer->down.outputs;
  const int32_t channels = layer->outputs, pixel_step = layer->source.pixel_step;
  int32_t *sums = (int32_t *)(void *)row_at(arena, &layer->workspace, 0, y);
  Tap *taps = (Tap *)(sums + BLOCK), *end = taps;
  unsigned char *out = row_at(arena, &layer->out, image, y);
  const Taps down = taps_inside(&layer->down, y);
  int32_t listed_first = 0, listed_stop = 0;
#if HAS_DSP
  Window window = {taps, taps, taps, sums, sums, in_both_halves(layer->input_offset),
                   in_both_halves(layer->weight_offset)};
#endif
  for (int32_t x = 0; x < layer->across.outputs; x++, out += layer->out.pixel_step) {
    const Taps across = taps_inside(&layer->across, x);
    if (across.first != listed_first || across.stop != listed_stop) {
      listed_first = across.first, listed_stop = across.stop, end = taps;
      for (int32_t i = down.first; i < down.stop; i++) {
        const unsigned char *source = row_at(arena, &layer->source, image, down.start + i * layer->down.dilation);
        for (int32_t j = across.first; j < across.stop; j++, end++) {
          end->source = (int32_t)(source - arena) + j * layer->across.dilation * pixel_step;
          end->weights = (i * layer->across.taps + j) * channels;
        }
      }
#if HAS_DSP
      window.middle = end - (end - taps) % 3, window.end = end;
#endif
    }
    const int32_t left = across.start * pixel_step;
    for (int32_t first = 0; first < channels; first += BLOCK) {
      const int32_t count = channels - first < BLOCK ? channels - first : BLOCK;
      const int8_t *weights = (const int8_t *)layer->weights + first;
      int32_t k = 0;
#if HAS_DSP
      if (!is_int16 && count >= 4) {
        window.sums_end = sums + (k = count & ~3);
        sum_window((uintptr_t)arena + (uintptr_t)(left + first), weights, &window);
      }
#endif
      for (; k < count; k++) {
        const int32_t start = left + ((first + k) << is_int16);
        uint32_t sum = 0;
        for (const Tap *tap = taps; tap != end; tap++) {
          const void *at = arena + (start + tap->source);
          const int32_t value = is_int16 ? *(const int16_t *)at : *(const int8_t *)at + layer->input_offset;
          sum += (uint32_t)(value * (weights[tap->weights + k] + layer->weight_offset));
        }
        sums[k] = (int32_t)sum;
      }
      layer->finish(layer, sums, first, count, out);
    }
  }
}

SHARED void depthwise(unsigned char *arena, const Layer *layer, int32_t row) { depthwise_row(arena, layer, row, 0); }

SHARED void depthwise_int16(unsigned char *arena, const Layer *layer, int32_t row) {
  depthwise_row(arena, layer, row, 1);
}
