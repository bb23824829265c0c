// ---- Integer dense layers with one row ----
//
// The input's zero point is in the biases, and its length is a multiple of four. For each four outputs, the weights go
// four at a time for each of them in turn. The weights of any outputs that are left over follow, each in plain order.

#if HAS_DSP
#define FOUR_WEIGHTS(w, sum) \
  "sxtb16 lr, " #w "\n sxtb16 " #w ", " #w ", ror #8\n" \
  "smlad " #sum ", r3, lr, " #sum "\n smlad " #sum ", r12, " #w ", " #sum "\n"
#define FOUR_INPUTS                                                                      \
  "ldr r12, [r0], #4\n sxtb16 r3, r12\n sxtb16 r12, r12, ror #8\n ldm r1!, {r8-r11}\n"   \
  FOUR_WEIGHTS(r8, r4) FOUR_WEIGHTS(r9, r5) FOUR_WEIGHTS(r10, r6) FOUR_WEIGHTS(r11, r7)

ASSEMBLY void add_to_four(IN_ASSEMBLY const int8_t *x, IN_ASSEMBLY const int8_t *weights, IN_ASSEMBLY int32_t depth,
                          IN_ASSEMBLY int32_t *sums) {
  __asm__("push {r3-r11, lr}\n ldm r3, {r4-r7}\n"
          "subs r2, #16\n blt 2f\n"
          "1:\n .rept 4\n" FOUR_INPUTS ".endr\n subs r2, #16\n bge 1b\n"
          "2: adds r2, #16\n beq 4f\n"
          "3:\n" FOUR_INPUTS "subs r2, #4\n bne 3b\n"
          "4: ldr r3, [sp]\n stm r3, {r4-r7}\n pop {r3-r11, pc}\n");
}
#else
SHARED void add_to_four(const int8_t *x, const int8_t *weights, int32_t depth, int32_t *sums) {
  uint32_t a = (uint32_t)sums[0], b = (uint32_t)sums[1], c = (uint32_t)sums[2], d = (uint32_t)sums[3];
  for (const int8_t *end = x + depth, *w = weights; x != end; x += 4, w += 16) {
    a += (uint32_t)(x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3]);
    b += (uint32_t)(x[0] * w[4] + x[1] * w[5] + x[2] * w[6] + x[3] * w[7]);
    c += (uint32_t)(x[0] * w[8] + x[1] * w[9] + x[2] * w[10] + x[3] * w[11]);
    d += (uint32_t)(x[0] * w[12] + x[1] * w[13] + x[2] * w[14] + x[3] * w[15]);
  }
  sums[0] = (int32_t)a, sums[1] = (int32_t)b, sums[2] = (int32_t)c, sums[3] = (int32_t)d;
}
#endif

HELPER void add_to_one(const int8_t *x, const int8_t *w, int32_t depth, int32_t *sum) {
  uint32_t total = (uint32_t)*sum;
  for (const int8_t *end = x + depth; x != end; x += 4, w += 4) {
#if HAS_DSP
    const uint32_t inputs = load_word(x), weights = load_word(w);
    __asm__("smlad %0, %1, %2, %0" : "+r"(total) : "r"(even_bytes(inputs, 0)), "r"(even_bytes(weights, 0)) : "cc");
    __asm__("smlad %0, %1, %2, %0" : "+r"(total) : "r"(odd_bytes(inputs, 0)), "r"(odd_bytes(weights, 0)) : "cc");
#else
    total += (uint32_t)(x[0] * w[0] + x[1] * w[1] + x[2] * w[2] + x[3] * w[3]);
#endif
  }
  *sum = (int32_t)total;
}

// The input may arrive in several parts, which are `down.taps`. The sums of all the outputs are then kept between them.
SHARED void dense(unsigned char *arena, const Layer *layer, int32_t part) {
  FENCE(arena);
  const int8_t *x = (const int8_t *)row_at(arena, &layer->source, 0, part);
  const int32_t depth = layer->inputs, outputs = layer->outputs, parts = layer->down.taps;
  const int8_t *weights = (const int8_t *)layer->weights + part * outputs * depth;
  int32_t *sums = (int32_t *)(void *)(arena + layer->workspace.start);
  for (int32_t first = 0; first < outputs; first += BLOCK, sums += parts > 1 ? BLOCK : 0) {
    const int32_t count = outputs - first < BLOCK ? outputs - first : BLOCK;
    for (int32_t k = 0, width; k < count; k += width, weights += width * depth) {
      width = count - k < 4 ? 1 : 4;
      if (width == 4) {
        if (part == 0) sums[k] = sums[k + 1] = sums[k + 2] = sums[k + 3] = 0;
        add_to_four(x, weights, depth, sums + k);
      } else {
        if (part == 0) sums[k] = 0;
        add_to_one(x, weights, depth, sums + k);
      }
    }
    if (part == parts - 1) layer->finish(layer, sums, arena + layer->out.start, first, count, 1);
  }
}
