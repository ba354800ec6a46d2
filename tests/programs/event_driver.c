/* The part of the CUDA driver that the recorder uses. Files in the current folder say what the GPU does: work that is
 * enqueued while `stuck` exists finishes only once `go` does, and streams are captured while `capturing` exists. */
#include <stdlib.h>
#include <unistd.h>

enum { kNotReady = 600, kRelaxedCapture = 2 };

static _Thread_local int captureMode;

static int exists(const char* name) { return access(name, F_OK) == 0; }

int cuCtxGetCurrent(void** context) {
  *context = &captureMode;
  return 0;
}

int cuStreamGetCtx(void* stream, void** context) { return cuCtxGetCurrent(context); }
int cuCtxPushCurrent_v2(void* context) { return 0; }
int cuCtxPopCurrent_v2(void** context) { return cuCtxGetCurrent(context); }

int cuStreamIsCapturing(void* stream, int* capturing) {
  *capturing = exists("capturing");
  return 0;
}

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
  if (exists("capturing")) abort();
  *stuck = exists("stuck");
  return 0;
}

int cuEventQuery(const int* stuck) {
  if (captureMode != kRelaxedCapture) abort();
  return *stuck && !exists("go") ? kNotReady : 0;
}
