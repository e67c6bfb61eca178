package source

import (
	"radish/internal/compute/program"
	"radish/internal/nvidia"
)

// These structures mirror those of the same names under cu/, where their fields are described.

// Header counts the real entries of a step's upload.
type Header struct{ Rows, Outputs, Samples, Adjusted int32 }

// AttentionWork locates one kind of attention's lists in the upload.
type AttentionWork struct {
	DecodeCount, DecodeOffset, MembersOffset              int32
	_                                                     int32
	PrefillCount, PrefillOffset, MergeCount, MergesOffset int32
}

// Byte offsets of the Header's counts of rows.
const (
	HeaderRows    = 0
	HeaderOutputs = 4
)

// Row is one row of a batch.
type Row struct{ Token, Position, Lane, Slot int32 }

// Piece is a run of rows against a range of keys.
type Piece struct {
	Row, Rows, Lane, Position int32
	FirstKey, EndKey          int32
	Record                    int32
	_                         int32
}

// DecodePiece is some heads of decoding rows against a range of keys that they share.
type DecodePiece struct {
	FirstQuery, Queries, Lane int32
	FirstKey, EndKey          int32
	Record                    int32
	Slot                      int32
	_                         int32
}

// NoSlot marks a DecodePiece that does not end with its row's own key.
const NoSlot = -1

// NoRecord marks a piece that covers all the keys of its rows.
const NoRecord = -1

// Merge lists a row's partial results.
type Merge struct{ Row, First, Count, Stride int32 }

// Member is a row that decode attends for.
type Member struct{ Row, First, Count, Position int32 }

// NoLane marks a Sampler whose sequence has drafts.
const NoLane = -1

// Sampler says how one row chooses its token.
type Sampler struct {
	Key                      uint64
	Lane, TopK               int32
	Sharpness, TopP, LogMinP float32
	_                        int32
}

// Adjustment locates one row's edits, which are laid out as step.Edit is, and its mask.
type Adjustment struct{ Edits, EditCount, Mask int32 }

// Scoring asks for one row's logprobs.
type Scoring struct {
	Output, Token, Top, ProbeCount int32
	Probes, Result                 int32
	_                              [2]int32
}

// SampledToken in a Scoring stands for the token that the row sampled.
const SampledToken = -1

// Ending is what a product does with its sums.
type Ending int32

// The endings.
const (
	Plain Ending = iota
	Gated
	Float32
)

// ProductArgs is the argument of product.
type ProductArgs struct {
	Y, X, W, Bias         nvidia.Ptr
	Rows, Outputs, Inputs int32
	Ending                Ending
	Activation            program.ActivationTerms
}

// GroupedArgs is the argument of a grouped product.
type GroupedArgs struct {
	ProductArgs
	Grouping
}

// Grouping says which rows of a grouped product go through which matrix.
type Grouping struct {
	Groups, Sources nvidia.Ptr
	MatrixBytes     int64
	XHeads, YHeads  int32
}

// RowGroup is one entry of a Grouping's list.
type RowGroup struct{ Matrix, FirstRow, Rows, _ int32 }

// Pool is one layer of a cache.
type Pool struct {
	Layer                nvidia.Ptr
	Slots                int32
	KeyScale, ValueScale float32
	WindowSlots          int32
}

// HeadPlace says where a KV head of a Window cache is.
type HeadPlace struct {
	Keys nvidia.Ptr
	Slot int32
	_    int32
}

// Rotation says how a layer's Q and K heads are normed and rotated.
type Rotation struct {
	Turns, QNorm, KNorm, Growths nvidia.Ptr
	Epsilon                      float32
	NormsValues                  int32
}

// AttentionArgs is the argument of prefill, decode and merge.
type AttentionArgs struct {
	Out, QKV                   nvidia.Ptr
	Pool                       Pool
	Table, Work                nvidia.Ptr
	RecordValues, RecordScales nvidia.Ptr
	Tickets, Arrivals          nvidia.Ptr
	TableStride                int32
	ScoreScale                 float32
	Stores, Window             int32
	Sinks                      nvidia.Ptr
	Rotation                   Rotation
	SharesPool                 int32
	_                          int32
}

// BeginArgs is the argument of begin_step.
type BeginArgs struct {
	Header, Rows, Frequencies, Turns, Growths, Table nvidia.Ptr
	TableStride, Pairs                               int32
	Scale                                            float32
	Growth                                           program.QueryGrowth
}

// StoreArgs is the argument of store_kv.
type StoreArgs struct {
	Header, Rows, QKV nvidia.Ptr
	Rotation          Rotation
	Pool              Pool
	Table             nvidia.Ptr
	TableStride       int32
	_                 int32
}

// EmbedArgs is the argument of embed and of embed_packed.
type EmbedArgs struct {
	Header, Rows, LastSampled, Table, Residual nvidia.Ptr
	Scale                                      float32
	Columns, FirstToken, Tokens                int32
}

// NormArgs is the argument of add_norm.
type NormArgs struct {
	Rows, Weights, Delta, Residual, Out nvidia.Ptr
	Epsilon, ResidualScale, DeltaScale  float32
}

// InnerNormArgs is the argument of inner_norm.
type InnerNormArgs struct {
	Rows, Weights, From, To nvidia.Ptr
	Stride, Adds            int32
	Epsilon                 float32
}

// CapArgs is the argument of cap_logits.
type CapArgs struct {
	Logits nvidia.Ptr
	Stride int32
	Limit  float32
}

// SampleArgs is the argument of sample.
type SampleArgs struct {
	Header, Samplers, Logits, Adjustments, Tokens, LastSampled nvidia.Ptr
	First, Vocab, Stride, UnlessAdjusted                       int32
}

// Verification is a sequence with drafts.
type Verification struct {
	FirstRow, Drafts, FirstSample, Lane int32
	FirstDraft, List                    int32
	_                                   [2]int32
}

// AcceptArgs is the argument of accept_drafts.
type AcceptArgs struct {
	Verifications, Rows, Tokens, Kept, LastSampled, Replay nvidia.Ptr
	Count                                                  int32
	_                                                      int32
}

// ScoreArgs is the argument of score.
type ScoreArgs struct {
	Scorings, Probes, Logits, Results nvidia.Ptr
	First, Vocab, Stride              int32
}

// GatherArgs is the argument of gather_rows.
type GatherArgs struct {
	To, From, Picks nvidia.Ptr
	RowChunks       int32
}

// ColumnArgs is the argument of gather_columns.
type ColumnArgs struct {
	To, From, Picks             nvidia.Ptr
	Count, ToStride, FromStride int32
}

// GateArgs is the argument of gate.
type GateArgs struct {
	To, Gate, Up   nvidia.Ptr
	Chunks, Stride int32
	Activation     program.ActivationTerms
}

// MaxMoveSlots bounds the slots of one launch of move_kv.
const MaxMoveSlots = 256

// MoveArgs is the argument of move_kv.
type MoveArgs struct {
	Layers, Staging                                nvidia.Ptr
	PoolSlots, HeadChunks, LayerChunks, SlotChunks int32
	StagingChunks, ToPool                          int32
	Slots                                          [MaxMoveSlots]int32
}

// CopyArgs is the argument of copy_words and of scatter_words.
type CopyArgs struct {
	To, From nvidia.Ptr
	Words    int32
}

// CompareArgs is the argument of compare_rows.
type CompareArgs struct {
	Rows, Differs nvidia.Ptr
	RowChunks     int32
}

// ScanArgs is the argument of scan.
type ScanArgs struct{ From, Sink nvidia.Ptr }
