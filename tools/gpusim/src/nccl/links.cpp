#include "nccl/links.h"

#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/settings.h"
#include "nccl/communicator.h"

namespace gpusim {
namespace {

// The first bytes on a connection.
struct Hello {
  int rank, ranks, process, device;
};

// What comes before each message.
struct Lengths {
  u64 description, data;
};

sockaddr_un address_of(const std::string& path) {
  sockaddr_un address{AF_UNIX, {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

void flush(Links::Peer& peer) {
  size_t done = 0;
  while (done < peer.unsent.size()) {
    ssize_t sent = ::send(peer.out, &peer.unsent[done], peer.unsent.size() - done,
                          MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) break;
    done = sent < 0 ? peer.unsent.size() : done + sent;  // A peer that is gone takes nothing.
  }
  peer.unsent.erase(0, done);
}

void receive(Links::Peer& peer) {
  char buffer[1 << 16];
  ssize_t got;
  while ((got = recv(peer.in, buffer, sizeof buffer, MSG_DONTWAIT)) > 0) {
    peer.received.append(buffer, got);
  }
  peer.gone = got == 0 || errno != EAGAIN;
  while (peer.received.size() >= sizeof(Lengths)) {
    Lengths lengths = load_as<Lengths>(peer.received.data());
    u64 data_at = sizeof lengths + lengths.description;
    if (peer.received.size() < data_at + lengths.data) return;
    peer.inbox.push_back({peer.received.substr(sizeof lengths, lengths.description),
                          peer.received.substr(data_at, lengths.data)});
    peer.received.erase(0, data_at + lengths.data);
  }
}

}  // namespace

Links::Links(const std::string& name, int rank, int ranks)
    : name_(name), rank_(rank), device_(active_device()), peers_(ranks) {
  listener_ = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  sockaddr_un address = address_of(path_of(rank));
  if (bind(listener_, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener_, SOMAXCONN) != 0) {
    int cause = errno;
    ::close(listener_);
    if (cause == EADDRINUSE) fail(nccl_error(ncclInvalidUsage), "there are two of rank %d", rank);
    fail(nccl_error(ncclSystemError), "%s: %s", address.sun_path, std::strerror(cause));
  }
  wakeup_ = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
}

Links::~Links() {
  stop_listening();
  ::close(wakeup_);
  for (const Peer& peer : peers_) {
    if (peer.in >= 0) ::close(peer.in);
    if (peer.out >= 0) ::close(peer.out);
  }
}

std::string Links::path_of(int rank) const { return format("/tmp/%s-%d", name_.c_str(), rank); }

void Links::connect_to(int rank) {
  int out = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_un address = address_of(path_of(rank));
  Hello hello{rank_, int(peers_.size()), getpid(), device_};
  if (connect(out, reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
      ::send(out, &hello, sizeof hello, MSG_NOSIGNAL) == sizeof hello) {
    peers_[rank].out = out;
  } else {
    ::close(out);  // It has not joined yet.
  }
}

void Links::accept_all() {
  for (int in; (in = accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;) {
    Hello hello{};
    bool greeted = recv(in, &hello, sizeof hello, MSG_WAITALL) == sizeof hello;
    if (!greeted || hello.ranks != int(peers_.size())) {
      ::close(in);
      if (!greeted) continue;
      fail(nccl_error(ncclInvalidUsage), "rank %d counts %d ranks, and rank %d counts %zu",
           hello.rank, hello.ranks, rank_, peers_.size());
    }
    Peer& peer = peers_[hello.rank];
    peer.in = in;
    peer.shares_process = hello.process == getpid();
    if (peer.shares_process && hello.device == device_) {
      fail(nccl_error(ncclInvalidUsage), "ranks %d and %d are both on device %d", rank_,
           hello.rank, device_);
    }
  }
}

void Links::stop_listening() {
  if (listener_ < 0) return;
  ::close(std::exchange(listener_, -1));
  unlink(path_of(rank_).c_str());
}

void Links::pump() {
  eventfd_t ignored;
  eventfd_read(wakeup_, &ignored);
  for (int rank = 0; rank < int(peers_.size()); rank++) {
    Peer& peer = peers_[rank];
    if (rank != rank_ && peer.out < 0) connect_to(rank);
    if (peer.out >= 0) flush(peer);
    if (peer.in >= 0 && !peer.gone) receive(peer);
  }
  if (listener_ >= 0) accept_all();
  if (is_connected()) stop_listening();
}

bool Links::is_connected() const {
  auto is_linked = [](const Peer& peer) { return peer.in >= 0 && peer.out >= 0; };
  return size_t(std::count_if(peers_.begin(), peers_.end(), is_linked)) + 1 == peers_.size();
}

std::vector<pollfd> Links::watched() const {
  std::vector<pollfd> list{{wakeup_, POLLIN, 0}};
  for (const Peer& peer : peers_) {
    if (peer.in >= 0 && !peer.gone) list.push_back({peer.in, POLLIN, 0});
    if (!peer.unsent.empty()) list.push_back({peer.out, POLLOUT, 0});
  }
  return list;
}

void Links::send(int rank, const Message& message) {
  Peer& peer = peers_[rank];
  if (rank == rank_) return peer.inbox.push_back(message);
  Lengths lengths{message.description.size(), message.data.size()};
  peer.unsent.append(reinterpret_cast<char*>(&lengths), sizeof lengths);
  peer.unsent += message.description;
  peer.unsent += message.data;
  flush(peer);
  if (!peer.unsent.empty()) wake();
}

bool Links::has_mail() const {
  return std::any_of(peers_.begin(), peers_.end(), [](const Peer& p) { return !p.inbox.empty(); });
}

void Links::wake() const { eventfd_write(wakeup_, 1); }

void Links::close() {
  stop_listening();
  for (const Peer& peer : peers_) {
    if (peer.in >= 0) shutdown(peer.in, SHUT_RDWR);
    if (peer.out >= 0) shutdown(peer.out, SHUT_RDWR);
  }
  wake();
}

}  // namespace gpusim
