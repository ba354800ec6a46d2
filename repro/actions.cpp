#include "repro/actions.hpp"

#include "model/wording.hpp"

namespace ncclprobe::repro {

std::vector<Action> makeActions(const Report& report) {
  const auto& workaround = report.verdict.workaround;
  if (!workaround) return {};
  return {{.commands = {exportCommand(workaround->change.settings)},
           .result = name(workaround->confidence) + "; " + workaround->cost,
           .caveats = workaround->caveats}};
}

}  // namespace ncclprobe::repro
