// One rank's connections to its peers, which may be threads or processes: a Unix socket in each
// direction. Nothing here blocks. The driver's lock guards it all.
#pragma once

#include <poll.h>

#include <deque>
#include <string>
#include <vector>

#include "base/types.h"

namespace gpusim {

// What one launch of one rank has for one peer.
struct Message {
  std::string description, data;
};

class Links {
 public:
  struct Peer {
    int in = -1, out = -1;
    bool shares_process = false;
    bool gone = false;  // It has closed its end. What it sent before is still in the inbox.
    std::string received, unsent;
    std::deque<Message> inbox;
  };

  // Starts to listen. All ranks give the same name.
  Links(const std::string& name, int rank, int ranks);
  Links(const Links&) = delete;
  ~Links();

  // Connects, sends and receives as far as it can. Throws Error if a peer does not fit this rank.
  void pump();
  bool is_connected() const;
  // What to wait for before the next pump.
  std::vector<pollfd> watched() const;

  void send(int rank, const Message& message);
  Peer& peer(int rank) { return peers_[rank]; }
  bool has_mail() const;

  // Makes this rank gone for its peers.
  void close();

 private:
  std::string path_of(int rank) const;
  void connect_to(int rank);
  void accept_all();
  void stop_listening();
  void wake() const;

  const std::string name_;
  const int rank_, device_;
  std::vector<Peer> peers_;
  int listener_ = -1, wakeup_ = -1;
};

}  // namespace gpusim
