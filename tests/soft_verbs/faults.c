// FABRIC_FAULT, the same in every process, is items joined by ';'. An item is an effect, then conditions that must all
// hold, joined by ','. An example is "drop,host=2,nic=1;slow,cross-rail". An unknown word aborts the process.
//
// Effects
//   drop         There is no answer: status 12 once the queue pair's own timeout and retries have run out.
//   flap         The same, and the ends that `host` and `nic` name get a "port error" event, once for each context.
//                Their counters/link_downed rises by one, once for each process.
//   corrupt      One bit of the data flips.
//   slow         Data moves at 20 MB/s.
//   protect      The sender gets status 4 with vendor error 81.
//   unrouted     The step to RTR blocks for 1 s and fails with ETIMEDOUT.
//   memlock      Registering memory fails with ENOMEM.
//
// Conditions
//   host=N nic=N One end is there.
//   hosts=A-B    The two ends are on these hosts.
//   cross-rail   The ends are on different rails. A card's rail is its number, unless it is miscabled.
//   gid=N tc=N   The sender has this GID index or traffic class. Without a global header it has neither.
//   pkey=N sl=N  The sender has this partition key index or service level.
//   one-in=N     It holds for one connection in N, by a hash of both queue pair numbers that is the same at both ends.
//   gpu          The local memory, or the remote memory of an RDMA write or read, is in a DMA-BUF region.
//   min-bytes=N  The message has at least N bytes.
//   mtu=N        A packet is larger than N: both the message and the queue pair's path MTU are.
//   after=N      This process has sent at least N bytes.
//
// The item "miscabled,host=H,nic=N,rail=R" puts that card on rail R, and does nothing else.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "soft-verbs.h"

enum { kLongestSetting = 512 };

static long bytes_sent;

void count_sent(long bytes) { __atomic_add_fetch(&bytes_sent, bytes, __ATOMIC_RELAXED); }

static _Noreturn void reject(const char* kind, const char* word) {
  fprintf(stderr, "FABRIC_FAULT: unknown %s %s\n", kind, word);
  abort();
}

static bool is(const char* word, const char* name) { return strcmp(word, name) == 0; }

static bool is_effect(const char* word) {
  return is(word, "drop") || is(word, "flap") || is(word, "corrupt") || is(word, "slow") || is(word, "protect") ||
         is(word, "unrouted") || is(word, "memlock") || is(word, "miscabled");
}

// Takes items from `rest` up to one with this effect, and gives that one's conditions, which may be null.
static bool next_item(char** rest, const char* effect, char** conditions) {
  while ((*conditions = strsep(rest, ";"))) {
    const char* word = strsep(conditions, ",");
    if (is(word, effect)) return true;
    if (*word && !is_effect(word)) reject("effect", word);
  }
  return false;
}

static char* copy_setting(char copy[kLongestSetting]) {
  snprintf(copy, kLongestSetting, "%s", getenv("FABRIC_FAULT") ?: "");
  return copy;
}

static bool read_place(const char* word, End* place) {
  return sscanf(word, "host=%d", &place->host) == 1 || sscanf(word, "nic=%d", &place->nic) == 1;
}

static bool is_at(End end, End place) {
  return (place.host < 0 || end.host == place.host) && (place.nic < 0 || end.nic == place.nic);
}

static int rail_of(End end) {
  char copy[kLongestSetting];
  for (char *rest = copy_setting(copy), *words; next_item(&rest, "miscabled", &words);) {
    End place = {-1, -1};
    int rail = end.nic;
    for (const char* word; (word = strsep(&words, ","));)
      if (*word && !read_place(word, &place) && sscanf(word, "rail=%d", &rail) != 1) reject("condition", word);
    if (is_at(end, place)) return rail;
  }
  return end.nic;
}

static uint64_t hash_of_pair(uint64_t a, uint64_t b) {
  uint64_t hash = a < b ? a << 32 | b : b << 32 | a;
  for (int round = 0; round < 2; round++) hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
  return hash >> 32;
}

static bool holds(const char* word, const Traffic* traffic) {
  const End from = traffic->from, to = traffic->to;
  long a, b;
  if (sscanf(word, "hosts=%ld-%ld", &a, &b) == 2)
    return (from.host == a && to.host == b) || (from.host == b && to.host == a);
  if (is(word, "cross-rail")) return rail_of(from) != rail_of(to);
  if (sscanf(word, "gid=%ld", &a) == 1) return traffic->gid == a;
  if (sscanf(word, "tc=%ld", &a) == 1) return traffic->tc == a;
  if (sscanf(word, "pkey=%ld", &a) == 1) return traffic->pkey == a;
  if (sscanf(word, "sl=%ld", &a) == 1) return traffic->sl == a;
  if (sscanf(word, "one-in=%ld", &a) == 1 && a > 0)
    return traffic->from_qp >= 0 && hash_of_pair(traffic->from_qp, traffic->to_qp) % a == 0;
  if (is(word, "gpu")) return traffic->gpu;
  if (sscanf(word, "min-bytes=%ld", &a) == 1) return traffic->bytes >= a;
  if (sscanf(word, "mtu=%ld", &a) == 1) return traffic->bytes > a && traffic->mtu > a;
  if (sscanf(word, "after=%ld", &a) == 1) return __atomic_load_n(&bytes_sent, __ATOMIC_RELAXED) >= a;
  reject("condition", word);
}

int strikes(const char* effect, const Traffic* traffic) {
  char copy[kLongestSetting];
  for (char *rest = copy_setting(copy), *words; next_item(&rest, effect, &words);) {
    End place = {-1, -1};
    bool all = true;
    for (const char* word; (word = strsep(&words, ","));)
      if (*word && !read_place(word, &place) && !holds(word, traffic)) all = false;
    const int ends = (is_at(traffic->from, place) ? kAtSender : 0) | (is_at(traffic->to, place) ? kAtReceiver : 0);
    if (all && ends) return ends;
  }
  return 0;
}
