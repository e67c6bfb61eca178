// What convolve.cu and recur.cu share: how a state lies in the pool.
//
// A state is cut into pieces of PIECE_BYTES, which is what one plane of the home keeps for a slot. The
// pieces fill the first plane of all the state's slots, then the second, and so on. So where those slots
// are neighbours, a block reads one stream of bytes.
#pragma once

#include "runs.cuh"

struct States {
  // Returns what lies so many bytes into this layer's part of a state. Both tables are complete before a
  // step's first kernel begins, so they may go through the read-only cache, and be read ahead of stores.
  template <class T>
  DEVICE T& at(int list, u32 bytes) const {
    const u32 piece = (offset + bytes) / PIECE_BYTES, within = (offset + bytes) % PIECE_BYTES;
    u32 plane = __umulhi(piece, reciprocal), index = piece - plane * slots;
    if (index >= slots) plane++, index -= slots;
    const u64 slot = u32(__ldg(lists + i64(list) * slots + index));
    return *reinterpret_cast<T*>(__ldg(planes + plane) + slot * PIECE_BYTES + within);
  }

  const u64* planes;  // The address of each of the home's planes.
  const int* lists;   // [list][slots]
  u32 slots;
  u32 reciprocal;  // (2^32 - 1) / slots, with which a quotient is at most 1 too small.
  u32 offset;
  int unused;
};
