/* Float division for a core without an FPU. That of zig's compiler-rt cuts subnormal quotients short, unrounded. */
#include "canc_float.h"

__attribute__((pcs("aapcs"))) float __aeabi_fdiv(float a, float b) {
  const canc_float_bits x = {a}, y = {b};
  const uint32_t infinity = 0x7F800000u, x_size = x.bits & 0x7FFFFFFFu, y_size = y.bits & 0x7FFFFFFFu;
  canc_float_bits result = {.bits = (x.bits ^ y.bits) & 0x80000000u};
  if (x_size - 1u >= infinity - 1u || y_size - 1u >= infinity - 1u) {
    if (x_size > infinity || y_size > infinity || x_size == y_size) return __builtin_nanf("");
    result.bits |= x_size > y_size ? infinity : 0u;
    return result.value;
  }
  int32_t above, below;
  const uint32_t divisor = canc_significand(y_size, &below);
  uint32_t rest = canc_significand(x_size, &above), quotient = 0u;
#pragma GCC unroll 1
  for (int32_t place = 0; place < 26; ++place) {
    quotient <<= 1;
    if (rest >= divisor) {
      rest -= divisor;
      ++quotient;
    }
    rest <<= 1;
  }
  return canc_nearest_float(result.bits, above - below + 127, (uint64_t)quotient << 37 | (rest != 0u));
}
