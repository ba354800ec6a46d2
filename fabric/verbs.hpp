#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "base/shared_library.hpp"

namespace ncclprobe::fabric {

/// Owns one verbs object. Its deleter is the library's own function.
template <typename Object>
using Handle = std::unique_ptr<Object, int (*)(Object*)>;

/// The calls of the libibverbs that NCCL would load. Posting and polling are inline functions of the header.
class Verbs {
  SharedLibrary library_;

 public:
  /// Throws ErrorKind::Library.
  Verbs();

#define NCCLPROBE_VERB(member, symbol) decltype(symbol)* member = library_.require<decltype(symbol)>(#symbol)
  NCCLPROBE_VERB(forkInit, ibv_fork_init);
  NCCLPROBE_VERB(getDeviceList, ibv_get_device_list);
  NCCLPROBE_VERB(freeDeviceList, ibv_free_device_list);
  NCCLPROBE_VERB(getDeviceName, ibv_get_device_name);
  NCCLPROBE_VERB(openDevice, ibv_open_device);
  NCCLPROBE_VERB(closeDevice, ibv_close_device);
  NCCLPROBE_VERB(queryPort, ibv_query_port);
  NCCLPROBE_VERB(queryGid, ibv_query_gid);
  NCCLPROBE_VERB(getAsyncEvent, ibv_get_async_event);
  NCCLPROBE_VERB(ackAsyncEvent, ibv_ack_async_event);
  NCCLPROBE_VERB(eventTypeText, ibv_event_type_str);
  NCCLPROBE_VERB(allocPd, ibv_alloc_pd);
  NCCLPROBE_VERB(deallocPd, ibv_dealloc_pd);
  NCCLPROBE_VERB(regMr, ibv_reg_mr);
  NCCLPROBE_VERB(deregMr, ibv_dereg_mr);
  NCCLPROBE_VERB(createCq, ibv_create_cq);
  NCCLPROBE_VERB(destroyCq, ibv_destroy_cq);
  NCCLPROBE_VERB(createQp, ibv_create_qp);
  NCCLPROBE_VERB(modifyQp, ibv_modify_qp);
  NCCLPROBE_VERB(destroyQp, ibv_destroy_qp);
#undef NCCLPROBE_VERB

  // An older library lacks these, and they are then null.
  decltype(ibv_reg_mr_iova2)* regMrIova2 = library_.find<decltype(ibv_reg_mr_iova2)>("ibv_reg_mr_iova2");
  decltype(ibv_reg_dmabuf_mr)* regDmaBufMr = library_.find<decltype(ibv_reg_dmabuf_mr)>("ibv_reg_dmabuf_mr");
};

}  // namespace ncclprobe::fabric
