// What a rank does with the parts that NCCL has brought it. They lie one after another, in rank order.
// A chunk is 16 bytes.
#include "common.cuh"

constexpr int THREADS = 256;

struct AddPartsArgs {
  uint4* to;
  const uint4* parts;
  int part_chunks, ranks;
};

DEVICE void add(float2& sum, u32 pair) { sum = {sum.x + low_of(pair), sum.y + high_of(pair)}; }

// program.Reduce. A thread takes a chunk.
KERNEL(THREADS) add_parts(AddPartsArgs a) {
  admit_successor();
  await_inputs();
  const i64 chunk = i64(blockIdx.x) * THREADS + threadIdx.x;
  if (chunk >= a.part_chunks) return;
  const float2 nothing = {-0.0f, -0.0f};  // Adding to it changes no bit.
  float2 x = nothing, y = nothing, z = nothing, w = nothing;
  _Pragma("unroll 4") for (int rank = 0; rank < a.ranks; rank++) {
    const uint4 part = a.parts[i64(rank) * a.part_chunks + chunk];
    add(x, part.x), add(y, part.y), add(z, part.z), add(w, part.w);
  }
  a.to[chunk] = {pack(x.x, x.y), pack(y.x, y.y), pack(z.x, z.y), pack(w.x, w.y)};
}

struct JoinPartsArgs {
  uint4* to;           // [row][row_chunks], which may leave out the end of the last parts.
  const uint4* parts;  // [rank][row][part_chunks]
  int part_chunks, row_chunks;
};

// Puts each row's parts side by side. Block (row, y) takes a chunk a thread.
KERNEL(THREADS) join_parts(JoinPartsArgs a) {
  admit_successor();
  await_inputs();
  const i64 row = blockIdx.x;
  const int chunk = blockIdx.y * THREADS + threadIdx.x;
  if (chunk >= a.row_chunks) return;
  const i64 rank = chunk / a.part_chunks;
  a.to[row * a.row_chunks + chunk] = a.parts[(rank * gridDim.x + row) * a.part_chunks + chunk % a.part_chunks];
}
