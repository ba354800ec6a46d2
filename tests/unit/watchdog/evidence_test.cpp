#include <netinet/in.h>
#include <sys/socket.h>

#include <functional>

#include "base/descriptor.hpp"
#include "base/text.hpp"
#include "tests/unit/watchdog/test_worker.hpp"
#include "watchdog/dump.hpp"
#include "watchdog/procfs.hpp"

namespace ncclprobe::watchdog {
namespace {

#ifdef __SANITIZE_THREAD__
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif
constexpr size_t kWorkerThreads = kSanitized ? 3 : 2;  // its own, its heartbeat and the sanitizer's

ProcessDump dumpOf(const TestWorker& worker) { return dumpProcess(worker.pid(), {NCCLPROBE_TEST_WORKER}, kPatience); }

bool hasFrame(const ThreadDump& thread, std::string_view text) { return contains(join(thread.frames, "\n"), text); }

TEST(Dump, NamesTheFunctionsOfEveryThreadAndLetsThemRunOn) {
  TestWorker worker;
  worker.order("wait");
  const ProcessDump dump = dumpOf(worker);
  EXPECT_EQ(dump.stack_error, "");
  ASSERT_EQ(dump.threads.size(), kWorkerThreads);
  EXPECT_EQ(dump.threads[0].tid, worker.pid());
  EXPECT_TRUE(hasFrame(dump.threads[0], "waitForever(ncclprobe::watchdog::SupervisorLink&) (watchdog_test_worker)"));
  EXPECT_FALSE(dump.threads[1].frames.empty());
  EXPECT_FALSE(worker.stopped());
}

TEST(Dump, ReadsAStoppedProcessAndLeavesItStopped) {
  TestWorker worker;
  worker.send("stop");
  ASSERT_TRUE(waitUntil([&] { return worker.stopped(); }, kPatience));
  const ProcessDump dump = dumpOf(worker);
  EXPECT_EQ(dump.threads.at(0).state, "T");
  EXPECT_TRUE(hasFrame(dump.threads.at(0), "obey"));
  EXPECT_TRUE(waitUntil([&] { return worker.stopped(); }, kPatience));
}

TEST(Dump, SkipsAThreadThatIsStuckInTheKernel) {
  if (kSanitized) GTEST_SKIP() << "ThreadSanitizer stops all threads for as long as one is in clone()";
  TestWorker worker;
  worker.order("sleep-in-kernel");
  const auto inStateD = [&] { return readThreads(worker.pid()).back().state == "D"; };
  if (!waitUntil(inStateD, Seconds(5))) GTEST_SKIP() << "this kernel does not show state D";
  const ProcessDump dump = dumpOf(worker);
  EXPECT_TRUE(hasFrame(dump.threads.at(0), "main"));
  EXPECT_EQ(dump.threads.back().state, "D");
  EXPECT_TRUE(contains(dump.stack_error, "does not leave the kernel")) << dump.stack_error;
}

TEST(Dump, KeepsThreadStatesWhenPtraceIsDenied) {
  TestWorker worker;
  worker.order("refuse-tracers");
  const ProcessDump dump = dumpOf(worker);
  EXPECT_NE(dump.threads.at(0).state, "");
  EXPECT_TRUE(dump.threads.at(0).frames.empty());
  EXPECT_TRUE(contains(dump.stack_error, "ptrace")) << dump.stack_error;
}

TEST(Dump, KeepsThreadStatesWhateverTheUnwinderDoes) {
  TestWorker worker;
  worker.order("wait");
  const auto expectError = [&](const std::vector<std::string>& unwinder, Seconds cap, const char* words) {
    const ProcessDump dump = dumpProcess(worker.pid(), unwinder, cap);
    EXPECT_EQ(dump.threads.size(), kWorkerThreads);
    EXPECT_TRUE(contains(dump.stack_error, words)) << dump.stack_error;
  };
  expectError({"sh", "-c", "sleep 600"}, Seconds(0.2), "did not finish");
  expectError({"sh", "-c", "kill -SEGV $$"}, kPatience, "signal 11");
  expectError({"sh", "-c", "echo frame; echo frame x y; printf 'frame %s cut' $0"}, kPatience, "no frames");
  expectError({"/no/such"}, kPatience, "cannot run");
}

TEST(Dump, SaysThatAProcessIsGone) { EXPECT_EQ(dumpProcess(-1, {}, kPatience).stack_error, "the process is gone"); }

/// Serves one connection on loopback, and holds it open until the client leaves unless `serve` shuts it down.
class RasMock {
 public:
  explicit RasMock(const std::function<void(int)>& serve) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    EXPECT_EQ(::bind(listener_.get(), reinterpret_cast<sockaddr*>(&address), size), 0);
    ::getsockname(listener_.get(), reinterpret_cast<sockaddr*>(&address), &size);
    ::listen(listener_.get(), 1);
    port_ = ntohs(address.sin_port);
    server_ = std::jthread([this, serve] {
      if (!waitFor(listener_.get(), POLLIN, now() + kPatience)) return;
      const Descriptor client(::accept(listener_.get(), nullptr, nullptr));
      serve(client.get());
      while (!readLine(client.get()).empty()) {
      }
    });
  }

  [[nodiscard]] int port() const { return port_; }

  static std::string readLine(int fd) {
    std::string line;
    char letter = 0;
    while (::read(fd, &letter, 1) == 1 && letter != '\n') line += letter;
    return line;
  }
  static bool write(int fd, std::string_view text) { return ::send(fd, text.data(), text.size(), MSG_NOSIGNAL) > 0; }
  static void greet(int fd) {
    EXPECT_TRUE(readLine(fd).starts_with("TIMEOUT "));
    write(fd, "OK\n");
    EXPECT_EQ(readLine(fd), "VERBOSE STATUS");
  }

 private:
  Descriptor listener_{::socket(AF_INET, SOCK_STREAM, 0)};
  int port_ = 0;
  std::jthread server_;
};

TEST(Ras, ReadsTheStatusToItsEnd) {
  const RasMock mock([](int fd) {
    RasMock::greet(fd);
    RasMock::write(fd, "Job summary\n");
    RasMock::write(fd, "RUNNING OK\n");
    ::shutdown(fd, SHUT_WR);
  });
  EXPECT_EQ(queryRas({mock.port()}, kPatience), "Job summary\nRUNNING OK\n");
}

TEST(Ras, GivesUpOnASilentServer) {
  const RasMock mock([](int /*fd*/) {});
  EXPECT_EQ(queryRas({mock.port()}, Seconds(0.2)), "");
}

TEST(Ras, KeepsWhatAnEndlessTrickleSent) {
  const RasMock mock([](int fd) {
    RasMock::greet(fd);
    while (RasMock::write(fd, "line\n")) std::this_thread::sleep_for(Seconds(0.02));
  });
  EXPECT_TRUE(queryRas({mock.port()}, Seconds(1.5)).starts_with("line\n"));
}

TEST(Ras, IsEmptyWhenNothingListens) {
  const Descriptor reserved(::socket(AF_INET, SOCK_STREAM, 0));
  const int port = freeLoopbackPort();
  ASSERT_GT(port, 0);
  const sockaddr_in address{AF_INET, htons(static_cast<uint16_t>(port)), {htonl(INADDR_LOOPBACK)}};
  ASSERT_EQ(::bind(reserved.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  EXPECT_EQ(queryRas({port}, kPatience), "");
  EXPECT_EQ(queryRas({0}, kPatience), "");
}

}  // namespace
}  // namespace ncclprobe::watchdog
