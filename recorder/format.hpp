#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "model/call_types.hpp"

// The layout of one process's record, in shared memory and in a .calls file: a header, then the tables it points to.
// Numbers are little-endian, and times are nanoseconds since 1970. Moving a field, or changing its meaning, needs a new
// kRecordingVersion. Unused bytes are 0.
namespace ncclprobe::recorder {

inline constexpr std::array<char, 8> kMagic{'N', 'C', 'C', 'L', 'P', 'R', 'E', 'C'};
/// Names the abstract socket on which `watch` takes each process's memory.
inline constexpr const char* kSocketVariable = "NCCLPROBE_WATCH_SOCKET";
/// Rank, world size and ranks on this host. The first that is set counts: torchrun often runs under srun.
inline constexpr std::array<std::array<const char*, 3>, 4> kLaunchers{{
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS_PER_NODE"},
}};

inline constexpr uint32_t kMostCommunicators = 1024;
inline constexpr uint32_t kMostPeers = 32768;
inline constexpr uint32_t kRingCalls = 8192;
inline constexpr uint32_t kCheckpoints = 128;
inline constexpr uint8_t kNotSeen = 0xff;

struct Table {
  uint32_t offset;
  uint32_t used;
};

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  int32_t rank;  ///< These three are what the launcher's variables say, or -1.
  int32_t world_size;
  int32_t local_size;
  Table communicators;
  Table peers;
  Table ring;  ///< Call number N, from 1, is at (N - 1) % kRingCalls.
  uint64_t calls;
  uint64_t progress;  ///< Grows with each call, creation and completion.
  uint64_t progress_time;
  uint64_t outstanding;  ///< Calls and creations that may yet finish.
  uint64_t creating;     ///< The creations among them.
  uint64_t captured;
  uint64_t unrecorded;  ///< Calls on communicators that are not in the table.
  uint32_t overflowed;  ///< A table, or the process's memory, ran out.
  uint32_t exited;
  int32_t exit_code;
  uint32_t failures;  ///< Calls that NCCL failed or that were aborted.
};

/// The running hash of a communicator's collectives.
struct Checkpoint {
  uint64_t sequence;
  uint64_t hash;
  uint64_t check;  ///< It reveals a copy that was taken during a write.

  [[nodiscard]] constexpr uint64_t expectedCheck() const { return mixHash(mixHash(1, sequence), hash); }
};

struct CommunicatorEntry {
  uint64_t id;
  uint64_t time;
  int32_t rank;
  int32_t size;
  int32_t parent;  ///< An index into this table, or -1.
  int32_t colour;
  int32_t key;
  Creation phase;
  uint8_t closed;
  uint8_t by_profiler;
  uint8_t unused;
  uint64_t issued;
  uint64_t completed;
  Checkpoint latest;
  std::array<Checkpoint, kCheckpoints> checkpoints;  ///< They are spread evenly over its whole life.
};

struct PeerEntry {
  uint32_t communicator;
  int32_t peer;
  uint64_t sends;
  uint64_t receives;
};

struct CallEntry {
  uint64_t number;
  uint64_t sequence;
  uint64_t count;
  uint64_t group;
  uint64_t stream;
  uint64_t time;
  uint64_t finish_time;  ///< When it was seen to be completed.
  int32_t peer;
  uint16_t communicator;
  Function kind;
  uint8_t type;  ///< ncclDataType_t, or kNotSeen.
  uint8_t op;    ///< ncclRedOp_t, with 5 for one that the job made, or kNotSeen.
  CallState state;
  uint8_t held_back;  ///< Earlier work on its stream is unfinished.
  uint8_t unused;
  uint32_t check;  ///< It reveals a copy taken during a write. What changes later is left out.

  [[nodiscard]] constexpr uint32_t expectedCheck() const {
    const uint64_t small = uint64_t{static_cast<uint32_t>(peer)} << 32 | uint64_t{communicator} << 16 |
                           static_cast<uint64_t>(kind) << 8 | type;
    uint64_t sum = op;
    for (const uint64_t field : {number, sequence, count, group, stream, time, small}) sum = mixHash(sum, field);
    return static_cast<uint32_t>(sum);
  }
};

/// The shared memory. Only the pages that are used take up room.
struct SharedRecord {
  Header header;
  std::array<CommunicatorEntry, kMostCommunicators> communicators;
  std::array<PeerEntry, kMostPeers> peers;
  std::array<CallEntry, kRingCalls> ring;
};

inline constexpr Header kEmptyHeader{.magic = kMagic,
                                     .version = kRecordingVersion,
                                     .communicators = {offsetof(SharedRecord, communicators), 0},
                                     .peers = {offsetof(SharedRecord, peers), 0},
                                     .ring = {offsetof(SharedRecord, ring), 0}};

static_assert(sizeof(Header) == 120 && sizeof(CommunicatorEntry) == 3152 && sizeof(PeerEntry) == 24 &&
              sizeof(CallEntry) == 72);

}  // namespace ncclprobe::recorder
