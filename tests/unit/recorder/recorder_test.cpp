// The real recorder classes write each record here, and the reader of recordings reads it back.
#include "recorder/recorder.hpp"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <list>

#include "base/waiting.hpp"
#include "evidence/recording_files.hpp"

namespace ncclprobe::recorder {
namespace {

namespace fs = std::filesystem;

constexpr int kFloat = 7;
constexpr int kSum = 0;
constexpr int kRemoteError = 6;

Arguments allReduceOf(uint64_t count) { return {Function::AllReduce, count, kFloat, kSum}; }
Arguments transfer(Function function, int peer) { return {function, 4, kFloat, kNotSeen, peer}; }

/// One watched process. As in a job, it is never destroyed, because the polling thread is never joined.
struct Process {
  SharedRecord memory{kEmptyHeader};
  Recorder recorder{memory};
  std::list<Handle> handles;

  Handle& newHandle() {
    Handle& handle = handles.emplace_back();
    return handle = &handle;
  }

  Handle create(CreationRequest request, int result = kSuccess) {
    request.result = &newHandle();
    const GroupId group = recorder.newGroup();
    recorder.beginCreation(group, request);
    recorder.finish(group, result);
    return *request.result;
  }

  Handle init(int rank = 0, int result = kSuccess) { return create({.seed = 42, .rank = rank, .size = 4}, result); }

  void call(Handle communicator, const Arguments& arguments, int result = kSuccess) {
    const GroupId group = recorder.newGroup();
    recorder.beginCall(group, false, communicator, arguments);
    recorder.finish(group, result);
  }

  [[nodiscard]] std::string bytes() const { return {reinterpret_cast<const char*>(&memory), sizeof memory}; }
  [[nodiscard]] evidence::Record record() const { return evidence::parseRecord(bytes()); }
  [[nodiscard]] ProcessCalls read() const { return record().process; }

  bool reachesOutstanding(uint64_t count) {
    return waitUntil([&] { return std::atomic_ref(memory.header.outstanding) == count; }, Seconds(30));
  }
};

/// The stand-in CUDA driver reads what the GPU does from files in the current folder.
class Recording : public testing::Test {
 protected:
  void SetUp() override {
    folder = fs::temp_directory_path() / ("ncclprobe-recorder-test-" + std::to_string(getpid()));
    fs::create_directories(folder);
    fs::current_path(folder);
  }

  void TearDown() override {
    for (Process* process : processes) process->recorder.noteExit(0);
    fs::current_path(folder.parent_path());
    fs::remove_all(folder);
  }

  Process& start() { return *processes.emplace_back(new Process); }
  static void gpuIs(const char* state) { const std::ofstream file(state); }

  fs::path folder;
  std::vector<Process*> processes;
};

template <typename Value>
std::vector<Value> each(const ProcessCalls& process, Value Call::*member) {
  std::vector<Value> values(process.calls.size());
  std::ranges::transform(process.calls, values.begin(), member);
  return values;
}

TEST(RecordingFormat, KeepsTheNumbersAndHashesOfVersion1) {
  const auto numbers = [](auto... values) { return std::vector<int>{static_cast<int>(values)...}; };
  using enum Collective;
  using enum CallState;
  EXPECT_EQ(kRecordingVersion, 1U);
  EXPECT_EQ(
      numbers(AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, AllToAll, Gather, Scatter, Send, Recv, Other),
      (std::vector{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}));
  EXPECT_EQ(numbers(Called, Returned, Completed, Unknown, Captured, Refused, Abandoned),
            (std::vector{0, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(numbers(Creation::Entered, Creation::Returned, Creation::Failed), (std::vector{0, 1, 2}));
  EXPECT_EQ(extendHash(0, 0, 1024, kFloat, kSum, -1), 0x6895bdb5bc6e09d7U);
  EXPECT_EQ(numbers(offsetof(CallEntry, peer), offsetof(CallEntry, kind), offsetof(CallEntry, state),
                    offsetof(CommunicatorEntry, phase), offsetof(Header, calls)),
            (std::vector{56, 62, 65, 36, 48}));
}

TEST(RecordingFormat, LetsFlagsNameOnlyWhatTheProbeCanRun) {
  EXPECT_EQ(parseName<Collective>("sendrecv"), Collective::SendRecv);
  for (const char* word : {"gather", "scatter", "send", "recv", "other"})
    EXPECT_THROW(parseName<Collective>(word), Error);
}

TEST_F(Recording, KeepsTheArgumentsOfACall) {
  Process& process = start();
  Handle world = process.init(2);
  process.call(world, {Function::Reduce, 1000, kFloat, 2, 3, reinterpret_cast<void*>(0x50)});
  process.call(world, {Function::AllReduce, 8, 99, 1234});
  ASSERT_TRUE(process.reachesOutstanding(0));

  const ProcessCalls read = process.read();
  EXPECT_EQ(describe(read.calls.at(0)), "reduce of 1000 float (max) with root 3");
  EXPECT_EQ(read.calls[0].stream, 0x50U);
  EXPECT_EQ(describe(read.calls.at(1)), "allreduce of 8 elements (mulsum)");
  EXPECT_EQ(read.memberships.at(0).rank, 2);
  EXPECT_EQ(read.memberships[0].size, 4);
}

TEST_F(Recording, NumbersCollectivesByCommunicatorAndTransfersByPeer) {
  Process& process = start();
  Handle first = process.init();
  Handle second = process.init();
  for (Handle communicator : {first, second, first}) process.call(communicator, allReduceOf(8));
  for (const int peer : {1, 2, 1}) process.call(first, transfer(Function::Send, peer));
  process.call(first, transfer(Function::Recv, 1));

  const ProcessCalls read = process.read();
  EXPECT_EQ(each(read, &Call::sequence), (std::vector<uint64_t>{1, 1, 2, 1, 1, 2, 1}));
  EXPECT_EQ(read.memberships.at(0).issued, 2U);
  EXPECT_EQ(read.memberships[0].transfers.at(1).sends, 2U);
  EXPECT_EQ(read.memberships[0].transfers.at(1).receives, 1U);
}

TEST_F(Recording, GivesACommunicatorOneIdOnAllItsRanks) {
  const auto idsOf = [&](int rank) {
    Process& process = start();
    Handle world = process.init(rank);
    process.init(rank);
    const auto rankOf = [](Handle, int* result) { return *result = 0; };
    const auto sizeOf = [](Handle, int* result) { return *result = 2; };
    process.create({.kind = CreationRequest::Kind::Split,
                    .parent = world,
                    .colour = rank % 2,
                    .rank_of = rankOf,
                    .size_of = sizeOf});
    const std::vector<Membership> read = process.read().memberships;
    EXPECT_EQ(read.at(2).parent, 0U);
    return std::array{read[0].id, read[1].id, read[2].id};
  };
  const auto zero = idsOf(0);
  const auto one = idsOf(1);
  EXPECT_EQ(zero, idsOf(2));
  EXPECT_EQ(zero[0], one[0]);
  EXPECT_NE(zero[0], zero[1]) << "the same unique id was used twice";
  EXPECT_NE(zero[2], one[2]) << "the colours differ";
}

TEST_F(Recording, HashesAsTheModelDoesAndShowsADifference) {
  const auto run = [&](uint64_t secondCount) {
    Process& process = start();
    Handle world = process.init();
    process.call(world, {Function::Broadcast, 8, kFloat, kNotSeen, 1});
    process.call(world, allReduceOf(secondCount));
    process.call(world, allReduceOf(8));
    return process.read();
  };
  const ProcessCalls one = run(8);
  const std::map<uint64_t, uint64_t>& hashes = one.memberships.at(0).hashes;
  uint64_t hash = 0;
  for (const Call& call : one.calls) EXPECT_EQ(hashes.at(call.sequence), hash = extendHash(hash, call));

  const auto others = run(9).memberships.at(0).hashes;
  EXPECT_EQ(hashes.at(1), others.at(1));
  EXPECT_NE(hashes.at(3), others.at(3));
}

TEST_F(Recording, LeavesAGroupsCallsOpenUntilItsEnd) {
  Process& process = start();
  Handle world = process.init();
  const GroupId group = process.recorder.newGroup();
  process.recorder.beginCall(group, true, world, transfer(Function::Send, 1));
  process.recorder.beginCall(group, true, world, transfer(Function::Recv, 3));
  EXPECT_EQ(each(process.read(), &Call::state), std::vector(2, CallState::Called));

  process.recorder.finish(group, kSuccess);
  process.call(world, allReduceOf(8));
  ASSERT_TRUE(process.reachesOutstanding(0));
  EXPECT_EQ(each(process.read(), &Call::group), (std::vector<uint64_t>{group, group, 0}));
}

TEST_F(Recording, CompletesACallOnlyWhenTheGpuDoes) {
  Process& process = start();
  Handle world = process.init();
  process.call(world, allReduceOf(8));
  gpuIs("stuck");
  process.call(world, allReduceOf(8));
  ASSERT_TRUE(process.reachesOutstanding(1));
  EXPECT_EQ(each(process.read(), &Call::state), (std::vector{CallState::Completed, CallState::Returned}));
  EXPECT_EQ(process.read().memberships.at(0).completed, 1U);

  gpuIs("go");
  EXPECT_TRUE(waitUntil([&] { return process.read().calls.at(1).finish_time > 0; }, Seconds(30)));
  EXPECT_EQ(process.read().memberships.at(0).completed, 2U);
}

TEST_F(Recording, KeepsACallUnfinishedWhenItsCommunicatorIsAborted) {
  Process& process = start();
  Handle world = process.init();
  gpuIs("stuck");
  process.call(world, allReduceOf(8));
  process.recorder.close(world, CallState::Abandoned);

  const evidence::Record record = process.record();
  EXPECT_TRUE(record.process.calls.at(0).outstanding());
  EXPECT_EQ(record.process.calls[0].note, "failed or aborted");
  EXPECT_TRUE(record.process.memberships.at(0).closed);
  EXPECT_EQ(record.header.failures, 1U);
}

TEST_F(Recording, DoesNotWaitForRefusedOrCapturedCalls) {
  Process& process = start();
  Handle world = process.init();
  process.call(world, allReduceOf(8), kInvalidArgument);
  gpuIs("capturing");
  process.call(world, allReduceOf(8));

  const ProcessCalls read = process.read();
  EXPECT_EQ(each(read, &Call::note), (std::vector<std::string>{"refused by NCCL", "captured in a CUDA graph"}));
  EXPECT_EQ(each(read, &Call::state), std::vector(2, CallState::Unknown));
  EXPECT_EQ(read.captured_calls, 1U);
  EXPECT_EQ(process.memory.header.outstanding, 0U);
}

TEST_F(Recording, FollowsNonBlockingCreations) {
  Process& process = start();
  Handle good = process.init(0, kInProgress);
  Handle bad = process.init(0, kInProgress);
  process.recorder.noteState(good, kInProgress);
  EXPECT_EQ(process.read().memberships.at(0).creation, Creation::Entered);
  EXPECT_EQ(process.memory.header.creating, 2U);

  process.recorder.noteState(good, kSuccess);
  process.recorder.noteState(bad, kRemoteError);
  EXPECT_EQ(process.read().memberships.at(0).creation, Creation::Returned);
  EXPECT_EQ(process.read().memberships.at(1).creation, Creation::Failed);
  EXPECT_EQ(process.memory.header.creating, 0U);
}

/// A non-blocking split, whose handle NCCL puts later into a page that the job may unmap.
class LateSplit : public Recording {
 protected:
  static constexpr uint64_t kLive = 0x0280028002800280;
  static constexpr uint64_t kLiveInOldNccl = 1;

  /// Like NCCL, it reads the communicator, and so it faults on anything else.
  static int answer(Handle handle, int* result) {
    EXPECT_NE(*static_cast<uint64_t*>(handle), 0U) << "NCCL was asked about a destroyed communicator";
    *result = 1;
    return kSuccess;
  }

  void split(int result) {
    place = static_cast<Handle*>(mmap(nullptr, sizeof(Handle), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0));
    const GroupId group = process.recorder.newGroup();
    process.recorder.beginCreation(group, {.kind = CreationRequest::Kind::Split,
                                           .parent = world,
                                           .result = place,
                                           .rank_of = answer,
                                           .size_of = [](Handle, int* size) { return *size = 2; }});
    process.recorder.finish(group, result);
    EXPECT_EQ(process.memory.header.creating, 1U);
  }

  void freePlace() { mprotect(place, sizeof(Handle), PROT_NONE); }

  Process& process = start();
  Handle world = process.init();
  Handle* place = nullptr;
};

TEST_F(LateSplit, KeepsItsCallsAfterTheJobFreesThePlace) {
  std::list<uint64_t> children;
  for (const int result : {kInProgress, kSuccess}) {
    for (const uint64_t start : {kLive, kLiveInOldNccl}) {
      split(result);
      Handle child = *place = &children.emplace_back(start);
      process.recorder.noteState(world, kSuccess);
      EXPECT_EQ(process.memory.header.creating, 0U) << "a child that is never used must not look hung";
      EXPECT_EQ(process.read().memberships.back().rank, start == kLive ? 1 : -1);
      freePlace();
      process.call(child, allReduceOf(8));
      EXPECT_EQ(process.read().memberships.back().issued, 1U);
      EXPECT_EQ(process.read().memberships.back().rank, 1);
    }
  }
}

TEST_F(LateSplit, IsFoundAtItsFirstUseIfTheParentIsNeverAsked) {
  uint64_t child = kLiveInOldNccl;
  split(kSuccess);
  *place = &child;
  process.call(&child, allReduceOf(8));
  EXPECT_EQ(process.read().memberships.at(1).issued, 1U);
}

TEST_F(LateSplit, SurvivesAPlaceThatIsFreedOrReusedBeforeTheParentIsAsked) {
  uint64_t child = kLive;
  for (const bool freed : {true, false}) {
    split(kInProgress);
    *place = reinterpret_cast<Handle>(0x10);
    if (freed) freePlace();
    process.call(&child, allReduceOf(8));
    process.recorder.noteState(world, kSuccess);
    EXPECT_EQ(process.memory.header.creating, 0U);
  }
  process.recorder.close(world, CallState::Unknown);
  EXPECT_EQ(process.memory.header.unrecorded, 2U);
}

TEST_F(LateSplit, IsNotAskedAboutOnceItIsDestroyed) {
  uint64_t child = 0;
  split(kInProgress);
  *place = &child;
  process.recorder.close(&child, CallState::Unknown);
  process.recorder.close(world, CallState::Unknown);
  EXPECT_TRUE(process.read().memberships.at(1).closed);
}

TEST_F(Recording, KeepsTheHandlesOfGroupedInitsThatShareOnePlace) {
  Process& process = start();
  const std::array handles{process.newHandle(), process.newHandle()};
  Handle place = nullptr;
  const GroupId group = process.recorder.newGroup();
  for (const int rank : {0, 1}) {
    process.recorder.beginCreation(group, {.seed = 42, .rank = rank, .size = 2, .result = &place});
    place = handles.at(rank);
    process.recorder.noteInitReturn(group);
  }
  process.recorder.finish(group, kSuccess);
  for (Handle handle : handles) process.call(handle, allReduceOf(8));
  EXPECT_EQ(each(process.read(), &Call::communicator), (std::vector<size_t>{0, 1}));
}

TEST_F(Recording, TakesFromTheProfilerOnlyWhatThePreloadMisses) {
  Process& process = start();
  Handle seen = process.recorder.addFromProfiler(7, 1, 4);
  const CallId call = process.recorder.beginCall(1, true, seen, transfer(Function::Send, -1));
  process.recorder.setPeer(call.number, 3);
  EXPECT_EQ(process.read().source, CallSource::Profiler);
  EXPECT_EQ(describe(process.read().calls.at(0)), "send of 4 float to 3");

  process.init(2, kInProgress);
  EXPECT_EQ(process.recorder.addFromProfiler(8, 2, 4), nullptr);
}

TEST_F(Recording, KeepsTheNewestCallsAndEarlyHashesWhenTheRingWrapsAround) {
  constexpr uint64_t kCalls = 2 * kRingCalls + 100;
  Process& process = start();
  Handle world = process.init();
  std::vector<uint64_t> hashes{0};
  for (uint64_t count = 1; count <= kCalls; ++count) {
    process.call(world, allReduceOf(count));
    hashes.push_back(extendHash(hashes.back(), 0, count, kFloat, kSum, -1));
  }
  ASSERT_TRUE(process.reachesOutstanding(0));

  const evidence::Record record = process.record();
  EXPECT_FALSE(record.damaged);
  ASSERT_EQ(record.process.calls.size(), kRingCalls);
  EXPECT_EQ(record.process.calls.front().count, kCalls - kRingCalls + 1);
  EXPECT_EQ(record.process.calls.back().sequence, kCalls);
  const Membership& membership = record.process.memberships.at(0);
  EXPECT_EQ(membership.issued, kCalls);
  EXPECT_LE(membership.hashes.begin()->first, 2 * kCalls / kCheckpoints);
  for (const auto& [sequence, hash] : membership.hashes) EXPECT_EQ(hash, hashes.at(sequence)) << sequence;
}

TEST_F(Recording, DropsTheCallsUpToOneThatWasCopiedHalfWritten) {
  Process& process = start();
  Handle world = process.init();
  for (const uint64_t count : {1, 2, 3}) process.call(world, allReduceOf(count));
  std::string bytes = process.bytes();
  bytes[offsetof(SharedRecord, ring) + sizeof(CallEntry) + offsetof(CallEntry, count)] = 9;

  const evidence::Record record = evidence::parseRecord(bytes);
  EXPECT_TRUE(record.damaged);
  EXPECT_EQ(each(record.process, &Call::sequence), std::vector<uint64_t>{3});
}

TEST_F(Recording, SaysWhenItsTableOfCommunicatorsIsFull) {
  Process& process = start();
  for (uint32_t i = 0; i < kMostCommunicators; ++i) process.init();
  EXPECT_EQ(process.memory.header.overflowed, 0U);
  process.call(process.init(), allReduceOf(8));

  const evidence::Record record = process.record();
  EXPECT_EQ(record.header.overflowed, 1U);
  EXPECT_EQ(record.header.unrecorded, 1U);
  EXPECT_EQ(record.process.memberships.size(), kMostCommunicators);
}

}  // namespace
}  // namespace ncclprobe::recorder
