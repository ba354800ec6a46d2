#include "fabric/port.hpp"

#include <poll.h>

#include <algorithm>
#include <fstream>

namespace ncclprobe::fabric {
namespace {

constexpr int kMostEvents = 256;
constexpr std::array kCounters{
    "counters/link_downed",        "counters/link_error_recovery",         "counters/symbol_error",
    "counters/port_rcv_errors",    "counters/local_link_integrity_errors", "counters/port_rcv_remote_physical_errors",
    "counters/port_xmit_discards", "hw_counters/local_ack_timeout_err",    "hw_counters/packet_seq_err",
    "hw_counters/out_of_sequence"};

template <typename Object>
Handle<Object> owned(Object* object, int (*release)(Object*), const char* call) {
  if (object == nullptr) throw systemError(call);
  return {object, release};
}

Handle<ibv_context> openDevice(const Verbs& verbs, const std::string& name) {
  int count = 0;
  const std::unique_ptr<ibv_device*, void (*)(ibv_device**)> list(verbs.getDeviceList(&count), verbs.freeDeviceList);
  if (!list) throw systemError("ibv_get_device_list");
  for (int i = 0; i < count; ++i) {
    if (name == verbs.getDeviceName(list.get()[i]))
      return owned(verbs.openDevice(list.get()[i]), verbs.closeDevice, "ibv_open_device");
  }
  throw Error(ErrorKind::System, "libibverbs does not list it: its file in /dev/infiniband or its provider is missing");
}

}  // namespace

Port::Port(const Verbs& verbs, const Nic& nic, bool relaxedOrdering)
    : verbs_(verbs),
      number_(static_cast<uint8_t>(nic.port)),
      context_(openDevice(verbs, nic.device)),
      domain_(owned(verbs.allocPd(context_.get()), verbs.deallocPd, "ibv_alloc_pd")) {
  // The exported function fills in only the older members, which include all that are read here.
  if (const int code = verbs.queryPort(context_.get(), number_, reinterpret_cast<_compat_ibv_port_attr*>(&attributes_)))
    throw systemError("ibv_query_port", code);
  if (attributes_.state != IBV_PORT_ACTIVE) throw Error(ErrorKind::System, "the port is no longer active");
  if (relaxedOrdering && verbs.regMrIova2 != nullptr) access_ |= IBV_ACCESS_RELAXED_ORDERING;
}

int Port::numaNode() const {
  int node = 0;
  return std::ifstream(std::filesystem::path(context_->device->ibdev_path) / "device/numa_node") >> node ? node : -1;
}

ibv_gid Port::gid(int index) const {
  ibv_gid gid{};
  const bool listed = index >= 0 && index < attributes_.gid_tbl_len;
  return listed && verbs_.queryGid(context_.get(), number_, index, &gid) == 0 ? gid : ibv_gid{};
}

Handle<ibv_cq> Port::makeCompletionQueue(size_t entries) const {
  return owned(verbs_.createCq(context_.get(), static_cast<int>(entries), nullptr, nullptr, 0), verbs_.destroyCq,
               "ibv_create_cq");
}

Handle<ibv_mr> Port::registerMemory(std::byte* memory, size_t bytes) const {
  ibv_mr* region = (access_ & IBV_ACCESS_RELAXED_ORDERING) != 0
                       ? verbs_.regMrIova2(domain(), memory, bytes, reinterpret_cast<uintptr_t>(memory), access_)
                       : verbs_.regMr(domain(), memory, bytes, static_cast<int>(access_));
  return owned(region, verbs_.deregMr, "ibv_reg_mr");
}

/// A kernel that knows the call complains of the descriptor instead.
bool Port::takesDmaBuf() const {
  if (verbs_.regDmaBufMr == nullptr) return false;
  const Handle<ibv_mr> region(verbs_.regDmaBufMr(domain(), 0, 0, 0, -1, 0), verbs_.deregMr);
  return errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
}

Handle<ibv_mr> Port::registerDmaBuf(std::byte* memory, size_t bytes, int descriptor) const {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  return owned(verbs_.regDmaBufMr(domain(), 0, bytes, address, descriptor, static_cast<int>(access_)), verbs_.deregMr,
               "ibv_reg_dmabuf_mr");
}

void Port::beginObserving() { countersBefore_ = readCounters(); }

PortState Port::observe() {
  takeEvents();
  for (const auto& [counter, value] : readCounters()) {
    const auto before = countersBefore_.find(counter);
    if (before != countersBefore_.end() && value > before->second) seen_.counters[counter] = value - before->second;
  }
  seen_.went_down = seen_.went_down || seen_.counters.contains("link_downed");
  return seen_;
}

std::map<std::string, uint64_t> Port::readCounters() const {
  const auto folder = std::filesystem::path(context_->device->ibdev_path) / "ports" / std::to_string(number_);
  std::map<std::string, uint64_t> counters;
  for (const std::filesystem::path file : kCounters) {
    if (uint64_t value = 0; std::ifstream(folder / file) >> value) counters[file.filename()] = value;
  }
  return counters;
}

/// Each event is acknowledged at once, because destroying an object waits for that.
void Port::takeEvents() {
  constexpr std::array kOfPort{IBV_EVENT_PORT_ERR, IBV_EVENT_PORT_ACTIVE, IBV_EVENT_LID_CHANGE, IBV_EVENT_GID_CHANGE,
                               IBV_EVENT_PKEY_CHANGE};
  pollfd waiting{.fd = context_->async_fd, .events = POLLIN};
  ibv_async_event event{};
  for (int taken = 0; taken < kMostEvents && ::poll(&waiting, 1, 0) == 1; ++taken) {
    if (verbs_.getAsyncEvent(context_.get(), &event) != 0) return;
    const ibv_event_type type = event.event_type;
    const bool ours =
        std::ranges::count(kOfPort, type) > 0 ? event.element.port_num == number_ : type == IBV_EVENT_DEVICE_FATAL;
    verbs_.ackAsyncEvent(&event);
    if (!ours) continue;
    seen_.went_down = seen_.went_down || type == IBV_EVENT_PORT_ERR;
    const std::string text = verbs_.eventTypeText(type);
    if (std::ranges::count(seen_.events, text) == 0) seen_.events.push_back(text);
  }
}

}  // namespace ncclprobe::fabric
