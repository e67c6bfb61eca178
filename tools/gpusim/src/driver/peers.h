// What libnccl needs of the driver: work that cannot end until other devices' work has begun.
//
// Such work never sleeps. It throws Blocked and is tried again later, so a query can answer "not
// ready", and a wait gives up the driver's lock until something changes.
#pragma once

#include <functional>

#include "driver/handles.h"

namespace gpusim {

struct Blocked {};

// Queues or captures work that may throw Blocked.
GPUSIM_SHARED void submit_awaiting_peers(Handle stream, std::function<void()> work);
GPUSIM_SHARED bool is_capturing(Handle stream);

// Runs the active device up to the end of its next such work, because a peer waits for it. Returns
// whether it got there.
GPUSIM_SHARED bool run_for_peers();

// Wakes the calls that wait on the active device.
GPUSIM_SHARED void announce_change();
// Lets other calls run until announce_change, or a little less.
GPUSIM_SHARED void await_change();

// Whether the active device has a context that has not faulted.
GPUSIM_SHARED bool has_sound_context();
// Fails unless it has.
GPUSIM_SHARED void check_context();

}  // namespace gpusim
