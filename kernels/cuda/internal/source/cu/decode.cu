// Attention for sequences of one row, and for the drafts after it.
//
// A unit of work is one piece and one KV head. Its queries are heads of one row, or of several rows
// that share the piece's keys. The grid fills the card once, whatever the contexts are, and its blocks
// draw units until none is left. In each tile, every warp scores a quarter of the keys, and then
// weighs a quarter of the values' columns.
//
// The block that writes a query's last record also merges them. No block waits for another.
//
// If decode stores, the host promises that no row's context has a slot that another row writes, and that
// the slot table is complete. Older keys can then be loaded while the product that makes Q still runs.
#include "attention.cuh"

constexpr int THREADS = 128, WARPS = THREADS / 32;
constexpr int QUERIES = 16;
constexpr int TILE_BYTES = TILE * KV_BYTES;  // Only one warp uses each FP8 code, and widens it in registers.
constexpr int WARP_COLUMNS = HEAD_SIZE / WARPS;
constexpr int SCORE_STRIDE = TILE / 2 + 4;  // In pairs. The padding moves each row on by 8 banks.

// One head of one member.
struct __align__(16) Query {
  DEVICE int head() const { return index % HEADS; }

  u32 index;  // Its counter in AttentionArgs.arrivals.
  int row, first_record, records;
};

struct Shared {
  char k[2][TILE_BYTES], v[2][TILE_BYTES], q[QUERIES * HEAD_BYTES];
  float2 scores[QUERIES][SCORE_STRIDE];
  // Each warp has a copy, so that it can start the next unit while others merge.
  Query queries[WARPS][QUERIES];
  int next_unit;
};
static_assert(sizeof(Shared) <= SHARED_BYTES, "the launch provides too little shared memory");

DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(dynamic_shared); }

struct Unit : DecodePiece {
  int kv_head;
};

// There are no registers to keep a unit's queries in. Entries past the last one repeat it. Lane i gets
// the position of query i.
DEVICE int list_queries(const Unit& unit, const Member* members) {
  const u32 number = unit.first_query + min(lane_id(), unit.queries - 1), member = number / GROUP;
  const Member m = members[member];
  __syncwarp();
  if (lane_id() < QUERIES) {
    shared().queries[warp_id()][lane_id()] = {member * HEADS + unit.kv_head * GROUP + number % GROUP, m.row, m.first, m.count};
  }
  __syncwarp();
  return m.position;
}

DEVICE Query query_at(int i) { return shared().queries[warp_id()][i]; }

// Loads a unit's tiles. Groups of copies go K0, V0, K1, V1 and so on. Two more follow each one that is
// waited for, and a third starts as soon as the wait has freed its buffer.
struct Ring {
  DEVICE Ring(const AttentionArgs& a, const Unit& unit)
      : keys(a.pool.plane(unit.kv_head, false)),
        values(a.pool.plane(unit.kv_head, true)),
        table(slots_of(a, unit.lane, unit.kv_head)),
        table_stride(a.table_stride),
        first_key(unit.first_key),
        end_key(unit.end_key) {}

  static DEVICE u32 k_tile(u32 stage) { return shared_address(shared().k) + stage; }
  static DEVICE u32 v_tile(u32 stage) { return shared_address(shared().v) + stage; }

  // Starts K0, V0 and K1.
  DEVICE void start() {
    const int key = start_of_tile(first_key);
    after_next.read(table, table_stride, key, first_key, end_key);
    next.read(table, table_stride, key + TILE, first_key, end_key);
    after_next.start(k_tile(0), keys);
    commit_copies();
    after_next.start(v_tile(0), values);
    commit_copies();
    if (key + TILE < end_key) next.start(k_tile(TILE_BYTES), keys);
    commit_copies();
    after_next.read(table, table_stride, key + 2 * TILE, first_key, end_key);
  }

  DEVICE void await_keys(int key, u32 stage) {
    await_copies<2>();
    if (key + TILE < end_key) next.start(v_tile(stage ^ TILE_BYTES), values);
    commit_copies();
  }

  DEVICE void await_values(int key, u32 stage) {
    await_copies<2>();
    if (key + 2 * TILE < end_key) after_next.start(k_tile(stage), keys);
    commit_copies();
    next = after_next;
    after_next.read(table, table_stride, key + 3 * TILE, first_key, end_key);
  }

  const char *keys, *values;
  const int* table;
  int table_stride, first_key, end_key;
  Slots<THREADS, KV_BYTES> next, after_next;
};

// Puts the queries in shared memory. The rest of the tile keeps what it held, and nothing comes of it.
// If decode stores, it norms and rotates them first, and the row's own K and V follow them, to the pool.
DEVICE void prepare_heads(const AttentionArgs& a, const Unit& unit) {
  constexpr int AT_ONCE = THREADS / HEAD_LANES;
  const int own = AT_ONCE == 16 ? spread_rows(threadIdx.x / HEAD_LANES) : threadIdx.x / HEAD_LANES;
  const int count = unit.queries + (a.stores && unit.slot >= 0 ? 2 : 0);
  for (int first = 0; first < count; first += AT_ONCE) {
    const int i = first + own;
    const bool is_query = i < unit.queries, is_value = i == unit.queries + 1, exists = i < count;
    const Query query = query_at(min(i, QUERIES - 1));
    const int head = is_query ? query.head() : HEADS + is_value * KV_HEADS + unit.kv_head;
    HeadPart part = {};
    if (exists) part = HeadPart::load(a.qkv + i64(query.row) * QKV_WIDTH + head * HEAD_SIZE);
    if (a.stores) {
      const bool rotates = exists && !is_value;
      const float* norm = !rotates ? nullptr : is_query ? a.rotation.q_norm : a.rotation.k_norm;
      const HeadPart weights = norm ? HeadPart::load(norm) : HeadPart{};
      const HeadPart turns = rotates ? HeadPart::load(a.rotation.turns + i64(query.row) * HEAD_SIZE) : HeadPart{};
      const float inverse_rms = part.inverse_rms(a.rotation.epsilon);
      if (norm) part.scale(inverse_rms, weights);
      if (is_value && a.rotation.norms_values) part.scale(inverse_rms);
      if (rotates) part.rotate(turns);
      if (is_query && a.rotation.growths) part.scale(a.rotation.growths[query.row]);
    }
    if (is_query) {
      part.store_in_tile(shared().q, i);
    } else if (exists) {
      const int slot = WINDOW_SLOTS ? slots_of(a, unit.lane, unit.kv_head)[table_column(unit.end_key - 1, a.table_stride)] : unit.slot;
      part.store(a.pool, unit.kv_head, is_value, slot);
    }
  }
}

template <int HALVES>
DEVICE void attend(const AttentionArgs& a, const Unit& unit, Ring& ring, int lane_position) {
  const int row = lane_id() / 4, pair = lane_id() % 4;
  int positions[HALVES];
  UNROLL for (int h = 0; h < HALVES; h++) positions[h] = __shfl_sync(ALL_LANES, lane_position, 8 * h + row);
  Result<HALVES, WARP_COLUMNS / 8> segment, total;
  u32 stage = 0;
  for (int key = start_of_tile(unit.first_key); key < unit.end_key; key += TILE, stage ^= TILE_BYTES) {
    ring.await_keys(key, stage);
    float own[2][4] = {};
    UNROLL for (int step = 0; step < HEAD_STEPS; step++) {
      u32 q[4];  // To keep all steps' queries would cost an H100 its third block.
      load_query_step<HALVES>(q, shared_address(shared().q), step);
      add_score_step<KV_BYTES>(own, q, Ring::k_tile(stage) + 16 * warp_id() * KV_BYTES, step);
    }
    UNROLL for (int h = 0; h < HALVES; h++) {
      hide_future(own, h, key + 16 * warp_id(), min(positions[h], unit.end_key - 1));
      if (WINDOWED) hide_past(own, h, key + 16 * warp_id(), max(positions[h] + 1 - a.window, unit.first_key));
      UNROLL for (int j = 0; j < 2; j++) {
        shared().scores[8 * h + row][8 * warp_id() + 4 * j + pair] = {own[j][2 * h], own[j][2 * h + 1]};
      }
    }

    ring.await_values(key, stage);
    float scores[TILE / 8][4];
    UNROLL for (int h = 0; h < HALVES; h++) {
      UNROLL for (int j = 0; j < TILE / 8; j++) {
        const float2 two = shared().scores[8 * h + row][4 * j + pair];
        scores[j][2 * h] = two.x, scores[j][2 * h + 1] = two.y;
      }
    }
    segment.template add_tile<KV_BYTES>(scores, a.score_scale, Ring::v_tile(stage), warp_id() * WARP_COLUMNS / 16);
    if (ends_segment(key, unit.end_key)) total.absorb(segment);
  }

  UNROLL for (int h = 0; h < HALVES; h++) {
    const Query query = query_at(8 * h + row);
    const bool exists = 8 * h + row < unit.queries;
    if (unit.record < 0) {
      total.store_output(a, h, query.row, query.head(), warp_id() * WARP_COLUMNS, exists);
    } else if (exists) {
      total.store_record(a, h, query.first_record + unit.record, query.head(), warp_id() * WARP_COLUMNS);
    }
  }
}

// Announces a unit's records, and merges the queries that now have all of theirs. It follows a barrier.
DEVICE void merge_complete_queries(const AttentionArgs& a, const Unit& unit) {
  bool is_complete = false;
  if (lane_id() < unit.queries && lane_id() % WARPS == warp_id()) {
    const Query query = query_at(lane_id());
    is_complete = arrives_last(a.arrivals + query.index, query.records);
  }
  __syncwarp();  // It passes what one lane has acquired on to the others.
  for (u32 lanes = __ballot_sync(ALL_LANES, is_complete); lanes; lanes &= lanes - 1) {
    const Query query = query_at(__ffs(lanes) - 1);
    merge_head(a, {query.row, query.first_record, query.records, 1}, query.head());
  }
}

KERNEL(THREADS, RESIDENT_BLOCKS) decode(AttentionArgs a) {
  const DecodePiece* pieces = a.work->decode();
  const Member* members = a.work->members();
  const u32 units = a.work->decode_count * KV_HEADS;
  if (!a.stores || a.shares_pool || blockIdx.x >= units) await_inputs();

  for (u32 index = blockIdx.x; index < units; index = shared().next_unit) {
    const Unit unit = {pieces[index / KV_HEADS], int(index % KV_HEADS)};
    Ring ring(a, unit);
    const bool stores_first = a.stores && unit.slot >= 0 && unit.end_key <= start_of_tile(unit.first_key) + 2 * TILE;
    if (!stores_first) ring.start();
    const int position = list_queries(unit, members);
    await_inputs();  // After the first unit, both return at once.
    admit_successor();

    // Each unit draws one ticket, so the last draw wraps round to 0.
    u32 ticket = 0;
    if (threadIdx.x == 0 && units > gridDim.x) ticket = atomicInc(a.tickets, units - 1);
    prepare_heads(a, unit);
    if (stores_first) {
      __syncthreads();
      ring.start();
    }

    if (GROUP <= 8 && unit.queries <= 8) {
      attend<1>(a, unit, ring, position);
    } else {
      attend<2>(a, unit, ring, position);
    }
    if (threadIdx.x == 0) shared().next_unit = gridDim.x + ticket;
    __syncthreads();
    if (unit.record >= 0) merge_complete_queries(a, unit);
  }
}
