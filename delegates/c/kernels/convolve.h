// ---- Integer convolution ----
//
// The windows of up to four pixels are widened to 16 bits, into `columns`. These are then multiplied with the weights
// of two channels at a time. Both are in the order that the loop reads them. Four values a, b, c, d of a window are
//
//   columns:  a c for each pixel, then b d for each pixel
//   weights:  a a' c c' b b' d d', where ' marks the second channel

typedef struct {
  int32_t sums[4 * BLOCK];
  int32_t starts[4][2];  // what each pixel's sums start from
} Tile;                  // the columns follow it

#if HAS_DSP
#define NEXT_WEIGHTS "ldr r3, [r0], #4\n sxtb16 r2, r3\n sxtb16 r3, r3, ror #8\n"
#define PIXEL(x, a, b) "smlad " #a ", " #x ", r2, " #a "\n smlad " #b ", " #x ", r3, " #b "\n"
#define STEP_1 NEXT_WEIGHTS "ldr r12, [r1], #4\n" PIXEL(r12, r4, r5)
#define STEP_2 NEXT_WEIGHTS "ldrd r12, lr, [r1], #8\n" PIXEL(r12, r4, r5) PIXEL(lr, r6, r7)
#define STEP_3 NEXT_WEIGHTS "ldm r1!, {r10, r11, r12}\n" PIXEL(r10, r4, r5) PIXEL(r11, r6, r7) PIXEL(r12, r8, r9)
#define STEP_4 STEP_2 "ldrd r12, lr, [r1], #8\n" PIXEL(r12, r8, r9) PIXEL(lr, r10, r11)
#define STORE_1 "strd r4, r5, [r2], #8\n"
#define STORE_2 "strd r6, r7, [r2, #64]\n" STORE_1
#define STORE_3 "strd r8, r9, [r2, #128]\n" STORE_2
#define STORE_4 "strd r10, r11, [r2, #192]\n" STORE_3

// The columns up to `middle` go sixteen values at a time, and the rest go four at a time.
#define MULTIPLY(pixels)                                                                                       \
  ASSEMBLY void multiply_##pixels(IN_ASSEMBLY const int8_t *weights, IN_ASSEMBLY const int32_t *starts,        \
                                  IN_ASSEMBLY int32_t *sums, IN_ASSEMBLY const int32_t *sums_end,              \
                                  IN_ASSEMBLY const int16_t *middle, IN_ASSEMBLY const int16_t *end) {         \
    __asm__("push {r1-r11, lr}\n"                                                                              \
            "1: ldr r1, [sp]\n ldm r1!, {r4-r11}\n"                                                            \
            "ldr r2, [sp, #48]\n cmp r1, r2\n beq 3f\n"                                                        \
            "2:\n .rept 8\n" STEP_##pixels ".endr\n"                                                           \
            "ldr r2, [sp, #48]\n cmp r1, r2\n bne 2b\n"                                                        \
            "ldr r2, [sp, #52]\n cmp r1, r2\n beq 4f\n"                                                        \
            "3:\n .rept 2\n" STEP_##pixels ".endr\n"                                                           \
            "ldr r2, [sp, #52]\n cmp r1, r2\n bne 3b\n"                                                        \
            "4: ldrd r2, r3, [sp, #4]\n" STORE_##pixels "str r2, [sp, #4]\n cmp r2, r3\n blo 1b\n"             \
            "pop {r1-r11, pc}\n");                                                                             \
  }
MULTIPLY(1)
MULTIPLY(2)
MULTIPLY(3)
MULTIPLY(4)

HELPER void multiply(const int8_t *weights, Tile *tile, int32_t channels, int32_t depth, int32_t pixels) {
  const int16_t *columns = (const int16_t *)(tile + 1);
  (pixels == 4 ? multiply_4 : pixels == 3 ? multiply_3 : pixels == 2 ? multiply_2 : multiply_1)(
      weights, tile->starts[0], tile->sums, tile->sums + channels, columns + (depth & ~15) * pixels,
      columns + depth * pixels);
}
#else
HELPER void multiply_pixels(const int8_t *weights, Tile *tile, int32_t channels, int32_t depth, const int pixels) {
  for (int32_t channel = 0; channel < channels; channel += 2) {
    const int16_t *x = (const int16_t *)(tile + 1), *end = x + depth * pixels;
#define EACH_PIXEL(action) action(0) if (pixels > 1) action(1) if (pixels > 2) action(2) if (pixels > 3) action(3)
#define START(p) { a[p] = b[p] = (uint32_t)tile->starts[p][0]; }
#define ADD(p) { a[p] += (uint32_t)(x[2 * p] * w0 + x[2 * p + 1] * w2); \
                 b[p] += (uint32_t)(x[2 * p] * w1 + x[2 * p + 1] * w3); }
#define STORE(p) { tile->sums[p * BLOCK + channel] = (int32_t)a[p]; \
                   tile->sums[p * BLOCK + channel + 1] = (int32_t)b[p]; }
    uint32_t a[4], b[4];
    EACH_PIXEL(START)
    for (; x != end; x += 2 * pixels, weights += 4) {
      const int32_t w0 = weights[0], w1 = weights[1], w2 = weights[2], w3 = weights[3];
      EACH_PIXEL(ADD)
    }
    EACH_PIXEL(STORE)
  }
}

SHARED void multiply(const int8_t *weights, Tile *tile, int32_t channels, int32_t depth, int32_t pixels) {
  switch (pixels) {
    case 4: multiply_pixels(weights, tile, channels, depth, 4); break;
    case 3: multiply_pixels(weights, tile, channels, depth, 3); break;
    case 2: multiply_pixels(weights, tile, channels, depth, 2); break;
    default: multiply_pixels(weights, tile, channels, depth, 1);
  }
}
#endif

// Where value k of a window goes in its column. `step` is twice the number of pixels.
HELPER int32_t place_of(int32_t k, int32_t step) { return ((k >> 2) * 2 + (k & 1)) * step + ((k >> 1) & 1); }

HELPER void widen_four(int16_t *to, const int8_t *from, int32_t step, int32_t offset) {
#if HAS_DSP
  const uint32_t word = load_word(from), offsets = in_both_halves(offset);
  const uint32_t even = even_bytes(word, offsets), odd = odd_bytes(word, offsets);
  memcpy(to, &even, 4);
  memcpy(to + step, &odd, 4);
#else
  to[0] = (int16_t)(from[0] + offset);
  to[1] = (int16_t)(from[2] + offset);
  to[step] = (int16_t)(from[1] + offset);
  to[step + 1] = (int16_t)(from[3] + offset);
#endif
}

// Widens `length` bytes for each of `count` pixels. The length is a multiple of four, and neither is zero.
HELPER void widen_pixels(int16_t *to, const int8_t *from, int32_t step, int32_t length, int32_t offset, const int count,
                         int32_t pixel_step) {
  const int8_t *end = from + length;
  do {
    widen_four(to, from, step, offset);
    if (count > 1) widen_four(to + 2, from + pixel_step, step, offset);
    if (count > 2) widen_four(to + 4, from + 2 * pixel_step, step, offset);
    if (count > 3) widen_four(to + 6, from + 3 * pixel_step, step, offset);
    to += 2 * step;
  } while ((from += 4) != end);
}

SHARED void widen(int16_t *to, const int8_t *from, int32_t step, int32_t length, int32_t offset, int32_t count,
                  int32_t pixel_step) {
  switch (count) {
    case 4: widen_pixels(to, from, 8, length, offset, 4, pixel_step); break;
    case 3: widen_pixels(to, from, step, length, offset, 3, pixel_step); break;
    case 2: widen_pixels(to, from, step, length, offset, 2, pixel_step); break;
    default: widen_pixels(to, from, step, length, offset, 1, pixel_step);
  }
}

HELPER void clear_groups(int16_t *to, int32_t step, int32_t first, int32_t stop) {
  for (int32_t k = 2 * first; k < 2 * stop; k++) memset(to + k * step, 0, 4);
}

// Fills a run of `length` values of one column. Those from `first` to `stop` come from the source; the rest are zero.
HELPER void fill_run(int16_t *to, int32_t step, const unsigned char *source, int32_t first, int32_t stop,
                     int32_t length, int32_t offset, const int is_int16) {
  const int8_t *from = (const int8_t *)source;
  int32_t k = first;
  clear_groups(to, step, 0, (first + 3) >> 2);
  clear_groups(to, step, stop >> 2, length >> 2);
  if (is_int16) {
    for (; k < stop; k++) to[place_of(k, step)] = ((const int16_t *)(const void *)source)[k - first];
    return;
  }
  for (; k < stop && (k & 3); k++) to[place_of(k, step)] = (int16_t)(*from++ + offset);
  const int32_t whole = (stop - k) & ~3;
  if (whole) widen(to + (k >> 1) * step, from, step, whole, offset, 1, 0);
  for (k += whole, from += whole; k < stop; k++) to[place_of(k, step)] = (int16_t)(*from++ + offset);
}

// A run is as much of a window as is adjacent in memory: one of its rows, or else one tap. Returns the columns' depth.
HELPER int32_t fill_columns(unsigned char *arena, const Layer *layer, int32_t image, int32_t y, int32_t x,
                            int32_t pixels, int16_t *to, const int is_int16) {
  const Axis *down = &layer->down, *across = &layer->across;
  const int32_t inputs = layer->inputs, pixel_step = layer->source.pixel_step, step = 2 * pixels;
  const int32_t run_taps = across->dilation == 1 && pixel_step == inputs << is_int16 ? across->taps : 1;
  const int32_t length = (run_taps * inputs + 3) & ~3;
  // A run may be filled up with the pixels after it, as their weights are zero, unless an offset is added to those.
  const int32_t reach = length == run_taps * inputs ? run_taps : (length + inputs - 1) / inputs;
  const int can_widen = !is_int16 && (reach == run_taps || (pixel_step == inputs && !layer->weight_offset));
  int32_t depth = 0, top = y * down->stride - down->before;
  for (int32_t row = 0; row < down->taps; row++, top += down->dilation) {
    const unsigned char *source = top >= 0 && top < down->inputs ? row_at(arena, &layer->source, image, top) : 0;
    for (int32_t tap = 0; tap < across->taps; tap += run_taps, depth += length) {
      for (int32_t pixel = 0, count; pixel < pixels; pixel += count) {
        const int32_t left = (x + pixel) * across->stride - across->before + tap * across->dilation;
        int16_t *column = to + depth * pixels + 2 * pixel;
        count = can_widen && source && left >= 0 ? pixels - pixel : 0;
        while (count && left + (count - 1) * across->stride + reach > across->inputs) count--;
        if (count) {
          widen(column, (const int8_t *)source + left * pixel_step, step, length, layer->input_offset, count,
                across->stride * pixel_step);
          continue;
        }
        const int32_t first = left < 0 ? -left : 0;
        const int32_t stop = left + run_taps > across->inputs ? across->inputs - left : run_taps;
        if (source && first < stop) {
          fill_run(column, step, source + (left + first) * pixel_step, first * inputs, stop * inputs, length,
                   layer->input_offset, is_int16);
        } else {
          clear_groups(column, step, 0, length >> 2);
        }
        count = 1;
      }
    }
  }
  return depth;
}

HELPER void convolve_row(unsigned char *arena, const Layer *layer, int32_t row, const int is_int16) {
  FENCE(arena);
  const int32_t image = row / layer->down.outputs, y = row % layer->down.outputs;
  Tile *tile = (Tile *)(void *)row_at(arena, &layer->workspace, 0, y);
  int16_t *columns = (int16_t *)(tile + 1);
  unsigned char *out = row_at(arena, &layer->out, image, y);
  memset(tile->starts, 0, sizeof tile->starts);
  for (int32_t x = 0, pixels = layer->pixels; x < layer->across.outputs; x += pixels) {
    if (pixels > layer->across.outputs - x) pixels = layer->across.outputs - x;
    const int32_t depth = fill_columns(arena, layer, image, y, x, pixels, columns, is_int16);
    // The weights are stored without their offset, so each sum lacks that offset times the sum of its column.
    for (int32_t pixel = 0; layer->weight_offset && pixel < pixels; pixel++) {
      uint32_t total = 0;
      for (int32_t k = 2 * pixel; k < depth * pixels; k += 2 * pixels) total += (uint32_t)(columns[k] + columns[k + 1]);
      tile->starts[pixel][0] = tile->starts[pixel][1] = (int32_t)(total * (uint32_t)layer->weight_offset);
    }
    for (int32_t first = 0; first < layer->outputs; first += BLOCK) {
      const int32_t count = layer->outputs - first < BLOCK ? layer->outputs - first : BLOCK;
      multiply((const int8_t *)layer->weights + first * depth, tile, count, depth, pixels);
      layer->finish(layer, tile->sums, out + x * layer->out.pixel_step, first, count, pixels);
    }
  }
}

SHARED void convolve(unsigned char *arena, const Layer *layer, int32_t row) { convolve_row(arena, layer, row, 0); }

SHARED void convolve_int16(unsigned char *arena, const Layer *layer, int32_t row) {
  convolve_row(arena, layer, row, 1);
}
