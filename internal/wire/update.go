package wire

import (
	"time"

	"radish/internal/step"
)

// Update is one message from the scheduler: one after each step, one after commands that need an
// answer, and at least one a second while any request is live.
type Update struct {
	// Ready is set in a process's first update, unless it could not start.
	Ready *Info
	// Fatal is the one-line cause of the process's exit, in its last update.
	Fatal string

	// Stats already accounts for everything else in this update.
	Stats       Stats
	Outputs     []Output
	Flushes     []FlushResult
	Inspections []Inspection
	TreeChanges []TreeChange
	DiskAnswers []DiskAnswer
}

// Info is what the scheduler process settled on at start.
type Info struct {
	Device, DeviceName, DType string
	// Quantization and KVCacheDType are empty for weights, and for KV, in DType.
	Quantization, KVCacheDType string
	Vocab                      int
	// ContextTokens bounds a request's prompt plus output. Any such request fits the pool alone.
	ContextTokens          int
	PoolTokens, HostTokens int
	PageSize               int
	ChunkTokens            int
	MaxRunning             int
	MemFraction            float64
	// Caches is what the model keeps beside KV. It takes its slots from the same pool.
	Caches step.Caches
	// DraftRows is how many rows a step has for drafts, beyond ChunkTokens and MaxRunning.
	DraftRows int
	// MaxDrafts bounds those of one request.
	MaxDrafts int
	// StagingSlots counts the host slots, after the first HostTokens, that the disk tier keeps for its
	// transfers. It is 0 without a disk tier.
	StagingSlots int
	// EmbeddingSize, unless 0, says that the model cannot generate, and gives each prompt an embedding this long.
	EmbeddingSize int

	BytesPerSlot, WeightBytes, WorkspaceBytes, AvailableBytes int64
}

// Output is news of one request. Its parts happened in the order of the fields. An update may hold
// several outputs for one request.
type Output struct {
	ID uint64
	// Admission is set once, when the request is first ready to run.
	Admission *Admission
	// PromptScores continues the scores that Logprobs.PromptFrom asked for.
	PromptScores []step.Score
	// Tokens are newly sampled. A stop token is included.
	Tokens []int32
	// Drafts counts those that the step verified. All of Tokens but the last are drafts that it kept.
	Drafts int
	// Scores has an entry for each of Tokens if Logprobs.Output was set.
	Scores []step.Score
	// Embedding is the final hidden state of the prompt's last token. The same update has the Finish.
	Embedding []float32
	// Retracted says that the request went back to the queue. It resumes by itself.
	Retracted bool
	Finish    *Finish
}

// Admission reports what the cache did for a prompt.
type Admission struct {
	// CachedTokens counts prompt tokens that were not computed. HostTokens of them came from the host
	// tier, and DiskTokens from the disk tier.
	CachedTokens, HostTokens, DiskTokens int
	// HasDisk says that there is a disk tier.
	HasDisk bool
	// Miss says why no more were cached, and MissAt where: at CachedTokens, except that a divergence
	// may lie further into that page.
	Miss      MissReason
	MissAt    int
	QueueTime time.Duration
}

// MissReason says why a prompt's tail had to be computed.
type MissReason uint8

// The reasons, in the order in which they are tried.
const (
	// MissNone is a full hit: all whole pages before the prompt's last token were cached.
	MissNone MissReason = iota
	// MissBypassed means that the request or the server kept the cache from being used.
	MissBypassed
	// MissEvicted means that more of the prompt was once cached.
	MissEvicted
	// MissDiverged means that a cached prompt shares at least one token and then continues differently.
	MissDiverged
	// MissNew is every other miss.
	MissNew
	// MissReasons counts the values above.
	MissReasons
)

// MissNoState means that KV matched further than a model that forgets could resume. It is tried after
// MissBypassed. It stands apart from the others because the length of Stats.MissedTokens is fixed.
const MissNoState = MissReasons

// String returns the reason's name in replies and metrics.
func (r MissReason) String() string {
	return [...]string{"none", "bypassed", "evicted", "diverged", "new", "no_state"}[r]
}

// Finish ends a request.
type Finish struct {
	Reason FinishReason
	// Message gives the cause of FinishRefused.
	Message string
}

// FinishReason says why a request ended.
type FinishReason uint8

// The ways in which a request ends.
const (
	// FinishStop means that the last token is one of StopTokens or of the grammar's EndTokens.
	FinishStop FinishReason = iota
	FinishLength
	FinishAbort
	// FinishRefused means that the request itself is at fault, as with an id outside the vocabulary.
	FinishRefused
)

// FlushResult answers a Flush.
type FlushResult struct {
	ID      uint64
	Flushed bool
	// DiskErr, unless empty, says why the disk tier may still have blocks although the rest was Flushed.
	DiskErr string
}

// Inspection describes the tree's shape without its tokens.
type Inspection struct {
	ID                        uint64
	Namespaces, Nodes, Leaves int
	// MaxDepthTokens is the longest cached prefix, and MaxChildren the widest branch.
	MaxDepthTokens, MaxChildren int
	// SharedTokens counts the tokens that lie on the way to two or more leaves.
	SharedTokens int
}

// SlotUse counts the slots of one cache that requests hold, and those that only the tree does.
type SlotUse struct{ Used, Evictable int }

// KV returns the slots that hold the KV of full attention.
func (s *Stats) KV() SlotUse {
	return SlotUse{
		Used:      s.UsedTokens - s.Windows.Used - s.States.Used,
		Evictable: s.EvictableTokens - s.Windows.Evictable - s.States.Evictable,
	}
}

// Missed returns the prompt tokens that were computed for a reason, which may be MissNoState.
func (s *Stats) Missed(reason MissReason) int64 {
	if reason == MissNoState {
		return s.NoStateTokens
	}
	return s.MissedTokens[reason]
}

// Stats is the scheduler's state. Counters start at zero with each process and survive a flush.
type Stats struct {
	// Running requests hold a lane. Waiting ones do not; of those, AwaitingGrammar cannot start yet
	// and AwaitingResume were retracted.
	Running, Waiting, AwaitingGrammar, AwaitingResume int
	// WaitingTokens sums the waiting requests' lengths, and WaitingUncachedTokens the part of them
	// that was not cached when last looked up.
	WaitingTokens, WaitingUncachedTokens int
	// FreeTokens + EvictableTokens + UsedTokens is the pool.
	FreeTokens, EvictableTokens, UsedTokens int
	// Windows and States are the parts of UsedTokens and EvictableTokens that do not hold full KV.
	Windows, States SlotUse
	HostUsedTokens  int
	NewTokenRatio   float64
	// LastHitRate is the cached share of the prompts admitted by the latest step that admitted any.
	LastHitRate float64

	// Steps counts finished steps.
	Steps int64
	// Admitted counts first admissions; each of their prompts' tokens is in exactly one of
	// DeviceHitTokens, HostHitTokens, DiskHitTokens and MissedTokens. Uncounted requests are left out.
	// The entry for MissNone holds the tail that even a full hit computes.
	Admitted, DeviceHitTokens, HostHitTokens int64
	DiskHitTokens                            int64
	MissedTokens                             [MissReasons]int64
	// NoStateTokens is the entry of MissedTokens for MissNoState.
	NoStateTokens int64
	// These three count work step by step, repeats after a retraction included.
	PrefillComputedTokens, PrefillCachedTokens, DecodeTokens int64
	// With speculation, Verifications counts each request's decode steps, even those without drafts.
	Verifications, Drafts, KeptDrafts int64

	Retractions, RetractedInputTokens, RetractedOutputTokens int64
	// Evictions counts the times that room had to be made, and EvictionTime sums what they took.
	Evictions, EvictedTokens int64
	EvictionTime             time.Duration

	Disk DiskStats
}
