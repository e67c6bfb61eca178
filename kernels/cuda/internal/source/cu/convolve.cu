// program.Convolve. A thread takes four channels of a stretch of rows, and a warp so takes one head of 128.
//
// The state holds the inputs of the last three rows, as [row][channel]. A step may update it in place. So only
// the thread with a run's first stretch touches it: it reads it first, and then writes every stop.
#include "recurrent.cuh"

constexpr int THREADS = 256, TAPS = 4, HISTORY = TAPS - 1;

struct ConvolveArgs {
  u16* to;
  const u16* from;
  const float4 *weights, *bias;  // The bias may be null.
  const RecurrentWork* work;
  uint2* draft_inputs;  // Receives [draft][channels].
  States states;
  int channels, from_stride;
  int query_channels, unit_channels;  // So many leading channels are queries, and are scaled to a length.
};

KERNEL(THREADS) convolve(ConvolveArgs a) {
  admit_successor();
  const int quad = blockIdx.y * THREADS + threadIdx.x, quads = a.channels / 4;
  const int warp_channel = 4 * (blockIdx.y * THREADS + 32 * uniform_warp_id());
  if (warp_channel >= a.channels || blockIdx.x >= a.work->stretch_count) return await_inputs();
  float4 weights[TAPS];
  UNROLL for (int tap = 0; tap < TAPS; tap++) weights[tap] = a.weights[tap * quads + quad];
  const float4 bias = a.bias ? a.bias[quad] : float4{};
  const float squares_factor = warp_channel < a.query_channels ? KEY_SIZE : 1;
  await_inputs();

  for (int i = blockIdx.x; i < a.work->draft_count; i += min(int(gridDim.x), a.work->stretch_count)) {
    a.draft_inputs[i64(i) * quads + quad] = reinterpret_cast<const uint2*>(a.from + i64(a.work->drafts()[i]) * a.from_stride)[quad];
  }

  for (int i = blockIdx.x; i < a.work->stretch_count; i += gridDim.x) {
    const Stretch stretch = a.work->stretches()[i];
    const Run run = a.work->runs()[stretch.run];
    auto input = [&](int row) { return reinterpret_cast<const uint2*>(a.from + i64(run.first_row + row) * a.from_stride)[quad]; };
    auto kept = [&](int list, int row) -> uint2& { return a.states.at<uint2>(list, 8 * (row * quads + quad)); };

    uint2 x[HISTORY + CONVOLVE_ROWS] = {};
    UNROLL for (int j = 0; j < HISTORY + CONVOLVE_ROWS; j++) {
      const int row = stretch.first + j - HISTORY;
      if (0 <= row && row < run.rows) x[j] = input(row);
      if (j < HISTORY && row < 0 && run.from >= 0) x[j] = kept(run.from, j);
    }
    for (int s = 0; stretch.first == 0 && s < run.stops; s++) {
      const Stop stop = a.work->stops()[run.first_stop + s];
      if (stop.list < 0) continue;
      UNROLL for (int j = 0; j < HISTORY; j++) {
        const int row = stop.end + j - HISTORY;
        kept(stop.list, j) = row >= 0 ? input(row) : row == -1 ? x[2] : x[1];
      }
    }

    UNROLL for (int j = 0; j < CONVOLVE_ROWS; j++) {
      if (stretch.first + j >= run.rows) break;
      float4 sum = bias;
      UNROLL for (int tap = 0; tap < TAPS; tap++) {
        const float4 v = unpack(x[j + tap]), w = weights[tap];
        sum = {fmaf(v.x, w.x, sum.x), fmaf(v.y, w.y, sum.y), fmaf(v.z, w.z, sum.z), fmaf(v.w, w.w, sum.w)};
      }
      const float4 y = {silu(sum.x), silu(sum.y), silu(sum.z), silu(sum.w)};
      float scale = 1;
      if (warp_channel < a.unit_channels) {
        scale = rsqrtf((sum_lanes<32>(fmaf(y.x, y.x, y.y * y.y) + fmaf(y.z, y.z, y.w * y.w)) + 1e-6f) * squares_factor);
      }
      reinterpret_cast<uint2*>(a.to)[i64(run.first_row + stretch.first + j) * quads + quad] = {
          pack(y.x * scale, y.y * scale), pack(y.z * scale, y.w * scale)};
    }
  }
}
