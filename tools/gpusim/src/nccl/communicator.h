// One rank's communicator, and the entry point wrapper of this library.
#pragma once

#include <functional>

#include "driver/entry.h"
#include "nccl/abi.h"
#include "nccl/links.h"

namespace gpusim {

// The status of an Error that is NCCL's own. Any other becomes ncclUnhandledCudaError.
constexpr int kFirstNcclError = 10000;
constexpr int nccl_error(NcclStatus status) { return kFirstNcclError + status; }

struct Communicator {
  Communicator(const std::string& name, int rank, int ranks, bool blocking);

  const int rank, ranks, device;
  const bool blocking;
  Links links;
  u64 buffers = 0;  // Its device memory.

  // What ncclCommGetAsyncError says, once nothing is deferred.
  NcclStatus state = ncclInProgress;
  bool ended = false;  // By ncclCommAbort or ncclCommDestroy.

  // Without `blocking`, a launch reaches its stream only when the state is polled for the second time.
  std::function<void()> deferred;
  bool polled = false;

  std::vector<u64> captures;  // For each peer, the captured launches that involved it.
  u64 live_captures = 0;      // Those of all peers that a graph still holds.
  u64 reductions = 0;         // Those that have run.
};

// Also makes its device the active one.
std::shared_ptr<Communicator> find_communicator(Handle handle);

// Keeps an Error for ncclGetLastError, and returns its status as NCCL's.
NcclStatus remember(const Error& error);

// The body returns ncclSuccess or ncclInProgress.
template <class F>
NcclStatus nccl_entry(const char* name, Needs needs, F body) {
  NcclStatus status = ncclUnhandledCudaError;
  entry(name, needs, [&] {
    try {
      status = body();
    } catch (const Error& error) {
      status = remember(error);
      throw;
    }
  });
  return status;
}

inline void check_nccl_argument(bool valid, const char* complaint) {
  if (!valid) fail(nccl_error(ncclInvalidArgument), "%s", complaint);
}

}  // namespace gpusim
