package ranks

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"radish/internal/compute"
	"radish/internal/compute/feature"
	"radish/internal/compute/program"
	"radish/internal/compute/shard"
	"radish/internal/compute/weight"
	"radish/kernels"
)

// Group is a compute.Device made of ranks. It runs only the programs that Divide has returned. Those are
// rank 0's parts, which stand for all: their sizes in bytes and slots are what each rank needs.
type Group struct {
	// Sizer is rank 0's device. It asks nothing of the card, so it needs no particular thread.
	compute.Sizer
	first *Local
	ranks []Rank
	size  shard.Size
	info  kernels.Info

	programs []*program.Program
	// tunedRows has, for each program, the rows that it has been tuned for.
	tunedRows []int
	weights   map[weight.Weight]weightPlace
	loaded    map[weight.Weight]bool
	engines   int

	// posted counts the replies that nobody waits for.
	posted sync.WaitGroup
	// failure is the first of a call that other ranks may wait for. It ends the group.
	failure atomic.Pointer[error]
}

// weightPlace says which weight of which program.
type weightPlace struct{ program, index int }

var (
	_ compute.Device = (*Group)(nil)
	_ compute.Tuner  = (*Group)(nil)
)

// NewGroup joins rank 0 and the others, which are in order. It owns them from now on, even if it fails.
func NewGroup(first *Local, others []Rank, expertRanks int, timeout time.Duration) (*Group, error) {
	g := &Group{
		Sizer: first.device, first: first, ranks: append([]Rank{first}, others...),
		size:    shard.Size{Ranks: 1 + len(others), ExpertRanks: expertRanks},
		weights: map[weight.Weight]weightPlace{}, loaded: map[weight.Weight]bool{},
	}
	if err := g.join(timeout); err != nil {
		_ = g.Close() // The first error is the one that explains.
		return nil, err
	}
	return g, nil
}

func (g *Group) join(timeout time.Duration) error {
	infos, err := g.askAll(&Call{Method: Info})
	if err != nil {
		return err
	}
	g.info = infos[0].Info
	for rank, reply := range infos {
		// Other cards would round differently, and the ranks would then choose different experts and tokens.
		if own := reply.Info; own.Kind != g.info.Kind || own.Name != g.info.Name || own.DType != g.info.DType {
			return fmt.Errorf("rank %d is %s in %s, and rank 0 is %s in %s; give all ranks one kind of device",
				rank, own.Name, own.DType, g.info.Name, g.info.DType)
		}
	}
	id, err := g.askFirst(&Call{Method: NewGroupID})
	if err != nil {
		return err
	}
	_, err = g.askTogether(&Call{Method: Join, Bytes: id.Bytes, Ranks: g.size.Ranks, Timeout: timeout})
	return err
}

// ask sends the ranks [first, end) a call each, and waits for all replies. onReply may be nil.
func (g *Group) ask(first, end int, callOf func(rank int) *Call, onReply func(rank int, reply *Reply)) ([]*Reply, error) {
	replies := make([]*Reply, end-first)
	var pending sync.WaitGroup
	pending.Add(len(replies))
	for rank := first; rank < end; rank++ {
		g.ranks[rank].Send(callOf(rank), func(reply *Reply) {
			replies[rank-first] = reply
			if onReply != nil {
				onReply(rank, reply)
			}
			pending.Done()
		})
	}
	pending.Wait()
	for i, reply := range replies {
		if reply.Failure != nil {
			return replies, cmp.Or(g.err(), errorOf(first+i, reply))
		}
	}
	return replies, g.err()
}

func errorOf(rank int, reply *Reply) error {
	return fmt.Errorf("rank %d: %w", rank, reply.Failure.Err())
}

func always(call *Call) func(int) *Call { return func(int) *Call { return call } }

func (g *Group) askFirst(call *Call) (*Reply, error) {
	replies, err := g.ask(0, 1, always(call), nil)
	return replies[0], err
}

// askAll is for a call that waits for no other rank.
func (g *Group) askAll(call *Call) ([]*Reply, error) {
	return g.ask(0, len(g.ranks), always(call), nil)
}

// askTogether is for a call whose failure on one rank would leave the others waiting, or out of step.
func (g *Group) askTogether(call *Call) ([]*Reply, error) {
	if err := g.err(); err != nil {
		return nil, err
	}
	return g.ask(0, len(g.ranks), always(call), g.abortOnFailure)
}

// post is askTogether that does not wait. A later call reports its failure.
func (g *Group) post(call *Call) error {
	if err := g.err(); err != nil {
		return err
	}
	g.posted.Add(len(g.ranks))
	for index, rank := range g.ranks {
		rank.Send(call, func(reply *Reply) {
			g.abortOnFailure(index, reply)
			g.posted.Done()
		})
	}
	return nil
}

func (g *Group) abortOnFailure(rank int, reply *Reply) {
	if reply.Failure != nil {
		g.Abort(errorOf(rank, reply))
	}
}

// Abort ends every rank's waits, and makes the cause the error of all later calls. Any goroutine may call it.
func (g *Group) Abort(cause error) {
	if !g.failure.CompareAndSwap(nil, &cause) {
		return
	}
	for _, rank := range g.ranks {
		rank.Abort(cause)
	}
}

func (g *Group) err() error {
	if failure := g.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Size returns how the group divides programs.
func (g *Group) Size() shard.Size { return g.size }

// CheckDivides refuses a program that the ranks cannot divide, and names the sizes that could.
func (g *Group) CheckDivides(whole *program.Program) error {
	return shard.Check(whole, g.size, g.Check)
}

// Divide gives each rank its part of a program, and returns rank 0's. A rank on another machine builds the
// program of that name for itself.
func (g *Group) Divide(name string, whole *program.Program) (*program.Program, error) {
	if err := g.CheckDivides(whole); err != nil {
		return nil, err
	}
	return g.add(name, whole, g.size)
}

// Repeat is Divide for a program that each rank runs whole.
func (g *Group) Repeat(name string, whole *program.Program) (*program.Program, error) {
	return g.add(name, whole, shard.Size{Ranks: 1})
}

func (g *Group) add(name string, whole *program.Program, size shard.Size) (*program.Program, error) {
	if _, err := g.askTogether(&Call{Method: Divide, Name: name, Ranks: size.Ranks, ExpertRanks: size.ExpertRanks, whole: whole}); err != nil {
		return nil, err
	}
	number := len(g.programs)
	own := g.first.parts[number]
	g.programs = append(g.programs, own.Program)
	g.tunedRows = append(g.tunedRows, 0)
	for index, w := range own.weights {
		g.weights[w] = weightPlace{number, index}
	}
	return own.Program, nil
}

var errForeign = errors.New("a group of ranks can use only what it has divided")

func (g *Group) numberOf(p *program.Program) (int, error) {
	if number := slices.Index(g.programs, p); number >= 0 {
		return number, nil
	}
	return 0, errForeign
}

// Info describes rank 0, which is like the others.
func (g *Group) Info() kernels.Info {
	info := g.info
	info.Facts = append(slices.Clip(info.Facts), kernels.Fact{Label: "Ranks", Value: fmt.Sprintf("%d (%v)", g.size.Ranks, g.size)})
	return info
}

// Features returns rank 0's. The others use the same ones, at about the same time.
func (g *Group) Features() *feature.Set { return g.first.Features() }

// Memories returns each rank's reply to a call of Memory.
func (g *Group) Memories() ([]*Reply, error) { return g.askAll(&Call{Method: Memory}) }

// Memory returns that of the poorest rank.
func (g *Group) Memory() (kernels.Memory, error) {
	replies, err := g.Memories()
	if err != nil {
		return kernels.Memory{}, err
	}
	least := replies[0].Memory
	for _, reply := range replies {
		least.TotalBytes = min(least.TotalBytes, reply.Memory.TotalBytes)
		least.FreeBytes = min(least.FreeBytes, reply.Memory.FreeBytes)
	}
	return least, nil
}

// Ceilings returns those of the slowest rank, while all are busy.
func (g *Group) Ceilings() (kernels.Ceilings, error) {
	replies, err := g.askAll(&Call{Method: Ceilings})
	if err != nil {
		return kernels.Ceilings{}, err
	}
	least := replies[0].Ceilings
	for _, reply := range replies {
		least.BytesPerSecond = min(least.BytesPerSecond, reply.Ceilings.BytesPerSecond)
		least.FLOPsPerSecond = min(least.FLOPsPerSecond, reply.Ceilings.FLOPsPerSecond)
	}
	return least, nil
}

// InputRounding implements compute.Device.
func (g *Group) InputRounding(format weight.Format) float64 {
	reply, _ := g.askFirst(&Call{Method: InputRounding, Format: format}) // A local rank cannot fail at this.
	return reply.Rounding
}

// CheckKernels has each rank run its LocalOptions.CheckKernels.
func (g *Group) CheckKernels(p *program.Program) error {
	number, err := g.numberOf(p)
	if err == nil {
		_, err = g.askAll(&Call{Method: CheckKernels, Program: number})
	}
	return err
}

// Load has each rank load its own piece of the same weight. They then read the same pages of the files at about the same time.
func (g *Group) Load(w weight.Weight) error {
	place, isKnown := g.weights[w]
	if !isKnown {
		return errForeign
	}
	if g.loaded[w] {
		return nil
	}
	_, err := g.askAll(&Call{Method: Load, Program: place.program, Indexes: []int{place.index}})
	g.loaded[w] = err == nil
	return err
}

// Tune tunes rank 0, and has the others choose as it did.
func (g *Group) Tune(p *program.Program, maxRows int) (warnings []string, err error) {
	number, err := g.numberOf(p)
	if err != nil {
		return nil, err
	}
	first, err := g.askFirst(&Call{Method: Tune, Program: number, Rows: maxRows})
	if err != nil {
		return nil, err
	}
	_, err = g.ask(1, len(g.ranks), always(&Call{Method: Tune, Program: number, Rows: maxRows, Bytes: first.Bytes}), nil)
	g.tunedRows[number] = maxRows
	return first.Warnings, err
}

// Start implements compute.Device.
func (g *Group) Start(p *program.Program, capacity compute.Capacity) (compute.Engine, error) {
	return g.start(p, capacity, false)
}

// StartUntimed implements compute.Tuner.
func (g *Group) StartUntimed(p *program.Program, capacity compute.Capacity) (compute.Engine, error) {
	return g.start(p, capacity, true)
}

func (g *Group) start(p *program.Program, capacity compute.Capacity, isUntimed bool) (compute.Engine, error) {
	number, err := g.numberOf(p)
	if err == nil && !isUntimed && g.tunedRows[number] < capacity.MaxRows {
		_, err = g.Tune(p, capacity.MaxRows) // Otherwise each rank would tune for itself.
	}
	if err != nil {
		return nil, err
	}
	e := &engine{group: g, number: g.engines, program: p}
	g.engines++
	replies, err := g.askAll(&Call{Method: Start, Program: number, Engine: e.number, Capacity: capacity, IsUntimed: isUntimed})
	if err != nil {
		_ = e.Close() // It fails on the ranks that have not started.
		return nil, cmp.Or(g.err(), worstFailure(replies))
	}
	e.started = replies
	return e, nil
}

// worstFailure returns one that no smaller pool can cure, or else that of the rank with the least room.
func worstFailure(replies []*Reply) error {
	var worst error
	least := 0
	for rank, reply := range replies {
		switch f := reply.Failure; {
		case f == nil:
		case !f.IsPool:
			return errorOf(rank, reply)
		case worst == nil || f.FittingSlots < least:
			worst, least = errorOf(rank, reply), f.FittingSlots
		}
	}
	return worst
}

// Close closes the ranks side by side, since a library may have them wait for each other as they leave.
func (g *Group) Close() error {
	g.posted.Wait()
	errs := make([]error, len(g.ranks))
	var closing sync.WaitGroup
	for i, rank := range g.ranks {
		closing.Go(func() { errs[i] = rank.Close() })
	}
	closing.Wait()
	return cmp.Or(errs...)
}
