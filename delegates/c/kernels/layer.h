// ---- Convolutions and dense layers ----

// Where an image's rows lie in the arena. With a table they lie apart, wherever there was room when each was made.
typedef struct {
  const Offset *table;
  int32_t start;
  Size row_step;  // in the table's entries if there is a table, and otherwise in bytes
  Size pixel_step;
  int32_t image_step;
} Rows;

// Output i reads inputs i * stride + tap * dilation - before, for each tap.
typedef struct {
  Size inputs, outputs, taps, stride, dilation, before;
} Axis;

// A layer's constants. Each kernel takes one of these, and the number of the output row to compute.
typedef struct Layer Layer;
struct Layer {
  Rows source, out, workspace;
  Axis down, across;
  Size inputs, outputs;  // channels
  Size pixels;           // how many are computed together
  Size input_offset, weight_offset, output_offset, low, high;
  const void *weights, *biases;
  // Adds the biases to the sums, scales them and stores them. Each pixel has `count`, from channel `first` on.
  void (*finish)(const Layer *layer, const int32_t *sums, unsigned char *out, int32_t first, int32_t count,
                 int32_t pixels);
  const int32_t *multipliers;
  const uint8_t *shifts;
};

// Kernels sum this many channels, for up to four pixels, before they call `finish`. Each pixel has this many sums.
#define BLOCK 16

HELPER unsigned char *row_at(unsigned char *arena, const Rows *rows, int32_t image, int32_t y) {
  if (rows->table) return arena + rows->table[y * rows->row_step] + rows->start;
  return arena + (rows->start + image * rows->image_step + y * rows->row_step);
}

// The taps of one output that fall inside the source. Tap 0 would read input `start`.
typedef struct {
  int32_t start, first, stop;
} Taps;

HELPER Taps taps_inside(const Axis *axis, int32_t output) {
  Taps taps;
  taps.start = output * axis->stride - axis->before;
  taps.first = 0;
  taps.stop = axis->taps;
  while (taps.first < taps.stop && taps.start + taps.first * axis->dilation < 0) taps.first++;
  while (taps.first < taps.stop && taps.start + (taps.stop - 1) * axis->dilation >= axis->inputs) taps.stop--;
  return taps;
}

#if HAS_DSP
HELPER uint32_t load_word(const void *bytes) {
  uint32_t word;
  memcpy(&word, bytes, 4);
  return word;
}

HELPER uint32_t in_both_halves(int32_t x) { return (uint16_t)x * 0x10001u; }

// Bytes 0 and 2 of a word, or bytes 1 and 3, as two 16-bit halves to which `offsets` are added.
HELPER uint32_t even_bytes(uint32_t word, uint32_t offsets) {
  uint32_t halves;
  __asm__("sxtab16 %0, %1, %2" : "=r"(halves) : "r"(offsets), "r"(word));
  return halves;
}

HELPER uint32_t odd_bytes(uint32_t word, uint32_t offsets) {
  uint32_t halves;
  __asm__("sxtab16 %0, %1, %2, ror #8" : "=r"(halves) : "r"(offsets), "r"(word));
  return halves;
}

// The innermost loops need every register, so they are whole functions in assembly. They are as fast at -Os as at -O2.
// Stack protection, tracing and coverage must be off in them: the code that those add would overwrite their arguments.
#ifdef __clang__
#define NO_STACK_PROTECTOR no_stack_protector
#else
#define NO_STACK_PROTECTOR optimize("no-stack-protector")
#endif
#define ASSEMBLY static __attribute__((naked, noinline, unused, NO_STACK_PROTECTOR, no_instrument_function, \
                                       no_profile_instrument_function))
#define IN_ASSEMBLY __attribute__((unused))
#endif
