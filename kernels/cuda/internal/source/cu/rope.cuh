// The norm and rotation of one head, and its way into the pool. HEAD_LANES neighbouring lanes share
// a head, and each takes four of its pairs.
#pragma once

#include "pool.cuh"
#include "step.cuh"
#include "tiles.cuh"

constexpr int PAIRS = HEAD_SIZE / 2, HEAD_LANES = PAIRS / 4;
constexpr int ALL_HEADS = HEADS + PLANES * KV_HEADS;

struct Rotation {
  const float* turns;            // [row][cosines, sines][PAIRS]
  const float *q_norm, *k_norm;  // Either may be null.
  const float* growths;          // Null, or the factor of each row's queries.
  float epsilon;
  int norms_values;
};

struct StoreArgs {
  // The slot in which a row keeps one of its heads.
  DEVICE int slot_of(const Row& row, int kv_head) const {
    if constexpr (WINDOW_SLOTS) return table[pool.table_row(row.lane, kv_head) * table_stride + table_column(row.position, table_stride)];
    return row.slot;
  }

  const Header* header;
  const Row* rows;
  u16* qkv;
  Rotation rotation;
  Pool pool;
  const int* table;
  int table_stride, unused;
};

DEVICE int head_lane() { return threadIdx.x % HEAD_LANES; }

// A lane's part of a head: four columns of its front half, and the same four of its back half.
struct HeadPart {
  static DEVICE HeadPart load(const float* head) {
    const float4* from = reinterpret_cast<const float4*>(head) + head_lane();
    return {from[0], from[HEAD_LANES]};
  }

  static DEVICE HeadPart load(const u16* head) {
    const uint2* from = reinterpret_cast<const uint2*>(head) + head_lane();
    return {unpack(from[0]), unpack(from[HEAD_LANES])};
  }

  // The whole warp calls it.
  DEVICE float inverse_rms(float epsilon) const {
    return rsqrtf(sum_lanes<HEAD_LANES>(sum_of_squares(front) + sum_of_squares(back)) / HEAD_SIZE + epsilon);
  }

  DEVICE void scale(float by, const HeadPart& weights) {
    front = scaled(front, by, weights.front);
    back = scaled(back, by, weights.back);
  }

  DEVICE void scale(float by) { scale(by, {{1, 1, 1, 1}, {1, 1, 1, 1}}); }

  // The front of turns has cosines, and its back sines.
  DEVICE void rotate(const HeadPart& turns) {
    rotate_pair(front.x, back.x, turns.front.x, turns.back.x);
    rotate_pair(front.y, back.y, turns.front.y, turns.back.y);
    rotate_pair(front.z, back.z, turns.front.z, turns.back.z);
    rotate_pair(front.w, back.w, turns.front.w, turns.back.w);
  }

  DEVICE void store(void* head) const {
    uint2* to = static_cast<uint2*>(head) + head_lane();
    to[0] = packed(front);
    to[HEAD_LANES] = packed(back);
  }

  DEVICE void store_in_tile(char* tile, int row) const {
    char* half_chunk = tile + head_lane() % 2 * 8;
    *reinterpret_cast<uint2*>(half_chunk + chunk_offset<HEAD_BYTES>(row, head_lane() / 2)) = packed(front);
    *reinterpret_cast<uint2*>(half_chunk + chunk_offset<HEAD_BYTES>(row, (HEAD_LANES + head_lane()) / 2)) = packed(back);
  }

  DEVICE void store(const Pool& pool, int kv_head, bool is_value, int slot) const {
    char* head = pool.plane(kv_head, is_value) + i64(slot) * KV_BYTES;
    if constexpr (FP8_KV) {
      const float by = is_value ? pool.value_scale : pool.key_scale;
      auto codes = [by](float a, float b) { return to_fp8(a / by) | to_fp8(b / by) << 8; };
      reinterpret_cast<uint2*>(head)[head_lane()] = {codes(front.x, back.x) | codes(front.y, back.y) << 16,
                                                     codes(front.z, back.z) | codes(front.w, back.w) << 16};
    } else {
      auto finite = [](float4 v) { return float4{finite_value(v.x), finite_value(v.y), finite_value(v.z), finite_value(v.w)}; };
      (is_value ? HeadPart{finite(front), finite(back)} : *this).store(head);
    }
  }

  static DEVICE uint2 packed(float4 v) { return {pack(v.x, v.y), pack(v.z, v.w)}; }

  static DEVICE float sum_of_squares(float4 v) { return fmaf(v.x, v.x, v.y * v.y) + fmaf(v.z, v.z, v.w * v.w); }

  static DEVICE float4 scaled(float4 v, float by, float4 w) {
    return {v.x * by * w.x, v.y * by * w.y, v.z * by * w.z, v.w * by * w.w};
  }

  static DEVICE void rotate_pair(float& x, float& y, float cosine, float sine) {
    const float turned = fmaf(x, cosine, -(y * sine));
    y = fmaf(y, cosine, x * sine);
    x = turned;
  }

  float4 front, back;
};
