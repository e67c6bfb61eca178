// What a mixture of experts needs around its grouped products, for one program.Routing:
//
//   EXPERTS, TOP            the experts, and how many of them a row uses
//   GROUPS, TOP_GROUPS      the groups that limit its choice, or 1
//   SIGMOID, RENORMALISES   how it weighs them
//
// A choice is one row's use of one expert, and a place is a choice's position once they are sorted by
// expert. Places within an expert vary from run to run. No result depends on them.
//
// A rank may hold only some of the experts. It numbers those from 0, and a choice of any other is ELSEWHERE:
// that is both its expert and its place.
#include "ranked.cuh"
#include "step.cuh"

constexpr int ROUTE_THREADS = 1024, THREADS = 256;
constexpr int ELSEWHERE = -1;
constexpr int LANE_EXPERTS = (EXPERTS + 31) / 32;

struct RouteArgs {
  const int* rows;
  const float* logits;
  const float *bias, *expert_scales;  // Either may be null.
  // These have TOP entries for each row.
  int* experts;
  float* weights;
  int* places;
  int* sources;  // The row of each place.
  RowGroup* groups;
  int logit_stride;
  int group_rows, group_count;  // The most rows in a group, and the length of the list.
  float scale;
  int first_expert, held;
};

// A ranked merit is above 0, which so stands for an expert that cannot be chosen.
DEVICE Ranked best_of(const Ranked (&merits)[LANE_EXPERTS], int first, int end, Ranked below) {
  Ranked best = 0;
  UNROLL for (int i = 0; i < LANE_EXPERTS; i++) {
    const int expert = 32 * i + lane_id();
    if (first <= expert && expert < end && merits[i] < below && merits[i] > best) best = merits[i];
  }
  return best_of_warp(best);
}

constexpr Ranked ABOVE_ALL = ~Ranked(0);

DEVICE void keep_best_groups(Ranked (&merits)[LANE_EXPERTS]) {
  constexpr int SIZE = EXPERTS / GROUPS;
  Ranked own = 0;  // Lane g has that of group g.
  for (int g = 0; g < GROUPS; g++) {
    const Ranked best = best_of(merits, g * SIZE, (g + 1) * SIZE, ABOVE_ALL);
    const Ranked second = best_of(merits, g * SIZE, (g + 1) * SIZE, best);
    if (lane_id() == g) own = rank(fmaxf(value_of(best) + value_of(second), minus_infinity()), g);
  }
  u32 kept = 0;
  for (int i = 0; i < TOP_GROUPS; i++) kept |= 1u << token_of(best_of_warp(kept >> lane_id() & 1 ? 0 : own));
  UNROLL for (int i = 0; i < LANE_EXPERTS; i++) {
    if (!(kept >> min((32 * i + lane_id()) / SIZE, 31) & 1)) merits[i] = 0;
  }
}

DEVICE float sigmoid(float x) { return 1 / (1 + exp2_fast(x * -LOG2_E)); }

// A warp calls it.
DEVICE void route_row(const RouteArgs& a, int row) {
  const float* logits = a.logits + i64(row) * a.logit_stride;
  Ranked merits[LANE_EXPERTS] = {};
  UNROLL for (int i = 0; i < LANE_EXPERTS; i++) {
    const int expert = 32 * i + lane_id();
    if (expert >= EXPERTS) continue;
    float merit = logits[expert];
    if (SIGMOID) merit = sigmoid(merit) + (a.bias ? a.bias[expert] : 0);
    merits[i] = rank(fmaxf(merit, minus_infinity()), expert);
  }
  if (GROUPS > 1) keep_best_groups(merits);

  int expert = 0;  // Lane i has choice i.
  Ranked last = ABOVE_ALL;
  for (int i = 0; i < TOP; i++) {
    last = best_of(merits, 0, EXPERTS, last);
    if (lane_id() == i) expert = token_of(last);
  }

  const float logit = logits[expert], peak = __shfl_sync(ALL_LANES, logit, 0);
  auto score_of = [&](float x) { return SIGMOID ? sigmoid(x) : exp2_fast((x - peak) * LOG2_E); };
  const float score = lane_id() < TOP ? score_of(logit) : 0;
  float divisor = 1;
  if (RENORMALISES) {
    divisor = sum_lanes<32>(score) + 1e-20f;
  } else if (!SIGMOID) {
    float sum = 0;
    for (int other = lane_id(); other < EXPERTS; other += 32) sum += score_of(logits[other]);
    divisor = sum_lanes<32>(sum);
  }
  if (lane_id() >= TOP) return;
  a.experts[row * TOP + lane_id()] = u32(expert - a.first_expert) < a.held ? expert - a.first_expert : ELSEWHERE;
  a.weights[row * TOP + lane_id()] = score / divisor * a.scale * (a.expert_scales ? a.expert_scales[expert] : 1);
}

struct Counts {
  int places, groups;
};

// Returns the sums of the counts of the threads before this one, and sets `all` to those of all.
DEVICE Counts sum_before(Counts own, Counts& all) {
  __shared__ int warp_places[32], warp_groups[32];
  auto running_sum = [](int count) {
    UNROLL for (int distance = 1; distance < 32; distance *= 2) {
      const int earlier = __shfl_up_sync(ALL_LANES, count, distance);
      if (lane_id() >= distance) count += earlier;
    }
    return count;
  };
  const Counts in_warp = {running_sum(own.places), running_sum(own.groups)};
  if (lane_id() == 31) warp_places[warp_id()] = in_warp.places, warp_groups[warp_id()] = in_warp.groups;
  __syncthreads();
  const Counts warps = {running_sum(warp_places[lane_id()]), running_sum(warp_groups[lane_id()])};
  all = {__shfl_sync(ALL_LANES, warps.places, 31), __shfl_sync(ALL_LANES, warps.groups, 31)};
  return {__shfl_sync(ALL_LANES, warps.places, warp_id()) - warp_places[warp_id()] + in_warp.places - own.places,
          __shfl_sync(ALL_LANES, warps.groups, warp_id()) - warp_groups[warp_id()] + in_warp.groups - own.groups};
}

// One block calls it. Thread e lists the groups of expert e.
DEVICE void sort_choices(const RouteArgs& a) {
  __shared__ int next[EXPERTS];
  const int choices = *a.rows * TOP, expert = threadIdx.x;
  if (expert < EXPERTS) next[expert] = 0;
  __syncthreads();
  for (int i = threadIdx.x; i < choices; i += ROUTE_THREADS) {
    if (a.experts[i] != ELSEWHERE) atomicAdd(&next[a.experts[i]], 1);
  }
  __syncthreads();

  const int count = expert < EXPERTS ? next[expert] : 0;
  Counts all;
  const Counts first = sum_before({count, (count + a.group_rows - 1) / a.group_rows}, all);
  if (expert < EXPERTS) next[expert] = first.places;
  for (int done = 0, i = first.groups; done < count; done += a.group_rows, i++) {
    a.groups[i] = {expert, first.places + done, min(a.group_rows, count - done)};
  }
  for (int i = all.groups + threadIdx.x; i < a.group_count; i += ROUTE_THREADS) a.groups[i] = {};
  __syncthreads();
  for (int i = threadIdx.x; i < choices; i += ROUTE_THREADS) {
    const int place = a.experts[i] == ELSEWHERE ? ELSEWHERE : atomicAdd(&next[a.experts[i]], 1);
    a.places[i] = place;
    if (place != ELSEWHERE) a.sources[place] = i / TOP;
  }
}

// A warp takes a row. A grid of one block also sorts.
KERNEL(ROUTE_THREADS, 1) route(RouteArgs a) {
  admit_successor();
  await_inputs();
  const int row = blockIdx.x * (ROUTE_THREADS / 32) + uniform_warp_id();
  if (row < *a.rows) route_row(a, row);
  if (gridDim.x == 1) sort_choices(a);
}

KERNEL(ROUTE_THREADS, 1) sort_routes(RouteArgs a) {
  admit_successor();
  await_inputs();
  sort_choices(a);
}

struct ReorderArgs {
  const int *rows, *experts, *places;
  const int* orders;  // [expert][columns]
  u16* to;            // It has a row for each place.
  const u16* from;    // It has one for each row of the batch, or if by_place is set for each place.
  int columns, by_place;
};

// Puts inputs in the order that their expert's matrix takes them. Block (choice, y) takes a column a thread.
KERNEL(THREADS) reorder_inputs(ReorderArgs a) {
  admit_successor();
  await_inputs();
  const int choice = blockIdx.x, column = blockIdx.y * THREADS + threadIdx.x;
  if (choice >= *a.rows * TOP || column >= a.columns) return;
  const i64 place = a.places[choice], row = a.by_place ? place : choice / TOP;
  if (place == ELSEWHERE) return;
  a.to[place * a.columns + column] = a.from[row * a.columns + a.orders[a.experts[choice] * a.columns + column]];
}

struct CombineArgs {
  const int *rows, *places;
  const float* weights;
  uint2* to;
  const uint2* from;  // It has a row for each place.
  int row_quads, adds;
};

// Adds up a row's choices, from the first to the last. Block (row, y) takes four columns a thread.
KERNEL(THREADS) combine_experts(CombineArgs a) {
  admit_successor();
  await_inputs();
  const int row = blockIdx.x, quad = blockIdx.y * THREADS + threadIdx.x;
  if (row >= *a.rows || quad >= a.row_quads) return;
  uint2& to = a.to[i64(row) * a.row_quads + quad];
  float4 sum = a.adds ? unpack(to) : float4{};
  UNROLL for (int i = 0; i < TOP; i++) {
    const float w = a.weights[row * TOP + i];
    const i64 place = a.places[row * TOP + i];
    // This is no branch, so that the loads of all choices can be in flight together.
    const float4 v = unpack(place == ELSEWHERE ? uint2{} : a.from[place * a.row_quads + quad]);
    sum = {fmaf(v.x, w, sum.x), fmaf(v.y, w, sum.y), fmaf(v.z, w, sum.z), fmaf(v.w, w, sum.w)};
  }
  to = {pack(sum.x, sum.y), pack(sum.z, sum.w)};
}
