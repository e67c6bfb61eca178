// Embeddings and norms, of rows with COLUMNS elements. A block takes a row. The residual is in float32.
#include "step.cuh"

constexpr int THREADS = 256;
constexpr int QUADS = COLUMNS / 4, THREAD_QUADS = (QUADS + THREADS - 1) / THREADS;

struct EmbedArgs {
  const Header* header;
  const Row* rows;
  const int* last_sampled;  // By lane.
  const uint2* table;
  float4* residual;
  float scale;
  int columns;  // Only embed_packed reads it.
  int first_token, tokens;  // Those that the table has. Any other gets zeros.
};

KERNEL(THREADS) embed(EmbedArgs a) {
  admit_successor();
  await_inputs();
  if (blockIdx.x >= a.header->rows) return;
  const Row row = a.rows[blockIdx.x];
  const u32 token = (row.token < 0 ? a.last_sampled[row.lane] : row.token) - a.first_token;
  UNROLL for (int i = 0; i < THREAD_QUADS; i++) {
    const int quad = i * THREADS + threadIdx.x;
    if (quad >= QUADS) break;
    const float4 v = token < a.tokens ? unpack(a.table[i64(token) * QUADS + quad]) : float4{};
    a.residual[i64(blockIdx.x) * QUADS + quad] = {v.x * a.scale, v.y * a.scale, v.z * a.scale, v.w * a.scale};
  }
}

struct NormArgs {
  const int* rows;
  const float4* weights;
  const uint2* delta;  // Null for none. It may be `out`.
  float4* residual;
  uint2* out;
  float epsilon, residual_scale, delta_scale;
};

DEVICE bool exists(int i) { return i * THREADS + threadIdx.x < QUADS; }

DEVICE float sum_of_squares(float4 v) { return fmaf(v.x, v.x, v.y * v.y) + fmaf(v.z, v.z, v.w * v.w); }

DEVICE float inverse_rms(float squares, float epsilon) { return rsqrtf(sum_block<THREADS>(squares) * (1.0f / COLUMNS) + epsilon); }

KERNEL(THREADS) add_norm(NormArgs a) {
  admit_successor();
  const bool is_real = blockIdx.x < *a.rows;
  const i64 first = i64(blockIdx.x) * QUADS + threadIdx.x;
  float4 weights[THREAD_QUADS] = {}, values[THREAD_QUADS] = {};
  uint2 deltas[THREAD_QUADS] = {};
  UNROLL for (int i = 0; i < THREAD_QUADS; i++) {
    if (exists(i)) weights[i] = a.weights[i * THREADS + threadIdx.x];
  }
  await_inputs();
  if (!is_real) return;

  // All loads come before any store, which the compiler could not move them past.
  UNROLL for (int i = 0; i < THREAD_QUADS; i++) {
    if (exists(i)) values[i] = a.residual[first + i * THREADS];
    if (exists(i) && a.delta) deltas[i] = a.delta[first + i * THREADS];
  }
  auto add = [&](float x, float delta) { return fmaf(delta, a.delta_scale, x * a.residual_scale); };
  float squares = 0;
  UNROLL for (int i = 0; i < THREAD_QUADS; i++) {
    const float4 delta = unpack(deltas[i]);
    float4& v = values[i];
    v = {add(v.x, delta.x), add(v.y, delta.y), add(v.z, delta.z), add(v.w, delta.w)};
    if (exists(i) && a.delta) a.residual[first + i * THREADS] = v;
    squares += sum_of_squares(v);
  }
  const float scale = inverse_rms(squares, a.epsilon);
  UNROLL for (int i = 0; i < THREAD_QUADS; i++) {
    const float4 v = values[i], w = weights[i];
    if (exists(i)) {
      a.out[first + i * THREADS] = {pack(v.x * scale * w.x, v.y * scale * w.y),
                                    pack(v.z * scale * w.z, v.w * scale * w.w)};
    }
  }
}

struct InnerNormArgs {
  const int* rows;
  const float4* weights;
  const uint2* from;
  uint2* to;   // It may be `from`.
  int stride;  // From row to row of both, in groups of four columns.
  int adds;
  float epsilon;
};

KERNEL(THREADS) inner_norm(InnerNormArgs a) {
  admit_successor();
  await_inputs();
  if (blockIdx.x >= *a.rows) return;
  const i64 first = i64(blockIdx.x) * a.stride + threadIdx.x;
  uint2 values[THREAD_QUADS] = {}, addends[THREAD_QUADS] = {};
  float4 weights[THREAD_QUADS] = {};
  float squares = 0;
  UNROLL for (int i = 0; i < THREAD_QUADS; i++) {
    if (exists(i)) values[i] = a.from[first + i * THREADS];
    if (exists(i)) weights[i] = a.weights[i * THREADS + threadIdx.x];
    if (exists(i) && a.adds) addends[i] = a.to[first + i * THREADS];
    squares += sum_of_squares(unpack(values[i]));
  }
  const float scale = inverse_rms(squares, a.epsilon);
  UNROLL for (int i = 0; i < THREAD_QUADS; i++) {
    const float4 v = unpack(values[i]), w = weights[i], addend = unpack(addends[i]);
    if (exists(i)) {
      a.to[first + i * THREADS] = {pack(fmaf(v.x * scale, w.x, addend.x), fmaf(v.y * scale, w.y, addend.y)),
                                   pack(fmaf(v.z * scale, w.z, addend.z), fmaf(v.w * scale, w.w, addend.w))};
    }
  }
}
