// Decides which drafts are kept, once every row has sampled.
#include "runs.cuh"
#include "step.cuh"

constexpr int THREADS = 256;

// A sequence with drafts.
struct __align__(16) Verification {
  int first_row, drafts;  // The drafts' rows.
  int first_sample;       // The token that follows the row before them.
  int lane;
  int first_draft;  // Its place among the step's drafts.
  int list;         // The recurrent state that has reached the row before them.
  int unused[2];
};

struct AcceptArgs {
  const Verification* verifications;
  const Row* rows;
  const int* tokens;
  int* kept;  // Receives the count of each verification's kept drafts.
  int* last_sampled;
  // Null, or receives the work that takes each state through its kept drafts. Its lists follow it, and
  // each has room for `count` entries.
  RecurrentWork* replay;
  int count, unused;
};

// One block takes all the sequences, a thread each. The order of the replay's runs changes no bit.
KERNEL(THREADS) accept_drafts(AcceptArgs a) {
  __shared__ int run_count;
  await_inputs();
  if (threadIdx.x == 0) run_count = 0;
  __syncthreads();
  const int runs_offset = sizeof(RecurrentWork), stops_offset = runs_offset + a.count * sizeof(Run);
  const int stretches_offset = stops_offset + a.count * sizeof(Stop);
  char* const lists = reinterpret_cast<char*>(a.replay);

  for (int i = threadIdx.x; i < a.count; i += THREADS) {
    const Verification v = a.verifications[i];
    const int* tokens = a.tokens + v.first_sample;
    int kept = 0;
    while (kept < v.drafts && a.rows[v.first_row + kept].token == tokens[kept]) kept++;
    a.kept[i] = kept;
    a.last_sampled[v.lane] = tokens[kept];
    if (!a.replay || kept == 0) continue;
    const int run = atomicAdd(&run_count, 1);
    reinterpret_cast<Run*>(lists + runs_offset)[run] = {v.first_draft, kept, v.list, run, 1};
    reinterpret_cast<Stop*>(lists + stops_offset)[run] = {kept, v.list};
    reinterpret_cast<Stretch*>(lists + stretches_offset)[run] = {run, 0};
  }
  __syncthreads();
  if (a.replay && threadIdx.x == 0) *a.replay = {run_count, run_count, 0, runs_offset, stops_offset, stretches_offset};
}
