// The calls that move data, and groups of them.
#include <utility>

#include "base/memory.h"
#include "driver/launch.h"
#include "driver/peers.h"
#include "nccl/exchange.h"

namespace gpusim {
namespace {

// The calls that a thread has made since its outermost ncclGroupStart.
struct Group {
  int depth = 0;
  Handle communicator = nullptr, stream = nullptr;
  std::vector<Call> calls;
};

thread_local Group group;

void submit_exchange(const std::shared_ptr<Communicator>& c, Handle stream,
                     const std::vector<Call>& calls) {
  check_context();
  auto exchange = std::make_shared<Exchange>(c, calls, is_capturing(stream));
  auto start = [exchange] {
    exchange->start();
    return false;
  };
  submit_kernel(stream, {exchange->name(), false, start});
  submit_awaiting_peers(stream, [exchange] { exchange->finish(); });
}

NcclStatus launch_group() {
  const Group ended = std::exchange(group, {});
  if (ended.calls.empty()) return ncclSuccess;
  std::shared_ptr<Communicator> c = find_communicator(ended.communicator);
  if (c->blocking) {
    submit_exchange(c, ended.stream, ended.calls);
    return ncclSuccess;
  }
  c->deferred = [c, ended] { submit_exchange(c, ended.stream, ended.calls); };
  return ncclInProgress;
}

void check_buffer(u64 address, u64 bytes, u64 alignment, const char* role) {
  require_memory(address, bytes, nccl_error(ncclInvalidArgument), role);
  check_nccl_argument(Memory::is_device(address), "only buffers in device memory are simulated");
  check_nccl_argument(address % alignment == 0, "a buffer is not aligned to its type");
}

void check_buffers(const Communicator& c, const Call& call) {
  const u64 bytes = call.bytes();
  const bool gathers = call.kind == Call::all_gather;
  const u64 target_bytes = gathers ? c.ranks * bytes : bytes;
  const bool reads = call.kind != Call::receive && (call.kind != Call::broadcast || call.peer == c.rank);
  const bool writes = call.kind != Call::send;
  if (reads) check_buffer(call.from, bytes, bytes / call.count, "source");
  if (writes) check_buffer(call.to, target_bytes, bytes / call.count, "target");
  const bool in_place = call.from == call.to + (gathers ? c.rank * bytes : 0);
  const bool apart = call.from + bytes <= call.to || call.to + target_bytes <= call.from;
  check_nccl_argument(!reads || !writes || in_place || apart,
                      "the buffers overlap, but the call is not in place");
}

NcclStatus add(const char* name, Call call, Handle communicator, Handle stream, int op = ncclSum) {
  return nccl_entry(name, Needs::driver, [&] {
    std::shared_ptr<Communicator> c = find_communicator(communicator);
    check_nccl_argument(!c->deferred && c->state != ncclInProgress,
                        "an earlier call is still in progress; poll ncclCommGetAsyncError");
    if (c->state != ncclSuccess) fail(nccl_error(c->state), "the communicator has failed");
    check_nccl_argument(op == ncclSum, "only sums are simulated");
    check_nccl_argument(0 <= call.peer && call.peer < c->ranks, "the peer or root is out of range");
    check_nccl_argument(call.count <= u64{1} << 40, "the count is too great");
    check_nccl_argument(
        group.calls.empty() || (group.communicator == communicator && group.stream == stream),
        "only groups of one communicator and one stream are simulated");
    check_context();
    is_capturing(stream);  // It fails if the stream is another device's.
    if (call.bytes() == 0) return ncclSuccess;
    check_buffers(*c, call);
    group.communicator = communicator;
    group.stream = stream;
    group.calls.push_back(call);
    return group.depth == 0 ? launch_group() : ncclSuccess;
  });
}

}  // namespace

GPUSIM_API NcclStatus ncclGroupStart() {
  return nccl_entry(__func__, Needs::nothing, [&] {
    group.depth++;
    return ncclSuccess;
  });
}

GPUSIM_API NcclStatus ncclGroupEnd() {
  return nccl_entry(__func__, Needs::nothing, [&] {
    if (group.depth == 0) fail(nccl_error(ncclInvalidUsage), "this thread has no open group");
    return --group.depth == 0 ? launch_group() : ncclSuccess;
  });
}

GPUSIM_API NcclStatus ncclAllReduce(u64 from, u64 to, size_t count, int type, int op,
                                    Handle communicator, Handle stream) {
  return add(__func__, {Call::all_reduce, from, to, count, type, 0}, communicator, stream, op);
}

GPUSIM_API NcclStatus ncclAllGather(u64 from, u64 to, size_t count, int type, Handle communicator,
                                    Handle stream) {
  return add(__func__, {Call::all_gather, from, to, count, type, 0}, communicator, stream);
}

GPUSIM_API NcclStatus ncclBroadcast(u64 from, u64 to, size_t count, int type, int root,
                                    Handle communicator, Handle stream) {
  return add(__func__, {Call::broadcast, from, to, count, type, root}, communicator, stream);
}

GPUSIM_API NcclStatus ncclSend(u64 from, size_t count, int type, int peer, Handle communicator,
                               Handle stream) {
  return add(__func__, {Call::send, from, 0, count, type, peer}, communicator, stream);
}

GPUSIM_API NcclStatus ncclRecv(u64 to, size_t count, int type, int peer, Handle communicator,
                               Handle stream) {
  return add(__func__, {Call::receive, 0, to, count, type, peer}, communicator, stream);
}

}  // namespace gpusim
