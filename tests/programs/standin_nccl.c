/* A libnccl.so.2 that does nothing but hold tables with NCCL's names, and debug information for them. Their layout is
 * unlike any real one, so a reader with fixed offsets would fail. */
#include <stdint.h>

enum { ncclFuncAllReduce, ncclFuncBroadcast, ncclFuncSend, ncclFuncRecv };
enum { ncclProxyOpNone, ncclProxyOpProgress = 5 };

struct ncclPeerInfo {
  int version;
  uint64_t pidHash, hostHash;
};
struct ncclConnFifo {
  int size;
};
struct ncclRecvMem {
  struct ncclConnFifo connFifo[8];
  uint64_t tail;
};
struct sendNetResources {
  struct ncclRecvMem* recvMem;
  int netDev, connIndex, tpRemoteRank, tpRank, useGdr;
};
struct recvNetResources {
  int tpRank, tpRemoteRank, netDev, connIndex;
};
struct ncclProxyConnection {
  void* transportResources;
  int transport, send;
};
struct ncclProxySubArgs {
  uint64_t done, transmitted, received, posted, base;
  int nsteps, channelId, groupSize;
  struct ncclProxyConnection* connection;
};
struct ncclProxyArgs {
  struct ncclProxyArgs* next;
  uint64_t opCount;
  int nsubs, state;
  uint8_t coll, protocol;
  struct ncclProxySubArgs subs[2];
};
struct ncclProxyState {
  int asyncResult;
  struct {
    struct ncclProxyArgs* active;
  } progressState;
};
struct ncclSharedResources {
  struct ncclComm* owner;
};
struct List {
  void* head;
};
struct ncclComm {
  uint64_t endMagic, commHash, busId, seqNumber[2];
  int rank, nRanks, node, localRanks, initState, asyncResult, localPersistentRefs;
  struct List callbackQueue, memPool_ncclTaskColl;
  struct ncclPeerInfo* peerInfo;
  struct ncclProxyState* proxyState;
  struct ncclSharedResources* sharedRes;
  const char** ncclNet;
  uint64_t startMagic;
};
struct ncclIbMergedDev {
  char devName[16];
};

struct End {
  struct ncclProxyArgs args;
  struct ncclProxyConnection connection;
  struct sendNetResources send;
  struct recvNetResources receive;
};

static struct ncclComm comm;
static struct ncclComm* table[4] = {0, &comm};
static struct ncclPeerInfo peers[8];
static struct ncclProxyState proxy;
static struct ncclSharedResources shared = {&comm};
static struct ncclRecvMem fifo;
static struct End ends[2];
static const char* network = "IB";

#pragma GCC visibility push(default)
struct ncclComm** ncclComms = table;
int nNcclComms;
struct ncclIbMergedDev ncclIbMergedDevs[2] = {{"mlx5_0"}, {"mlx5_1"}};

void start(int rank, int size) {
  comm = (struct ncclComm){.commHash = 0x1f,
                           .rank = rank,
                           .nRanks = size,
                           .node = rank,
                           .localRanks = 1,
                           .peerInfo = peers,
                           .proxyState = &proxy,
                           .sharedRes = &shared,
                           .ncclNet = &network};
  comm.startMagic = comm.endMagic = 0x0280028002800280;
  peers[rank].version = 22907;
  nNcclComms = 4;
}

void allreduce(void) { ++comm.seqNumber[ncclFuncAllReduce]; }
void broadcast(void) { ++comm.seqNumber[ncclFuncBroadcast]; }

/* Adds one end of a transfer over mlx5_1, of which so many steps have been sent or have arrived. */
void transfer(int send, int peer, int steps) {
  struct End* end = &ends[send];
  end->send = (struct sendNetResources){.recvMem = &fifo, .netDev = 1, .tpRank = comm.rank, .tpRemoteRank = peer};
  end->receive = (struct recvNetResources){.netDev = 1, .tpRank = comm.rank, .tpRemoteRank = peer};
  end->connection = (struct ncclProxyConnection){send ? (void*)&end->send : &end->receive, 2, send};
  end->args = (struct ncclProxyArgs){
      .next = proxy.progressState.active, .nsubs = 1, .state = ncclProxyOpProgress, .protocol = 2};
  end->args.subs[0] = (struct ncclProxySubArgs){steps, steps, steps, 8, 0, 24, .connection = &end->connection};
  proxy.progressState.active = &end->args;
}

void damage(void) { ends[0].args.next = proxy.progressState.active = &ends[0].args; }
#pragma GCC visibility pop
