// What firmware does with a compiled model. Here the camera is the standard input, which gives 32 x 32 RGB pixels.
// compile_to_c.py writes shapes.h and shapes.c, and builds and runs this.

#include <stdio.h>

#include "shapes.h"

static _Alignas(16) unsigned char arena[SHAPES_ARENA_BYTES];

int main(void) {
  if (shapes_self_test(arena) != 0) return 1;
  shapes_reset(arena);

  // The model takes pixels from 0 to 1, quantized as the header says.
  SHAPES_INPUT0_TYPE *pixels = shapes_input(arena, 0);
  for (int k = 0; k < SHAPES_INPUT0_BYTES; k++) {
    pixels[k] = (int)(getchar() / 255.0f / SHAPES_INPUT0_SCALE + 0.5f) + SHAPES_INPUT0_ZERO_POINT;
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
