package ranks

import (
	"errors"
	"fmt"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/step"
	"radish/kernels"
)

// engine is one engine on each rank. Forward and Sample only queue their calls, and so do a GPU's moves.
type engine struct {
	group   *Group
	number  int
	program *program.Program
	// started has each rank's reply to Start.
	started            []*Reply
	offloads, restores moves
}

var _ compute.StepChecker = (*engine)(nil)

// moves counts those of one direction.
type moves struct{ started, completed int }

func (e *engine) Forward(batch *step.Batch) error {
	return e.group.post(&Call{Method: Forward, Engine: e.number, Batch: batch})
}

func (e *engine) Sample(adjustments []step.Adjustment) error {
	return e.group.post(&Call{Method: Sample, Engine: e.number, Adjustments: adjustments})
}

// Wait compares the ranks' tokens, since each goes on from its own.
func (e *engine) Wait() (*step.Result, error) {
	replies, err := e.group.askTogether(&Call{Method: Wait, Engine: e.number})
	if err != nil {
		return nil, err
	}
	result := replies[0].Result
	for rank, reply := range replies {
		if own := reply.Result; own == nil || !slices.Equal(own.Tokens, result.Tokens) || !slices.Equal(own.KeptDrafts, result.KeptDrafts) {
			e.group.Abort(compute.AsFault(fmt.Errorf("rank %d sampled other tokens than rank 0", rank)))
			return nil, e.group.err()
		}
	}
	return result, nil
}

func (e *engine) Offload(slots, hostSlots []int32) error {
	return e.move(Offload, &e.offloads, slots, hostSlots)
}

func (e *engine) Restore(slots, hostSlots []int32) error {
	return e.move(Restore, &e.restores, slots, hostSlots)
}

func (e *engine) move(method Method, count *moves, slots, hostSlots []int32) error {
	count.started++
	call := &Call{Method: method, Engine: e.number, Slots: slices.Clone(slots), HostSlots: slices.Clone(hostSlots)}
	if e.group.info.Kind != "cpu" {
		return e.group.post(call)
	}
	// step.Async takes a CPU's move to be complete when this returns, and the disk tier then uses its host slots.
	_, err := e.group.askTogether(call)
	return err
}

func (e *engine) Offloaded() (int, error) { return e.completed(Offloaded, &e.offloads) }

func (e *engine) Restored() (int, error) { return e.completed(Restored, &e.restores) }

// completed returns how many moves all ranks have completed. It asks them only while some are under way.
// It then waits for their threads to reach the call, but not for their devices.
func (e *engine) completed(method Method, count *moves) (int, error) {
	if count.completed == count.started {
		return count.completed, e.group.err()
	}
	replies, err := e.group.askTogether(&Call{Method: method, Engine: e.number})
	if err != nil {
		return 0, err
	}
	count.completed = count.started
	for _, reply := range replies {
		count.completed = min(count.completed, reply.Count)
	}
	return count.completed, nil
}

// HostSlotBytes counts what all ranks keep of a slot.
func (e *engine) HostSlotBytes() int { return len(e.started) * e.started[0].Count }

// pieces cuts the bytes of some host slots into those of each rank.
func (e *engine) pieces(bytes []byte) ([][]byte, error) {
	if len(bytes) == 0 || len(bytes)%e.HostSlotBytes() != 0 {
		return nil, fmt.Errorf("%d bytes are not whole slots of %d bytes", len(bytes), e.HostSlotBytes())
	}
	return slices.Collect(slices.Chunk(bytes, len(bytes)/len(e.started))), nil
}

func (e *engine) ReadHostSlots(dst []byte, first int) error {
	pieces, err := e.pieces(dst)
	if err != nil {
		return err
	}
	replies, err := e.group.askAll(&Call{Method: ReadHostSlots, Engine: e.number, FirstSlot: first, Rows: len(dst) / e.HostSlotBytes()})
	if err != nil {
		return err
	}
	for rank, reply := range replies {
		if copy(pieces[rank], reply.Bytes) != len(pieces[rank]) {
			return fmt.Errorf("rank %d gave %d bytes of its host slots, not %d", rank, len(reply.Bytes), len(pieces[rank]))
		}
	}
	return nil
}

func (e *engine) WriteHostSlots(src []byte, first int) error {
	pieces, err := e.pieces(src)
	if err != nil {
		return err
	}
	_, err = e.group.ask(0, len(pieces), func(rank int) *Call {
		return &Call{Method: WriteHostSlots, Engine: e.number, FirstSlot: first, Bytes: pieces[rank]}
	}, nil)
	return err
}

// Arithmetic has the sizes, and each different line of any rank.
func (e *engine) Arithmetic() []string {
	size := e.group.size
	lines := []string{fmt.Sprintf("%d ranks, %d sets of experts, divided %t", size.Ranks, max(1, size.ExpertRanks), e.program.Rank.IsPart())}
	for rank, reply := range e.started {
		if rank == 0 || !slices.Equal(reply.Arithmetic, e.started[0].Arithmetic) {
			lines = append(append(lines, fmt.Sprint("rank ", rank)), reply.Arithmetic...)
		}
	}
	return lines
}

func (e *engine) Facts() []kernels.Fact { return e.started[0].Facts }

func (e *engine) CheckSteps() error {
	_, err := e.group.askTogether(&Call{Method: CheckSteps, Engine: e.number})
	return err
}

// Write gives all ranks the same values.
func (e *engine) Write(t program.Tensor, values []float32) error {
	_, err := e.group.askAll(&Call{Method: Write, Engine: e.number, Tensor: t, Values: values})
	return err
}

// Read returns rank 0's values.
func (e *engine) Read(t program.Tensor, rows int) ([]float32, error) {
	reply, err := e.group.askFirst(&Call{Method: Read, Engine: e.number, Tensor: t, Rows: rows})
	return reply.Values, err
}

// Run takes only operations of the engine's program.
func (e *engine) Run(batch *step.Batch, ops ...program.Op) error {
	call := &Call{Method: Run, Engine: e.number, Batch: batch}
	for _, op := range ops {
		index := slices.Index(e.program.Ops, op)
		if index < 0 {
			return errForeign
		}
		call.Indexes = append(call.Indexes, index)
	}
	_, err := e.group.askTogether(call)
	return err
}

// Close first waits until no rank computes, since one may be reading another's memory.
func (e *engine) Close() error {
	e.group.posted.Wait()
	replies, _ := e.group.askAll(&Call{Method: CloseEngine, Engine: e.number}) // That error may be an earlier one.
	var errs []error
	for rank, reply := range replies {
		if reply.Failure != nil {
			errs = append(errs, errorOf(rank, reply))
		}
	}
	return errors.Join(errs...)
}
