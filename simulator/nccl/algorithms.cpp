#include "simulator/nccl/algorithms.hpp"

#include <algorithm>
#include <cstring>

#include "simulator/nccl/exchange.hpp"
#include "simulator/nccl/injection.hpp"
#include "simulator/nccl/log.hpp"

namespace ncclprobe::simulator {
namespace {

using Bytes = std::span<std::byte>;

/// One rank's part in one collective. It works on a copy, so that input and output may overlap.
class Collective {
 public:
  Collective(const Mesh& mesh, const Call& call, const Damage& damage)
      : mesh_(mesh), topology_(mesh.topology()), call_(call), damage_(damage), data_(call.bytes()) {}

  void run() {
    switch (call_.function) {
      case Function::AllGather:
        std::ranges::copy(std::span(call_.input, call_.countBytes()), slice(rank_).begin());
        gatherSlices();
        return deliver(data_);
      case Function::ReduceScatter:
        reduceSlices();
        return deliver(slice(rank_));
      case Function::Broadcast:
        return broadcast();
      case Function::Reduce:
        return reduce();
      default:
        return allReduce();
    }
  }

 private:
  void allReduce() {
    if (call_.choice.graph == Graph::Tree) {
      reduceOnTree();
    } else {
      reduceSlices();
      gatherSlices();
    }
    deliver(data_);
  }

  void reduceOnTree() {
    loadInput();
    const std::vector<int> children = topology_.children(rank_);
    for (const int child : children) absorb(child);
    if (const int parent = topology_.parent(rank_); parent >= 0) {
      exchangeMessages(mesh_, {to(parent, data_)}, {});
      exchangeMessages(mesh_, {}, {from(parent, data_)});
    } else {
      call_.reduction.finish(data_);
    }
    for (const int child : children) exchangeMessages(mesh_, {to(child, data_)}, {});
  }

  /// Leaves each rank with the total of its own slice.
  void reduceSlices() {
    loadInput();
    std::vector<std::byte> arrived;
    for (int step = 1; step < topology_.size(); ++step) {
      const Bytes total = slice(behind(step + 1));
      arrived.resize(total.size());
      exchangeMessages(mesh_, {to(next(), slice(behind(step)))}, {from(behind(1), arrived)});
      call_.reduction.combine(total, arrived);
    }
    call_.reduction.finish(slice(rank_));
  }

  void gatherSlices() {
    for (int step = 1; step < topology_.size(); ++step) {
      exchangeMessages(mesh_, {to(next(), slice(behind(step - 1)))}, {from(behind(1), slice(behind(step)))});
    }
  }

  void broadcast() {
    if (rank_ == call_.root) {
      std::copy_n(call_.input, data_.size(), data_.begin());
    } else {
      exchangeMessages(mesh_, {}, {from(behind(1), data_)});
    }
    if (next() != call_.root) exchangeMessages(mesh_, {to(next(), data_)}, {});
    deliver(data_);
  }

  void reduce() {
    loadInput();
    if (behind(1) != call_.root) absorb(behind(1));
    if (rank_ != call_.root) return exchangeMessages(mesh_, {to(next(), data_)}, {});
    call_.reduction.finish(data_);
    deliver(data_);
  }

  void loadInput() {
    std::copy_n(call_.input, data_.size(), data_.begin());
    call_.reduction.prepare(data_);
  }

  void absorb(int sender) {
    std::vector<std::byte> arrived(data_.size());
    exchangeMessages(mesh_, {}, {from(sender, arrived)});
    call_.reduction.combine(data_, arrived);
  }

  void deliver(Bytes result) const {
    if (damage_.corrupt_senders.contains(rank_)) scramble(result);
    std::ranges::copy(result, call_.output);
  }

  Bytes slice(int rank) {
    const size_t size = elementSize(call_.reduction.type);
    const auto start = [&](size_t index) { return data_.size() / size * index / topology_.size() * size; };
    return Bytes(data_).subspan(start(rank), start(rank + 1) - start(rank));
  }

  [[nodiscard]] int next() const { return topology_.along(rank_, 1); }
  [[nodiscard]] int behind(int steps) const { return topology_.along(rank_, -steps); }

  [[nodiscard]] Outgoing to(int peer, Bytes data) const {
    return {{call_.choice.graph, rank_, peer}, call_.choice.protocol, data};
  }
  [[nodiscard]] Incoming from(int peer, Bytes data) const {
    return {{call_.choice.graph, peer, rank_}, call_.choice.protocol, data, damage_.corrupt_senders.contains(peer)};
  }

  const Mesh& mesh_;
  const Topology& topology_;
  const Call& call_;
  const Damage& damage_;
  std::vector<std::byte> data_;
  int rank_ = mesh_.rank();
};

void copyToSelf(const std::vector<Outgoing>& sends, const std::vector<Incoming>& receives) {
  if (sends.size() != receives.size()) {
    fail(ncclInvalidUsage, "enqueue.cc:1060", "Trying to send to self without a matching recv");
  }
  for (size_t i = 0; i < sends.size(); ++i) {
    const Bytes target = receives[i].data;
    std::memmove(target.data(), sends[i].data.data(), std::min(target.size(), sends[i].data.size()));
    if (receives[i].corrupt) scramble(target);
  }
}

double runDirectCalls(const Mesh& mesh, const std::vector<Fault>& faults, const std::vector<Call>& calls) {
  struct Messages {
    std::vector<Outgoing> sends;
    std::vector<Incoming> receives;
  } local, remote;
  double seconds = 0;
  for (const Call& call : calls) {
    if (!call.direct()) continue;
    const Damage damage = injectIntoCall(faults, mesh, call);
    seconds = std::max(seconds, damage.seconds);
    Messages& messages = call.root == mesh.rank() ? local : remote;
    if (call.function == Function::Send) {
      messages.sends.push_back({.edge = {Graph::Direct, mesh.rank(), call.root}, .data = {call.input, call.bytes()}});
    } else {
      messages.receives.push_back({.edge = {Graph::Direct, call.root, mesh.rank()},
                                   .data = {call.output, call.bytes()},
                                   .corrupt = !damage.corrupt_senders.empty()});
    }
  }
  copyToSelf(local.sends, local.receives);
  exchangeMessages(mesh, remote.sends, remote.receives);
  return seconds;
}

}  // namespace

double runCalls(const Mesh& mesh, const std::vector<Fault>& faults, const std::vector<Call>& calls) {
  double seconds = 0;
  for (const Call& call : calls) {
    if (call.direct()) continue;
    const Damage damage = injectIntoCall(faults, mesh, call);
    Collective(mesh, call, damage).run();
    seconds += damage.seconds;
  }
  return seconds + runDirectCalls(mesh, faults, calls);
}

}  // namespace ncclprobe::simulator
