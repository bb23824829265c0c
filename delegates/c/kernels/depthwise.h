// ---- Integer depthwise convolution ----
//
// The weights are [taps down][taps across][channels]. Padding adds nothing, so each pixel has a list of only those taps
// that fall inside the source. Most pixels of a row share one list.

typedef struct {
  int32_t source, weights;  // in bytes, from the window's left edge and from the first weight
} Tap;

#if HAS_DSP
// Each of these adds one tap to the sums of four channels.
#define WEIGHTS_OF_TAP "ldrd r8, r9, [r2], #8\n ldr r9, [r1, r9]\n sxtab16 r11, lr, r9\n sxtab16 r9, lr, r9, ror #8\n"
#define TAP_OF_8_BITS                                                                                 \
  WEIGHTS_OF_TAP "ldr r8, [r0, r8]\n sxtab16 r10, r12, r8\n sxtab16 r8, r12, r8, ror #8\n"            \
  "smlabb r4, r10, r11, r4\n smlabb r5, r8, r9, r5\n smlatt r6, r10, r11, r6\n smlatt r7, r8, r9, r7\n"
#define TAP_OF_16_BITS                                                                                \
  WEIGHTS_OF_TAP "add r8, r0\n ldr r10, [r8]\n ldr r8, [r8, #4]\n"                                    \
  "smlabb r4, r10, r11, r4\n smlatb r5, r10, r9, r5\n smlabt r6, r8, r11, r6\n smlatt r7, r8, r9, r7\n"

typedef struct {
  const Tap *taps, *middle, *end;  // those up to `middle` go three at a time
  uint32_t input_offsets, weight_offsets;
} Window;

// Sums `count` channels of one pixel, four at a time.
#define SUM_WINDOW(bits)                                                                                          \
  ASSEMBLY void sum_window_##bits(IN_ASSEMBLY uintptr_t source, IN_ASSEMBLY const int8_t *weights,                \
                                  IN_ASSEMBLY int32_t *sums, IN_ASSEMBLY int32_t count,                           \
                                  IN_ASSEMBLY const Window *window) {                                             \
    __asm__("push {r4-r11, lr}\n add r8, r2, r3, lsl #2\n mov r7, r2\n"                                           \
            "ldr r2, [sp, #36]\n ldm r2, {r4-r6, r12, lr}\n push {r4-r8}\n"                                       \
            "1: ldrd r2, r3, [sp]\n movs r4, #0\n movs r5, #0\n movs r6, #0\n movs r7, #0\n cmp r2, r3\n beq 3f\n" \
            "2:\n .rept 3\n" TAP_OF_##bits##_BITS ".endr\n cmp r2, r3\n bne 2b\n"                                 \
            "3: ldr r3, [sp, #8]\n cmp r2, r3\n beq 5f\n"                                                         \
            "4:\n" TAP_OF_##bits##_BITS "cmp r2, r3\n bne 4b\n"                                                   \
            "5: ldrd r2, r3, [sp, #12]\n stm r2!, {r4-r7}\n str r2, [sp, #12]\n"                                  \
            "adds r0, #" #bits " / 2\n adds r1, #4\n cmp r2, r3\n bne 1b\n"                                       \
            "add sp, #20\n pop {r4-r11, pc}\n");                                                                  \
  }
SUM_WINDOW(8)
SUM_WINDOW(16)
#endif

HELPER Tap *list_taps(unsigned char *arena, const Layer *layer, int32_t image, Taps down, Taps across, Tap *tap) {
  for (int32_t i = down.first; i < down.stop; i++) {
    const unsigned char *source = row_at(arena, &layer->source, image, down.start + i * layer->down.dilation);
    for (int32_t j = across.first; j < across.stop; j++, tap++) {
      tap->source = (int32_t)(source - arena) + j * layer->across.dilation * layer->source.pixel_step;
      tap->weights = (i * layer->across.taps + j) * layer->outputs;
    }
  }
  return tap;
}

HELPER void depthwise_row(unsigned char *arena, const Layer *layer, int32_t row, const int is_int16) {
  FENCE(arena);
  const int32_t image = row / layer->down.outputs, y = row % layer->down.outputs;
  const Axis *axis = &layer->across;
  const int32_t channels = layer->outputs, step = axis->stride * layer->source.pixel_step;
  const int32_t last_inside = axis->inputs - 1 - (axis->taps - 1) * axis->dilation;  // of a window's left edge
  int32_t *sums = (int32_t *)(void *)row_at(arena, &layer->workspace, 0, y);
  Tap *taps = (Tap *)(sums + layer->pixels * BLOCK), *end = taps;
  unsigned char *out = row_at(arena, &layer->out, image, y);
  const Taps down = taps_inside(&layer->down, y);
  for (int32_t x = 0, pixels, was_inside = 0; x < axis->outputs; x += pixels) {
    const Taps across = taps_inside(axis, x);
    const int is_inside = across.start >= 0 && across.start <= last_inside;
    if (!(is_inside && was_inside)) end = list_taps(arena, layer, image, down, across, taps);
    was_inside = is_inside;
    pixels = is_inside ? layer->pixels : 1;
    if (pixels > axis->outputs - x) pixels = axis->outputs - x;
    while (pixels > 1 && across.start + (pixels - 1) * axis->stride > last_inside) pixels--;
#if HAS_DSP
    const Window window = {taps, end - (end - taps) % 3, end, in_both_halves(layer->input_offset),
                           in_both_halves(layer->weight_offset)};
#endif
    for (int32_t first = 0; first < channels; first += BLOCK) {
      const int32_t count = channels - first < BLOCK ? channels - first : BLOCK;
      const int32_t left = across.start * layer->source.pixel_step + (first << is_int16);
      const int8_t *weights = (const int8_t *)layer->weights + first;
      int32_t k = 0;
#if HAS_DSP
      if ((k = count & ~3) != 0) {
        for (int32_t p = 0; p < pixels; p++) {
          const uintptr_t source = (uintptr_t)arena + (uintptr_t)(left + p * step);
          (is_int16 ? sum_window_16 : sum_window_8)(source, weights, sums + p * BLOCK, k, &window);
        }
      }
#endif
      for (; k < count; k++) {
        for (int32_t p = 0; p < pixels; p++) {
          uint32_t sum = 0;
          for (const Tap *tap = taps; tap != end; tap++) {
            const void *at = arena + (left + p * step + (k << is_int16) + tap->source);
            const int32_t value = is_int16 ? *(const int16_t *)at : *(const int8_t *)at + layer->input_offset;
            sum += (uint32_t)(value * (weights[tap->weights + k] + layer->weight_offset));
          }
          sums[p * BLOCK + k] = (int32_t)sum;
        }
      }
      layer->finish(layer, sums, out + x * layer->out.pixel_step, first, count, pixels);
    }
  }
}

SHARED void depthwise(unsigned char *arena, const Layer *layer, int32_t row) { depthwise_row(arena, layer, row, 0); }

SHARED void depthwise_int16(unsigned char *arena, const Layer *layer, int32_t row) {
  depthwise_row(arena, layer, row, 1);
}
