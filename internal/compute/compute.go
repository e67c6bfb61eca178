// Package compute is the interface between a model's program and the back ends that run it, which
// are kernels/cpu and kernels/cuda.
package compute

import (
	"fmt"

	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/internal/step"
	"radish/kernels"
)

// Device holds weights and starts engines. It is opened for one 16-bit type, to which it rounds
// matrices and KV. One goroutine, locked to its thread, uses it and its engines.
type Device interface {
	Sizer
	Info() kernels.Info
	// Memory reports the device's memory as it is now.
	Memory() (kernels.Memory, error)
	// Load streams a weight into the device's own layout. It never holds a second whole copy. The
	// weight's data is not read afterwards.
	Load(w weight.Weight) error
	// InputRounding returns how far a product with a matrix of this format may round an input, as a
	// share of the largest input near it. It is 0 if inputs keep at least the device's 16-bit type.
	InputRounding(format weight.Format) float64
	// Start allocates all that the capacity will ever need, and prepares the program so that the
	// first step is as fast as the second. The program's weights have been loaded.
	Start(p *program.Program, capacity Capacity) (Engine, error)
	// Ceilings measures how fast the device can read memory and multiply matrices.
	Ceilings() (kernels.Ceilings, error)
	// Close releases the weights. Engines are closed first.
	Close() error
}

// Sizer is what can be asked of a kind of device without having one.
type Sizer interface {
	// Check refuses a program that the device cannot run. It reads no weights.
	Check(p *program.Program) error
	// WorkspaceBytes bounds what Start takes, apart from weights and the pool. PoolSlots may still be zero.
	WorkspaceBytes(p *program.Program, capacity Capacity) int64
}

// Capacity fixes how much an engine can hold.
type Capacity struct {
	// MaxRows bounds a batch's rows, Lanes its sequences, and ContextTokens their positions.
	MaxRows, Lanes, ContextTokens int
	// DraftRows is how many of MaxRows may be drafts.
	DraftRows int
	// PoolSlots and HostSlots count the slots on the device and in the host tier. Memory for slots
	// that were never written should cost the host nothing, where the device allows it.
	PoolSlots, HostSlots int
}

// Validate checks that an engine of this capacity could run a step.
func (c Capacity) Validate() error {
	if min(c.MaxRows, c.Lanes, c.ContextTokens, c.PoolSlots) < 1 || c.HostSlots < 0 {
		return fmt.Errorf("an engine needs at least one row, lane, position and slot, not %+v", c)
	}
	if c.DraftRows < 0 || c.DraftRows >= c.MaxRows {
		return fmt.Errorf("an engine of %d rows cannot have %d of them for drafts", c.MaxRows, c.DraftRows)
	}
	return nil
}

// NewChecker returns the check of the batches that an engine of this capacity can run.
func (c Capacity) NewChecker(p *program.Program) *step.Checker {
	stores, _ := p.Split()
	return step.NewChecker(step.Limits{
		ImportCols: p.ImportCols(), CanStoreOnly: len(stores) > 0,
		Vocab: p.Vocab, Caches: p.StepCaches(), IsEmbedding: p.EmbeddingSize() > 0, DraftRows: c.DraftRows,
		MaxRows: c.MaxRows, Lanes: c.Lanes, ContextTokens: c.ContextTokens,
		PoolSlots: c.PoolSlots, HostSlots: c.HostSlots,
	})
}

// Engine runs a program over a pool of slots.
type Engine interface {
	step.Model
	step.HostTier
	step.HostMemory
	Probe
	// Arithmetic lists all that decides the bytes in the slots, apart from the program, its weights and
	// the device's 16-bit type. It is the same at each start that computes the same bytes.
	Arithmetic() []string
	// Facts reports what Start chose and measured.
	Facts() []kernels.Fact
	Close() error
}

// Probe runs single operations, so that one device can be checked against another. It is used only
// while no step is open.
type Probe interface {
	// Write sets the first rows of a tensor from row-major values.
	Write(t program.Tensor, values []float32) error
	// Read returns the first rows of a tensor.
	Read(t program.Tensor, rows int) ([]float32, error)
	// Run applies the batch's slot updates, runs operations other than Logits on it, and waits.
	// A device may fuse StoreKV with an Attend that follows it, and then leave QKV as it was.
	Run(batch *step.Batch, ops ...program.Op) error
}

// LoadWeights checks that a device can run a program, and then puts its weights there.
func LoadWeights(device Device, p *program.Program) error {
	if err := device.Check(p); err != nil {
		return err
	}
	for _, w := range p.Weights() {
		if err := device.Load(w); err != nil {
			return err
		}
	}
	return nil
}
