package replay

// resultVersion rises when a field of result changes its meaning.
const resultVersion = 1

// result is one policy at one capacity, and a line of --output-file.
type result struct {
	Version     int     `json:"version"`
	Trace       string  `json:"trace"`
	TraceSHA256 string  `json:"trace_sha256"`
	BlockSize   int     `json:"block_size"`
	TimeScale   float64 `json:"time_scale"`
	Serial      bool    `json:"serial"`
	Cost        Cost    `json:"cost"`
	// Scheduler is nil in a serial replay.
	Scheduler *scheduling `json:"scheduler"`

	Policy       string `json:"policy"`
	PolicyConfig string `json:"policy_config"`
	// CapacityTokens is nil for an unlimited cache.
	CapacityTokens     *int `json:"capacity_tokens"`
	HostCapacityTokens int  `json:"host_capacity_tokens"`
	// These are left out unless the capacity was given in bytes, and unless a model was named.
	CapacityBytes int64      `json:"capacity_bytes,omitzero"`
	Model         modelSizes `json:"model,omitzero"`

	Requests int `json:"requests"`
	// Oversized counts the requests that did not fit the cache even alone.
	Oversized     int     `json:"oversized_requests"`
	InputTokens   int64   `json:"input_tokens"`
	HitTokens     int64   `json:"hit_tokens"`
	HostHitTokens int64   `json:"host_hit_tokens"`
	HitRate       float64 `json:"hit_rate"`
	// These are the parts of InputTokens and HitTokens that belong to the later half of the requests.
	SecondHalfInputTokens int64 `json:"second_half_input_tokens"`
	SecondHalfHitTokens   int64 `json:"second_half_hit_tokens"`
	// RecomputedTokens were computed although they had been before.
	RecomputedTokens int64 `json:"recomputed_tokens"`
	EvictedTokens    int64 `json:"evicted_tokens"`
	// PrefillSeconds is what all prompts would cost with no cache, and PrefillSavedSeconds what the hits spared of it.
	PrefillSeconds      float64 `json:"uncached_prefill_seconds"`
	PrefillSavedSeconds float64 `json:"prefill_saved_seconds"`

	// Only a serial replay has bounds, and only a full one has times.
	BeladyHitTokens    *int64       `json:"belady_hit_tokens,omitempty"`
	UnlimitedHitTokens *int64       `json:"unlimited_hit_tokens,omitempty"`
	TTFT               *percentiles `json:"ttft_ms,omitempty"`
	Retractions        *int64       `json:"retractions,omitempty"`
	// Seconds is the virtual time at which the last request ended.
	Seconds *float64 `json:"simulated_seconds,omitempty"`

	// RecordedHitTokens is what the server that recorded the trace hit.
	RecordedHitTokens *int64 `json:"recorded_hit_tokens,omitempty"`
	// RecordedPartialHitTokens is the part of that in blocks that matched only in part, which no replay can hit.
	RecordedPartialHitTokens *int64 `json:"recorded_partial_hit_tokens,omitempty"`

	// BadVictims counts the times that the policy named a node that could not be evicted.
	BadVictims       int64   `json:"bad_victims"`
	PolicyCPUSeconds float64 `json:"policy_cpu_seconds"`

	// policyLabel is the policy's name with the values that a grid gave it, and capacityLabel the capacity as the user typed it.
	policyLabel, capacityLabel string
	// secondHalf is the index of the first request of the second half.
	secondHalf int
	// narrowed is set if the queue's order made a choice while --max-queued-tokens kept requests from it.
	narrowed bool
}

type percentiles struct {
	P50 float64 `json:"p50"`
	P90 float64 `json:"p90"`
	P99 float64 `json:"p99"`
}

// capacityText is the capacity as the user typed it, with its unit.
func (res *result) capacityText() string {
	if res.CapacityBytes > 0 {
		return res.capacityLabel
	}
	return res.capacityLabel + " tokens"
}

// countPrompts adds all that does not depend on the cache.
func (res *result) countPrompts(w *workload) {
	res.secondHalf = len(w.requests) / 2
	var recorded, partial int64
	for i := range w.requests {
		request := &w.requests[i]
		if request.Repeat {
			continue
		}
		res.PrefillSeconds += res.Cost.computeNs(0, request.input) / 1e9
		if i >= res.secondHalf {
			res.SecondHalfInputTokens += int64(request.input)
		}
		recorded += int64(request.CachedTokens)
		partial += int64(request.CachedTokens % w.blockTokens)
	}
	if w.recorded {
		res.RecordedHitTokens = &recorded
		res.RecordedPartialHitTokens = &partial
	}
}

// count adds the first admission of the request with an index.
func (res *result) count(index, hitTokens, hostTokens, seenTokens int) {
	res.HitTokens += int64(hitTokens)
	if index >= res.secondHalf {
		res.SecondHalfHitTokens += int64(hitTokens)
	}
	res.HostHitTokens += int64(hostTokens)
	res.RecomputedTokens += int64(max(seenTokens-hitTokens, 0))
	res.PrefillSavedSeconds += res.Cost.computeNs(0, hitTokens) / 1e9
}
