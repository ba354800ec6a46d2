#include "fabric/queue_pair.hpp"

#include <bit>

namespace ncclprobe::fabric {
namespace {

constexpr uint8_t kAckTimeout = 14;  // 67 ms for each of 8 tries.
constexpr uint8_t kRetries = 7;

/// An InfiniBand GID has the LID for use across routers in bytes 4 and 5, and its subnet in 6 and 7.
uint16_t wordOf(const ibv_gid& gid, size_t at) { return static_cast<uint16_t>(gid.raw[at] << 8 | gid.raw[at + 1]); }
uint16_t floatingLid(const ibv_gid& gid) { return wordOf(gid, 4); }
uint16_t subnet(const ibv_gid& gid) { return wordOf(gid, 6); }

int gidIndexFor(const Port& port, const QueuePairSetup& setup) {
  return port.roce() || floatingLid(port.gid(setup.gid_index)) != 0 ? setup.gid_index : 0;
}

Handle<ibv_qp> createQueuePair(const Port& port, ibv_cq* completions) {
  ibv_qp_init_attr wanted{
      .send_cq = completions,
      .recv_cq = completions,
      .cap = {.max_send_wr = QueuePair::kDepth, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
      .qp_type = IBV_QPT_RC};
  ibv_qp* created = port.verbs().createQp(port.domain(), &wanted);
  if (created == nullptr) throw systemError("ibv_create_qp");
  return {created, port.verbs().destroyQp};
}

}  // namespace

QueuePair::QueuePair(const Port& port, ibv_cq* completions, const QueuePairSetup& setup)
    : port_(port), gidIndex_(gidIndexFor(port, setup)), queuePair_(createQueuePair(port, completions)) {
  advance({.qp_state = IBV_QPS_INIT,
           .qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
           .pkey_index = static_cast<uint16_t>(setup.pkey_index),
           .port_num = port.number()},
          IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, "INIT");
}

QueuePairAddress QueuePair::address() const {
  const ibv_gid gid = port_.gid(gidIndex_);
  return {port_.attributes().lid, {std::begin(gid.raw), std::end(gid.raw)}, queuePair_->qp_num};
}

void QueuePair::connect(const Route& route, bool patient) {
  advance(
      {.qp_state = IBV_QPS_RTR,
       .path_mtu = static_cast<ibv_mtu>(std::countr_zero(static_cast<unsigned>(route.mtu) / 128)),
       .dest_qp_num = route.remote.number,
       .ah_attr = pathTo(route),
       .max_dest_rd_atomic = 1,
       .min_rnr_timer = 12},
      IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
      "RTR");
  advance({.qp_state = IBV_QPS_RTS,
           .max_rd_atomic = 1,
           .timeout = static_cast<uint8_t>(kAckTimeout + (patient ? 1 : 0)),
           .retry_cnt = kRetries,
           .rnr_retry = kRetries},
          IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC, "RTS");
}

bool QueuePair::write(uint64_t id, const std::byte* source, uint32_t sourceKey, size_t bytes, uint64_t target,
                      uint32_t targetKey) {
  ibv_sge data{reinterpret_cast<uintptr_t>(source), static_cast<uint32_t>(bytes), sourceKey};
  ibv_send_wr request{
      .wr_id = id, .sg_list = &data, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED};
  request.wr.rdma = {target, targetKey};
  ibv_send_wr* refused = nullptr;
  return ibv_post_send(queuePair_.get(), &request, &refused) == 0;
}

/// RoCE always needs the global header. InfiniBand needs it between subnets, and where the port says so.
ibv_ah_attr QueuePair::pathTo(const Route& route) const {
  ibv_gid remote{};
  route.remote.gid.copy(reinterpret_cast<char*>(remote.raw), sizeof remote.raw);
  const bool routed = !port_.roce() && subnet(port_.gid(gidIndex_)) != subnet(remote);
  ibv_ah_attr path{.sl = static_cast<uint8_t>(route.service_level), .port_num = port_.number()};
  if (!port_.roce())
    path.dlid = routed && floatingLid(remote) != 0 ? floatingLid(remote) : static_cast<uint16_t>(route.remote.lid);
  if (port_.roce() || routed || (port_.attributes().flags & IBV_QPF_GRH_REQUIRED) != 0) {
    path.is_global = 1;
    path.grh = {.dgid = remote,
                .sgid_index = static_cast<uint8_t>(gidIndex_),
                .hop_limit = UINT8_MAX,
                .traffic_class = static_cast<uint8_t>(port_.roce() ? route.traffic_class : 0)};
  }
  return path;
}

void QueuePair::advance(ibv_qp_attr attributes, int mask, const char* state) {
  if (const int code = port_.verbs().modifyQp(queuePair_.get(), &attributes, IBV_QP_STATE | mask))
    throw systemError(std::string("ibv_modify_qp to ") + state, code);
}

}  // namespace ncclprobe::fabric
