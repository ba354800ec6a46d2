#include "evidence/nvidia_smi_text.hpp"

#include "base/text.hpp"
#include "evidence/secrets.hpp"

namespace ncclprobe::evidence {

std::string reportableNvidiaSmi(std::string_view output) {
  if (output.ends_with('\n')) output.remove_suffix(1);
  std::string kept;
  bool inProcesses = false;
  for (const std::string& line : split(output, '\n')) {
    // A process can put line breaks into its name, so indentation does not show where the list ends.
    if (line == "    Capabilities" || line.starts_with("GPU 0000")) inProcesses = false;
    if (inProcesses) continue;
    inProcesses = trim(line).ends_with("Processes");
    kept += line + (inProcesses ? " [ncclprobe: left out]\n" : "\n");
  }
  return maskSecretLines(kept);
}

}  // namespace ncclprobe::evidence
