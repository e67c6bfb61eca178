// One launch of a rank: a collective, or a group of calls.
//
// When it starts, it sends each peer that it involves one message: its data, and a description of
// the calls that the peer must have made. It ends once it has such a message from each of them.
#pragma once

#include "nccl/communicator.h"

namespace gpusim {

// One call of the program.
struct Call {
  enum Kind { all_reduce, all_gather, broadcast, send, receive };

  Kind kind;
  u64 from, to;  // Either is 0 if the call has no such buffer.
  u64 count;
  int type;
  int peer;  // Or the root.

  u64 bytes() const;
};

class Exchange {
 public:
  Exchange(std::shared_ptr<Communicator> communicator, std::vector<Call> calls, bool captured);
  Exchange(const Exchange&) = delete;
  ~Exchange();

  // Its trait in the log, and for planted faults.
  std::string name() const;
  void start();
  // Throws Blocked until the peers have started too.
  void finish();

 private:
  bool involves(int peer) const;
  // This rank's side of the calls with a peer, or if `mirrored` what the peer's side must be.
  std::string describe(int peer, bool mirrored) const;
  void await_peers() const;
  void deliver(std::vector<std::string> received);
  u8* target(const Call& call) const;

  const std::shared_ptr<Communicator> c_;
  std::vector<Call> calls_;
  std::vector<u64> capture_numbers_;  // For each peer. It is empty outside a graph.
  bool started_ = false;
};

}  // namespace gpusim
