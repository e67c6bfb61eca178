// The recurrent layers' work. A step has it in its upload, and accept.cu writes it for a replay of drafts.
#pragma once

#include "common.cuh"

// One sequence's rows. Its stops are in order, and the last is at its end.
struct __align__(16) Run {
  int first_row, rows;
  int from;  // The list of the state to start from, or -1 for zeros.
  int first_stop, stops;
  int unused[3];
};

// A state to write once `end` of a run's rows are done. After drafts there is none, and `list` is -1.
struct __align__(8) Stop {
  int end, list;
};

// Up to CONVOLVE_ROWS rows of a run, from its row `first` on.
struct __align__(8) Stretch {
  int run, first;
};

// As in AttentionWork, each list lies so many bytes after this record.
struct __align__(16) RecurrentWork {
  DEVICE const Run* runs() const { return list<Run>(runs_offset); }
  DEVICE const Stop* stops() const { return list<Stop>(stops_offset); }
  DEVICE const Stretch* stretches() const { return list<Stretch>(stretches_offset); }
  // The rows that are drafts. Each layer keeps their inputs, in this order.
  DEVICE const int* drafts() const { return list<int>(drafts_offset); }

  template <class Entry>
  DEVICE const Entry* list(int offset) const {
    return reinterpret_cast<const Entry*>(reinterpret_cast<const char*>(this) + offset);
  }

  int run_count, stretch_count, draft_count;
  int runs_offset, stops_offset, stretches_offset, drafts_offset;
  int unused;
};
