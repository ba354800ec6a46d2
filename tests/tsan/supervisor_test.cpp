// The threads of two supervisors, put together as in repro/supervisor.cpp, with a script for a coordinator.
#include <gtest/gtest.h>

#include <thread>

#include "base/text.hpp"
#include "launch/host_messenger.hpp"
#include "repro/workers/agent.hpp"
#include "repro/workers/worker_pool.hpp"
#include "tests/unit/watchdog/test_worker.hpp"

namespace ncclprobe::repro {
namespace {

using watchdog::kPatience;

constexpr int kExitCode = 2;
const Deadlines kDeadlines{.stall = Seconds(0.5), .init = kPatience, .contact = kPatience};

/// The test worker's echo of a request reads as a reply with the same handle.
BatchResult askBoth(WorkerPool& pool, const std::vector<WorkerId>& workers, const std::string& handle) {
  const Request request{.handle = handle};
  return pool.perform({{{workers[0], request}, {workers[1], request}}}, Stage::Collective, kDeadlines).front();
}

void runStalledTrial(WorkerPool& pool) {
  const std::vector<WorkerId> workers{pool.start(0, {}), pool.start(1, {})};
  const std::string manyPackets(200'000, 'h');
  const BatchResult answered = askBoth(pool, workers, manyPackets);
  EXPECT_FALSE(answered.incident);
  EXPECT_TRUE(answered.replies.at(1).handle == manyPackets);

  const Incident stall = askBoth(pool, workers, "never finish").incident.value();
  EXPECT_EQ(stall.outcome, Outcome::Hang);
  EXPECT_EQ(stall.ranksIn(Role::Waiting), (std::vector{0, 1}));

  const DumpRequest wanted{.stacks = true, .log = true, .topology = true};
  const std::map<int, WorkerDump> gathered = pool.gather({{workers[0], wanted}, {workers[1], wanted}});
  for (int rank : {0, 1}) {
    const ProcessDump& dump = gathered.at(rank).process.value();
    EXPECT_TRUE(contains(join(dump.threads.at(0).frames, "\n"), "neverFinish")) << dump.stack_error;
  }
  EXPECT_TRUE(pool.stop(workers).empty());
}

void coordinateTwoTrials(Router& router) {
  WorkerPool pool(router, kDeadlines, now() + 4 * kPatience, [](const std::string&, Seconds, Seconds) {});
  EXPECT_NO_THROW({
    EXPECT_EQ(pool.awaitRanks().size(), 2U);
    runStalledTrial(pool);
    pool.setFallback(kExitCode, "folder");
    runStalledTrial(pool);
    pool.start(0, {});  // The shutdown has to end it.
  });
  pool.shutDown(kExitCode, true, "");
}

TEST(Supervisor, StartsWatchesDumpsAndStopsWorkersUntilShutdown) {
  StopSignals signals;
  const auto messenger = launch::startRanks(launch::bareLaunch(), 2);
  ExitTimer exitTimer(now() + 5 * kPatience, 1);
  ASSERT_TRUE(waitUntil([&] { return messenger->world().has_value(); }, kPatience));
  Router router(*messenger, messenger->world().value());
  std::jthread coordinator;
  if (router.world().rank == 0) coordinator = std::jthread([&] { coordinateTwoTrials(router); });

  const Shutdown shutdown = runAgent(router, signals, exitTimer, {{NCCLPROBE_TEST_WORKER}, {NCCLPROBE_TEST_WORKER}},
                                     currentEnvironment(), kPatience);
  exitTimer.exitWithin(2 * kPatience);
  if (router.world().rank != 0) std::_Exit(0);
  EXPECT_EQ(shutdown.exit_code, kExitCode);
  EXPECT_TRUE(shutdown.together);
  EXPECT_TRUE(messenger->finish(kPatience));
}

}  // namespace
}  // namespace ncclprobe::repro
