// What the files of the soft libibverbs share. soft-verbs.c describes the library.
#pragma once

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

enum { kMostNics = 15, kMostRegions = 1 << 14, kMostSges = 8, kGids = 4 };
// This bit is set in the keys of a DMA-BUF region, so that the far end knows it for GPU memory.
enum { kGpuKey = kMostRegions };

typedef struct {
  int host, nic;
} End;

typedef struct {
  struct ibv_context verbs;
  End at;
  int events[2];
  bool flapped;
} Context;

typedef struct {
  struct ibv_pd verbs;
  int users;
} Pd;

typedef struct {
  bool on_gpu;  // Otherwise the processor can reach it.
  void* cuda_context;
} Memory;

typedef struct {
  struct ibv_mr verbs;
  uint64_t start;
  int access;
  Memory memory;
} Region;

// A work request, and later its completion.
typedef struct Node {
  struct Node* next;
  struct ibv_wc wc;
  struct ibv_send_wr wr;
  struct ibv_sge sges[kMostSges];
  Memory memories[kMostSges];
  char* data;
} Node;

typedef struct {
  Node *head, *tail;
} Queue;

typedef struct {
  struct ibv_cq verbs;
  Queue done;
  int users;
} Cq;

typedef struct {
  struct ibv_qp verbs;
  struct ibv_qp_attr attr;
  Queue sends, receives;
  int listener, in, out;
  unsigned resets, resets_of_out;  // A reset ends the connection, and `out` is then replaced.
  bool signal_all, closing;
  pthread_t sender, receiver;
  pthread_cond_t wake;
} Qp;

// What the conditions of a fault look at. A number is -1 where it does not apply.
typedef struct {
  End from, to;
  long gid, pkey, tc, sl, from_qp, to_qp;
  long bytes, mtu;
  bool gpu;
} Traffic;

// ---- soft-verbs.c

// It guards the regions, the counts of users, and every queue pair and completion queue.
extern pthread_mutex_t lock;

Traffic traffic_of(const Qp* qp, const struct ibv_qp_attr* attr);
void flap_port(Context* context);
// Gives null unless the key allows this access to the whole range. The caller holds the lock.
const Region* find_region(const struct ibv_pd* pd, uint32_t key, uint64_t address, uint64_t bytes, int access);
bool read_memory(Memory memory, uint64_t address, char* data, size_t bytes);
bool write_memory(Memory memory, uint64_t address, const char* data, size_t bytes);

// ---- faults.c

enum { kAtSender = 1, kAtReceiver = 2 };

// Gives the ends that are named by the first item with this effect that holds, or 0 if none holds.
int strikes(const char* effect, const Traffic* traffic);
void count_sent(long bytes);

// ---- transfers.c

bool start_qp(Qp* qp);
void stop_qp(Qp* qp);
// The caller holds the lock.
void enter_state(Qp* qp, enum ibv_qp_state state);
void discard(Queue* queue);
bool transfer(int socket, void* data, size_t bytes, bool sending);
int post_send(struct ibv_qp* verbs, struct ibv_send_wr* wr, struct ibv_send_wr** bad);
int post_recv(struct ibv_qp* verbs, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad);
int poll_cq(struct ibv_cq* verbs, int most, struct ibv_wc* out);
