/* The part of the CUDA driver that the recorder uses. Files in the current folder say what the GPU does: work that is
 * enqueued while `stuck` exists finishes only once `go` does, and streams are captured while `capturing` exists.
 * Work that comes before a call is stuck too if the rank is that of OWN_KERNEL. The graphs of the runtime are here too.
 */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { kNotReady = 600, kRelaxedCapture = 2 };

static _Thread_local int captureMode;
static _Thread_local int recordedEvents;
static _Thread_local void* capturedGraph;

static int exists(const char* name) { return access(name, F_OK) == 0; }

int cuCtxGetCurrent(void** context) {
  *context = &captureMode;
  return 0;
}

int cuStreamGetCtx(void* stream, void** context) { return cuCtxGetCurrent(context); }
int cuCtxPushCurrent_v2(void* context) { return 0; }
int cuCtxPopCurrent_v2(void** context) { return cuCtxGetCurrent(context); }

int cuStreamIsCapturing(void* stream, int* capturing) {
  *capturing = exists("capturing") || capturedGraph;
  return 0;
}

int cuStreamGetCaptureInfo_v2(void* stream, int* capturing, void* id, void** graph, void* nodes, void* count) {
  *graph = capturedGraph;
  return cuStreamIsCapturing(stream, capturing);
}

int cudaStreamBeginCapture(void* stream, int mode) { return (capturedGraph = &captureMode) == NULL; }

int cudaStreamEndCapture(void* stream, void** graph) {
  *graph = capturedGraph;
  capturedGraph = NULL;
  return 0;
}

int cudaGraphInstantiateWithFlags(void** executable, void* graph, long flags) {
  return (*executable = &recordedEvents) == NULL;
}
int cudaGraphDestroy(void* graph) { return 0; }
int cudaGraphLaunch(void* executable, void* stream) { return 0; }

int cuThreadExchangeStreamCaptureMode(int* mode) {
  const int before = captureMode;
  captureMode = *mode;
  *mode = before;
  return 0;
}

int cuEventCreate(int** stuck, unsigned flags) { return (*stuck = malloc(sizeof **stuck)) == NULL; }

int cuEventDestroy_v2(int* stuck) {
  free(stuck);
  return 0;
}

/* Both of these abort where a real driver would spoil a capture. */
int cuEventRecord(int* stuck, void* stream) {
  if (exists("capturing") || capturedGraph) abort();
  const int beforeCall = recordedEvents++ % 2 == 0;
  const char* culprit = getenv("OWN_KERNEL");
  const char* rank = getenv("RANK");
  *stuck = exists("stuck") && (!beforeCall || (culprit && rank && !strcmp(culprit, rank)));
  return 0;
}

int cuEventQuery(const int* stuck) {
  if (captureMode != kRelaxedCapture) abort();
  return *stuck && !exists("go") ? kNotReady : 0;
}
