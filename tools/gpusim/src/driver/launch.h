// What kernels, cuBLASLt's products and collectives have in common: they are counted, logged, and
// can be struck by a planted fault.
#pragma once

#include <functional>
#include <string>

#include "driver/handles.h"

namespace gpusim {

struct KernelWork {
  std::string name;
  // Whether it was launched so that it may start before its predecessor ends.
  bool may_start_early;
  // Returns whether it let its own successor start early.
  std::function<bool()> run;
};

GPUSIM_SHARED void submit_kernel(Handle stream, KernelWork work);

}  // namespace gpusim
