#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <map>
#include <thread>

#include "app/commands.hpp"
#include "base/console.hpp"
#include "launch/launcher.hpp"
#include "model/report.hpp"
#include "report/summaries.hpp"

namespace ncclprobe::app {
namespace {

std::map<std::string, int (*)(const Arguments&)> allCommands() {
  return {
      {"analyze", analyzeCommand},  {"diff", diffCommand},
      {"explain", explainCommand},  {"summary", summaryCommand},
      {"watch", watchCommand},      {"replay", replayCommand},
      {kWorkerRole, workerCommand}, {kUnwinderRole, unwinderCommand},
      {"attach", attachCommand},    {kSamplerRole, samplerCommand},
      {"bisect", bisectCommand},    {kKeeperRole, keeperCommand},
      {"fleet", fleetCommand},
  };
}

int dispatch(const Arguments& arguments) {
  const auto commands = allCommands();
  const auto command = arguments.empty() ? commands.end() : commands.find(arguments.front());
  if (command == commands.end()) return probeCommand(arguments);
  return command->second({arguments.begin() + 1, arguments.end()});
}

}  // namespace

std::vector<std::string> commandNames() {
  std::vector<std::string> names;
  for (const auto& [name, command] : allCommands()) {
    if (!name.starts_with("internal-")) names.push_back(name);
  }
  return names;
}

std::filesystem::path ownExecutable() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::filesystem::path ownLibrary(const std::string& relativePath) {
  const std::filesystem::path folder = ownExecutable().parent_path();
  for (const std::filesystem::path& base : {folder, folder.parent_path() / "lib/ncclprobe"}) {
    if (std::filesystem::exists(base / relativePath)) return base / relativePath;
  }
  throw Error(ErrorKind::Library,
              fmt::format("{} is neither in {} nor in ../lib/ncclprobe from there", relativePath, folder.string()));
}

}  // namespace ncclprobe::app

int main(int argc, char** argv) {
  using namespace ncclprobe;
  try {
    return app::dispatch({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    for (int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);  // Lost output must not change the exit code.
    // Usually all ranks have the same error. The others wait, so that the launcher ends them after rank 0 prints it.
    if (launch::launcherRank(currentEnvironment()) != 0) std::this_thread::sleep_for(std::chrono::seconds(2));
    complain(error.what());
    if (std::count(argv, argv + argc, std::string_view("--nagios")) > 0) say(report::nagiosRefusal(error.what()));
    return exitCode(Status::Untested);
  }
}
