// NCCL's constants and structures, as far as the simulator uses them.
// `make test-abi` compares every one with NVIDIA's header.
#pragma once

#include "base/types.h"

namespace gpusim {

enum NcclStatus : int {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,
  ncclInProgress = 7,
};

enum {
  ncclSum = 0,
};

enum {
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclFloat16 = 6,
  ncclFloat32 = 7,
  ncclBfloat16 = 9,
};

struct UniqueId {
  char bytes[128];
};

struct NcclConfig {
  u64 size;
  u32 magic, version;
  int blocking;
  int others[15];
};

}  // namespace gpusim
