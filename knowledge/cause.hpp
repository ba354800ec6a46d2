#pragma once

#include <array>
#include <string_view>

#include "knowledge/instruction.hpp"
#include "model/finding.hpp"

namespace ncclprobe::knowledge {

/// One thing that can be wrong.
struct Cause {
  std::string_view id;  ///< Scripts depend on it, so it never changes.
  Scope scope;
  std::string_view summary;
  std::string_view explanation;  ///< What it is, and how to tell it from similar causes.
  std::string_view fix;
  Instructions checks;
  Instructions repairs;  ///< There are none where only a person can repair it, or nothing is broken.
  bool symptom = false;  ///< It says what failed or where, and leaves open why.
};

inline constexpr bool kSymptom = true;

}  // namespace ncclprobe::knowledge
