/* One rank of a job that makes the NCCL calls that its arguments name: scripted_job STEP...
 *
 * A step is [RANKS:]VERB[=NUMBER], where RANKS is a string of digits: "013:allreduce=8". The rank comes from mpirun, or
 * from RANK and WORLD_SIZE. The ranks meet through a file in the current folder. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <nccl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kMostElements = 1 << 16, kMostCommunicators = 8, kDefaultCount = 4 };

struct Job {
  int rank;
  int size;
  ncclComm_t communicators[kMostCommunicators];
  int made;
  ncclComm_t current;
  void* executable;
  float input[kMostElements];
  float output[kMostElements];
};

static void check(ncclResult_t result) {
  if (result == ncclSuccess) return;
  fprintf(stderr, "NCCL failed: %s\n", ncclGetErrorString(result));
  exit(1);
}

static int numberIn(const char* first, const char* second, int otherwise) {
  const char* text = getenv(first) ? getenv(first) : getenv(second);
  return text ? atoi(text) : otherwise;
}

static void init(struct Job* job) {
  char name[32];
  snprintf(name, sizeof name, ".id-%d", job->made);
  ncclUniqueId id;
  FILE* file = NULL;
  if (job->rank == 0) {
    check(ncclGetUniqueId(&id));
    file = fopen(".id-new", "wb");
    if (!file || fwrite(&id, sizeof id, 1, file) != 1 || fclose(file) != 0 || rename(".id-new", name) != 0) exit(1);
  } else {
    while (!(file = fopen(name, "rb"))) usleep(5000);
    if (fread(&id, sizeof id, 1, file) != 1 || fclose(file) != 0) exit(1);
  }
  check(ncclCommInitRank(&job->current, job->size, id, job->rank));
  job->communicators[job->made++] = job->current;
}

static void split(struct Job* job, int colour) {
  check(ncclCommSplit(job->current, colour, job->rank, &job->current, NULL));
  job->communicators[job->made++] = job->current;
}

/* The tests look for this name in the stack of a rank that is absent. */
__attribute__((noinline)) static void loadNextBatch(const char* untilFile) {
  while (access(untilFile, F_OK) != 0) usleep(10000);
}

static void forkAndWait(void) {
  const pid_t child = fork();
  if (child == 0) exit(0);
  waitpid(child, NULL, 0);
}

static int makeCall(struct Job* job, const char* verb, int number) {
  const size_t count = number > 0 ? number : kDefaultCount;
  float* in = job->input;
  float* out = job->output;
  ncclComm_t comm = job->current;
  if (!strcmp(verb, "allreduce")) return ncclAllReduce(in, out, count, ncclFloat, ncclSum, comm, NULL);
  if (!strcmp(verb, "max")) return ncclAllReduce(in, out, count, ncclFloat, ncclMax, comm, NULL);
  if (!strcmp(verb, "integers")) return ncclAllReduce(in, out, count, ncclInt32, ncclSum, comm, NULL);
  if (!strcmp(verb, "allgather")) return ncclAllGather(in, out, count, ncclFloat, comm, NULL);
  if (!strcmp(verb, "broadcast")) return ncclBroadcast(in, out, kDefaultCount, ncclFloat, number, comm, NULL);
  if (!strcmp(verb, "send")) return ncclSend(in, kMostElements, ncclFloat, number, comm, NULL);
  if (!strcmp(verb, "recv")) return ncclRecv(out, kMostElements, ncclFloat, number, comm, NULL);
  if (!strcmp(verb, "group")) return ncclGroupStart();
  if (!strcmp(verb, "end")) return ncclGroupEnd();
  if (!strcmp(verb, "destroy")) return ncclCommDestroy(comm);
  if (!strcmp(verb, "abort")) return ncclCommAbort(comm);
  fprintf(stderr, "unknown step: %s\n", verb);
  exit(2);
}

/* The CUDA runtime is there only if a test preloads its stand-in. */
static void callCuda(const char* name, void* first, void* second) {
  int (*function)(void*, void*, long) = (int (*)(void*, void*, long))dlsym(RTLD_DEFAULT, name);
  if (!function || function(first, second, 0) != 0) exit(1);
}

static void captureAllreduce(struct Job* job) {
  void* graph = NULL;
  callCuda("cudaStreamBeginCapture", NULL, NULL);
  check(makeCall(job, "allreduce", 0));
  callCuda("cudaStreamEndCapture", NULL, (void*)&graph);
  callCuda("cudaGraphInstantiateWithFlags", (void*)&job->executable, graph);
  callCuda("cudaGraphDestroy", graph, NULL);
}

static void writeCheckpoint(struct Job* job, int milliseconds) {
  const int file = open("/dev/null", O_WRONLY);
  for (int spent = 0; spent < milliseconds && write(file, job->input, sizeof job->input) > 0; spent += 10)
    usleep(10000);
  close(file);
}

static void takeStep(struct Job* job, const char* verb, int number) {
  if (!strcmp(verb, "init")) {
    init(job);
  } else if (!strcmp(verb, "split")) {
    split(job, number);
  } else if (!strcmp(verb, "use")) {
    job->current = job->communicators[number];
  } else if (!strcmp(verb, "many")) {
    for (int i = 0; i < number; ++i) check(makeCall(job, "allreduce", 0));
  } else if (!strcmp(verb, "sleep")) {
    usleep(number * 1000);
  } else if (!strcmp(verb, "await")) {
    loadNextBatch("go");
  } else if (!strcmp(verb, "capture")) {
    captureAllreduce(job);
  } else if (!strcmp(verb, "replay")) {
    callCuda("cudaGraphLaunch", job->executable, NULL);
  } else if (!strcmp(verb, "checkpoint")) {
    writeCheckpoint(job, number);
  } else if (!strcmp(verb, "fork")) {
    forkAndWait();
  } else if (!strcmp(verb, "raise")) {
    raise(number);
  } else if (!strcmp(verb, "say")) {
    dprintf(STDOUT_FILENO, "rank %d is at %d\n", job->rank, number);
  } else {
    check(makeCall(job, verb, number));
  }
}

int main(int argc, char** argv) {
  static struct Job job;
  job.rank = numberIn("RANK", "OMPI_COMM_WORLD_RANK", numberIn("PMI_RANK", "PMIX_RANK", 0));
  job.size = numberIn("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", numberIn("PMI_SIZE", "PMI_SIZE", 1));
  for (int i = 1; i < argc; ++i) {
    char* colon = strchr(argv[i], ':');
    if (colon && !memchr(argv[i], '0' + job.rank, colon - argv[i])) continue;
    char* equals = strchr(argv[i], '=');
    if (equals) *equals = '\0';
    takeStep(&job, colon ? colon + 1 : argv[i], equals ? atoi(equals + 1) : 0);
  }
  return 0;
}
