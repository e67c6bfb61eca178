// What rope.cu does, for the heads of wide.cu.
#include "rope.cuh"

constexpr int THREADS = 256, WHOLE_SIZE = SLICES * HEAD_SIZE;

DEVICE u16 narrow(float x) { return u16(pack(x, 0)); }

DEVICE void store_in_pool(const Pool& pool, int kv_head, bool is_value, int slot, int column, float x) {
  char* slice = pool.plane(kv_head * SLICES + column / HEAD_SIZE, is_value) + i64(slot) * KV_BYTES;
  const int in_slice = column % HEAD_SIZE;
  if constexpr (FP8_KV) {
    slice[in_slice % PAIRS * 2 + in_slice / PAIRS] = to_fp8(x / (is_value ? pool.value_scale : pool.key_scale));
  } else {
    reinterpret_cast<u16*>(slice)[in_slice] = narrow(is_value || PLANES == 1 ? finite_value(x) : x);
  }
}

// Block (row, y) takes some of the row's heads, one for each warp. A lane takes every 32nd column.
KERNEL(THREADS) store_kv_wide(StoreArgs a) {
  constexpr int FIRST_KEY = HEADS / SLICES, FIRST_VALUE = FIRST_KEY + KV_HEADS / SLICES;
  admit_successor();
  await_inputs();
  const i64 row = blockIdx.x;
  const int head = blockIdx.y * (THREADS / 32) + uniform_warp_id();
  if (row >= a.header->rows || head >= ALL_HEADS / SLICES) return;
  const bool is_query = head < FIRST_KEY, is_value = head >= FIRST_VALUE;
  const Rotation& r = a.rotation;
  u16* from = a.qkv + row * ALL_HEADS * HEAD_SIZE + head * WHOLE_SIZE + lane_id();

  float x[2 * SLICES], squares = 0;
  UNROLL for (int i = 0; i < 2 * SLICES; i++) {
    x[i] = low_of(from[32 * i]);
    squares = fmaf(x[i], x[i], squares);
  }
  const float inverse_rms = rsqrtf(sum_lanes<32>(squares) / WHOLE_SIZE + r.epsilon);
  const float* norm = is_query ? r.q_norm : is_value ? nullptr : r.k_norm;
  if (norm || (is_value && r.norms_values)) {
    UNROLL for (int i = 0; i < 2 * SLICES; i++) x[i] = x[i] * inverse_rms * (norm ? norm[32 * i + lane_id()] : 1);
  }
  if (!is_value) {
    const float* turns = r.turns + row * WHOLE_SIZE + lane_id();
    UNROLL for (int i = 0; i < SLICES; i++) HeadPart::rotate_pair(x[i], x[SLICES + i], turns[32 * i], turns[32 * (SLICES + i)]);
  }
  if (is_query) {
    const float growth = r.growths ? r.growths[row] : 1;
    UNROLL for (int i = 0; i < 2 * SLICES; i++) from[32 * i] = narrow(x[i] * growth);
  } else {
    const int kv_head = head - (is_value ? FIRST_VALUE : FIRST_KEY), slot = a.slot_of(a.rows[row], kv_head * SLICES);
    UNROLL for (int i = 0; i < 2 * SLICES; i++) store_in_pool(a.pool, kv_head, is_value, slot, 32 * i + lane_id(), x[i]);
  }
}
