#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/environment.hpp"
#include "launch/messenger.hpp"
#include "launch/messengers/meeting_point.hpp"
#include "launch/messengers/mpi_library.hpp"
#include "model/plan.hpp"

namespace ncclprobe::launch {

using Words = std::vector<std::string>;

/// The ranks that a command is to start.
struct Layout {
  std::vector<std::pair<std::string, int>> hosts;  ///< Each host with its number of ranks. Empty if any host will do.
  std::vector<Words> commands;                     ///< One for each rank.
  bool several_hosts = false;  ///< Whether the run that the command is derived from had more than one host.
  std::string srun = "srun";   ///< As in LauncherFacts.
};

/// Which task of which job a process is. The watchers of one job find each other by it.
struct JobTask {
  std::string job;
  std::string number;
  int count = 0;
};

struct Launch;

/// All that is known of one launcher. A function is left null where the launcher has nothing to say.
struct Launcher {
  LauncherFacts facts;
  Words rank_variables;
  /// Gives this process's place if this launcher started it in a way that the probe can use.
  std::optional<Launch> (*detect)(const Environment& environment) = nullptr;
  /// Is asked when no launcher detects the process. Gives the problem and the right command, if this launcher started
  /// it in a way that the probe cannot use. `command` is our own command line, and `askedForLocal` is true with -g.
  std::optional<std::string> (*refusal)(const Environment& environment, const std::string& command,
                                        bool askedForLocal) = nullptr;
  /// Is empty unless this launcher started the process, in whatever way.
  std::optional<JobTask> (*task)(const Environment& environment) = nullptr;
  /// Gives the shell command that starts these ranks.
  std::string (*spell)(const Layout& layout) = nullptr;
  /// Says where to run that command, if the command itself cannot.
  std::string (*where)(const Layout& layout) = nullptr;
  /// Gives the start of the user's own command line, changed to use only the hosts of `rest` and none of `out`.
  std::string (*without)(const Words& out, const Layout& rest) = nullptr;
  /// Gives the start of a command line that takes these exported variables to the other hosts, or nothing if any line
  /// does. It is null if they must be exported on every host.
  std::string (*pass_on)(const Words& variables) = nullptr;
  /// Hands a verdict other than HEALTHY to the launcher, for its own last words.
  void (*tell)(const Environment& environment, const std::string& verdict, bool speaksForHost) = nullptr;
  bool starts_ranks = true;    ///< If false, a process stands for a host, and starts a rank for each GPU.
  bool binds_unasked = false;  ///< Whether it binds a process to one core, though more are the user's.
};

/// How this process was started.
struct Launch {
  Launcher launcher;
  int rank = 0;  ///< These two count the processes that the launcher started. Each may start several ranks.
  std::optional<int> size;
  bool single_host = false;
  bool maybe_remote = true;  ///< Whether a launcher may have put this process on another host than the user's.
  int local_rank = 0;
  Rendezvous rendezvous;   ///< It is empty if there is only one process.
  std::string relay_name;  ///< Where the host's first process listens for its others; empty if it does not.
  std::string member_noun = "rank";
  bool starts_apart = false;   ///< Whether the processes may start minutes apart.
  bool outputs_apart = false;  ///< Whether each host's output goes to a place of its own.
};

// The list of launchers. Each is a function in a file of its name. One that can run inside another comes before it.
// clang-format off
#define NCCLPROBE_LAUNCHERS(entry) \
  entry(torchrun)                  \
  entry(mpirun)                    \
  entry(srun)                      \
  entry(pods)
// clang-format on

#define NCCLPROBE_DECLARE_LAUNCHER(name) Launcher name();
NCCLPROBE_LAUNCHERS(NCCLPROBE_DECLARE_LAUNCHER)

/// The launcher of a saved report. An unknown name gives that of a process without one.
Launcher launcherNamed(std::string_view name);

/// The launch of a process that no launcher started.
Launch bareLaunch();

/// A launcher's only process starts the ranks itself, as if there were no launcher.
/// Throws ErrorKind::Usage, with the right command, for a launch that would test one host of many.
Launch detectLaunch(const Environment& environment, const std::string& command, bool askedForLocal);

/// The rank that any known launcher gave this process, even in a launch that is refused. It decides who prints.
int launcherRank(const Environment& environment);

/// The task that the innermost launcher made of this process. Its members are empty without a launcher.
JobTask jobTask(const Environment& environment);

/// The first of these variables that is set, as a number.
std::optional<int> firstNumber(const Environment& environment, const Words& variables);
/// The task of `job` whose number and count stand in these variables.
JobTask taskFrom(const Environment& environment, std::string job, const char* number, const char* count);
/// The words as one line for a shell.
std::string shellLine(Words words);
/// One command that runs each rank's own. `rank` is the shell's expression for the rank.
Words commandByRank(const std::string& rank, const std::vector<Words>& commands);

/// "n1, n2 and 6 more"
std::string hostList(const Layout& layout);

// These complete a launch with its way to meet. They throw ErrorKind::Usage for a variable that is missing or wrong.
void meetInMpi(Launch& launch, MpiFamily family, const Environment& environment);
/// `host` is the same for the processes of one host.
void meetOverTcp(Launch& launch, MeetingPoint point, const Environment& environment, const std::string& host);
/// Meets at MASTER_ADDR and MASTER_PORT, or through PyTorch's store if that is there.
void meetAtMaster(Launch& launch, const Environment& environment);
/// The port in the first of these variables that is set.
std::optional<int> portIn(const Environment& environment, const Words& variables);

/// Before a launcher's only process starts `ranks` ranks, this takes back the CPUs that the launcher kept from it.
void unbindForRanks(const Launch& launch, int ranks);

// Other launchers run inside Slurm's jobs, so they need this to tell their own processes from those of srun.
/// The number of tasks, if srun started this process.
std::optional<int> tasksOfStep(const Environment& environment);

}  // namespace ncclprobe::launch
