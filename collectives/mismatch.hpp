#pragma once

#include "collectives/number_format.hpp"
#include "model/work.hpp"

namespace ncclprobe::collectives {

/// One wrong element, from its bits.
inline Mismatch mismatchAt(uint64_t offset, DataType type, uint64_t expected, uint64_t found) {
  const uint64_t allBits = ~uint64_t{0} >> (64 - 8 * elementSize(type));
  return {.wrong = 1,
          .first_offset = offset,
          .expected = describeElement(type, expected),
          .found = describeElement(type, found),
          .untouched = (expected ^ found) == allBits};
}

}  // namespace ncclprobe::collectives
