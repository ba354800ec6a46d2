#include <fmt/core.h>

#include <map>
#include <thread>

#include "app/commands.hpp"
#include "app/console.hpp"
#include "model/report.hpp"
#include "repro/launch/launch.hpp"

namespace ncclprobe::app {
namespace {

int dispatch(const Arguments& arguments) {
  const std::map<std::string, int (*)(const Arguments&)> commands{
      {"analyze", analyzeCommand},
      {"explain", explainCommand},
      {kWorkerRole, workerCommand},
      {kUnwinderRole, unwinderCommand},
  };
  const auto command = arguments.empty() ? commands.end() : commands.find(arguments.front());
  if (command == commands.end()) return probeCommand(arguments);
  return command->second({arguments.begin() + 1, arguments.end()});
}

}  // namespace
}  // namespace ncclprobe::app

int main(int argc, char** argv) {
  using namespace ncclprobe;
  try {
    return app::dispatch({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    // Most often every rank has the same complaint, and the launcher ends the others once rank 0 has made it.
    if (repro::launcherRank(currentEnvironment()) != 0) std::this_thread::sleep_for(std::chrono::seconds(2));
    app::complain(error.what());
    return exitCode(Status::Untested);
  }
}
