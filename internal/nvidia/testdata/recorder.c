// A libnccl that only says what it was called with. It is compiled against NVIDIA's nccl.h, so the compiler
// checks each signature, and decides where the arguments are. ncclGetLastError returns the record.
#include <nccl.h>
#include <stdio.h>
#include <string.h>

static char record[4096];
#define NOTE(...) (snprintf(record + strlen(record), sizeof record - strlen(record), __VA_ARGS__), ncclSuccess)

static const char* type_name(ncclDataType_t type) {
  return type == ncclUint8 ? "u8" : type == ncclFloat16 ? "f16" : type == ncclFloat32 ? "f32" : type == ncclBfloat16 ? "bf16" : "?";
}

const char* ncclGetLastError(ncclComm_t comm) { return record; }
const char* ncclGetErrorString(ncclResult_t result) { return "?"; }

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  for (int i = 0; i < NCCL_UNIQUE_ID_BYTES; i++) id->internal[i] = i + 1;
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t* config) {
  static ncclConfig_t wanted = NCCL_CONFIG_INITIALIZER;
  wanted.blocking = 0;
  ncclUniqueId given;
  ncclGetUniqueId(&given);
  *comm = (ncclComm_t)0xc0;
  (void)NOTE("rank %d of %d, %s id, %s config\n", rank, ranks, memcmp(&id, &given, sizeof id) ? "wrong" : "right",
       memcmp(config, &wanted, sizeof wanted) ? "wrong" : "right");
  return ncclInProgress;
}

// Joining is still in progress at the first polls.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  static int polls;
  *state = polls++ < 3 ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return NOTE("%s %zu %s from %p to %p on %p %p\n", op == ncclSum ? "sum" : "?", count, type_name(type), from, to, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm, cudaStream_t stream) {
  return NOTE("gather %zu %s from %p to %p on %p %p\n", count, type_name(type), from, to, comm, stream);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return NOTE("send %zu %s from %p to rank %d on %p %p\n", count, type_name(type), from, peer, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return NOTE("receive %zu %s from rank %d to %p on %p %p\n", count, type_name(type), peer, to, comm, stream);
}

ncclResult_t ncclGroupStart(void) { return NOTE("{\n"); }
ncclResult_t ncclGroupEnd(void) { return NOTE("}\n"); }
ncclResult_t ncclCommAbort(ncclComm_t comm) { return NOTE("abort %p\n", comm); }
