// How K and V lie in the pool. HEADS, KV_HEADS and HEAD_SIZE give the model's shape.
//
// A layer is [KV_HEADS][K, V][slot][KV_BYTES]. With FP8_KV an element is an E4M3 code, and the two
// halves of a head are interleaved: byte 2i is column i, and byte 2i + 1 is column i + HEAD_SIZE / 2.
// ldmatrix moves 16-bit elements, so that way it delivers each code to the lane that needs it,
// transposed or not. A latent has no V, and so PLANES is 1.
//
// A wide head counts here as SLICES heads of 64; see wide.cu. SLICES is 1 for any other.
//
// With WINDOW_SLOTS a layer is only a list of each KV head's HeadPlace, in the planes of another cache. A lane
// then has a row of the slot table for each of a token's window slots, and those rows are rings.
#pragma once

#include "common.cuh"

constexpr int HEAD_BYTES = 2 * HEAD_SIZE;                   // In 16 bits.
constexpr int KV_BYTES = FP8_KV ? HEAD_SIZE : HEAD_BYTES;  // In the pool.

struct __align__(16) HeadPlace {
  char* keys;
  int slot;  // Which of a token's window slots.
  int unused;
};

struct Pool {
  // One head's K, or V, in all slots.
  DEVICE char* plane(int kv_head, bool values) const {
    if constexpr (WINDOW_SLOTS) return place(kv_head).keys + i64((PLANES - 1) * values) * slots * KV_BYTES;
    return layer + i64(PLANES * kv_head + (PLANES - 1) * values) * slots * KV_BYTES;
  }

  // The row of the slot table that a head has in a lane.
  DEVICE i64 table_row(int lane, int kv_head) const { return WINDOW_SLOTS ? lane * window_slots + place(kv_head).slot : lane; }

  DEVICE const HeadPlace& place(int kv_head) const { return reinterpret_cast<const HeadPlace*>(layer)[kv_head]; }

  char* layer;
  int slots;
  float key_scale, value_scale;  // What an FP8 code is multiplied by. Otherwise they are 1.
  int window_slots;
};

// Where a position is in a row of the slot table. A ring's length is a power of two.
DEVICE int table_column(int position, int table_stride) { return WINDOW_SLOTS ? position & (table_stride - 1) : position; }

// The values in the pool must be finite. Rows share a tile of V and give a hidden key the weight 0, but 0 * NaN
// is NaN, so a rejected draft could spoil the rows before it. This changes nothing that rounds to a finite
// number. FP8 needs no such step, since widen makes every code finite.
DEVICE float finite_value(float x) {
#if FLOAT16
  constexpr float LARGEST = 65504;
#else
  constexpr float LARGEST = 0x1.fep127f;
#endif
  return fminf(fmaxf(x, -LARGEST), LARGEST);
}

// Rounds to the nearest E4M3 value, ties to even, and saturates. Cards before sm_89 have no
// instruction for it.
DEVICE u32 to_fp8(float x) {
  constexpr u32 LARGEST = 0x7e, NOT_A_NUMBER = 0x7f;
  const u32 sign = __float_as_uint(x) >> 24 & 0x80;
  const float magnitude = fabsf(x);
  if (!(magnitude < 448)) return sign | (x == x ? LARGEST : NOT_A_NUMBER);
  // The last place of 2^14 is a subnormal's unit, so the addition rounds.
  if (magnitude < 0x1p-6f) return sign | __float_as_uint(magnitude + 0x1p14f) & 0xff;
  const u32 bits = __float_as_uint(magnitude) - ((127 - 7) << 23);
  return sign | (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
}

// Widens, exactly, the two of four codes that belong to the front or to the back half of a head.
// A NaN becomes 480.
DEVICE u32 widen(u32 codes, bool back) {
  // A code's bits move to the low end of the exponent. The factor adds the sign and the difference in bias.
#if FLOAT16
  constexpr u32 SHIFT = 1, FACTORS = 0x5c005c00;  // 2^8
#else
  constexpr u32 SHIFT = 4, FACTORS = 0x7b807b80;  // 2^120
#endif
  constexpr u32 SIGNS = 0x80008000;
  const u32 high_bytes = codes << (back ? 0 : 8);
  u32 pair;
  asm("fma.rn." HALF "x2 %0, %1, %2, %3;"
      : "=r"(pair)
      : "r"(high_bytes >> SHIFT & 0x7f007f00 >> SHIFT), "r"(high_bytes & SIGNS | FACTORS), "r"(SIGNS));
  return pair;
}
