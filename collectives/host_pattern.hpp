#pragma once

#include <cstddef>
#include <optional>

#include "collectives/pattern_spec.hpp"
#include "model/work.hpp"

// The kernels' work on host memory, from the same pattern code.
namespace ncclprobe::collectives {

void fillOnHost(std::byte* target, const PatternSpec& pattern);
void poisonOnHost(std::byte* target, const PatternSpec& pattern);
/// Adds to `mismatch`, as Device::verify does.
void verifyOnHost(const std::byte* base, size_t offset, const PatternSpec& pattern, std::optional<Mismatch>& mismatch);

}  // namespace ncclprobe::collectives
