package cuda

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"radish/internal/compute"
	"radish/internal/compute/feature"
	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/kernels"
	"radish/kernels/cuda/internal/gemm"
	"radish/kernels/cuda/internal/source"
)

var (
	_ compute.Joiner       = (*device)(nil)
	_ compute.TuningSharer = (*device)(nil)
)

// rank is what a device needs to be one of a group. All its engines share the communicator, as they do the stream.
type rank struct {
	// life ends with Abort, which may come before Join.
	life  context.Context
	abort context.CancelCauseFunc
	// nccl is nil until the first NewGroupID or Join, and the rest until Join.
	nccl      *nvidia.NCCL
	comm      *nvidia.Communicator
	parts     source.Parts
	neighbors *neighbors
	// meetings counts its calls of meetNeighbors.
	meetings int64
	// postponed has the open engines that have yet to capture their graphs, in the order of their starts.
	postponed []*engine
}

func newRank() rank {
	life, abort := context.WithCancelCause(context.Background())
	return rank{life: life, abort: abort}
}

func (d *device) loadNCCL() (err error) {
	if d.nccl == nil {
		d.nccl, err = nvidia.OpenNCCL(d.context.Card, d.library.Compiler.Path)
	}
	return err
}

func (d *device) NewGroupID() ([]byte, error) {
	if err := d.loadNCCL(); err != nil {
		return nil, err
	}
	return d.nccl.NewGroupID()
}

func (d *device) Join(m compute.Membership) error {
	switch {
	case d.neighbors != nil:
		return errors.New("the device has already joined a group")
	case m.Rank < 0 || m.Rank >= m.Ranks || m.Timeout <= 0:
		return fmt.Errorf("it cannot be rank %d of %d with a time-out of %v", m.Rank, m.Ranks, m.Timeout)
	}
	if err := cmp.Or(context.Cause(d.life), d.loadNCCL()); err != nil {
		return err
	}
	d.context.Enter()
	defer d.context.Leave()
	d.neighbors = enterNeighbors(m.GroupID)
	defer neighborsByGroup.Delete(string(m.GroupID)) // Join succeeds only once all have entered.
	if err := d.connect(m); err != nil {
		return fmt.Errorf("cannot join %d ranks through NCCL %s: %w", m.Ranks, d.nccl.Version, err)
	}
	return nil
}

// connect also runs each kind of collective once, which makes NCCL load its kernels and connect every pair.
func (d *device) connect(m compute.Membership) (err error) {
	d.parts, err = d.library.Parts()
	if err != nil {
		return err
	}
	bytes := m.Ranks * source.ChunkBytes
	arena := d.context.NewArena()
	d.arenas = append(d.arenas, arena)
	from, to := arena.Alloc(bytes), arena.Alloc(bytes)
	if err := arena.Err(); err != nil {
		return err
	}
	comm, err := d.context.Join(d.life, d.nccl, d.stream, m)
	if err != nil {
		return err
	}
	d.comm = comm
	d.stream.Fill(from, 0, bytes)
	comm.AllReduce(from, bytes/4, nvidia.Float32)
	comm.AllReduce(from, bytes/2, d.datum())
	comm.AllGather(to, from, source.ChunkBytes)
	if m.Ranks > 2 {
		comm.AllToAll(to, from, source.ChunkBytes)
	}
	return d.stream.Sync()
}

func (d *device) Abort(cause error) { d.abort(cause) }

func (d *device) datum() nvidia.Datum {
	if d.options.DType == kernels.F16 {
		return nvidia.Float16
	}
	return nvidia.BFloat16
}

// checkRank refuses another rank's part of a program.
func (d *device) checkRank(p *program.Program) error {
	if p.Rank.IsPart() && (d.comm == nil || p.Rank != program.Rank{Index: d.comm.Rank, Count: d.comm.Ranks}) {
		return fmt.Errorf("the program is for rank %d of %d, and the device has not joined as that", p.Rank.Index, p.Rank.Count)
	}
	return nil
}

// watch is nvidia.Communicator.Watch on a rank, and nothing on a device that is alone.
func (r *rank) watch() (stop func() bool) {
	if r.comm == nil {
		return func() bool { return true }
	}
	return r.comm.Watch()
}

// neighbors are the ranks of one group in this process.
type neighbors struct{ count, arrivals atomic.Int64 }

// neighborsByGroup has the *neighbors of each group that is joining.
var neighborsByGroup sync.Map

func enterNeighbors(groupID []byte) *neighbors {
	entry, _ := neighborsByGroup.LoadOrStore(string(groupID), &neighbors{})
	n := entry.(*neighbors)
	n.count.Add(1)
	return n
}

// meetNeighbors waits on the host until all of them have called it. It comes between allocations and collectives.
// The driver may have an allocation wait for the kernels of the process's other cards, and if one of those is a
// collective that waits for this rank, neither ever ends.
func (r *rank) meetNeighbors() error {
	n := r.neighbors
	r.meetings++
	n.arrivals.Add(1)
	return r.comm.Await(func() (bool, error) { return n.arrivals.Load() >= r.meetings*n.count.Load(), nil })
}

// tuning is what rank 0 hands the others.
type tuning struct {
	// Setup must be equal on all ranks. It decides the bits of what they repeat, and which graphs they capture.
	Setup    string
	Products gemm.Tuning
}

func (d *device) setup() string {
	d.loadLt()
	lt := "no cuBLASLt"
	if d.planner.Lt != nil {
		lt = "cuBLASLt " + d.planner.Lt.Version
	}
	nccl := "no NCCL"
	if d.nccl != nil {
		nccl = "NCCL " + d.nccl.Version
	}
	card := d.context.Card
	return fmt.Sprintf("%s with %d multiprocessors, a driver of CUDA %s, NVRTC %s, %s, %s, and nothing turned off but [%s]",
		card.Name, card.Multiprocessors, card.DriverRelease(), d.library.Compiler.Version, lt, nccl, feature.Join(d.features.Off()))
}

func (d *device) Tuning() ([]byte, error) {
	return json.Marshal(tuning{Setup: d.setup(), Products: d.planner.Tuning()})
}

func (d *device) UseTuning(text []byte) error {
	var t tuning
	if err := json.Unmarshal(text, &t); err != nil {
		return fmt.Errorf("rank 0's choice of kernels cannot be read: %w", err)
	}
	if own := d.setup(); t.Setup != own {
		return fmt.Errorf("it has %q, but rank 0 has %q; all ranks need the same", own, t.Setup)
	}
	d.planner.Adopt(t.Products)
	return nil
}
