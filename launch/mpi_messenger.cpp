#include <mpi.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <list>
#include <thread>

#include "base/text.hpp"
#include "launch/messenger.hpp"
#include "launch/mpi_settings.hpp"

namespace ncclprobe::launch {
namespace {

/// Every MPI call is made on one thread that nobody waits for without a cap: even MPI_Test can block.
class MpiMessenger final : public Messenger {
 public:
  MpiMessenger() : thread_([this] { run(); }) {}

  [[nodiscard]] std::optional<World> world() const override { return started_ ? std::optional(world_) : std::nullopt; }

  bool finish(Seconds cap) override {
    finishing_ = true;
    return waitUntilEnded(cap);
  }

  void abort(int exitCode, Seconds cap) override {
    abortCode_ = exitCode;
    if (started_) waitUntilEnded(cap);
  }

 private:
  struct Transfer {
    Message message;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  bool waitUntilEnded(Seconds cap) {
    return waitUntil([this] { return ended_.load(); }, cap, Seconds(0.002));
  }

  void run() {
    int provided = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    // A peer that has died must not end this rank before it has written what it knows.
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &world_.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world_.size);
    started_ = true;

    const Seconds shortestPause(1e-4);
    const Seconds longestPause(world_.rank == 0 ? 1e-3 : std::clamp(world_.size * 2e-4, 1e-3, 2e-2));
    for (Seconds pause = shortestPause; abortCode_ < 0;) {
      const bool wasFinishing = finishing_;
      const bool sent = progressSends();
      const bool received = progressReceives();
      if (wasFinishing && sends_.empty()) break;
      pause = sent || received ? shortestPause : std::min(pause * 1.5, longestPause);
      waitForInput({outgoing().descriptor()}, pause);
    }
    if (abortCode_ >= 0) MPI_Abort(MPI_COMM_WORLD, abortCode_);
    MPI_Finalize();
    ended_ = true;
  }

  static bool done(Transfer& transfer) {
    int flag = 0;
    return MPI_Test(&transfer.request, &flag, MPI_STATUS_IGNORE) == MPI_SUCCESS && flag != 0;
  }

  bool progressSends() {
    std::vector<Message> messages = outgoing().takeAll();
    for (Message& queued : messages) {
      auto& [message, request] = sends_.emplace_back(Transfer{std::move(queued)});
      MPI_Isend(message.bytes.data(), static_cast<int>(message.bytes.size()), MPI_BYTE, message.rank, 0, MPI_COMM_WORLD,
                &request);
    }
    return sends_.remove_if(done) > 0 || !messages.empty();
  }

  bool progressReceives() {
    for (int found = 1; found != 0;) {
      MPI_Message matched{};
      MPI_Status status{};
      if (MPI_Improbe(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &found, &matched, &status) != MPI_SUCCESS || found == 0) break;
      int size = 0;
      MPI_Get_count(&status, MPI_BYTE, &size);
      auto& [message, request] = receives_.emplace_back(Transfer{{status.MPI_SOURCE, std::string(size, '\0')}});
      MPI_Imrecv(message.bytes.data(), size, MPI_BYTE, &matched, &request);
    }
    // A message that is still arriving holds back later ones from its sender, and only from it.
    std::vector<int> heldBack;
    const auto deliver = [&](Transfer& transfer) {
      if (std::ranges::count(heldBack, transfer.message.rank) > 0) return false;
      if (!done(transfer)) {
        heldBack.push_back(transfer.message.rank);
        return false;
      }
      incoming().push(std::move(transfer.message));
      return true;
    };
    return receives_.remove_if(deliver) > 0;
  }

  std::list<Transfer> sends_;
  std::list<Transfer> receives_;
  World world_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> finishing_ = false;
  std::atomic<bool> ended_ = false;
  std::atomic<int> abortCode_ = -1;
  std::jthread thread_;
};

constexpr const char* kUsuallyExcluded = "127.0.0.1/8,sppp";

std::optional<std::string> readMpiVariable(const char* name) {
  int index = 0;
  int length = 0;
  MPI_T_cvar_handle handle{};
  if (MPI_T_cvar_get_index(name, &index) != MPI_SUCCESS ||
      MPI_T_cvar_handle_alloc(index, nullptr, &handle, &length) != MPI_SUCCESS)
    return std::nullopt;
  std::vector<char> value(length + 1);
  if (MPI_T_cvar_read(handle, value.data()) != MPI_SUCCESS) return std::nullopt;
  return value.data();
}

/// Whether neither the user nor one of the site's files names interfaces for Open MPI, which fails if it is given both
/// some to use and some to avoid. A child asks, because MPI reads its settings only once.
bool interfacesAreUnchosen() {
  constexpr Seconds kCap{10};
  const pid_t child = fork();
  if (child == 0) {
    int provided = 0;
    const bool unchosen = MPI_T_init_thread(MPI_THREAD_SINGLE, &provided) == MPI_SUCCESS &&
                          readMpiVariable("btl_tcp_if_include") == "" &&
                          readMpiVariable("btl_tcp_if_exclude") == kUsuallyExcluded;
    _exit(unchosen ? 0 : 1);
  }
  int status = -1;
  if (child > 0 && !waitUntil([&] { return waitpid(child, &status, WNOHANG) != 0; }, kCap)) kill(child, SIGKILL);
  return status == 0;
}

/// Workers get the environment as it was before, so none of this reaches NCCL.
std::unique_ptr<Messenger> joinMpi(int /*ranksToStart*/, bool singleHost) {
  for (const auto& [key, value] : mpiDefaults(currentEnvironment(), singleHost)) setenv(key.c_str(), value.c_str(), 0);
  if (!singleHost && builtWithOpenMpi()) {
    const std::string avoided = join(interfacesToAvoid("/"), ",");
    if (!avoided.empty() && interfacesAreUnchosen())
      setenv("OMPI_MCA_btl_tcp_if_exclude", (kUsuallyExcluded + ("," + avoided)).c_str(), 0);
  }
  return std::make_unique<MpiMessenger>();
}

}  // namespace

Rendezvous mpiRendezvous() {
  return {joinMpi, "MPI", "MPI_Init",
          "the launcher started {0} ranks, but MPI sees {1}. Run ncclprobe with the mpirun of the MPI that it was "
          "built with: mpirun -np {0} ncclprobe"};
}

bool builtWithOpenMpi() {
#ifdef OPEN_MPI
  return true;
#else
  return false;
#endif
}

}  // namespace ncclprobe::launch
