#include "driver/launch.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/settings.h"
#include "driver/context.h"

namespace gpusim {
namespace {

using Traits = std::vector<std::string>;

Traits traits_of(const KernelWork& work) {
  Traits traits{work.name};
  if (work.may_start_early && context().follows_trigger) traits.push_back("early");
  if (context().in_graph) traits.push_back("graph");
  if (settings().devices > 1) traits.push_back(format("device%d", active_device()));
  const char* arming_file = settings().arming_file;
  if (arming_file && access(arming_file, F_OK) == 0) traits.push_back("armed");
  return traits;
}

const PlantedFault* find_fault(const Traits& traits) {
  auto has = [&](const std::string& trait) {
    return std::count(traits.begin(), traits.end(), trait) > 0;
  };
  for (const PlantedFault& fault : settings().faults) {
    if (std::all_of(fault.traits.begin(), fault.traits.end(), has)) return &fault;
  }
  return nullptr;
}

void strike(PlantedFault::Effect effect, const std::string& name) {
  using Effect = PlantedFault::Effect;
  if (effect == Effect::fault) {
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "fault planted in %s by GPUSIM_FAULTS", name.c_str());
  }
  if (effect == Effect::crash) std::raise(SIGSEGV);
  if (effect == Effect::hang) {
    context().running->hung = true;
    throw Blocked{};
  }
}

void run(const KernelWork& work) {
  static u64 launches = 0;
  if (++launches == settings().fail_after) {
    fail(CUDA_ERROR_LAUNCH_FAILED, "fault injected at launch %lu by GPUSIM_FAIL_AFTER", launches);
  }
  const Traits traits = traits_of(work);
  std::string line = "run";
  for (const std::string& trait : traits) line += " " + trait;
  log_line(line);
  if (const PlantedFault* fault = find_fault(traits)) {
    if (std::count(fault->traits.begin(), fault->traits.end(), "armed") > 0) {
      unlink(settings().arming_file);
    }
    return strike(fault->effect, work.name);
  }
  context().running->triggered = work.run();
}

}  // namespace

void submit_kernel(Handle stream, KernelWork work) {
  submit(stream, [work = std::move(work)] { run(work); });
}

}  // namespace gpusim
