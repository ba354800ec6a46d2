#include "launch/scheduler.hpp"

#include "base/text.hpp"

namespace ncclprobe::launch {

std::string avoidNodes(const Launcher& launcher, const Environment& rankSettings, const Words& nodes, bool mayDrain) {
  if (nodes.empty()) return "";
  if (launcher.facts.name == srun().facts.name || rankSettings.contains("SLURMD_NODENAME"))
    return "sbatch --exclude=" + shellQuote(join(nodes, ",")) + " ...";
  // Our manifests for Kubernetes set this variable.
  return mayDrain && rankSettings.contains("NCCLPROBE_NODE_NAME") ? "kubectl cordon " + shellLine(nodes) : "";
}

}  // namespace ncclprobe::launch
