// Preloaded into ncclprobe, it does to it what a sick machine would. SABOTAGE says what.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int wanted(const char* what) {
  const char* sabotage = getenv("SABOTAGE");
  return sabotage != NULL && strcmp(sabotage, what) == 0;
}

static void* flood(void* unused) {
  char text[4096];
  for (unsigned long line = 0;; ++line) {
    // Distinct warnings, and long stretches without a line end, are the costliest to keep.
    const int size = snprintf(text, sizeof text, "host:1:1 [0] init.cc:1 NCCL WARN flood %lx %*s%s", line, 2000, "x",
                              line % 1000 < 500 ? "\n" : "");
    if (write(STDERR_FILENO, text, size) < 0) return unused;
  }
}

__attribute__((constructor)) static void start(int argc, char** argv) {
  const char* role = argc > 1 ? argv[1] : "";
  pthread_t thread;
  if (wanted("flood") && strcmp(role, "internal-worker") == 0) pthread_create(&thread, NULL, flood, NULL);
  while (wanted("stacks") && strcmp(role, "internal-unwinder") == 0) pause();
}

/// A process that is stuck in the driver takes no notice of SIGKILL. Here only one that has loaded NCCL is.
__attribute__((visibility("default"))) int kill(pid_t pid, int signal) {
  if (signal == SIGKILL && wanted("unkillable")) {
    char text[4096];
    snprintf(text, sizeof text, "/proc/%d/maps", abs(pid));
    FILE* maps = fopen(text, "re");
    int stuck = 0;
    while (maps != NULL && fgets(text, sizeof text, maps) != NULL) stuck |= strstr(text, "/libnccl.so") != NULL;
    if (maps != NULL) fclose(maps);
    if (stuck) return 0;
  }
  return (int)syscall(SYS_kill, pid, signal);
}
