// Gates and activations that no product applies. Rows are counted in quads of four columns.
#include "common.cuh"

constexpr int THREADS = 256;

// program.Function.
enum Function { SUM, SQUARED_RELU, SIGMOID_GATE, SIGMOID_ROW_GATE };

struct PointwiseArgs {
  uint2* to;
  const uint2* from;  // It may be `to`.
  int quads, from_stride;
  Function function;
  int unused;
};

// Block (row, y) takes a quad a thread.
KERNEL(THREADS) pointwise(PointwiseArgs a) {
  admit_successor();
  await_inputs();
  const i64 row = blockIdx.x;
  const int quad = blockIdx.y * THREADS + threadIdx.x;
  if (quad >= a.quads) return;
  uint2& to = a.to[row * a.quads + quad];
  float4 x = unpack(a.from[row * a.from_stride + (a.function == SIGMOID_ROW_GATE ? 0 : quad)]);
  if (a.function == SIGMOID_ROW_GATE) x = {x.x, x.x, x.x, x.x};
  const float4 old = a.function == SQUARED_RELU ? float4{} : unpack(to);
  auto apply = [&](float old, float x) {
    return a.function == SUM ? old + x : a.function == SQUARED_RELU ? (x < 0 ? 0 : x * x) : old * sigmoid_fast(x);
  };
  to = {pack(apply(old.x, x.x), apply(old.y, x.y)), pack(apply(old.z, x.z), apply(old.w, x.w))};
}

struct TapArgs {
  uint2* to;  // Its first column.
  const float4* from;
  int quads, to_stride;
};

// program.Tap. Block (row, y) takes a quad a thread.
KERNEL(THREADS) tap(TapArgs a) {
  admit_successor();
  await_inputs();
  const i64 row = blockIdx.x;
  const int quad = blockIdx.y * THREADS + threadIdx.x;
  if (quad >= a.quads) return;
  const float4 v = a.from[row * a.quads + quad];
  a.to[row * a.to_stride + quad] = {pack(v.x, v.y), pack(v.z, v.w)};
}

struct GatedNormArgs {
  uint2* values;
  const uint2* gates;
  const float4* weights;
  int groups, group_quads;
  int gate_stride;
  int weight_stride;  // From group to group. It is 0 if they share their weights.
  int gates_first;
  float epsilon;
};

// program.GatedNorm. Block (row, y) takes a group a warp.
KERNEL(THREADS) gated_norm(GatedNormArgs a) {
  admit_successor();
  await_inputs();
  const i64 row = blockIdx.x;
  const int group = blockIdx.y * (THREADS / 32) + uniform_warp_id();
  if (group >= a.groups) return;
  uint2* values = a.values + (row * a.groups + group) * a.group_quads;
  const uint2* gates = a.gates + row * a.gate_stride + group * a.group_quads;
  auto gated = [&](int quad) -> float4 {
    const float4 v = unpack(values[quad]), g = unpack(gates[quad]);
    return {v.x * silu(g.x), v.y * silu(g.y), v.z * silu(g.z), v.w * silu(g.w)};
  };

  float squares = 0;
  _Pragma("unroll 4") for (int quad = lane_id(); quad < a.group_quads; quad += 32) {
    const float4 v = a.gates_first ? gated(quad) : unpack(values[quad]);
    squares += fmaf(v.x, v.x, v.y * v.y) + fmaf(v.z, v.z, v.w * v.w);
  }
  const float scale = rsqrtf(sum_lanes<32>(squares) * reciprocal(4 * a.group_quads) + a.epsilon);
  for (int quad = lane_id(); quad < a.group_quads; quad += 32) {
    const float4 v = gated(quad), w = a.weights[group * a.weight_stride + quad];
    values[quad] = {pack(v.x * scale * w.x, v.y * scale * w.y), pack(v.z * scale * w.z, v.w * scale * w.w)};
  }
}
