// A libibverbs with no hardware, so that an unmodified NCCL runs its real InfiniBand and RoCE code on one machine.
// soft_host.py makes the /sys/class/infiniband that it reads, and faults.c lists the faults that it can show.
//
// It has reliable-connected queue pairs only. It checks their steps, all keys and rights, and the order of cleaning up.
// It does not check the depth of any queue, and a sender waits for a receive without end, whatever its rnr_retry is.
//
// SOFT_VERBS_DMABUF=1 turns ibv_reg_dmabuf_mr on. The region is then the GPU memory at `iova`, reached through the CUDA
// context that was current at registration. In a process without a working libcuda it is the host memory there.
// A write to GPU memory waits for all kernels of that context, so no kernel may wait for such a write, as NCCL's do.
#include "soft-verbs.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_get_device_list

enum { kLongestPath = 128, kLongestLine = 64 };

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_device devices[kMostNics];
static Region* regions[kMostRegions];

static void* fail_with(int error) {
  errno = error;
  return NULL;
}

// ---- The ports, as sysfs describes them. A LID is 16 * host + nic + 1, and a GID ends with nic and host + 1.

static const char* port_path(int nic, const char* name, char path[kLongestPath]) {
  snprintf(path, kLongestPath, "/sys/class/infiniband/mlx5_%d/ports/1/%s", nic, name);
  return path;
}

static const char* port_file(int nic, const char* name, char text[kLongestLine]) {
  char path[kLongestPath];
  FILE* file = fopen(port_path(nic, name, path), "re");
  if (!file || !fgets(text, kLongestLine, file)) text[0] = 0;
  if (file) fclose(file);
  text[strcspn(text, "\n")] = 0;
  return text;
}

static int read_gid(int nic, int index, union ibv_gid* gid) {
  char name[24], text[kLongestLine];
  snprintf(name, sizeof name, "gids/%d", index);
  return inet_pton(AF_INET6, port_file(nic, name, text), gid->raw) == 1 ? 0 : -1;
}

static uint16_t read_lid(int nic) {
  char text[kLongestLine];
  return strtol(port_file(nic, "lid", text), NULL, 16);
}

// The file is replaced whole, so that no reader finds it empty.
static void count_link_downed(int nic) {
  char text[kLongestLine], draft[kLongestPath], path[kLongestPath];
  FILE* file = fopen(port_path(nic, ".link_downed", draft), "we");
  if (!file) return;
  fprintf(file, "%ld\n", atol(port_file(nic, "counters/link_downed", text)) + 1);
  fclose(file);
  rename(draft, port_path(nic, "counters/link_downed", path));
}

void flap_port(Context* context) {
  static bool counted[kMostNics];
  pthread_mutex_lock(&lock);
  if (!counted[context->at.nic]) count_link_downed(context->at.nic);
  if (!context->flapped) transfer(context->events[1], "!", 1, true);
  counted[context->at.nic] = context->flapped = true;
  pthread_mutex_unlock(&lock);
}

struct ibv_device** ibv_get_device_list(int* count) {
  struct ibv_device** list = calloc(kMostNics + 1, sizeof(struct ibv_device*));
  char text[kLongestLine], path[kLongestPath];
  int found = 0;
  for (int nic = 0; nic < kMostNics && *port_file(nic, "state", text); nic++) {
    snprintf(path, sizeof path, "/dev/infiniband/uverbs%d", nic);
    if (access(path, F_OK) != 0) continue;
    struct ibv_device* device = list[found++] = &devices[nic];
    device->node_type = IBV_NODE_CA;
    snprintf(device->name, IBV_SYSFS_NAME_MAX, "mlx5_%d", nic);
    snprintf(device->dev_name, IBV_SYSFS_NAME_MAX, "uverbs%d", nic);
    snprintf(device->ibdev_path, IBV_SYSFS_PATH_MAX, "/sys/class/infiniband/mlx5_%d", nic);
  }
  if (count) *count = found;
  return list;
}

void ibv_free_device_list(struct ibv_device** list) { free(list); }

const char* ibv_get_device_name(struct ibv_device* device) { return device->name; }

int ibv_fork_init(void) { return 0; }

struct ibv_context* ibv_open_device(struct ibv_device* device) {
  const int nic = (int)(device - devices);
  union ibv_gid gid;
  int events[2];
  if (read_gid(nic, 0, &gid) != 0) return fail_with(ENODEV);
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, events) != 0) return NULL;
  Context* context = malloc(sizeof *context);
  *context = (Context){.at = {gid.raw[15] - 1, nic}, .events = {events[0], events[1]}};
  context->verbs = (struct ibv_context){.device = device,
                                        .async_fd = events[0],
                                        .num_comp_vectors = 1,
                                        .ops = {.poll_cq = poll_cq, .post_send = post_send, .post_recv = post_recv}};
  return &context->verbs;
}

// Nothing is freed, since a thread may still wait for the context's events.
int ibv_close_device(struct ibv_context* context) {
  (void)context;
  return 0;
}

int ibv_query_device(struct ibv_context* context, struct ibv_device_attr* attr) {
  const End at = ((Context*)context)->at;
  const uint64_t guid = htobe64(0x0200000000000000 + 256 * at.host + at.nic);
  *attr = (struct ibv_device_attr){.fw_ver = "28.0.0",
                                   .node_guid = guid,
                                   .sys_image_guid = guid,
                                   .max_mr_size = ~0ULL,
                                   .vendor_id = 0x2c9,
                                   .max_qp = 1 << 17,
                                   .max_qp_wr = 1 << 15,
                                   .max_sge = kMostSges,
                                   .max_cqe = 1 << 22,
                                   .max_qp_rd_atom = 16,
                                   .max_qp_init_rd_atom = 16,
                                   .phys_port_cnt = 1};
  return 0;
}

int ibv_query_port(struct ibv_context* context, uint8_t port, struct _compat_ibv_port_attr* compat) {
  struct ibv_port_attr* attr = (struct ibv_port_attr*)compat;  // The caller's may be shorter, so it is not cleared.
  const int nic = ((Context*)context)->at.nic;
  char text[kLongestLine];
  attr->state = atoi(port_file(nic, "state", text));
  attr->lid = read_lid(nic);
  attr->link_layer = attr->lid ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  attr->max_mtu = attr->active_mtu = IBV_MTU_4096;
  attr->gid_tbl_len = kGids;
  attr->pkey_tbl_len = attr->active_width = 1;
  attr->active_speed = 32;  // 25 Gb/s is slow enough that NCCL uses several NICs for one GPU.
  attr->max_msg_sz = 1 << 30;
  return port == 1 ? 0 : EINVAL;
}

int ibv_query_gid(struct ibv_context* context, uint8_t port, int index, union ibv_gid* gid) {
  return port == 1 ? read_gid(((Context*)context)->at.nic, index, gid) : -1;
}

int ibv_query_pkey(struct ibv_context* context, uint8_t port, int index, __be16* key) {
  (void)context;
  *key = 0xffff;
  return port == 1 && index == 0 ? 0 : -1;
}

int ibv_get_async_event(struct ibv_context* context, struct ibv_async_event* event) {
  char signal;
  *event = (struct ibv_async_event){.element.port_num = 1, .event_type = IBV_EVENT_PORT_ERR};
  return transfer(context->async_fd, &signal, 1, false) ? 0 : -1;
}

void ibv_ack_async_event(struct ibv_async_event* event) { (void)event; }

const char* ibv_event_type_str(enum ibv_event_type event) {
  return event == IBV_EVENT_PORT_ERR ? "port error" : "unknown";
}

// ---- Protection domains and completion queues

static bool is_used(const int* users) {
  pthread_mutex_lock(&lock);
  const bool used = *users > 0;
  pthread_mutex_unlock(&lock);
  return used;
}

struct ibv_pd* ibv_alloc_pd(struct ibv_context* context) {
  Pd* pd = calloc(1, sizeof *pd);
  pd->verbs.context = context;
  return &pd->verbs;
}

int ibv_dealloc_pd(struct ibv_pd* pd) {
  if (is_used(&((Pd*)pd)->users)) return errno = EBUSY;
  free(pd);
  return 0;
}

struct ibv_cq* ibv_create_cq(struct ibv_context* context, int size, void* user, struct ibv_comp_channel* channel,
                             int vector) {
  (void)vector;
  Cq* cq = calloc(1, sizeof *cq);
  cq->verbs = (struct ibv_cq){.context = context, .channel = channel, .cq_context = user, .cqe = size};
  return &cq->verbs;
}

int ibv_destroy_cq(struct ibv_cq* cq) {
  if (is_used(&((Cq*)cq)->users)) return errno = EBUSY;
  discard(&((Cq*)cq)->done);
  free(cq);
  return 0;
}

// ---- Memory

static struct {
  int (*get_context)(void**);
  int (*set_context)(void*);
  int (*to_device)(uint64_t, const void*, size_t);
  int (*from_device)(void*, uint64_t, size_t);
  int (*synchronize)(void);
} cuda;

static void load_cuda(void) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return;
  cuda.get_context = dlsym(library, "cuCtxGetCurrent");
  cuda.set_context = dlsym(library, "cuCtxSetCurrent");
  cuda.to_device = dlsym(library, "cuMemcpyHtoD_v2");
  cuda.from_device = dlsym(library, "cuMemcpyDtoH_v2");
  cuda.synchronize = dlsym(library, "cuCtxSynchronize");
}

static Memory dmabuf_memory(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load_cuda);
  Memory memory = {0};
  memory.on_gpu = cuda.get_context && cuda.get_context(&memory.cuda_context) == 0;
  return memory;
}

static bool cuda_did(int result) {
  if (result != 0) fprintf(stderr, "soft-verbs: CUDA error %d while copying GPU memory\n", result);
  return result == 0;
}

bool read_memory(Memory memory, uint64_t address, char* data, size_t bytes) {
  if (memory.on_gpu)
    return cuda_did(cuda.set_context(memory.cuda_context)) && cuda_did(cuda.from_device(data, address, bytes));
  if (bytes) memcpy(data, (const void*)address, bytes);
  return true;
}

bool write_memory(Memory memory, uint64_t address, const char* data, size_t bytes) {
  if (memory.on_gpu)
    return cuda_did(cuda.set_context(memory.cuda_context)) && cuda_did(cuda.to_device(address, data, bytes)) &&
           cuda_did(cuda.synchronize());
  // A NIC writes in rising order and tears no word. NCCL polls flags inside the data.
  size_t at = 0;
  for (uint64_t word; address % 8 == 0 && at + 8 <= bytes; at += 8) {
    memcpy(&word, data + at, 8);
    *(volatile uint64_t*)(address + at) = word;
  }
  for (; at < bytes; at++) *(volatile char*)(address + at) = data[at];
  return true;
}

const Region* find_region(const struct ibv_pd* pd, uint32_t key, uint64_t address, uint64_t bytes, int access) {
  const Region* region = regions[key % kMostRegions];
  if (!region || region->verbs.lkey != key || region->verbs.pd != pd || access & ~region->access) return NULL;
  const uint64_t length = region->verbs.length;
  return address >= region->start && bytes <= length && address - region->start <= length - bytes ? region : NULL;
}

// Traffic from a card to itself, outside any connection.
static Traffic traffic_at(const struct ibv_context* context) {
  const End at = ((const Context*)context)->at;
  return (Traffic){.from = at, .to = at, .gid = -1, .pkey = -1, .tc = -1, .sl = -1, .from_qp = -1, .to_qp = -1};
}

static struct ibv_mr* add_region(struct ibv_pd* pd, Region wanted, bool dmabuf) {
  const bool remoteWrites = wanted.access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
  if (remoteWrites && !(wanted.access & IBV_ACCESS_LOCAL_WRITE)) return fail_with(EINVAL);
  Traffic traffic = traffic_at(pd->context);
  traffic.bytes = (long)wanted.verbs.length;
  traffic.gpu = dmabuf;
  if (strikes("memlock", &traffic)) return fail_with(ENOMEM);

  Region* region = NULL;
  pthread_mutex_lock(&lock);
  for (uint32_t slot = 1; slot < kMostRegions && !region; slot++) {
    if (regions[slot]) continue;
    region = regions[slot] = malloc(sizeof *region);
    *region = wanted;
    region->verbs.context = pd->context;
    region->verbs.pd = pd;
    region->verbs.handle = slot;
    region->verbs.lkey = region->verbs.rkey = slot | (dmabuf ? kGpuKey : 0);
    ((Pd*)pd)->users++;
  }
  pthread_mutex_unlock(&lock);
  return region ? &region->verbs : fail_with(ENOMEM);
}

struct ibv_mr* ibv_reg_mr(struct ibv_pd* pd, void* address, size_t length, int access) {
  const Region region = {.verbs = {.addr = address, .length = length}, .start = (uintptr_t)address, .access = access};
  return add_region(pd, region, false);
}

struct ibv_mr* ibv_reg_dmabuf_mr(struct ibv_pd* pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access) {
  const int supported = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                        IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_RELAXED_ORDERING;
  if (strcmp(getenv("SOFT_VERBS_DMABUF") ?: "", "1") != 0) return fail_with(EOPNOTSUPP);
  if (fd < 0) return fail_with(EBADF);
  if ((iova - offset) % sysconf(_SC_PAGESIZE) != 0 || access & ~supported) return fail_with(EINVAL);
  // As in rdma-core, `addr` holds the offset and not the address.
  const Region region = {
      .verbs = {.addr = (void*)offset, .length = length}, .start = iova, .access = access, .memory = dmabuf_memory()};
  return add_region(pd, region, true);
}

int ibv_dereg_mr(struct ibv_mr* region) {
  pthread_mutex_lock(&lock);
  regions[region->handle] = NULL;
  ((Pd*)region->pd)->users--;
  pthread_mutex_unlock(&lock);
  free(region);
  return 0;
}

// ---- Queue pairs

static void count_as_user(const struct ibv_qp* qp, int change) {
  pthread_mutex_lock(&lock);
  ((Pd*)qp->pd)->users += change;
  ((Cq*)qp->send_cq)->users += change;
  ((Cq*)qp->recv_cq)->users += change;
  pthread_mutex_unlock(&lock);
}

struct ibv_qp* ibv_create_qp(struct ibv_pd* pd, struct ibv_qp_init_attr* init) {
  if (init->qp_type != IBV_QPT_RC) return fail_with(EOPNOTSUPP);
  if (!init->send_cq || !init->recv_cq) return fail_with(EINVAL);
  Qp* qp = calloc(1, sizeof *qp);
  qp->verbs = (struct ibv_qp){.context = pd->context,
                              .qp_context = init->qp_context,
                              .pd = pd,
                              .send_cq = init->send_cq,
                              .recv_cq = init->recv_cq,
                              .qp_type = IBV_QPT_RC};
  qp->signal_all = init->sq_sig_all;
  if (!start_qp(qp)) {
    free(qp);
    return fail_with(ENOMEM);
  }
  count_as_user(&qp->verbs, 1);
  return &qp->verbs;
}

int ibv_destroy_qp(struct ibv_qp* qp) {
  stop_qp((Qp*)qp);
  count_as_user(qp, -1);
  free(qp);
  return 0;
}

Traffic traffic_of(const Qp* qp, const struct ibv_qp_attr* attr) {
  const struct ibv_ah_attr* path = &attr->ah_attr;
  Traffic traffic = traffic_at(qp->verbs.context);
  traffic.to = (End){(path->dlid - 1) / 16, (path->dlid - 1) % 16};
  if (path->is_global) {
    traffic.to = (End){path->grh.dgid.raw[15] - 1, path->grh.dgid.raw[14]};
    traffic.gid = path->grh.sgid_index;
    traffic.tc = path->grh.traffic_class;
  }
  traffic.pkey = attr->pkey_index;
  traffic.sl = path->sl;
  traffic.from_qp = qp->verbs.qp_num;
  traffic.to_qp = attr->dest_qp_num;
  traffic.mtu = 128L << attr->path_mtu;
  return traffic;
}

static bool is_step(enum ibv_qp_state from, enum ibv_qp_state to, int mask) {
  enum {
    kForInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    kForRtr = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
              IBV_QP_MIN_RNR_TIMER,
    kForRts = IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_TIMEOUT,
    kFreeInRts =
        IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER | IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
  };
  static const struct {
    enum ibv_qp_state from, to;
    int required, optional;
  } steps[] = {
      {IBV_QPS_RESET, IBV_QPS_INIT, kForInit, 0},
      {IBV_QPS_INIT, IBV_QPS_INIT, 0, kForInit},
      {IBV_QPS_INIT, IBV_QPS_RTR, kForRtr, IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS | IBV_QP_ALT_PATH},
      {IBV_QPS_RTR, IBV_QPS_RTS, kForRts, kFreeInRts},
      {IBV_QPS_RTS, IBV_QPS_RTS, 0, kFreeInRts},
  };
  for (size_t i = 0; i < sizeof steps / sizeof *steps; i++)
    if (steps[i].from == from && steps[i].to == to)
      return (mask & ~(IBV_QP_STATE | steps[i].optional)) == steps[i].required;
  return false;
}

// Copies only the attributes that this library uses.
static void merge(struct ibv_qp_attr* attr, const struct ibv_qp_attr* change, int mask) {
  if (mask & IBV_QP_PORT) attr->port_num = change->port_num;
  if (mask & IBV_QP_PKEY_INDEX) attr->pkey_index = change->pkey_index;
  if (mask & IBV_QP_ACCESS_FLAGS) attr->qp_access_flags = change->qp_access_flags;
  if (mask & IBV_QP_AV) attr->ah_attr = change->ah_attr;
  if (mask & IBV_QP_DEST_QPN) attr->dest_qp_num = change->dest_qp_num;
  if (mask & IBV_QP_PATH_MTU) attr->path_mtu = change->path_mtu;
  if (mask & IBV_QP_TIMEOUT) attr->timeout = change->timeout % 32;
  if (mask & IBV_QP_RETRY_CNT) attr->retry_cnt = change->retry_cnt;
}

// Gives the error of the step to RTR, or 0.
static int find_route(const Qp* qp, const struct ibv_qp_attr* attr) {
  const struct ibv_ah_attr* path = &attr->ah_attr;
  const int nic = ((Context*)qp->verbs.context)->at.nic;
  if (path->port_num != 1 || attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096) return EINVAL;
  if (!path->is_global && !read_lid(nic)) return EINVAL;  // RoCE has no LIDs.
  union ibv_gid own;
  if (path->is_global && (read_gid(nic, path->grh.sgid_index, &own) != 0 || !own.raw[15])) return ENODATA;
  const Traffic traffic = traffic_of(qp, attr);
  if (!strikes("unrouted", &traffic)) return 0;
  sleep(1);
  return ETIMEDOUT;
}

// A call that fails changes nothing.
int ibv_modify_qp(struct ibv_qp* verbs, struct ibv_qp_attr* attr, int mask) {
  Qp* qp = (Qp*)verbs;
  const enum ibv_qp_state to = mask & IBV_QP_STATE ? attr->qp_state : verbs->state;
  struct ibv_qp_attr next = qp->attr;
  if (!(mask & IBV_QP_STATE) || (to != IBV_QPS_RESET && to != IBV_QPS_ERR)) {
    merge(&next, attr, mask);
    if (!is_step(verbs->state, to, mask) || next.port_num != 1) return errno = EINVAL;
    const int error = to == IBV_QPS_RTR ? find_route(qp, &next) : 0;
    if (error) return errno = error;
  }
  pthread_mutex_lock(&lock);
  qp->attr = next;
  enter_state(qp, to);
  pthread_mutex_unlock(&lock);
  return 0;
}

int ibv_query_qp(struct ibv_qp* qp, struct ibv_qp_attr* attr, int mask, struct ibv_qp_init_attr* init) {
  (void)mask;
  (void)init;
  pthread_mutex_lock(&lock);
  merge(attr, &((Qp*)qp)->attr, ~0);
  attr->qp_state = attr->cur_qp_state = qp->state;
  pthread_mutex_unlock(&lock);
  return 0;
}
