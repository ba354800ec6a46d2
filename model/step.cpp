#include "model/step.hpp"

#include <fmt/core.h>

#include "model/json.hpp"
#include "model/text.hpp"

namespace ncclprobe {

std::string describe(const Step& step) {
  if (step.activity != Activity::Collective) return fmt::format("{}, {}", name(step.activity), name(step.phase));
  return fmt::format("{} of {}, {}", name(step.collective), formatSize(step.bytes), name(step.phase));
}

NCCLPROBE_JSON_ENUM(Activity)
NCCLPROBE_JSON_ENUM(Phase)
NCCLPROBE_JSON_FIELDS(Step, activity, phase, operation, collective, type, op, bytes, repeats, expected_seconds)

}  // namespace ncclprobe
