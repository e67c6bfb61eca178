// program.Recur, for keys of KEY_SIZE and values of VALUE_SIZE. DELTA chooses the rule.
//
// A block takes COLUMNS columns of one head's matrix through all of a run's rows. They stay in its registers
// from the first row to the last, so a state is read once, and written once for each stop. Prefill and
// decode are the same code, and so have the same bits.
//
// A thread holds 4 columns of 16 elements of the key. The KEY_LANES threads with the same columns add up
// their products by shuffles. Columns do not see each other, so no row needs a barrier.
#include "recurrent.cuh"

constexpr int COLUMNS = 64, HEAD_BLOCKS = VALUE_SIZE / COLUMNS;
constexpr int THREAD_KEYS = 16, KEY_LANES = KEY_SIZE / THREAD_KEYS, THREADS = KEY_LANES * COLUMNS / 4;
constexpr int TILE = 16;  // Rows whose inputs are in shared memory at a time.
constexpr int KEY_QUADS = KEY_SIZE / 4, COLUMN_QUADS = COLUMNS / 4;

struct RecurArgs {
  u16* to;
  const u16 *queries, *keys, *values;  // Their rows are `channels` apart.
  const u16 *steps, *strengths;
  const float *step_bias, *log_rates, *skips;
  const RecurrentWork* work;
  u16* draft_gates;  // Receives [draft][steps, strengths][heads].
  States states;
  int channels, step_stride, strength_stride;
  int heads, group, unused;
};

// A tile's inputs, widened once for the whole block.
struct Tile {
  float4 queries[TILE * KEY_QUADS], keys[TILE * KEY_QUADS], values[TILE * COLUMN_QUADS];
  float2 gates[TILE];  // The decay, and the factor of the change.
};

// The columns that a block takes.
struct Part {
  int head, first_column;
};

// A thread's share of the next tile. It is loaded while the last tile is computed.
struct Loader {
  static constexpr int KEY_LOADS = TILE * KEY_QUADS / THREADS, VALUE_LOADS = TILE * COLUMN_QUADS / THREADS;

  DEVICE void load(const RecurArgs& a, const Part& part, int first_row, int rows) {
    auto quad_of = [&](const u16* first, int index, int row_quads) {
      const int row = index / row_quads;
      return row < rows ? reinterpret_cast<const uint2*>(first + i64(first_row + row) * a.channels)[index % row_quads] : uint2{};
    };
    const int key_column = part.head / a.group * KEY_SIZE;
    UNROLL for (int i = 0; i < KEY_LOADS; i++) {
      queries[i] = quad_of(a.queries + key_column, i * THREADS + threadIdx.x, KEY_QUADS);
      keys[i] = quad_of(a.keys + key_column, i * THREADS + threadIdx.x, KEY_QUADS);
    }
    UNROLL for (int i = 0; i < VALUE_LOADS; i++) values[i] = quad_of(a.values + part.first_column, i * THREADS + threadIdx.x, COLUMN_QUADS);
    if (int(threadIdx.x) < min(rows, TILE)) {
      const i64 row = first_row + threadIdx.x;
      step = a.steps[row * a.step_stride + part.head];
      if (DELTA) strength = a.strengths[row * a.strength_stride + part.head];
    }
  }

  DEVICE void store(Tile& tile, float step_bias, float rate) const {
    UNROLL for (int i = 0; i < KEY_LOADS; i++) {
      tile.queries[i * THREADS + threadIdx.x] = unpack(queries[i]);
      tile.keys[i * THREADS + threadIdx.x] = unpack(keys[i]);
    }
    UNROLL for (int i = 0; i < VALUE_LOADS; i++) tile.values[i * THREADS + threadIdx.x] = unpack(values[i]);
    if (threadIdx.x < TILE) {
      const float x = low_of(step) + step_bias, softplus = fmaxf(x, 0) + log1pf(expf(-fabsf(x)));
      tile.gates[threadIdx.x] = {expf(-rate * softplus), DELTA ? sigmoid_fast(low_of(strength)) : softplus};
    }
  }

  uint2 queries[KEY_LOADS], keys[KEY_LOADS], values[VALUE_LOADS];
  u16 step = 0, strength = 0;
};

using Matrix = float4[THREAD_KEYS];

DEVICE int key_lane() { return threadIdx.x % KEY_LANES; }

DEVICE float4 times(float4 v, float by) { return {v.x * by, v.y * by, v.z * by, v.w * by}; }

DEVICE float4 add_product(float4 sum, float4 v, float by) {
  return {fmaf(v.x, by, sum.x), fmaf(v.y, by, sum.y), fmaf(v.z, by, sum.z), fmaf(v.w, by, sum.w)};
}

// Takes this thread's elements of a key or a query.
DEVICE void load_elements(float (&elements)[THREAD_KEYS], const float4* head) {
  UNROLL for (int i = 0; i < THREAD_KEYS; i += 4) {
    const float4 v = head[i / 4 * KEY_LANES + key_lane()];
    elements[i] = v.x, elements[i + 1] = v.y, elements[i + 2] = v.z, elements[i + 3] = v.w;
  }
}

// Multiplies the whole matrix by a key or a query, for this thread's columns.
DEVICE float4 recall(const Matrix& matrix, const float (&elements)[THREAD_KEYS]) {
  float4 sum = {};
  UNROLL for (int i = 0; i < THREAD_KEYS; i++) sum = add_product(sum, matrix[i], elements[i]);
  return {sum_lanes<KEY_LANES>(sum.x), sum_lanes<KEY_LANES>(sum.y), sum_lanes<KEY_LANES>(sum.z), sum_lanes<KEY_LANES>(sum.w)};
}

// Takes the matrix through one of the tile's rows, and returns that row's output.
DEVICE float4 advance(Matrix& matrix, const Tile& tile, int row, float skip) {
  float key[THREAD_KEYS], query[THREAD_KEYS];
  load_elements(key, tile.keys + row * KEY_QUADS);
  load_elements(query, tile.queries + row * KEY_QUADS);
  const float4 value = tile.values[row * COLUMN_QUADS + threadIdx.x / KEY_LANES];
  const float2 gates = tile.gates[row];
  const float4 change = times(DELTA ? add_product(value, recall(matrix, key), -gates.x) : value, gates.y);
  UNROLL for (int i = 0; i < THREAD_KEYS; i++) matrix[i] = add_product(times(matrix[i], gates.x), change, key[i]);
  const float4 output = recall(matrix, query);
  return DELTA ? output : add_product(output, value, skip);
}

// Copies what a replay needs of the drafts, apart from what convolve keeps.
DEVICE void keep_drafts(const RecurArgs& a) {
  for (int i = blockIdx.x; i < a.work->draft_count; i += gridDim.x) {
    const i64 row = a.work->drafts()[i];
    u16* const gates = a.draft_gates + i64(i) * 2 * a.heads;
    for (int head = threadIdx.x; head < a.heads; head += THREADS) {
      gates[head] = a.steps[row * a.step_stride + head];
      if (DELTA) gates[a.heads + head] = a.strengths[row * a.strength_stride + head];
    }
  }
}

KERNEL(THREADS, RESIDENT_BLOCKS) recur(RecurArgs a) {
  __shared__ Tile tile;
  await_inputs();
  admit_successor();
  keep_drafts(a);
  const int parts = a.heads * HEAD_BLOCKS;
  for (int item = blockIdx.x; item < a.work->run_count * parts; item += gridDim.x) {
    const Run run = a.work->runs()[item / parts];
    const int index = item % parts;
    const Part part = {index / HEAD_BLOCKS, index * COLUMNS};
    const float step_bias = a.step_bias[part.head], rate = expf(a.log_rates[part.head]), skip = DELTA ? 0 : a.skips[part.head];
    // In the state, a part is [THREAD_KEYS][THREADS].
    auto kept = [&](int list, int i) -> float4& { return a.states.at<float4>(list, 16 * ((index * THREAD_KEYS + i) * THREADS + threadIdx.x)); };
    uint2* const outputs = reinterpret_cast<uint2*>(a.to + part.first_column) + threadIdx.x / KEY_LANES;

    Matrix matrix = {};
    if (run.from >= 0) {
      UNROLL for (int i = 0; i < THREAD_KEYS; i++) matrix[i] = kept(run.from, i);
    }
    int row = run.first_row;
    for (int s = 0; s < run.stops; s++) {
      const Stop stop = a.work->stops()[run.first_stop + s];
      const int end = run.first_row + stop.end;
      Loader loader;
      loader.load(a, part, row, end - row);
      while (row < end) {
        __syncthreads();  // The last tile has been read.
        loader.store(tile, step_bias, rate);
        __syncthreads();
        const int rows = min(TILE, end - row);
        if (row + TILE < end) loader.load(a, part, row + TILE, end - row - TILE);
        _Pragma("unroll 2") for (int i = 0; i < rows; i++) {
          const float4 y = advance(matrix, tile, i, skip);
          if (key_lane() == 0) outputs[i64(row + i) * parts * COLUMN_QUADS] = {pack(y.x, y.y), pack(y.z, y.w)};
        }
        row += rows;
      }
      if (stop.list < 0) continue;
      UNROLL for (int i = 0; i < THREAD_KEYS; i++) kept(stop.list, i) = matrix[i];
    }
  }
}
