// Watches each warp-wide memory access as a whole: counts what it would cost on a card, and checks
// that a kernel which was allowed to start early waits before it touches its predecessors' data.
#pragma once

#include "machine/races.h"

namespace gpusim {

struct Address;
struct Launch;

// A launch's totals. They describe instructions, not caches: bytes that two warps read count twice.
struct Traffic {
  // The distinct global bytes that each instruction asked for.
  u64 read_bytes = 0, written_bytes = 0;
  // The part of written_bytes that went to pinned host memory.
  u64 host_bytes = 0;
  // The size of the 32-byte sectors that those lie in. Perfectly coalesced accesses add no more.
  u64 sector_bytes = 0;
  // The passes over the shared-memory banks that were needed, and the extra ones due to conflicts.
  u64 shared_passes = 0, bank_conflicts = 0;

  // Adds a line of JSON to the file that GPUSIM_TRAFFIC names.
  void append_to_file(const Launch& launch) const;
};

// Call it before an instruction changes any register, and only if Block::watches is set. A
// load that `may_move` (ld.global.nc) counts as coming before the wait, since ptxas may put it there.
void watch(Warp& warp, Mask lanes, const Address& address, u32 bytes, Access access,
           bool may_move = false);

}  // namespace gpusim
