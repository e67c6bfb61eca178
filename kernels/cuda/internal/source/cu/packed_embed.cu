// Embeddings from a quantised table, in the format that packed.cuh takes.
#include "packed.cuh"
#include "step.cuh"

constexpr int THREADS = 256;

struct PackedEmbedArgs {
  const Header* header;
  const Row* rows;
  const int* last_sampled;  // By lane.
  const void* table;
  float2* residual;
  float scale;
  int columns;
  int first_token, tokens;  // Those that the table has. Any other gets zeros.
};

// A block takes a row. Four threads take a slab, as the four lanes that hold that row in a product.
KERNEL(THREADS) embed_packed(PackedEmbedArgs a) {
  admit_successor();
  await_inputs();
  if (blockIdx.x >= a.header->rows) return;
  const Row row = a.rows[blockIdx.x];
  const int token = (row.token < 0 ? a.last_sampled[row.lane] : row.token) - a.first_token;
  if (u32(token) >= a.tokens) {
    for (int i = threadIdx.x; i < a.columns / 2; i += THREADS) a.residual[i64(blockIdx.x) * a.columns / 2 + i] = {};
    return;
  }
  const int slabs = slabs_of(a.columns), quarter = threadIdx.x % 4;
  const char* strip = strip_at(a.table, token / STRIP_ROWS, slabs);
  const float whole_scale = row_scale(strip, slabs, token % STRIP_ROWS) * a.scale;
  const bool lower = token % STRIP_ROWS >= 8;
  float2* out = a.residual + i64(blockIdx.x) * a.columns / 2 + quarter;

  for (int s = threadIdx.x / 4; s < slabs; s += THREADS / 4) {
    Slab slab;
    slab.open(strip + s * SLAB_BYTES, token % 8 * 4 + quarter);
    UNROLL for (int first = 0; first < SLAB_COLUMNS; first += 64) {
      u32 operands[4][4];
      slab.widen(operands, first);
      UNROLL for (int octet = 0; octet < 8; octet++) {
        const int in_slab = first + 8 * octet, column = s * SLAB_COLUMNS + in_slab;
        const u32 pair = lower ? operands[octet / 2][octet % 2 * 2 + 1] : operands[octet / 2][octet % 2 * 2];
        const float scale = (lower ? slab.scale(in_slab, 1) : slab.scale(in_slab, 0)) * whole_scale;
        if (column < a.columns) out[column / 2] = {low_of(pair) * scale, high_of(pair) * scale};
      }
    }
  }
}
