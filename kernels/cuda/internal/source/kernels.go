package source

import (
	"fmt"

	"radish/internal/nvidia"
)

// Sizes that the host and the kernels agree on.
const (
	// ChunkBytes is what one thread moves at a time.
	ChunkBytes = 16
	// TileKeys is how many keys attention takes at a time.
	TileKeys = 64
	// SegmentKeys is where attention cuts a context. It is part of the arithmetic: changing it
	// changes the bits of every long context.
	SegmentKeys = 256
	// PrefillQueries bounds a prefill piece's rows times the heads that share a KV head.
	PrefillQueries = 128
	// DecodeQueries bounds a decode piece's queries for each KV head.
	DecodeQueries = 16
	// ScanBlockBytes is what one block of scan reads.
	ScanBlockBytes = 8 * 256 * ChunkBytes
)

// Residual is the kernels that depend on the width of the residual, or of a norm.
type Residual struct{ Embed, Norm, InnerNorm *nvidia.Kernel }

// Residual loads them.
func (l *Library) Residual(columns int) (k Residual, err error) {
	err = l.load("residual.cu", defines{"COLUMNS": columns},
		request{&k.Embed, "embed", 256, 0}, request{&k.Norm, "add_norm", 256, 0}, request{&k.InnerNorm, "inner_norm", 256, 0})
	return k, err
}

// Sampling is the kernels that read logits.
type Sampling struct{ Sample, Score, Cap *nvidia.Kernel }

// Sampling loads them.
func (l *Library) Sampling() (k Sampling, err error) {
	err = l.load("sample.cu", nil, request{&k.Sample, "sample", 1024, 0}, request{&k.Score, "score", 1024, 0}, request{&k.Cap, "cap_logits", 1024, 0})
	return k, err
}

// Accept loads the kernel that decides which drafts are kept.
func (l *Library) Accept() (k *nvidia.Kernel, err error) {
	err = l.load("accept.cu", nil, request{&k, "accept_drafts", 256, 0})
	return k, err
}

// Movers is the kernels that move or scan memory.
type Movers struct{ Gather, GatherColumns, Gate, Copy, Scatter, MoveKV, Compare, Scan *nvidia.Kernel }

// Movers loads them.
func (l *Library) Movers() (k Movers, err error) {
	err = l.load("move.cu", nil,
		request{&k.Gather, "gather_rows", 256, 0},
		request{&k.GatherColumns, "gather_columns", 256, 0},
		request{&k.Gate, "gate", 256, 0},
		request{&k.Copy, "copy_words", 256, 0},
		request{&k.Scatter, "scatter_words", 256, 0},
		request{&k.MoveKV, "move_kv", 256, 0},
		request{&k.Compare, "compare_rows", 256, 0},
		request{&k.Scan, "scan", 256, 0})
	if err != nil {
		return k, err
	}
	for _, kernel := range []*nvidia.Kernel{k.Copy, k.Scatter, k.MoveKV, k.Compare, k.Scan} {
		kernel.Overlaps = false
	}
	return k, nil
}

// Tile is a shape of the product kernel; see cu/product.cu, or cu/packed_product.cu if it is Packed.
type Tile struct {
	Outputs, Rows, Depth  int
	OutputWarps, RowWarps int
	LoadWarps             int
	// MaxStages is how deep the pipeline is on a card with the shared memory for it.
	MaxStages int
	Packed    bool
	// Grouped makes it the kernel for a stack of matrices, which takes GroupedArgs.
	Grouped bool `json:",omitempty"`
}

func (t Tile) String() string {
	name := fmt.Sprintf("%dx%dx%d", t.Outputs, t.Rows, t.Depth)
	if t.Grouped {
		name += "_grouped"
	}
	if t.Packed {
		return "packed_" + name
	}
	return name
}

// Product loads the product kernel for a tile.
func (l *Library) Product(t Tile) (k *nvidia.Kernel, err error) {
	stageBytes := (t.Outputs + t.Rows) * 2 * t.Depth
	stages := min(t.MaxStages, l.Card.SharedBytesPerBlock/stageBytes)
	if stages < 2 {
		return nil, fmt.Errorf("%s has %d bytes of shared memory a block, and tile %s needs %d", l.Card.Name, l.Card.SharedBytesPerBlock, t, 2*stageBytes)
	}
	threads := 32 * (t.OutputWarps*t.RowWarps + t.LoadWarps)
	constants := defines{
		"OUTPUTS": t.Outputs, "ROWS": t.Rows, "DEPTH": t.Depth, "STAGES": stages,
		"OUTPUT_WARPS": t.OutputWarps, "ROW_WARPS": t.RowWarps, "LOAD_WARPS": t.LoadWarps, "GROUPED": int(Bit(t.Grouped)),
	}
	err = l.load("product.cu", constants, request{&k, "product_" + t.String(), threads, stages * stageBytes})
	return k, err
}
