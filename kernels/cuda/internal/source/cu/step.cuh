// The records of a step's upload. No kernel writes them, except for RowGroup.
#pragma once

#include "common.cuh"

// A graph's grids fit its bucket; these counts say how much of each is real.
struct __align__(16) Header {
  int rows, outputs, samples, adjusted;
};

struct __align__(16) Row {
  int token, position, lane, slot;
};

// Consecutive rows of a grouped product that go through one matrix. A list ends with groups of no rows.
struct __align__(16) RowGroup {
  int matrix, first_row, rows, unused;
};

// Consecutive rows of one sequence, against the keys at positions [first_key, end_key).
struct __align__(16) Piece {
  int row, rows, lane, position;
  int first_key, end_key;
  int record;  // Where the first row's partial result goes, or -1 if these are all its keys.
  int unused;
};

// A row whose partial results are records first, first + stride, and so on.
struct __align__(16) Merge {
  int row, first, count, stride;
};

// A decoding row, or a draft after one. Its partial results are the records [first, first + count).
struct __align__(16) Member {
  int row, first, count, position;
};

// Up to 16 queries of each KV head, against the keys at positions [first_key, end_key). Query i is head
// i % GROUP of member i / GROUP, and sees those of the keys that its position and its window allow.
struct __align__(16) DecodePiece {
  int first_query, queries;
  int lane;  // Any lane with those keys' slots.
  int first_key, end_key;
  int record;  // Which of each member's records it fills, or -1 if these are all its keys.
  int slot;    // If its last key is its one member's own, that key's slot. Otherwise -1.
  int unused;
};

// One kind of attention's lists. Each lies so many bytes after this record, so that a graph does not
// depend on their lengths.
struct __align__(16) AttentionWork {
  DEVICE const DecodePiece* decode() const { return list<DecodePiece>(decode_offset); }
  DEVICE const Member* members() const { return list<Member>(members_offset); }
  DEVICE const Piece* prefill() const { return list<Piece>(prefill_offset); }
  DEVICE const Merge* merges() const { return list<Merge>(merges_offset); }

  template <class Entry>
  DEVICE const Entry* list(int offset) const {
    return reinterpret_cast<const Entry*>(reinterpret_cast<const char*>(this) + offset);
  }

  int decode_count, decode_offset, members_offset, unused;
  int prefill_count, prefill_offset, merge_count, merges_offset;
};
