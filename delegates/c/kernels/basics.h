// ---- Helpers ----

typedef char int_must_have_32_bits[sizeof(int) >= 4 ? 1 : -1];

// The same bytes of the arena hold values of different types at different times. An optimizer may assume that those
// never overlap, so each layer starts with a FENCE, across which it cannot move a load or a store. It costs no code.
#ifdef __GNUC__
#define FENCE(arena) __asm__ volatile("" : : "r"(arena) : "memory")
#define HELPER static inline __attribute__((always_inline, unused))
#define SHARED static __attribute__((noinline, unused))
#else
#define FENCE(arena) (void)(arena)
#define HELPER static inline
#define SHARED static
#endif

// Cortex-M4, M7, M33 and later have instructions that work on two 16-bit halves of a register at once.
#if defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_SIMD32) && defined(__thumb2__) && defined(__GNUC__) && \
    !defined(__ARM_BIG_ENDIAN) && !defined(__ARM_RWPI)
#define HAS_DSP 1
#else
#define HAS_DSP 0
#endif

#define TRY(call)              \
  do {                         \
    int error = (call);        \
    if (error) return error;   \
  } while (0)

HELPER int32_t clamp(int32_t x, int32_t low, int32_t high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

HELPER int32_t clz(int32_t x) {
#ifdef __GNUC__
  return x ? __builtin_clz((uint32_t)x) : 32;
#else
  int32_t count = 32;
  for (uint32_t bits = (uint32_t)x; bits; bits >>= 1) count--;
  return count;
#endif
}

// Copies from the front, so `to` may overlap `from` if it is lower. A small C library's memmove goes byte by byte.
SHARED void copy(void *to, const void *from, int32_t bytes) {
  unsigned char *out = (unsigned char *)to;
  const unsigned char *in = (const unsigned char *)from;
  if ((((uintptr_t)out | (uintptr_t)in) & 3) == 0) {
    for (; bytes >= 8; bytes -= 8, in += 8, out += 8) {
      uint32_t first, second;
      memcpy(&first, in, 4);
      memcpy(&second, in + 4, 4);
      memcpy(out, &first, 4);
      memcpy(out + 4, &second, 4);
    }
  }
  while (bytes-- > 0) *out++ = *in++;
}
