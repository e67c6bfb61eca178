#include "machine/traffic.h"

#include <algorithm>
#include <cstdio>

#include "base/settings.h"
#include "machine/access.h"

namespace gpusim {
namespace {

constexpr u32 kSectorBytes = 32, kBanks = 32, kBankBytes = 4;

// Removes repeats from the first `count` values, and returns how many are left.
u32 keep_distinct(u64* values, u32 count) {
  std::sort(values, values + count);
  return std::unique(values, values + count) - values;
}

void count_global(Traffic& traffic, Mask lanes, const u64* addresses, u32 bytes, bool writes) {
  u64 places[kLanes];
  u32 count = 0;
  for (int lane : Lanes{lanes}) places[count++] = addresses[lane];
  count = keep_distinct(places, count);
  (writes ? traffic.written_bytes : traffic.read_bytes) += count * bytes;
  for (u32 i = 0; i < count; i++) {
    if (writes && !Memory::is_device(places[i])) traffic.host_bytes += bytes;
  }
  for (u32 i = 0; i < count; i++) places[i] /= kSectorBytes;
  traffic.sector_bytes += keep_distinct(places, count) * kSectorBytes;
}

// The banks serve 128 bytes a pass, so wide accesses go by half or quarter warps. Within one of
// those, each further word in the same bank costs a pass; lanes that want the same word share it.
void count_shared(Traffic& traffic, Mask lanes, const u64* addresses, u32 bytes) {
  const u32 words = std::max(bytes / kBankBytes, 1u), group = kLanes / words;
  for (u32 first = 0; first < kLanes; first += group) {
    u64 wanted[kLanes];
    u32 count = 0, in_bank[kBanks] = {}, passes = 0;
    for (int lane : Lanes{lanes & (kAllLanes >> (kLanes - group) << first)}) {
      for (u32 word = 0; word < words; word++) wanted[count++] = addresses[lane] / kBankBytes + word;
    }
    count = keep_distinct(wanted, count);
    for (u32 i = 0; i < count; i++) passes = std::max(passes, ++in_bank[wanted[i] % kBanks]);
    traffic.shared_passes += passes > 0;
    traffic.bank_conflicts += passes - (passes > 0);
  }
}

// It judges by allocation, and takes every kernel since the last full wait to be still running.
void check_dependency(Warp& warp, int lane, u64 address, bool writes) {
  if (!writes && !memory().is_being_written(address)) return;
  const char* cause = warp.awaited >> lane & 1 ? "griddepcontrol.wait cannot hold back a .nc"
                                               : "no griddepcontrol.wait before a";
  warp.fault(lane, CUDA_ERROR_LAUNCH_FAILED,
             format("%s %s at %s", cause,
                    writes ? "write" : "read of what a kernel may still be writing",
                    memory().describe(address).c_str()));
}

}  // namespace

void watch(Warp& warp, Mask lanes, const Address& address, u32 bytes, Access access,
           bool may_move) {
  Block& block = *warp.block;
  const bool writes = is_write(access);
  const Mask early = !block.launch.starts_early ? 0 : may_move ? lanes : lanes & ~warp.awaited;
  if (!block.counts && !(address.space != Space::shared && (writes || early))) return;

  u64 addresses[kLanes];
  Mask global = 0, shared = 0;
  for (int lane : Lanes{lanes}) {
    addresses[lane] = address.of(warp, lane);
    Space space = address.space == Space::generic ? space_of(addresses[lane]) : address.space;
    global |= Mask{space == Space::global} << lane;
    shared |= Mask{space == Space::shared} << lane;
  }
  for (int lane : Lanes{global}) {
    if (early >> lane & 1) check_dependency(warp, lane, addresses[lane], writes);
    if (writes) block.note_write(addresses[lane]);
  }
  if (!block.counts) return;
  count_global(block.traffic, global, addresses, bytes, writes);
  count_shared(block.traffic, shared, addresses, bytes);
}

void Traffic::append_to_file(const Launch& launch) const {
  FILE* file = std::fopen(settings().traffic_file, "a");
  if (!file) fail(CUDA_ERROR_INVALID_VALUE, "cannot append to GPUSIM_TRAFFIC");
  std::fprintf(file,
               "{\"kernel\":\"%s\",\"blocks\":%lu,\"read_bytes\":%lu,\"written_bytes\":%lu,"
               "\"sector_bytes\":%lu,\"shared_passes\":%lu,\"bank_conflicts\":%lu,"
               "\"host_bytes\":%lu,\"device\":%d}\n",
               launch.kernel->name.c_str(), launch.grid.count(), read_bytes, written_bytes,
               sector_bytes, shared_passes, bank_conflicts, host_bytes, active_device());
  std::fclose(file);
}

}  // namespace gpusim
