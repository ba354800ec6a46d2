#include <fcntl.h>

#include <csignal>
#include <filesystem>
#include <fstream>

#include "base/error.hpp"
#include "base/message_channel.hpp"
#include "base/text.hpp"
#include "tests/unit/watchdog/test_worker.hpp"
#include "watchdog/child_process.hpp"
#include "watchdog/procfs.hpp"

namespace ncclprobe::watchdog {
namespace {

namespace fs = std::filesystem;

CommandResult runShell(const std::string& script, Seconds cap = kPatience) {
  return runCommand({"sh", "-c", script}, {{"PATH", "/usr/bin:/bin"}, {"WORD", "given"}}, cap);
}

bool isDead(int pid) {
  const std::string state = readThread(pid, pid).state;
  return state.empty() || state == "Z";
}

/// A name in /dev/shm that no other run uses.
struct ShmFile {
  explicit ShmFile(const std::string& stem) : path("/dev/shm/" + stem + std::to_string(::getpid())) {
    std::ofstream{path};
  }
  ~ShmFile() { ::unlink(path.c_str()); }
  std::string path;
};

TEST(RunCommand, GivesOutputStatusAndOnlyTheGivenEnvironment) {
  const CommandResult result = runShell("cat; echo $WORD$HOME; echo err >&2; exit 7");
  EXPECT_EQ(result.output, "given\nerr\n");
  EXPECT_EQ(result.status.value().code, 7);
}

TEST(RunCommand, EndsAFloodAtTheCap) {
  const CommandResult result = runShell("yes", Seconds(0.3));
  EXPECT_FALSE(result.status);
  EXPECT_LE(result.output.size(), 4U << 20);
}

TEST(RunCommand, NeitherWaitsForGrandchildrenNorLeavesThem) {
  const CommandResult result = runShell("sleep 600 & echo $!");
  ASSERT_TRUE(result.status);
  EXPECT_TRUE(waitUntil([&] { return isDead(std::stoi(result.output)); }, kPatience));
}

TEST(ChildProcess, SaysWhyAProgramCannotRun) {
  for (const auto& [program, code] : {std::pair{"/no/such", ENOENT}, {"no-such", ENOENT}, {"/dev/null", EACCES}}) {
    try {
      runCommand({program}, {}, kPatience);
      ADD_FAILURE() << program;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), code);
      EXPECT_TRUE(contains(error.what(), program));
    }
  }
}

TEST(ChildProcess, InheritsNoDescriptorAndNoSignalState) {
  const Descriptor inheritable(::fcntl(STDERR_FILENO, F_DUPFD, 100));
  EXPECT_EQ(runShell("ls /proc/$$/fd; true").output, "0\n1\n2\n");

  sigset_t blocked;
  sigset_t before;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGUSR1);
  ::pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const auto handler = std::signal(SIGUSR1, SIG_IGN);
  const ChildProcess child({"sleep", "600"}, {}, {STDERR_FILENO, STDERR_FILENO});
  std::signal(SIGUSR1, handler);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  EXPECT_EQ(::getpgid(child.pid()), child.pid());
  child.signal(SIGUSR1);
  ASSERT_TRUE(child.waitUntilGone(kPatience));
  EXPECT_EQ(child.exitStatus()->signal, SIGUSR1);
}

TEST(WorkerProcess, DiesWithTheThreadThatStartedIt) {
  std::optional<TestWorker> worker;
  std::thread([&] { worker.emplace(); }).join();
  ASSERT_TRUE(worker->waitUntilGone(kPatience));
  EXPECT_EQ(worker->exitStatus()->signal, SIGKILL);
}

TEST(WorkerProcess, KeepsMessagesWholeAndInOrder) {
  TestWorker worker;
  const std::vector<std::string> messages{"", std::string(3 << 20, 'm'), std::string("a\0b", 3)};
  for (const auto& message : messages) worker.send(message);
  for (const auto& message : messages) EXPECT_TRUE(worker.nextMessage() == message);
  EXPECT_THROW(worker.send(std::string(MessageChannel::kLargestMessage + 1, 'm')), Error);
}

TEST(WorkerProcess, StopsListeningAfterGarbage) {
  TestWorker worker;
  worker.send("garbage");
  EXPECT_TRUE(waitUntil([&] { return !worker.receive() && worker.descriptors().size() == 1; }, kPatience));
}

TEST(WorkerProcess, ReadsWhatIsWrittenToItsPaths) {
  TestWorker worker;
  worker.order("log a line");
  worker.order("scratch <system/>");
  EXPECT_EQ(worker.readOutput(), "a line");
  EXPECT_EQ(worker.readScratch(), "<system/>");
}

TEST(WorkerProcess, ReadsAFloodInBoundedPieces) {
  TestWorker worker;
  worker.send("flood");
  size_t total = 0;
  const auto readEnough = [&] {
    const size_t size = worker.readOutput().size();
    EXPECT_LE(size, 256U << 10);
    return (total += size) > 8U << 20;
  };
  EXPECT_TRUE(waitUntil(readEnough, kPatience));
}

TEST(WorkerProcess, NeverShowsHalfAStep) {
  TestWorker worker;
  EXPECT_EQ(worker.step(), Step{});
  worker.send("publish");
  ASSERT_TRUE(waitUntil([&] { return worker.step().operation > 0; }, kPatience));
  const auto isWhole = [](const Step& step) { return step.bytes == step.operation && step.repeats == step.operation; };
  for (int i = 0; i < 50000; ++i) ASSERT_TRUE(isWhole(worker.step()));
  worker.kill();
  ASSERT_TRUE(worker.waitUntilGone(kPatience));
  EXPECT_TRUE(isWhole(worker.step()));
}

TEST(WorkerProcess, TellsAFrozenWorkerFromOneThatWaits) {
  TestWorker waiting;
  TestWorker frozen;
  waiting.order("wait");
  frozen.send("stop");
  ASSERT_TRUE(waitUntil([&] { return frozen.stopped() && frozen.silence() > Seconds(0.3); }, kPatience));
  EXPECT_TRUE(waitUntil([&] { return waiting.silence() < Seconds(0.2); }, kPatience));
  EXPECT_FALSE(waiting.stopped());
  frozen.send(std::string(8 << 20, 'm'));  // More than the socket holds, and nobody reads.
  EXPECT_FALSE(frozen.waitUntilGone(Seconds(0)));
  frozen.kill();
  EXPECT_TRUE(frozen.waitUntilGone(kPatience));
}

TEST(WorkerProcess, SurvivesACrash) {
  TestWorker worker;
  worker.send("last words");
  worker.send("crash");
  ASSERT_TRUE(worker.waitUntilGone(kPatience));
  EXPECT_EQ(worker.exitStatus()->signal, SIGSEGV);
  worker.send("no SIGPIPE");
  EXPECT_EQ(worker.receive(), "last words");
  EXPECT_FALSE(worker.receive());
  EXPECT_EQ(worker.readOutput(), "");
  EXPECT_TRUE(worker.descriptors().empty());
}

TEST(WorkerProcess, RemovesOnlyItsOwnNcclFiles) {
  const ShmFile opened("nccl-opened");
  const ShmFile mapped("nccl-mapped");
  const ShmFile logged("nccl-logged");
  const ShmFile strangers("nccl-strangers");
  const ShmFile other("ncclprobe-other");
  TestWorker worker;
  worker.order("open " + opened.path);
  worker.order("map " + mapped.path);
  worker.order("open " + other.path);
  const std::string folder = opened.path + "-folder";
  fs::create_directory(folder);
  worker.kill({logged.path, other.path, folder + "/../" + fs::path(other.path).filename().string(),
               strangers.path + std::string("\0x", 2)});
  EXPECT_TRUE(fs::remove(folder));
  for (const auto* file : {&opened, &mapped, &logged}) EXPECT_FALSE(fs::exists(file->path)) << file->path;
  for (const auto* file : {&strangers, &other}) EXPECT_TRUE(fs::exists(file->path)) << file->path;
}

/// NCCL's proxy thread makes its pool while the main thread may be deep in the driver.
TEST(WorkerProcess, RemovesFilesThatAThreadMakesWhileTheMainThreadIsStuck) {
  const std::string prefix = "/dev/shm/nccl-busy" + std::to_string(::getpid()) + "-";
  TestWorker worker;
  worker.order("make-files " + prefix);
  worker.send("main-sleeps-in-kernel");
  ASSERT_TRUE(waitUntil([&] { return readThread(worker.pid(), worker.pid()).state == "D"; }, kPatience));
  worker.kill();
  ASSERT_TRUE(worker.waitUntilGone(kPatience));
  std::vector<fs::path> left;
  for (const auto& entry : fs::directory_iterator("/dev/shm")) {
    if (entry.path().string().starts_with(prefix)) left.push_back(entry.path());
  }
  for (const auto& path : left) fs::remove(path);
  EXPECT_EQ(left, std::vector<fs::path>{});
}

TEST(WorkerProcess, LeavesNothingWhenDestroyed) {
  const ShmFile opened("nccl-opened");
  std::optional<TestWorker> worker(std::in_place);
  worker->order("open " + opened.path);
  const int pid = worker->pid();
  worker.reset();
  EXPECT_TRUE(waitUntil([&] { return isDead(pid); }, kPatience));
  EXPECT_FALSE(fs::exists(opened.path));
}

TEST(SupervisorLink, RefusesToRunWithoutASupervisor) {
  const CommandResult result = runCommand({NCCLPROBE_TEST_WORKER}, currentEnvironment(), kPatience);
  EXPECT_EQ(result.status.value().code, 3);
  EXPECT_TRUE(contains(result.output, "not by hand"));
}

}  // namespace
}  // namespace ncclprobe::watchdog
