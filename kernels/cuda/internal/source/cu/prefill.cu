// Attention for runs of rows. A block takes one piece and one KV head. Its queries are the piece's
// rows times the heads that share that KV head, 16 to a warp, so each K and V is loaded once for all.
#include "attention.cuh"

constexpr int THREADS = 256, QUERIES = THREADS / 2;
// Every warp uses each FP8 code, so codes are widened once, in shared memory.
constexpr int TILE_BYTES = TILE * HEAD_BYTES;
constexpr int STAGE_BYTES = 2 * TILE_BYTES;  // K, then V.
static_assert(QUERIES * HEAD_BYTES == STAGE_BYTES, "the queries pass through the second stage");

using WarpResult = Result<2, HEAD_SIZE / 8>;

// The total is needed only once a segment, and with large heads there are not the registers for it.
// Meanwhile its first PARKED_OCTETS wait in shared memory, after the stages.
DEVICE float4* parking(int octet) {
  return reinterpret_cast<float4*>(dynamic_shared + 2 * STAGE_BYTES) + octet * THREADS + threadIdx.x;
}

DEVICE void park(const WarpResult& total) {
  UNROLL for (int i = 0; i < PARKED_OCTETS; i++) {
    *parking(i) = {total.values[i][0], total.values[i][1], total.values[i][2], total.values[i][3]};
  }
}

DEVICE void unpark(WarpResult& total) {
  UNROLL for (int i = 0; i < PARKED_OCTETS; i++) {
    const float4 v = *parking(i);
    total.values[i][0] = v.x, total.values[i][1] = v.y, total.values[i][2] = v.z, total.values[i][3] = v.w;
  }
}

KERNEL(THREADS, 1) prefill(AttentionArgs a) {
  if (blockIdx.x >= a.work->prefill_count * KV_HEADS) return await_inputs();  // A graph has blocks to spare.
  const Piece piece = a.work->prefill()[blockIdx.x / KV_HEADS];
  const int kv_head = blockIdx.x % KV_HEADS, queries = piece.rows * GROUP;
  const char *keys = a.pool.plane(kv_head, false), *values = a.pool.plane(kv_head, true);
  const int* table = slots_of(a, piece.lane, kv_head);
  const u32 ring = shared_address(dynamic_shared);
  await_inputs();
  admit_successor();

  Slots<THREADS, HEAD_BYTES> slots;
  const int first_tile = start_of_tile(piece.first_key);
  slots.read(table, a.table_stride, first_tile, piece.first_key, piece.end_key);
  UNROLL for (int i = 0; i < QUERIES; i += THREADS / HEAD_CHUNKS) {
    const int query = i + threadIdx.x / HEAD_CHUNKS, chunk = threadIdx.x % HEAD_CHUNKS;
    const int head = kv_head * GROUP + query % GROUP;
    copy_async(ring + STAGE_BYTES + chunk_offset<HEAD_BYTES>(query, chunk),
               a.qkv + i64(piece.row + query / GROUP) * QKV_WIDTH + head * HEAD_SIZE + 8 * chunk, query < queries);
  }
  commit_copies();
  slots.start(ring, keys);
  slots.start(ring + TILE_BYTES, values);
  commit_copies();
  slots.read(table, a.table_stride, first_tile + TILE, piece.first_key, piece.end_key);

  const int first_query = 16 * uniform_warp_id();
  u32 q[HEAD_STEPS][4];
  await_copies<1>();
  UNROLL for (int step = 0; step < HEAD_STEPS; step++) {
    load_query_step<2>(q[step], ring + STAGE_BYTES + first_query * HEAD_BYTES, step);
  }

  // Rows that also attend to later ones are given the position of the last key, and must see none beyond it.
  auto position_of = [&](int query) { return min(piece.position + min(query, queries - 1) / GROUP, piece.end_key - 1); };
  const int last_position = first_query < queries ? position_of(first_query + 15) : -1;
  WarpResult segment, total;
  park(total);
  u32 stage = 0;
  for (int key = first_tile; key < piece.end_key; key += TILE, stage ^= STAGE_BYTES) {
    await_own_copies<0>();
    if constexpr (FP8_KV) {
      slots.widen_in_place(dynamic_shared + stage);
      slots.widen_in_place(dynamic_shared + stage + TILE_BYTES);
    }
    __syncthreads();
    if (key + TILE < piece.end_key) {
      slots.start(ring + (stage ^ STAGE_BYTES), keys);
      slots.start(ring + (stage ^ STAGE_BYTES) + TILE_BYTES, values);
      commit_copies();
      slots.read(table, a.table_stride, key + 2 * TILE, piece.first_key, piece.end_key);
    }
    if (key <= last_position && (!WINDOWED || key + TILE + a.window > position_of(first_query) + 1)) {
      float scores[TILE / 8][4] = {};
      UNROLL for (int step = 0; step < HEAD_STEPS; step++) add_score_step<HEAD_BYTES>(scores, q[step], ring + stage, step);
      if (key + TILE - 1 > position_of(first_query)) {
        UNROLL for (int h = 0; h < 2; h++) hide_future(scores, h, key, position_of(first_query + 8 * h + lane_id() / 4));
      }
      if (WINDOWED && key + a.window <= last_position) {
        UNROLL for (int h = 0; h < 2; h++) hide_past(scores, h, key, position_of(first_query + 8 * h + lane_id() / 4) + 1 - a.window);
      }
      segment.add_tile<HEAD_BYTES>(scores, a.score_scale, ring + stage + TILE_BYTES, 0);
    }
    if (ends_segment(key, piece.end_key)) {
      unpark(total);
      total.absorb(segment);
      park(total);
    }
  }

  if (first_query >= queries) return;
  unpark(total);
  UNROLL for (int h = 0; h < 2; h++) {
    const int query = first_query + 8 * h + lane_id() / 4;
    const int row = query / GROUP, head = kv_head * GROUP + query % GROUP;
    if (piece.record < 0) {
      total.store_output(a, h, piece.row + row, head, 0, query < queries);
    } else if (query < queries) {
      total.store_record(a, h, piece.record + row, head, 0);
    }
  }
}
