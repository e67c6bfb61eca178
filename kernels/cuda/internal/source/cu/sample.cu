// Chooses tokens and scores rows, a block to a row, without sorting the vocabulary.
#include "logits.cuh"

struct __align__(16) Sampler {
  u64 key;
  int lane;  // Whose last token this is, or -1 if accept.cu decides that.
  int top_k;
  float sharpness;  // 1 / temperature, or 0 to take the best.
  float top_p;
  float log_min_p;
  int unused;
};

// Offsets count words from the start of the adjustments.
struct Adjustment {
  int edits, edit_count;
  int mask;  // 0 for none.
};

struct Edit {
  int token;
  float repetition;  // While the row is being sampled, this holds the raw logit.
  float add;
};

struct SampleArgs {
  const Header* header;
  const Sampler* samplers;
  float* logits;     // Block b's row is b.
  int* adjustments;  // Null, or an Adjustment for each block and then what those point to.
  int *tokens, *last_sampled;
  int first;  // Block b's sampler and token are first + b.
  int vocab, stride;
  int unless_adjusted;  // Set in a graph, whose step may turn out to wait for adjustments.
};

// step.Uniform, as Gumbel noise.
DEVICE float noise(u64 key, int token) {
  u64 x = key + u64(token) * 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  x ^= x >> 31;
  return -logf(-logf((float(u32(x >> 41)) + 0.5f) * (1.0f / (1 << 23))));
}
constexpr float LOUDEST_NOISE = 16.7f;

// Top-k and top-p both keep the tokens above some logit. So the noisy best of a larger set is also
// the best of the candidates, if it is one of them; and if it is not, neither is any token at or
// below its logit. Each round halves the remaining probability on average, and most rows need one.
DEVICE int draw(const Logits& logits, const Sampler& s, Ranked top) {
  const float peak = value_of(top);
  const float top_score = noise(s.key, token_of(top));
  for (float rejected = minus_infinity();;) {
    float best = top_score;
    int best_token = token_of(top);
    logits.visit([&](int token, float logit) {
      const float scaled = (logit - peak) * s.sharpness;
      if (logit <= rejected || scaled < s.log_min_p || scaled + LOUDEST_NOISE < best) return;
      const float score = scaled + noise(s.key, token);
      if (score > best) best = score, best_token = token;
    });
    const int token = token_of(best_of_block(rank(best, best_token)));
    const float chosen = logits.at(token);
    if (chosen == peak || (s.top_k == 0 && s.top_p == 0)) return token;

    float all = 0, above = 0, count = 0;
    logits.visit([&](int, float logit) {
      const float weight = exp2_fast((logit - peak) * s.sharpness * LOG2_E);
      all += weight;
      if (logit > chosen) above += weight, count++;
    });
    const bool within_k = s.top_k == 0 || sum_block<THREADS>(count) < s.top_k;
    if (within_k && (s.top_p == 0 || sum_block<THREADS>(above) < s.top_p * sum_block<THREADS>(all))) return token;
    rejected = chosen;
  }
}

KERNEL(THREADS) sample(SampleArgs a) {
  await_inputs();
  admit_successor();
  const int index = a.first + blockIdx.x;
  if (index >= a.header->samples || (a.unless_adjusted && a.header->adjusted)) return;
  const Sampler s = a.samplers[index];
  Adjustment adjustment = {};
  if (a.adjustments) adjustment = reinterpret_cast<const Adjustment*>(a.adjustments)[blockIdx.x];
  Edit* edits = reinterpret_cast<Edit*>(a.adjustments + adjustment.edits);
  float* row = a.logits + i64(blockIdx.x) * a.stride;

  for (int i = threadIdx.x; i < adjustment.edit_count; i += THREADS) {
    const Edit edit = edits[i];
    const float raw = row[edit.token];
    edits[i].repetition = raw;
    row[edit.token] = (raw > 0 ? raw / edit.repetition : raw * edit.repetition) + edit.add;
  }
  __syncthreads();

  const Logits logits{row, adjustment.mask ? reinterpret_cast<const u32*>(a.adjustments + adjustment.mask) : nullptr, a.vocab};
  const Ranked top = best_of_block(logits.own_best());
  const int token = s.sharpness > 0 && isfinite(value_of(top)) ? draw(logits, s, top) : token_of(top);
  if (threadIdx.x == 0) {
    a.tokens[index] = token;
    if (s.lane >= 0) a.last_sampled[s.lane] = token;
  }

  // Scores are of the raw logits.
  __syncthreads();
  for (int i = threadIdx.x; i < adjustment.edit_count; i += THREADS) row[edits[i].token] = edits[i].repetition;
}

struct __align__(16) Scoring {
  int output;  // Which of the step's output rows.
  int token;   // -1 for the one that the row sampled.
  int top, probe_count;
  int probes;  // Where its tokens start in ScoreArgs.probes.
  int result;  // Where it writes: the token, its logprob, `top` such pairs, and the probes' logprobs.
  int unused[2];
};

struct ScoreArgs {
  const Scoring* scorings;
  const int* probes;
  const float* logits;  // Starts at output row `first`.
  int* results;         // Starts with the sampled tokens.
  int first;
  int vocab, stride;
};

KERNEL(THREADS) score(ScoreArgs a) {
  await_inputs();
  admit_successor();
  const Scoring s = a.scorings[blockIdx.x];
  const Logits logits{a.logits + i64(s.output - a.first) * a.stride, nullptr, a.vocab};
  Ranked own = logits.own_best();
  Ranked best = best_of_block(own);
  const float peak = value_of(best);
  float weight = 0;
  logits.visit([&](int, float logit) { weight += exp2_fast((logit - peak) * LOG2_E); });
  const float log_weight = logf(sum_block<THREADS>(weight));
  auto logprob = [&](float logit) { return __float_as_int(fmaxf(logit - peak - log_weight, minus_infinity())); };

  int* result = a.results + s.result;
  if (threadIdx.x == 0) {
    result[0] = s.token < 0 ? a.results[s.output] : s.token;
    result[1] = logprob(logits.at(result[0]));
  }
  for (int i = threadIdx.x; i < s.probe_count; i += THREADS) {
    result[2 + 2 * s.top + i] = logprob(logits.at(a.probes[s.probes + i]));
  }
  // Each thread offers the best of its share. When that is taken, its warp finds its next best.
  for (int i = 0; i < s.top; i++) {
    if (threadIdx.x == 0) result[2 + 2 * i] = token_of(best), result[3 + 2 * i] = logprob(value_of(best));
    const int owner = token_of(best) / 4 % THREADS;
    if (warp_id() == owner / 32) {
      Ranked next = 0;
      logits.visit(4 * (owner + lane_id() * THREADS), 4 * THREADS * 32, [&](int token, float logit) {
        const Ranked r = rank(logit, token);
        if (r < best && r > next) next = r;
      });
      next = best_of_warp(next);
      if (threadIdx.x == owner) own = next;
    }
    best = best_of_block(own);
  }
}

struct CapArgs {
  float* logits;
  int stride;
  float limit;
};

// Turns each logit x into limit * tanh(x / limit), a logit a thread. Block (x, row) takes part of a row.
KERNEL(THREADS) cap_logits(CapArgs a) {
  admit_successor();
  await_inputs();
  const int token = blockIdx.x * THREADS + threadIdx.x;
  if (token >= a.stride) return;
  float& logit = a.logits[i64(blockIdx.y) * a.stride + token];
  logit = a.limit * (1 - 2 * reciprocal(1 + exp2_fast(logit * (2 * LOG2_E / a.limit))));
}
