#include "nccl/exchange.h"

#include <algorithm>

#include "base/floats.h"
#include "base/memory.h"
#include "base/settings.h"
#include "driver/peers.h"

namespace gpusim {
namespace {

constexpr const char* kKindNames[] = {"all_reduce", "all_gather", "broadcast", "send", "receive"};

struct Type {
  const char* name;
  u64 bytes;
};

Type type_of(int type) {
  switch (type) {
    case ncclUint8: return {"u8", 1};
    case ncclInt32: return {"s32", 4};
    case ncclFloat16: return {"f16", 2};
    case ncclFloat32: return {"f32", 4};
    case ncclBfloat16: return {"bf16", 2};
  }
  fail(nccl_error(ncclInvalidArgument), "data type %d is not simulated", type);
}

bool is_collective(const Call& call) { return call.kind < Call::send; }

bool concerns(const Call& call, int peer) { return is_collective(call) || call.peer == peer; }

bool carries_data(const Call& call, int from, int to) {
  if (call.kind == Call::broadcast) return call.peer == from;
  return is_collective(call) || (call.kind == Call::send && call.peer == to);
}

// Each element goes round a ring, and is rounded to its type at every rank. As in the real library,
// where it starts depends on its place in the buffer and on the count. Here it also changes from one
// reduction to the next.
template <class T, class Add>
void add_in_rings(u8* to, const std::vector<const char*>& parts, u64 count, u64 turn, Add add) {
  const u64 ranks = parts.size();
  for (u64 i = 0; i < count; i++) {
    auto term = [&](u64 step) {
      return load_as<T>(parts[(i * ranks / count + turn + step) % ranks] + i * sizeof(T));
    };
    T sum = term(0);
    for (u64 step = 1; step < ranks; step++) sum = add(sum, term(step));
    std::memcpy(to + i * sizeof(T), &sum, sizeof sum);
  }
}

void reduce(u8* to, const std::vector<const char*>& parts, const Call& call, u64 turn) {
  if (call.type == ncclFloat32) return add_in_rings<float>(to, parts, call.count, turn, std::plus());
  if (call.type == ncclInt32) return add_in_rings<s32>(to, parts, call.count, turn, std::plus());
  if (call.type == ncclUint8) return add_in_rings<u8>(to, parts, call.count, turn, std::plus());
  const FloatFormat f = call.type == ncclFloat16 ? kF16 : kBF16;
  add_in_rings<u16>(to, parts, call.count, turn,
                    [f](u16 a, u16 b) { return narrow(f, double(widen(f, a)) + widen(f, b)); });
}

}  // namespace

u64 Call::bytes() const { return count * type_of(type).bytes; }

Exchange::Exchange(std::shared_ptr<Communicator> communicator, std::vector<Call> calls,
                   bool captured)
    : c_(std::move(communicator)), calls_(std::move(calls)) {
  // Only the order among collectives, among sends and among receives has to match.
  std::stable_partition(calls_.begin(), calls_.end(), is_collective);
  if (!captured) return;
  for (int peer = 0; peer < c_->ranks; peer++) c_->captures[peer] += involves(peer);
  capture_numbers_ = c_->captures;
  c_->live_captures++;
}

Exchange::~Exchange() {
  if (capture_numbers_.empty()) return;
  c_->live_captures--;
  announce_change();
}

std::string Exchange::name() const {
  return std::string("nccl_") + (is_collective(calls_[0]) ? kKindNames[calls_[0].kind] : "send_recv");
}

bool Exchange::involves(int peer) const {
  return std::any_of(calls_.begin(), calls_.end(), [&](const Call& c) { return concerns(c, peer); });
}

std::string Exchange::describe(int peer, bool mirrored) const {
  std::string collectives, sends, receives;
  for (const Call& call : calls_) {
    if (!concerns(call, peer)) continue;
    std::string size = format(" %lu %s", call.count, type_of(call.type).name);
    if (call.kind == Call::broadcast) size += format(" from rank %d", call.peer);
    if (is_collective(call)) {
      collectives += kKindNames[call.kind] + size + ", ";
    } else if ((call.kind == Call::send) != mirrored) {
      sends += "send" + size + ", ";
    } else {
      receives += "receive" + size + ", ";
    }
  }
  return collectives + sends + receives +
         (capture_numbers_.empty() ? "not captured" : format("capture %lu", capture_numbers_[peer]));
}

void Exchange::start() {
  memory().note_full_wait();
  started_ = true;
  if (c_->ended) return;
  for (int peer = 0; peer < c_->ranks; peer++) {
    if (!involves(peer)) continue;
    Message message{describe(peer, false), {}};
    for (const Call& call : calls_) {
      if (!carries_data(call, c_->rank, peer)) continue;
      u8* data = require_memory(call.from, call.bytes(), CUDA_ERROR_ILLEGAL_ADDRESS, "NCCL: source");
      message.data.append(reinterpret_cast<char*>(data), call.bytes());
    }
    c_->links.send(peer, message);
  }
}

// A peer in another process is behind a network, which reports its death. Within a process nothing does.
void Exchange::await_peers() const {
  bool blocked = false;
  for (int rank = 0; rank < c_->ranks; rank++) {
    if (!involves(rank)) continue;
    const Links::Peer& peer = c_->links.peer(rank);
    blocked |= peer.inbox.empty() || !peer.unsent.empty();
    if (peer.inbox.empty() && peer.gone && !peer.shares_process && c_->state == ncclSuccess) {
      c_->state = remember({nccl_error(ncclRemoteError), format("rank %d has gone", rank)});
    }
    if (peer.inbox.empty() || peer.inbox[0].description == describe(rank, true)) continue;
    c_->state = ncclInvalidUsage;
    fail(CUDA_ERROR_LAUNCH_FAILED, "NCCL: rank %d has \"%s\" where rank %d has \"%s\"", c_->rank,
         describe(rank, false).c_str(), rank, peer.inbox[0].description.c_str());
  }
  if (blocked) throw Blocked{};
}

u8* Exchange::target(const Call& call) const {
  u64 bytes = call.bytes() * (call.kind == Call::all_gather ? c_->ranks : 1);
  u8* data = require_memory(call.to, bytes, CUDA_ERROR_ILLEGAL_ADDRESS, "NCCL: target");
  memory().note_kernel_write(call.to);
  poison(data, bytes);
  return data;
}

void Exchange::deliver(std::vector<std::string> received) {
  std::vector<u64> taken(c_->ranks);
  for (const Call& call : calls_) {
    if (call.kind == Call::send) continue;
    u8* to = target(call);
    const bool from_all = call.kind == Call::all_reduce || call.kind == Call::all_gather;
    std::vector<const char*> parts;
    for (int peer = 0; peer < c_->ranks; peer++) {
      if (!from_all && peer != call.peer) continue;
      parts.push_back(received[peer].data() + taken[peer]);
      taken[peer] += call.bytes();
    }
    if (call.kind == Call::all_reduce) {
      reduce(to, parts, call, c_->reductions++);
      continue;
    }
    for (size_t i = 0; i < parts.size(); i++) std::memcpy(to + i * call.bytes(), parts[i], call.bytes());
  }
}

void Exchange::finish() {
  if (!started_) return;  // A planted fault has skipped it.
  if (!c_->ended) await_peers();
  started_ = false;
  if (c_->ended) {
    // An aborted collective ends without an error, and leaves anything in its target.
    for (const Call& call : calls_) {
      if (call.kind != Call::send) target(call);
    }
    return;
  }
  std::vector<std::string> received(c_->ranks);
  for (int peer = 0; peer < c_->ranks; peer++) {
    if (!involves(peer)) continue;
    std::deque<Message>& inbox = c_->links.peer(peer).inbox;
    received[peer] = std::move(inbox.front().data);
    inbox.pop_front();
  }
  deliver(std::move(received));
}

}  // namespace gpusim
