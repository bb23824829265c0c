"""What every program starts with."""

from ..traits import Traits

# Division and square root in integers, rounded to nearest even, for devices whose own may be a few bits off.
_EXACT_FLOATS = """
// A positive finite float as mantissa * 2^exponent, with bit 23 of the mantissa set.
uint unpacked(uint bits, int* exponent) {
  int field = bits >> 23;
  uint mantissa = field ? (bits & 0x7fffffu) | 0x800000u : bits;
  int shift = (int)clz(mantissa) - 8;
  *exponent = max(field, 1) - 150 - shift;
  return mantissa << shift;
}

// The bits of the float nearest to value * 2^exponent. The value has 26 bits or more; the last says "inexact".
uint packed(ulong value, int exponent) {
  int dropped = max(40 - (int)clz(value), -149 - exponent);
  if (dropped > 62) return 0;
  ulong kept = (value + (1UL << (dropped - 1)) - 1 + ((value >> dropped) & 1)) >> dropped;
  return (uint)min(((ulong)(exponent + dropped + 149) << 23) + kept, 0x7f800000UL);
}

float exact_div(float a, float b) {
  uint x = as_uint(a) & 0x7fffffffu, y = as_uint(b) & 0x7fffffffu, sign = (as_uint(a) ^ as_uint(b)) & 0x80000000u;
  uint infinity = 0x7f800000u;
  if (x > infinity || y > infinity || (x == y && (x == 0 || x == infinity))) return NAN;
  if (x == infinity || y == 0) return as_float(sign | infinity);
  if (x == 0 || y == infinity) return as_float(sign);
  int above, below;
  ulong dividend = (ulong)unpacked(x, &above) << 27, divisor = unpacked(y, &below);
  return as_float(sign | packed((dividend / divisor) | (dividend % divisor != 0), above - below - 27));
}

float exact_sqrt(float a) {
  uint x = as_uint(a);
  if ((x << 1) == 0 || x == 0x7f800000u) return a;
  if (x > 0x7f800000u) return NAN;
  int exponent;
  ulong square = unpacked(x, &exponent), root = 0;
  int shift = 30 + (exponent & 1);
  square <<= shift;
  for (ulong bit = 1UL << 27; bit; bit >>= 1)
    if ((root + bit) * (root + bit) <= square) root += bit;
  return as_float(packed(root | (root * root != square), (exponent - shift) / 2));
}
"""


def divides_exactly(traits: Traits) -> bool:
    return traits.rounds_correctly and traits.keeps_denormals


def prelude(traits: Traits) -> str:
    lines = [
        "#pragma OPENCL FP_CONTRACT OFF",
        "#pragma OPENCL EXTENSION cl_khr_fp64 : enable" if traits.has_float64 else "",
        f"#define MULTIPLY_ADD(a, b, c) {'fma(a, b, c)' if traits.has_fma else '((a) * (b) + (c))'}",
        "" if divides_exactly(traits) else _EXACT_FLOATS,
    ]
    return "\n".join(lines)
