// ---- Floats ----

#include <math.h>

// Each float operation must round by itself, or a result that is quantized afterwards could move by a step.
#ifdef __FAST_MATH__
#error "Build this file without -ffast-math and -Ofast, which change its results."
#elif defined(__clang__)
#pragma STDC FP_CONTRACT OFF
#elif defined(__GNUC__)
#pragma GCC optimize("fp-contract=off")
#endif

#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))

HELPER int32_t bits_of_float(float x) {
  int32_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

HELPER float float_of_bits(int32_t bits) {
  float x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

HELPER int64_t bits_of_double(double x) {
  int64_t bits;
  memcpy(&bits, &x, sizeof bits);
  return bits;
}

HELPER double double_of_bits(int64_t bits) {
  double x;
  memcpy(&x, &bits, sizeof x);
  return x;
}
