// Moves the data. Each queue pair has a thread that sends and one that receives, joined to its peer's by Unix sockets.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "soft-verbs.h"

// This opcode carries no data and gets no answer. It tells the receiver that its port has flapped.
enum { kFlapNotice = 0xffff };

typedef struct {
  uint32_t opcode, rkey, imm, bytes;
  uint64_t address;
} Header;

// One request on its way, with what it needs of its queue pair while the lock is not held.
typedef struct {
  Qp* qp;
  Node* node;
  Traffic traffic;
  unsigned resets;
  double patience;  // In seconds. It is endless if 0.
} Attempt;

// ---- Queues

static void push(Queue* queue, Node* node) {
  node->next = NULL;
  *(queue->head ? &queue->tail->next : &queue->head) = node;
  queue->tail = node;
}

static Node* pop(Queue* queue) {
  Node* node = queue->head;
  if (node) queue->head = node->next;
  return node;
}

static void free_node(Node* node) {
  free(node->data);
  free(node);
}

void discard(Queue* queue) {
  for (Node* node; (node = pop(queue));) free_node(node);
}

// These are mlx5's codes.
static uint32_t vendor_error(enum ibv_wc_status status) {
  switch (status) {
    case IBV_WC_SUCCESS:
      return 0;
    case IBV_WC_LOC_PROT_ERR:
      return 81;
    case IBV_WC_RETRY_EXC_ERR:
      return 129;
    case IBV_WC_WR_FLUSH_ERR:
      return 249;
    default:
      return 136;
  }
}

// The caller holds the lock.
static void complete(Qp* qp, struct ibv_cq* cq, Node* node, enum ibv_wc_status status) {
  node->wc.status = status;
  node->wc.vendor_err = vendor_error(status);
  node->wc.qp_num = qp->verbs.qp_num;
  free(node->data);
  node->data = NULL;
  push(&((Cq*)cq)->done, node);
}

void enter_state(Qp* qp, enum ibv_qp_state state) {
  if (state == IBV_QPS_RESET && qp->verbs.state != IBV_QPS_RESET) {
    qp->resets++;
    discard(&qp->sends);
    discard(&qp->receives);
    shutdown(qp->in, SHUT_RD);
    shutdown(qp->out, SHUT_RDWR);
  }
  qp->verbs.state = state;
  if (state == IBV_QPS_ERR)
    for (Node* node; (node = pop(&qp->receives));) complete(qp, qp->verbs.recv_cq, node, IBV_WC_WR_FLUSH_ERR);
  pthread_cond_broadcast(&qp->wake);
}

// ---- The local memory of a request

static size_t length_of(const Node* node) {
  size_t bytes = 0;
  for (int i = 0; i < node->wr.num_sge; i++) bytes += node->sges[i].length;
  return bytes;
}

// Checks the local keys and notes where the memory is. The caller holds the lock.
static bool resolve(const Qp* qp, Node* node, int access) {
  for (int i = 0; i < node->wr.num_sge; i++) {
    const struct ibv_sge* sge = &node->sges[i];
    if (!sge->length) continue;
    const Region* region = find_region(qp->verbs.pd, sge->lkey, sge->addr, sge->length, access);
    if (!region) return false;
    node->memories[i] = region->memory;
  }
  return true;
}

static bool gather(Node* node) {
  char* into = node->data = malloc(length_of(node) + 1);
  for (int i = 0; i < node->wr.num_sge; into += node->sges[i++].length)
    if (!read_memory(node->memories[i], node->sges[i].addr, into, node->sges[i].length)) return false;
  return true;
}

static bool scatter(const Node* node, const char* data, size_t bytes) {
  for (int i = 0; i < node->wr.num_sge && bytes > 0; i++) {
    const size_t part = bytes < node->sges[i].length ? bytes : node->sges[i].length;
    if (!write_memory(node->memories[i], node->sges[i].addr, data, part)) return false;
    data += part;
    bytes -= part;
  }
  return true;
}

static bool is_two_sided(uint32_t opcode) { return opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM; }

static bool touches_gpu(const Node* node) {
  uint32_t keys = is_two_sided(node->wr.opcode) ? 0 : node->wr.wr.rdma.rkey;
  for (int i = 0; i < node->wr.num_sge && !(node->wr.send_flags & IBV_SEND_INLINE); i++) keys |= node->sges[i].lkey;
  return length_of(node) > 0 && keys & kGpuKey;
}

// ---- Sockets

bool transfer(int socket, void* data, size_t bytes, bool sending) {
  for (char* at = data; bytes > 0;) {
    const ssize_t moved = sending ? send(socket, at, bytes, MSG_NOSIGNAL) : recv(socket, at, bytes, 0);
    if (moved < 0 && errno == EINTR) continue;
    if (moved <= 0) return false;
    at += moved;
    bytes -= moved;
  }
  return true;
}

static int new_socket(void) { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }

static socklen_t address_of(uint32_t qpNumber, struct sockaddr_un* address) {
  *address = (struct sockaddr_un){.sun_family = AF_UNIX};
  return sizeof(sa_family_t) + 1 + sprintf(address->sun_path + 1, "soft-verbs-%u", qpNumber);
}

// ---- Sending

static double now(void) {
  struct timespec at;
  clock_gettime(CLOCK_MONOTONIC, &at);
  return (double)at.tv_sec + 1e-9 * (double)at.tv_nsec;
}

// Waits a moment. Gives success while it is worth going on, and otherwise the status that ends the request.
static enum ibv_wc_status wait_to_retry(const Attempt* attempt, double since) {
  usleep(2000);
  const Qp* qp = attempt->qp;
  pthread_mutex_lock(&lock);
  const bool ended = qp->closing || qp->verbs.state != IBV_QPS_RTS || qp->resets != attempt->resets;
  pthread_mutex_unlock(&lock);
  if (ended) return IBV_WC_WR_FLUSH_ERR;
  return attempt->patience > 0 && now() - since >= attempt->patience ? IBV_WC_RETRY_EXC_ERR : IBV_WC_SUCCESS;
}

static enum ibv_wc_status exhaust_retries(const Attempt* attempt) {
  const double since = now();
  enum ibv_wc_status status = IBV_WC_SUCCESS;
  while (!status) status = wait_to_retry(attempt, since);
  return status;
}

static bool send_header(const Attempt* attempt, Header header) {
  const int out = attempt->qp->out;
  struct sockaddr_un address;
  const socklen_t length = address_of(attempt->traffic.to_qp, &address);
  if (connect(out, (struct sockaddr*)&address, length) != 0 && errno != EISCONN) return false;
  return transfer(out, &header, sizeof header, true);
}

// A peer that has not reached RTR answers with status 12, and is asked again until the retries run out.
static enum ibv_wc_status exchange(const Attempt* attempt) {
  const struct ibv_send_wr* wr = &attempt->node->wr;
  const Header header = {wr->opcode, wr->wr.rdma.rkey, wr->imm_data, attempt->traffic.bytes, wr->wr.rdma.remote_addr};
  const bool reading = wr->opcode == IBV_WR_RDMA_READ;
  const int out = attempt->qp->out;
  char* data = attempt->node->data;
  const double since = now();
  enum ibv_wc_status status = IBV_WC_SUCCESS;
  while (!status) {
    const bool answered = send_header(attempt, header) && (reading || transfer(out, data, header.bytes, true)) &&
                          transfer(out, &status, sizeof status, false) &&
                          (!reading || status || transfer(out, data, header.bytes, false));
    if (!answered) return exhaust_retries(attempt);
    if (status != IBV_WC_RETRY_EXC_ERR) break;
    status = wait_to_retry(attempt, since);
  }
  return status;
}

static void flip_a_bit(char* data, size_t bytes) { data[bytes / 2 / 128 * 128 + (bytes > 2 ? 2 : 0)] ^= 0x10; }

static enum ibv_wc_status deliver(const Attempt* attempt) {
  const Traffic* traffic = &attempt->traffic;
  Node* node = attempt->node;
  const long bytes = traffic->bytes;
  const bool reading = node->wr.opcode == IBV_WR_RDMA_READ;
  if (strikes("protect", traffic)) return IBV_WC_LOC_PROT_ERR;
  if (reading) node->data = malloc(bytes + 1);
  if (!node->data && !gather(node)) return IBV_WC_LOC_PROT_ERR;

  const int flapping = strikes("flap", traffic);
  if (flapping & kAtSender) flap_port((Context*)attempt->qp->verbs.context);
  if (flapping & kAtReceiver) send_header(attempt, (Header){.opcode = kFlapNotice});
  if (flapping || strikes("drop", traffic)) return exhaust_retries(attempt);
  if (strikes("slow", traffic)) usleep(bytes / 20);
  const bool corrupt = bytes > 0 && strikes("corrupt", traffic);
  count_sent(bytes);

  if (corrupt && !reading) flip_a_bit(node->data, bytes);
  const enum ibv_wc_status status = exchange(attempt);
  if (status || !reading) return status;
  if (corrupt) flip_a_bit(node->data, bytes);
  return scatter(node, node->data, bytes) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

// The caller holds the lock, which is released while the data moves.
static enum ibv_wc_status send_one(Qp* qp, Node* node) {
  if (qp->verbs.state != IBV_QPS_RTS) return IBV_WC_WR_FLUSH_ERR;
  const int access = node->wr.opcode == IBV_WR_RDMA_READ ? IBV_ACCESS_LOCAL_WRITE : 0;
  if (!(node->wr.send_flags & IBV_SEND_INLINE) && !resolve(qp, node, access)) return IBV_WC_LOC_PROT_ERR;
  if (qp->resets_of_out != qp->resets) {
    close(qp->out);
    qp->out = new_socket();
    qp->resets_of_out = qp->resets;
  }
  Attempt attempt = {.qp = qp, .node = node, .traffic = traffic_of(qp, &qp->attr), .resets = qp->resets};
  if (qp->attr.timeout) attempt.patience = 4.096e-6 * (double)(1ULL << qp->attr.timeout) * (qp->attr.retry_cnt + 1);
  attempt.traffic.bytes = node->wc.byte_len = length_of(node);
  attempt.traffic.gpu = touches_gpu(node);
  pthread_mutex_unlock(&lock);
  const enum ibv_wc_status status = deliver(&attempt);
  pthread_mutex_lock(&lock);
  return status;
}

static void* send_all(void* argument) {
  Qp* qp = argument;
  pthread_mutex_lock(&lock);
  while (!qp->closing) {
    Node* node = pop(&qp->sends);
    if (!node) {
      pthread_cond_wait(&qp->wake, &lock);
      continue;
    }
    const unsigned resets = qp->resets;
    const enum ibv_wc_status status = send_one(qp, node);
    const bool reported = status || qp->signal_all || node->wr.send_flags & IBV_SEND_SIGNALED;
    if (!reported || qp->closing || qp->resets != resets) {
      free_node(node);
      continue;
    }
    complete(qp, qp->verbs.send_cq, node, status);
    if (status) enter_state(qp, IBV_QPS_ERR);
  }
  pthread_mutex_unlock(&lock);
  return NULL;
}

// ---- Receiving

static bool is_connected(const Qp* qp) { return qp->verbs.state == IBV_QPS_RTR || qp->verbs.state == IBV_QPS_RTS; }

// The caller holds the lock for these three. They give the status that the sender gets.
static enum ibv_wc_status access_memory(Qp* qp, const Header* header, char* data) {
  const bool reading = header->opcode == IBV_WR_RDMA_READ;
  const int access = reading ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  if (!(qp->attr.qp_access_flags & access)) return IBV_WC_REM_ACCESS_ERR;
  if (!header->bytes) return IBV_WC_SUCCESS;
  const Region* region = find_region(qp->verbs.pd, header->rkey, header->address, header->bytes, access);
  if (!region) return IBV_WC_REM_ACCESS_ERR;
  const bool done = reading ? read_memory(region->memory, header->address, data, header->bytes)
                            : write_memory(region->memory, header->address, data, header->bytes);
  return done ? IBV_WC_SUCCESS : IBV_WC_REM_OP_ERR;
}

static enum ibv_wc_status use_receive(Qp* qp, const Header* header, const char* data) {
  const bool twoSided = is_two_sided(header->opcode);
  while (!qp->receives.head && !qp->closing && is_connected(qp)) pthread_cond_wait(&qp->wake, &lock);
  Node* node = pop(&qp->receives);
  if (!node) return qp->closing ? IBV_WC_RNR_RETRY_EXC_ERR : IBV_WC_RETRY_EXC_ERR;
  node->wc.opcode = twoSided ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM;
  node->wc.byte_len = header->bytes;
  node->wc.imm_data = header->imm;
  node->wc.wc_flags = header->opcode == IBV_WR_SEND ? 0 : IBV_WC_WITH_IMM;

  const bool fits = header->bytes <= length_of(node);
  if (!twoSided || (fits && resolve(qp, node, IBV_ACCESS_LOCAL_WRITE) && scatter(node, data, header->bytes))) {
    complete(qp, qp->verbs.recv_cq, node, IBV_WC_SUCCESS);
    return IBV_WC_SUCCESS;
  }
  complete(qp, qp->verbs.recv_cq, node, fits ? IBV_WC_LOC_PROT_ERR : IBV_WC_LOC_LEN_ERR);
  enter_state(qp, IBV_QPS_ERR);
  return fits ? IBV_WC_REM_OP_ERR : IBV_WC_REM_INV_REQ_ERR;
}

static enum ibv_wc_status accept_message(Qp* qp, const Header* header, char* data) {
  if (!is_connected(qp)) return IBV_WC_RETRY_EXC_ERR;
  if (is_two_sided(header->opcode)) return use_receive(qp, header, data);
  const enum ibv_wc_status status = access_memory(qp, header, data);
  return !status && header->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? use_receive(qp, header, data) : status;
}

static bool answer_one(Qp* qp, int in) {
  Header header;
  if (!transfer(in, &header, sizeof header, false)) return false;
  if (header.opcode == kFlapNotice) {
    flap_port((Context*)qp->verbs.context);
    return true;
  }
  const bool reading = header.opcode == IBV_WR_RDMA_READ;
  char* data = malloc((size_t)header.bytes + 1);
  bool open = reading || transfer(in, data, header.bytes, false);
  pthread_mutex_lock(&lock);
  open = open && !qp->closing && qp->verbs.state != IBV_QPS_ERR;  // A failed queue pair answers nobody.
  enum ibv_wc_status status = open ? accept_message(qp, &header, data) : IBV_WC_SUCCESS;
  pthread_mutex_unlock(&lock);
  open = open && transfer(in, &status, sizeof status, true) &&
         (!reading || status || transfer(in, data, header.bytes, true));
  free(data);
  return open;
}

// Gives whether the queue pair is still in use.
static bool set_in(Qp* qp, int in) {
  pthread_mutex_lock(&lock);
  qp->in = in;
  const bool open = !qp->closing;
  pthread_mutex_unlock(&lock);
  return open;
}

static void* receive_all(void* argument) {
  Qp* qp = argument;
  for (int in; (in = TEMP_FAILURE_RETRY(accept4(qp->listener, NULL, NULL, SOCK_CLOEXEC))) >= 0; close(in)) {
    for (bool open = set_in(qp, in); open;) open = answer_one(qp, in);
    set_in(qp, -1);
    shutdown(in, SHUT_RDWR);
  }
  return NULL;
}

// ---- What the caller's threads run

bool start_qp(Qp* qp) {
  qp->in = -1;
  qp->listener = new_socket();
  qp->out = new_socket();
  if (qp->listener < 0 || qp->out < 0) {
    close(qp->listener);
    close(qp->out);
    return false;
  }
  struct sockaddr_un address;
  socklen_t length;
  do {
    if (getrandom(&qp->verbs.qp_num, 3, 0) != 3) abort();
    length = address_of(qp->verbs.qp_num, &address);
  } while (bind(qp->listener, (struct sockaddr*)&address, length) != 0);
  listen(qp->listener, 1);
  pthread_cond_init(&qp->wake, NULL);
  pthread_create(&qp->sender, NULL, send_all, qp);
  pthread_create(&qp->receiver, NULL, receive_all, qp);
  return true;
}

void stop_qp(Qp* qp) {
  pthread_mutex_lock(&lock);
  qp->closing = true;
  shutdown(qp->listener, SHUT_RDWR);
  shutdown(qp->in, SHUT_RD);  // The answer to the last message may still have to go out.
  shutdown(qp->out, SHUT_RDWR);
  pthread_cond_broadcast(&qp->wake);
  pthread_mutex_unlock(&lock);
  pthread_join(qp->sender, NULL);
  pthread_join(qp->receiver, NULL);
  close(qp->listener);
  close(qp->out);
  discard(&qp->sends);
  discard(&qp->receives);
}

static Node* node_for(uint64_t id, const struct ibv_sge* sges, int count) {
  Node* node = calloc(1, sizeof *node);
  node->wc.wr_id = id;
  node->wr.num_sge = count;
  for (int i = 0; i < count; i++) node->sges[i] = sges[i];
  return node;
}

int post_send(struct ibv_qp* verbs, struct ibv_send_wr* wr, struct ibv_send_wr** bad) {
  Qp* qp = (Qp*)verbs;
  for (; wr; wr = wr->next) {
    if (verbs->state < IBV_QPS_RTS || wr->opcode > IBV_WR_RDMA_READ || wr->num_sge > kMostSges) {
      *bad = wr;
      return EINVAL;
    }
    const bool reading = wr->opcode == IBV_WR_RDMA_READ;
    Node* node = node_for(wr->wr_id, wr->sg_list, wr->num_sge);
    node->wr.opcode = wr->opcode;
    node->wr.send_flags = reading ? wr->send_flags & ~IBV_SEND_INLINE : wr->send_flags;
    node->wr.imm_data = wr->imm_data;
    node->wr.wr = wr->wr;
    node->wc.opcode = reading ? IBV_WC_RDMA_READ : is_two_sided(wr->opcode) ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;
    if (node->wr.send_flags & IBV_SEND_INLINE) gather(node);
    pthread_mutex_lock(&lock);
    push(&qp->sends, node);
    pthread_cond_broadcast(&qp->wake);
    pthread_mutex_unlock(&lock);
  }
  return 0;
}

int post_recv(struct ibv_qp* verbs, struct ibv_recv_wr* wr, struct ibv_recv_wr** bad) {
  Qp* qp = (Qp*)verbs;
  for (; wr; wr = wr->next) {
    if (wr->num_sge > kMostSges) {
      *bad = wr;
      return EINVAL;
    }
    pthread_mutex_lock(&lock);
    push(&qp->receives, node_for(wr->wr_id, wr->sg_list, wr->num_sge));
    if (verbs->state == IBV_QPS_ERR) enter_state(qp, IBV_QPS_ERR);
    pthread_cond_broadcast(&qp->wake);
    pthread_mutex_unlock(&lock);
  }
  return 0;
}

int poll_cq(struct ibv_cq* verbs, int most, struct ibv_wc* out) {
  Queue* done = &((Cq*)verbs)->done;
  if (!__atomic_load_n(&done->head, __ATOMIC_ACQUIRE)) return 0;
  int count = 0;
  pthread_mutex_lock(&lock);
  for (Node* node; count < most && (node = pop(done)); free_node(node)) out[count++] = node->wc;
  pthread_mutex_unlock(&lock);
  return count;
}
