// Making and ending communicators. Each has a thread that serves its links, and that runs its
// device's queued work when a peer waits for it.
#include "nccl/communicator.h"

#include <climits>
#include <cstdlib>
#include <random>
#include <thread>

#include "base/memory.h"
#include "base/settings.h"
#include "driver/peers.h"
#include "driver/stream.h"

namespace gpusim {
namespace {

constexpr int kVersion = 22809;
constexpr u32 kConfigMagic = 0xcafebeef;
constexpr u64 kBufferBytes = 32 << 20;
// How often to look for a peer that has not joined, or for work that a peer waits for.
constexpr int kRetryMilliseconds = 5;

// Never destroyed: other threads may outlive exit().
Handles<Communicator>& communicators =
    *new Handles<Communicator>("communicator", nccl_error(ncclInvalidArgument));
std::string& last_error = *new std::string;

// Every byte of an id depends on its first eight, so one that was passed wrongly shows.
UniqueId id_from(u64 seed) {
  UniqueId id;
  for (u64 word = 0; word < sizeof id / 8; word++) {
    u64 value = seed + word * 0x9e3779b97f4a7c15;
    std::memcpy(id.bytes + 8 * word, &value, 8);
  }
  return id;
}

std::string name_of(const UniqueId& id) {
  u64 seed = load_as<u64>(id.bytes);
  check_nccl_argument(std::memcmp(id_from(seed).bytes, id.bytes, sizeof id) == 0,
                      "the id did not come from ncclGetUniqueId");
  return format("gpusim-nccl-%016lx", seed);
}

void serve_once(Communicator& c) {
  try {
    c.links.pump();
    if (c.state == ncclInProgress && c.links.is_connected()) c.state = ncclSuccess;
  } catch (const Error& error) {
    c.state = remember(error);
    report("ncclCommInitRank: %s", error.message.c_str());
  }
  announce_change();
  while (c.links.has_mail() && has_sound_context() && run_for_peers()) continue;
}

void serve(std::shared_ptr<Communicator> c) {
  for (bool ended = false; !ended;) {
    std::vector<pollfd> watched;
    int timeout = kRetryMilliseconds;
    entry(nullptr, Needs::nothing, [&] {
      active_device() = c->device;
      ended = c->ended;
      if (ended) return;
      serve_once(*c);
      watched = c->links.watched();
      if (c->links.is_connected() && !c->links.has_mail()) timeout = -1;
    });
    if (!ended) ::poll(watched.data(), watched.size(), timeout);
  }
}

NcclStatus join(Handle* handle, int ranks, const UniqueId& id, int rank, bool blocking) {
  check_nccl_argument(handle, "the result pointer is null");
  check_nccl_argument(0 <= rank && rank < ranks && ranks <= 1024, "the rank is out of range");
  forbid_during_strict_capture();
  auto c = std::make_shared<Communicator>(name_of(id), rank, ranks, blocking);
  c->buffers = memory().allocate(kBufferBytes);
  *handle = communicators.add(c);
  std::thread(serve, c).detach();
  while (blocking && c->state == ncclInProgress) await_change();
  return c->state;
}

// As in the real library, this does not return while a graph holds one of the communicator's launches.
void end(Handle handle, const char* call) {
  std::shared_ptr<Communicator> c = find_communicator(handle);
  communicators.remove(handle);
  c->ended = true;
  c->deferred = nullptr;
  c->links.close();
  if (memory().find(c->buffers, 1)) memory().release(c->buffers);  // The context may have gone first.
  announce_change();
  if (c->live_captures) report("%s waits until the graphs with its collectives are destroyed", call);
  while (c->live_captures) await_change();
}

}  // namespace

Communicator::Communicator(const std::string& name, int rank, int ranks, bool blocking)
    : rank(rank),
      ranks(ranks),
      device(active_device()),
      blocking(blocking),
      links(name, rank, ranks),
      captures(ranks) {}

std::shared_ptr<Communicator> find_communicator(Handle handle) {
  std::shared_ptr<Communicator> c = communicators.at(handle);
  active_device() = c->device;
  return c;
}

NcclStatus remember(const Error& error) {
  if (!error.message.empty()) last_error = error.message;
  return error.status > kFirstNcclError ? NcclStatus(error.status - kFirstNcclError)
                                        : ncclUnhandledCudaError;
}

GPUSIM_API NcclStatus ncclGetVersion(int* version) {
  return nccl_entry(__func__, Needs::nothing, [&] {
    check_nccl_argument(version, "the result pointer is null");
    const char* claimed = std::getenv("GPUSIM_NCCL_VERSION");
    *version = claimed && *claimed ? std::atoi(claimed) : kVersion;
    return ncclSuccess;
  });
}

GPUSIM_API const char* ncclGetErrorString(int status) {
  switch (status) {
    case ncclSuccess: return "no error";
    case ncclUnhandledCudaError: return "a CUDA call failed";
    case ncclSystemError: return "a system call failed";
    case ncclInternalError: return "NCCL has a bug";
    case ncclInvalidArgument: return "an argument is not valid";
    case ncclInvalidUsage: return "the calls do not fit together";
    case ncclRemoteError: return "a peer has gone";
    case ncclInProgress: return "the call is in progress";
  }
  return "unknown status";
}

GPUSIM_API const char* ncclGetLastError(Handle) {
  static thread_local std::string copy;
  entry(__func__, Needs::nothing, [] { copy = last_error; });
  return copy.c_str();
}

GPUSIM_API NcclStatus ncclGetUniqueId(UniqueId* id) {
  return nccl_entry(__func__, Needs::nothing, [&] {
    check_nccl_argument(id, "the result pointer is null");
    std::random_device random;
    *id = id_from(u64{random()} << 32 | random());
    return ncclSuccess;
  });
}

GPUSIM_API NcclStatus ncclCommInitRank(Handle* handle, int ranks, UniqueId id, int rank) {
  return nccl_entry(__func__, Needs::context, [&] { return join(handle, ranks, id, rank, true); });
}

GPUSIM_API NcclStatus ncclCommInitRankConfig(Handle* handle, int ranks, UniqueId id, int rank,
                                             NcclConfig* config) {
  return nccl_entry(__func__, Needs::context, [&] {
    int blocking = config ? config->blocking : INT_MIN;
    check_nccl_argument(!config || config->magic == kConfigMagic,
                        "the config was not made by NCCL_CONFIG_INITIALIZER");
    check_nccl_argument(blocking == INT_MIN || blocking == 0 || blocking == 1,
                        "blocking is neither 0 nor 1");
    return join(handle, ranks, id, rank, blocking != 0);
  });
}

GPUSIM_API NcclStatus ncclCommGetAsyncError(Handle handle, NcclStatus* state) {
  return nccl_entry(__func__, Needs::driver, [&] {
    check_nccl_argument(state, "the result pointer is null");
    std::shared_ptr<Communicator> c = find_communicator(handle);
    if (c->deferred && std::exchange(c->polled, !c->polled)) {
      try {
        std::exchange(c->deferred, nullptr)();
      } catch (const Error& error) {
        c->state = remember(error);
        if (!error.message.empty()) report("a deferred launch: %s", error.message.c_str());
      }
    }
    *state = c->deferred ? ncclInProgress : c->state;
    return ncclSuccess;
  });
}

GPUSIM_API NcclStatus ncclCommAbort(Handle handle) {
  return nccl_entry(__func__, Needs::driver, [&] {
    end(handle, "ncclCommAbort");
    return ncclSuccess;
  });
}

// It first waits for the queued collectives, and so hangs if a peer has gone.
GPUSIM_API NcclStatus ncclCommDestroy(Handle handle) {
  return nccl_entry(__func__, Needs::driver, [&] {
    std::shared_ptr<Communicator> c = find_communicator(handle);
    check_nccl_argument(!c->deferred && c->state != ncclInProgress, "a call is still in progress");
    check_context();
    finish_all_streams();
    end(handle, "ncclCommDestroy");
    return ncclSuccess;
  });
}

}  // namespace gpusim
