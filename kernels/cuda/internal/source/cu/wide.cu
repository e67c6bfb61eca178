// Attention for heads above 128, and for latents, whose tiles and sums would not fit the other kernels.
//
// A head is cut into SLICES slices of 64 columns, and the headers see each slice as a head of its own:
// HEAD_SIZE is 64, and HEADS and KV_HEADS count slices. A block takes one KV head, and each warp one of
// its slices. The warps add up their parts of the scores, in order, through shared memory. Then each
// weighs its own columns of the values.
#include "attention.cuh"

constexpr int THREADS = 32 * SLICES, WHOLE_KV_HEADS = KV_HEADS / SLICES;
constexpr int TILE_BYTES = TILE * KV_BYTES, STAGE_BYTES = PLANES * TILE_BYTES;
// Shared memory holds two stages for each warp, and then two buffers of scores.
constexpr int SCORES_OFFSET = SLICES * 2 * STAGE_BYTES;

// The keys of one KV head from first_key to before end_key.
struct Keys {
  int kv_head, lane, first_key, end_key;
};

// One head of one row. One that does not exist repeats one that does.
struct Query {
  int row, head;
  int first_key, last_key;  // What it sees.
  int record;               // Where its partial result goes, or -1 if it has no other keys.
  bool exists;
};

// Loads a warp's slices of K and V. The slots are read a tile ahead of their use.
struct SliceLoader {
  static constexpr int ROWS_AT_ONCE = 32 / KV_CHUNKS, COUNT = TILE / ROWS_AT_ONCE;

  static DEVICE int row(int i) { return i * ROWS_AT_ONCE + lane_id() / KV_CHUNKS; }

  DEVICE void read(const AttentionArgs& a, const Keys& keys, int key) {
    const int* table = slots_of(a, keys.lane, keys.kv_head * SLICES);
    UNROLL for (int i = 0; i < COUNT; i++) {
      const int own = key + row(i);
      slots[i] = keys.first_key <= own && own < keys.end_key ? table[table_column(own, a.table_stride)] : -1;
    }
  }

  // Keys outside the range become zeros: 0 * NaN would be NaN.
  DEVICE void start(const AttentionArgs& a, const Keys& keys, u32 stage) const {
    const int chunk = lane_id() % KV_CHUNKS;
    UNROLL for (int p = 0; p < PLANES; p++) {
      const char* plane = a.pool.plane(keys.kv_head * SLICES + warp_id(), p) + 16 * chunk;
      UNROLL for (int i = 0; i < COUNT; i++) {
        copy_async(stage + p * TILE_BYTES + chunk_offset<KV_BYTES>(row(i), chunk), plane + i64(slots[i]) * KV_BYTES, slots[i] >= 0);
      }
    }
  }

  int slots[COUNT];
};

// Attends with 16 * TILES queries, which query_of describes. The whole block calls it.
template <int TILES, class QueryOf>
DEVICE void attend(const AttentionArgs& a, const Keys& keys, QueryOf query_of) {
  const u32 ring = shared_address(dynamic_shared) + warp_id() * 2 * STAGE_BYTES;
  auto own_query = [&](int tile, int h) { return query_of(16 * tile + 8 * h + lane_id() / 4); };
  auto shared_scores = [](int stage, int tile, int warp, int octet) -> float4& {
    return reinterpret_cast<float4*>(dynamic_shared + SCORES_OFFSET)[(((stage * TILES + tile) * SLICES + warp) * 2 + octet) * 32 + lane_id()];
  };

  int key = start_of_tile(keys.first_key);
  SliceLoader loader;
  loader.read(a, keys, key);
  if (key < keys.end_key) loader.start(a, keys, ring);
  commit_copies();
  loader.read(a, keys, key + TILE);

  u32 q[TILES][HEAD_STEPS][4];
  int first_keys[TILES][2], last_keys[TILES][2];
  UNROLL for (int tile = 0; tile < TILES; tile++) {
    UNROLL for (int h = 0; h < 2; h++) {
      const Query query = own_query(tile, h);
      first_keys[tile][h] = query.first_key;
      last_keys[tile][h] = query.last_key;
      const u16* slice = a.qkv + i64(query.row) * QKV_WIDTH + (query.head * SLICES + warp_id()) * HEAD_SIZE;
      UNROLL for (int octet = 0; octet < 2 * HEAD_STEPS; octet++) {
        q[tile][octet / 2][octet % 2 * 2 + h] = reinterpret_cast<const u32*>(slice)[4 * octet + lane_id() % 4];
      }
    }
  }

  Result<2, HEAD_SIZE / 8> segments[TILES], totals[TILES];
  for (int stage = 0; key < keys.end_key; key += TILE, stage ^= 1) {
    __syncwarp();  // The other stage has been read.
    if (key + TILE < keys.end_key) loader.start(a, keys, ring + (stage ^ 1) * STAGE_BYTES);
    commit_copies();
    loader.read(a, keys, key + 2 * TILE);
    await_own_copies<1>();
    __syncwarp();

    const u32 k_tile = ring + stage * STAGE_BYTES, v_tile = k_tile + (PLANES - 1) * TILE_BYTES;
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      float part[2][4] = {};
      UNROLL for (int step = 0; step < HEAD_STEPS; step++) add_score_step<KV_BYTES>(part, q[tile][step], k_tile, step);
      UNROLL for (int j = 0; j < 2; j++) shared_scores(stage, tile, warp_id(), j) = {part[j][0], part[j][1], part[j][2], part[j][3]};
    }
    __syncthreads();
    UNROLL for (int tile = 0; tile < TILES; tile++) {
      float scores[2][4] = {};
      UNROLL for (int i = 0; i < 2 * SLICES; i++) {
        const float4 part = shared_scores(stage, tile, i / 2, i % 2);
        float(&sums)[4] = scores[i % 2];
        sums[0] += part.x, sums[1] += part.y, sums[2] += part.z, sums[3] += part.w;
      }
      UNROLL for (int h = 0; h < 2; h++) {
        hide_future(scores, h, key, last_keys[tile][h]);
        if (WINDOWED) hide_past(scores, h, key, first_keys[tile][h]);
      }
      segments[tile].template add_tile<KV_BYTES>(scores, a.score_scale, v_tile, 0);
      if (ends_segment(key, keys.end_key)) totals[tile].absorb(segments[tile]);
    }
  }

  UNROLL for (int tile = 0; tile < TILES; tile++) {
    UNROLL for (int h = 0; h < 2; h++) {
      const Query query = own_query(tile, h);
      const int slice = query.head * SLICES + warp_id();
      if (query.record < 0) {
        totals[tile].store_output(a, h, query.row, slice, 0, query.exists);
      } else if (query.exists) {
        totals[tile].store_record(a, h, query.record, slice, 0);
      }
    }
  }
}

// PIECE_BLOCKS blocks share out the queries of one piece and one KV head.
KERNEL(THREADS, 1) prefill_wide(AttentionArgs a) {
  constexpr int QUERIES = 16 * PREFILL_TILES;
  const int unit = blockIdx.x / PIECE_BLOCKS, first_query = blockIdx.x % PIECE_BLOCKS * QUERIES;
  await_inputs();
  admit_successor();
  if (unit >= a.work->prefill_count * WHOLE_KV_HEADS) return;  // A graph has blocks to spare.
  const Piece piece = a.work->prefill()[unit / WHOLE_KV_HEADS];
  const int kv_head = unit % WHOLE_KV_HEADS, queries = piece.rows * GROUP;
  if (first_query >= queries) return;

  auto query_of = [&](int i) -> Query {
    const int number = min(first_query + i, queries - 1), row = number / GROUP, position = piece.position + row;
    return {piece.row + row, kv_head * GROUP + number % GROUP, WINDOWED ? position + 1 - a.window : 0, position,
            piece.record < 0 ? -1 : piece.record + row, first_query + i < queries};
  };
  const Keys keys = {kv_head, piece.lane, max(piece.first_key, query_of(0).first_key),
                     min(piece.end_key, query_of(QUERIES - 1).last_key + 1)};
  attend<PREFILL_TILES>(a, keys, query_of);
}

// The blocks take the units in turn. As in decode.cu, whoever writes a query's last record merges them:
// here each warp, for its own slice.
KERNEL(THREADS, 1) decode_wide(AttentionArgs a) {
  await_inputs();
  admit_successor();
  for (int unit = blockIdx.x; unit < a.work->decode_count * WHOLE_KV_HEADS; unit += gridDim.x) {
    const DecodePiece piece = a.work->decode()[unit / WHOLE_KV_HEADS];
    const int kv_head = unit % WHOLE_KV_HEADS;
    auto member_of = [&](int i) { return (piece.first_query + min(i, piece.queries - 1)) / GROUP; };
    auto head_of = [&](int i) { return kv_head * GROUP + (piece.first_query + min(i, piece.queries - 1)) % GROUP; };
    attend<1>(a, {kv_head, piece.lane, piece.first_key, piece.end_key}, [&](int i) -> Query {
      const Member m = a.work->members()[member_of(i)];
      return {m.row, head_of(i), max(piece.first_key, WINDOWED ? m.position + 1 - a.window : 0), min(piece.end_key - 1, m.position),
              piece.record < 0 ? -1 : m.first + piece.record, i < piece.queries};
    });
    __syncthreads();
    if (piece.record < 0) continue;

    bool is_complete = false;
    if (lane_id() < piece.queries) {
      const int member = member_of(lane_id());
      is_complete = arrives_last(a.arrivals + member * HEADS + head_of(lane_id()) * SLICES + warp_id(), a.work->members()[member].count);
    }
    __syncwarp();  // It passes what one lane has acquired on to the others.
    for (u32 lanes = __ballot_sync(ALL_LANES, is_complete); lanes; lanes &= lanes - 1) {
      const int i = __ffs(lanes) - 1;
      const Member m = a.work->members()[member_of(i)];
      merge_head(a, {m.row, m.first, m.count, 1}, head_of(i) * SLICES + warp_id());
    }
  }
}
