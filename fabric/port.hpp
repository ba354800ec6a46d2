#pragma once

#include <filesystem>

#include "fabric/verbs.hpp"
#include "model/fabric_work.hpp"

namespace ncclprobe::fabric {

/// One active port, with a protection domain of its own. It must outlive what it makes. Failures throw Error.
class Port {
 public:
  Port(const Verbs& verbs, const Nic& nic, bool relaxedOrdering);

  [[nodiscard]] const Verbs& verbs() const { return verbs_; }
  [[nodiscard]] uint8_t number() const { return number_; }
  [[nodiscard]] const ibv_port_attr& attributes() const { return attributes_; }
  [[nodiscard]] bool roce() const { return attributes_.link_layer == IBV_LINK_LAYER_ETHERNET; }
  [[nodiscard]] int mtu() const { return 128 << attributes_.active_mtu; }
  [[nodiscard]] ibv_pd* domain() const { return domain_.get(); }
  /// It is -1 if unknown.
  [[nodiscard]] int numaNode() const;
  /// An entry that is missing or empty is all zeros.
  [[nodiscard]] ibv_gid gid(int index) const;

  [[nodiscard]] Handle<ibv_cq> makeCompletionQueue(size_t entries) const;
  [[nodiscard]] Handle<ibv_mr> registerMemory(std::byte* memory, size_t bytes) const;
  [[nodiscard]] bool takesDmaBuf() const;
  [[nodiscard]] Handle<ibv_mr> registerDmaBuf(std::byte* memory, size_t bytes, int descriptor) const;

  /// Reads the counters that `observe` compares with.
  void beginObserving();
  PortState observe();

 private:
  [[nodiscard]] std::map<std::string, uint64_t> readCounters() const;
  void takeEvents();

  const Verbs& verbs_;
  uint8_t number_;
  unsigned access_ = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
  Handle<ibv_context> context_;
  Handle<ibv_pd> domain_;
  ibv_port_attr attributes_{};
  std::map<std::string, uint64_t> countersBefore_;
  PortState seen_;
};

}  // namespace ncclprobe::fabric
