#include "collectives/number_format.hpp"

#include <fmt/core.h>

#include <cmath>

namespace ncclprobe::collectives {

NumberFormat formatOf(DataType type) {
  const int bits = static_cast<int>(8 * elementSize(type));
  switch (type) {
    case DataType::Int8:
    case DataType::Int32:
    case DataType::Int64:
      return {bits - 1, 0};
    case DataType::Half:
      return {11, 5};
    case DataType::Float:
      return {24, 8};
    case DataType::Double:
      return {53, 11};
    case DataType::Bfloat16:
      return {8, 8};
    case DataType::F8e4m3:
      return {4, 4};
    case DataType::F8e5m2:
      return {3, 5};
    default:
      return {bits, 0};
  }
}

double decodeFloating(DataType type, uint64_t bits) {
  const NumberFormat format = formatOf(type);
  const int fractionBits = format.digits - 1;
  const uint64_t hidden = uint64_t{1} << fractionBits;
  const uint64_t fraction = bits & (hidden - 1);
  const int topExponent = (1 << format.exponent_bits) - 1;
  const int exponent = static_cast<int>(bits >> fractionBits) & topExponent;
  const double sign = ((bits >> (fractionBits + format.exponent_bits)) & 1) != 0 ? -1 : 1;
  // E4M3 has no infinities, and spends only one code on NaN.
  if (exponent == topExponent && (type != DataType::F8e4m3 || fraction == hidden - 1)) {
    return fraction == 0 ? sign * HUGE_VAL : std::nan("");
  }
  if (exponent == 0) return sign * std::ldexp(static_cast<double>(fraction), 1 - format.bias() - fractionBits);
  return sign * std::ldexp(static_cast<double>(hidden | fraction), exponent - format.bias() - fractionBits);
}

std::string describeElement(DataType type, uint64_t bits) {
  const NumberFormat format = formatOf(type);
  const int width = static_cast<int>(8 * elementSize(type));
  const std::string hex = fmt::format("0x{:0{}x}", bits, width / 4);
  if (format.floating()) return fmt::format("{:.9g} ({})", decodeFloating(type, bits), hex);
  if (format.digits == width) return fmt::format("{} ({})", bits, hex);
  return fmt::format("{} ({})", static_cast<int64_t>(bits << (64 - width)) >> (64 - width), hex);
}

}  // namespace ncclprobe::collectives
