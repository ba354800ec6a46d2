#include "simulator/cluster/faults.hpp"

#include <sys/prctl.h>

#include <algorithm>
#include <bit>
#include <csignal>

namespace ncclprobe::simulator {
namespace {

template <typename Value>
bool holds(const std::optional<Value>& wanted, const std::optional<Value>& actual) {
  return !wanted || wanted == actual;
}

bool eitherEnd(std::optional<int> wanted, int from, int to) { return !wanted || wanted == from || wanted == to; }

bool meetsCards(const Fault& fault, const Transfer& transfer, int from, int to) {
  const auto named = [&](int host, int card) { return holds(fault.host, {host}) && holds(fault.nic, {card}); };
  const auto railOf = [&](int host, int card) { return transfer.miscabled == std::pair(host, card) ? card + 1 : card; };
  return (named(transfer.from.host, from) || named(transfer.to.host, to)) &&
         (!fault.cross_rail || railOf(transfer.from.host, from) != railOf(transfer.to.host, to));
}

bool strikesCards(const Fault& fault, const Transfer& transfer) {
  const auto& [from, to] = transfer.cards;
  const auto packet = std::min<uint64_t>(transfer.bytes, transfer.mtu);
  if (from.mask == 0 || to.mask == 0 || !eitherEnd(fault.gid, from.gid, to.gid) ||
      (fault.gpu_memory && !transfer.gpu_memory) || (fault.mtu && packet <= static_cast<uint64_t>(*fault.mtu)))
    return false;
  const auto onEnd = [](const Cards& end, int card) {
    return (end.mask >> card & 1) != 0 ? card : std::countr_zero(end.mask);
  };
  for (int card = 0; card < kMostCards; ++card) {
    if (((from.mask | to.mask) >> card & 1) != 0 && meetsCards(fault, transfer, onEnd(from, card), onEnd(to, card)))
      return true;
  }
  return false;
}

}  // namespace

std::vector<Fault> drawFaults(const Spec& spec, uint64_t seed) {
  std::vector<Fault> drawn;
  for (size_t i = 0; i < spec.faults.size(); ++i) {
    if (static_cast<double>(mix(seed, i) >> 11) * 0x1p-53 < spec.faults[i].chance) drawn.push_back(spec.faults[i]);
  }
  return drawn;
}

bool matches(const Fault& fault, const Transfer& transfer) {
  const GpuLocation& from = transfer.from;
  const GpuLocation& to = transfer.to;
  const bool stage = fault.stage ? fault.stage == transfer.stage : transfer.stage != FaultStage::Init;
  const bool reaches = transfer.transport || fault.rank || fault.host;
  const bool onPath =
      !fault.path || std::minmax(fault.path->first, fault.path->second) == std::minmax(from.host, to.host);
  if (!onPath || (fault.needsCards() && !strikesCards(fault, transfer))) return false;
  return stage && reaches && holds(fault.transport, transfer.transport) && holds(fault.protocol, transfer.protocol) &&
         holds(fault.algorithm, transfer.algorithm) && holds(fault.version, transfer.version) &&
         holds(fault.link, {{from.rank, to.rank}}) && eitherEnd(fault.rank, from.rank, to.rank) &&
         eitherEnd(fault.host, from.host, to.host) && transfer.bytes >= fault.min_bytes &&
         transfer.ranks >= fault.min_ranks;
}

bool showsAt(const Fault& fault, const Transfer& transfer, const GpuLocation& end) {
  if (end.rank != transfer.from.rank && end.rank != transfer.to.rank) return false;
  if (fault.rank) return fault.rank == end.rank;
  if (fault.host) return fault.host == end.host;
  return end.rank == transfer.from.rank;
}

void corruptData(std::span<std::byte> data) {
  constexpr size_t kRun = 64;
  const size_t start = data.size() / 2 / kRun * kRun;
  // It adds, because an XOR would be undone in data that crosses two bad links.
  for (std::byte& byte : data.subspan(start, std::min(kRun, data.size() - start))) {
    byte = static_cast<std::byte>(std::to_integer<unsigned>(byte) + 0x3b);
  }
}

Seconds slowTransferDelay(uint64_t bytes) {
  constexpr double kHostLatency = 50e-6;
  constexpr double kHostRate = 4e9;
  return Seconds((kSlowdown - 1) * (kHostLatency + static_cast<double>(bytes) / kHostRate));
}

void stopProcessOn(Effect effect) {
  if (effect == Effect::Freeze) std::raise(SIGSTOP);
  if (effect != Effect::Crash) return;
  ::prctl(PR_SET_DUMPABLE, 0);  // This prevents a core file.
  std::signal(SIGSEGV, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  ::pthread_sigmask(SIG_SETMASK, &none, nullptr);
  std::raise(SIGSEGV);
}

double transportRate(Transport transport, const Spec& spec) {
  if (transport == Transport::P2p && spec.p2p_gbps) return *spec.p2p_gbps * 1e9;
  if (transport == Transport::Ib && spec.ib_gbps) return *spec.ib_gbps * 1e9;
  constexpr std::array kRates{24e9, 8e9, 12e9, 1.2e9, 48e9};  // They are in the order of Transport.
  return kRates.at(static_cast<size_t>(transport));
}

}  // namespace ncclprobe::simulator
