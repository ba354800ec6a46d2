#pragma once

#include "knowledge/signature.hpp"

namespace ncclprobe::knowledge::signatures {

/// What a job prints about its results, its errors and its progress.
inline constexpr auto kJob = std::to_array<Signature>({
    // Results and errors
    {"peer-data-wrong", Fault, kOther, "`Verification error @ element` 1: val = 0.000000, ref = 4.000000"},
    {"wrong-results", Fault, kOther, "# `Out of bounds values` : 16 `FAILED`"},
    {"calls-differ", Fault, kOther, "RuntimeError: `Detected mismatch between collectives` on ranks."},
    {"calls-differ", Fault, kOther, "`Collective mismatch` at sequence number 12"},
    {"calls-differ", Fault, kOther, "RuntimeError: `DDP expects same model across all processes`, but Rank 1 has"},
    {"timeout", Event, kOther, "[Rank 1] `Watchdog caught collective operation timeout`: WorkNCCL(SeqNum=7)"},
    {"timeout", Event, kOther, "[Rank 1] ProcessGroupNCCL's `watchdog got stuck` for 480 seconds"},
    {"timeout", Event, kOther, "[Rank 1] `Heartbeat monitor timed out`! Process will be terminated"},
    {"timeout", Event, kOther, "node1: `Test timeout` (30s) common.cu:402"},
    {"timeout", Event, kOther, "[PG 0 Rank 1] `Timeout at NCCL work`: 7, last enqueued NCCL work: 9"},
    {"store-timeout", Event, kOther, "[1] is setting up NCCL communicator and `retrieving ncclUniqueId from` [0]"},
    {"store-timeout", Event, kOther, "`Timed out initializing process group` in store based barrier on rank: 1"},
    {"store-timeout", Event, kOther, "`Timed out` after 601 seconds waiting for clients. 1/2 `clients joined`."},
    {"fallout", Event, kOther, "NCCL error: `remote process exited or there was a network error`"},
    {"fallout", Event, kOther, "`ncclRemoteError`: A call failed possibly due to a network error"},
    {"failure", Event, kOther, "node1: `Test NCCL failure` common.cu:1005 'unhandled system error'"},
    {"failure", Event, kOther, "node1: `Test CUDA failure` common.cu:941 'unknown error'"},
    {"failure", Event, kOther, "RuntimeError: `NCCL error` in: ProcessGroupNCCL.cpp:1970, unhandled system error"},
    {"failure", Event, kOther, "RuntimeError: `NCCL Error` 2: unhandled system error"},
    {"failure", Event, kOther, "`Failed, NCCL` failure main.cc:52 'internal error'"},
    {"failure", Event, kOther, "`ncclSystemError`: System call or external library call failed"},
    {"failure", Event, kOther, "`ncclInternalError`: Internal check failed."},
    {"failure", Event, kOther, "`ncclUnhandledCudaError`: Call to CUDA function failed."},
    {"failure", Event, kOther, "`ncclInvalidUsage`: This usually reflects invalid usage of NCCL library."},
    {"failure", Event, kOther, "`ncclInvalidArgument`: Invalid value for an argument."},
    {"failure", Event, kOther, "terminate called after throwing an instance of 'c10::`DistBackendError`'"},
    {"failure", Event, kOther, "RuntimeError: `NCCL communicator was aborted` on rank 1."},
    // These four are ncclprobe's own verdicts, in the log of a job that it guarded or watched.
    {"own-verdict", Fault, kOther, "`FAILED (proven): `peer copies between all tested GPUs on node1 are lost"},
    {"own-verdict", Fault, kOther, "`FAILED (likely): `rank 2 never arrived at collective 5"},
    {"own-verdict", Fault, kOther, "`FAILED (cause only suspected): `allreduce hangs at 8 bytes"},
    {"own-verdict", Fault, kOther, "NCCLPROBE CRITICAL - `FAILED (suspect): `allreduce hangs at 8 bytes"},
    {"cuda-call-failed", Detail, kOther, "`ncclUnhandledCudaError`: Call to CUDA function failed."},
    {"cuda-call-failed", Detail, kOther, "node1: Test NCCL failure common.cu:1005 '`unhandled cuda error`'"},
    {"error-returned", Event, kOwnWarning, "Something failed\nnode1:7:7 [0] NCCL INFO init.cc:581 -> 3"},
    {"exception", Event, kOther, "Traceback (most recent call last):\nValueError: the batch is empty"},
    {"ras-error", Event, kOther, "Job summary\n  Asynchronous error: unhandled system error"},
    {"diag-note", Event, kOther, "NCCL DIAG [WARN] the driver versions of the nodes differ"},
    // A framework says that the job has finished. Whatever goes wrong after that is a note.
    {"finished", Context, kOther, R"(`:::MLLOG` {"event_type": "INTERVAL_END", `"key": "run_stop"`})"},
    {"finished", Context, kOther, "`[after training is done]` datetime: 2026-01-01 10:00:00"},
    {"finished", Context, kOther, "[`exiting program at iteration` 100] datetime: 2026-01-01 10:00:00"},
    {"finished", Context, kOther, "[`exiting program after` 230.1 `minutes]` datetime: 2026-01-01 10:00:00"},
    {"finished", Context, kOther, "# `Out of bounds values` : 0 `OK`"},
    {"finished", Context, kOther, "`Job 'raysubmit_`a1' `succeeded`"},
    // A script may say this whatever happened, so it counts only after steps and if no error stands before it.
    {"finish-said", Context, kOther, "T`raining complete`d"},
    {"finish-said", Context, kOther, "T`raining Complete`"},
    {"finish-said", Context, kOther, "`TRAINING COMPLETE`"},
    {"finish-said", Context, kOther, "T`raining finished`"},
    {"finish-said", Context, kOther, "T`raining Finished`"},
    {"finish-said", Context, kOther, "T`raining done`"},
    {"finish-said", Context, kOther, "F`inished training`"},
    {"finish-said", Context, kOther, "F`inished Training`"},
    {"finish-said", Context, kOther, "D`one training`"},
    {"finish-said", Context, kOther, "`Trainer.fit` `stopped: `max_epochs=3 `reached.`"},
    // A part of the job, or one process, is done. That is a success if nothing goes wrong, and it excuses nothing.
    {"part-done", Context, kOther, "[INFO] [launch.py:351:main] Process 4242 `exits successfully`."},
    {"part-done", Context, kOther, "[default] `worker group successfully finished`. Waiting 300 seconds"},
    {"part-done", Context, kOther, "{`'train_runtime': `895.9, 'train_loss': 1.2}"},
    {"part-done", Context, kOther, "`***** train metrics *****`"},
    {"part-done", Context, kOther, "`***** eval metrics *****`"},
    {"part-done", Context, kOther, "== `Serving Benchmark Result` =="},
    {"part-done", Context, kOther, "`Throughput: `26.60 `tokens/s`"},
    {"part-done", Context, kOther, "'`Final validation metrics: `None'"},
    // An engine has loaded its model, and run it once on all its GPUs.
    {"serving", Context, kOther, "[launcher.py:27] `Route: /v1/completions, Methods`: POST"},
    {"serving", Context, kOther, "`init engine (profile, create kv cache, warmup model) took` 41.2 seconds"},
    {"serving", Context, kOther, "[model_runner.py:867] `Graph capturing finished in` 7 secs."},
    {"serving", Context, kOther, "`The server is fired up and ready to roll`!"},
    // How far a test came
    {"test-started", Context, kOther, "#            `out-of-place  `          `in-place`"},
    {"test-row", Context, kOther, "# out-of-place in-place\n8 2 float sum -1 9.1 0.00 0.00 0 9.0 0.00 0.00 0"},
    {"test-passed", Context, kOther, "# `Out of bounds values` : 0 `OK`"},
    {"peer-test-started", Context, kOther, "`Enabling peer access between GPU`0 and GPU1..."},
    {"peer-test-passed", Context, kOther, "Enabling peer access between GPU0 and GPU1...\nTest passed"},
    {"ras-running", Context, kOther, "Job summary\n  0  1  1  2  2  2  RUNNING  OK"},
});

}  // namespace ncclprobe::knowledge::signatures
