// What firmware does with a compiled model. Here the camera is the standard input, which gives 32 x 32 RGB pixels.
// compile_to_c.py writes shapes.h and shapes.c, and builds and runs this.

#include <math.h>
#include <stdio.h>

#include "shapes.h"

static _Alignas(16) unsigned char arena[SHAPES_ARENA_BYTES];

int main(void) {
  if (shapes_self_test(arena) != 0) return 1;
  shapes_reset(arena);

  // This model takes pixels from -1 to 1. The header says how they are quantized.
  SHAPES_INPUT0_TYPE *pixels = shapes_input(arena, 0);
  for (int k = 0; k < SHAPES_INPUT0_BYTES; k++) {
    const long steps = lroundf((getchar() / 127.5f - 1) / SHAPES_INPUT0_SCALE) + SHAPES_INPUT0_ZERO_POINT;
    pixels[k] = (int8_t)(steps < -128 ? -128 : steps > 127 ? 127 : steps);
  }
  if (shapes_invoke(arena) != 0) return 1;

  const SHAPES_OUTPUT0_TYPE *scores = shapes_output(arena, 0);
  int best = 0;
  for (int k = 1; k < SHAPES_OUTPUT0_BYTES; k++) {
    if (scores[k] > scores[best]) best = k;
  }
  const float score = (scores[best] - SHAPES_OUTPUT0_ZERO_POINT) * SHAPES_OUTPUT0_SCALE;
  printf("The C program says: class %d, with a score of %.2f\n", best, score);
  return 0;
}
