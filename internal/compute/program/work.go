package program

import "math"

// Work is the least that a step costs on any device.
type Work struct {
	// Bytes counts each weight that the step uses, and each key and value that it attends to, once. It
	// counts a state once for reading it, and once for writing it.
	Bytes float64
	// FLOPs counts a multiply and an add as two.
	FLOPs float64
}

// StepSize describes a step in which each of a batch of sequences adds NewTokens, to end at ContextTokens,
// and samples. The new tokens are either the whole context, or one token and any drafts. All the sequences have
// the same slots for their first SharedTokens.
type StepSize struct{ Batch, NewTokens, ContextTokens, SharedTokens int }

// Drafts returns how many of each sequence's new tokens are drafts.
func (s StepSize) Drafts() int {
	if s.NewTokens == s.ContextTokens {
		return 0
	}
	return s.NewTokens - 1
}

// StepWork returns the work of a step.
func (p *Program) StepWork(size StepSize) (work Work) {
	for _, op := range p.Ops {
		part := size.WorkOf(op)
		work.Bytes += part.Bytes
		work.FLOPs += part.FLOPs
	}
	return work
}

// WorkOf returns one operation's part of a step.
func (s StepSize) WorkOf(op Op) Work {
	rows := float64(s.Batch * s.NewTokens)
	switch op := op.(type) {
	case *Linear:
		return Work{float64(op.Matrix.DeviceBytes()), 2 * rows * float64(op.Matrix.Parameters())}
	case *HeadLinear:
		return Work{float64(op.Heads.DeviceBytes()), 2 * rows * float64(op.Heads.Parameters())}
	case *Logits:
		return Work{float64(op.Head.DeviceBytes()), 2 * float64(s.Batch*(1+s.Drafts())) * float64(op.Head.Parameters())}
	case *Experts:
		return op.work(rows)
	case *Attend:
		return s.attentionWork(op.Attention)
	case *Convolve:
		return Work{s.statePasses() * float64(op.Recurrence.HistoryBytes()), 2 * rows * float64(op.Weights.Len())}
	case *Recur:
		return s.recurrenceWork(op.Recurrence)
	}
	return Work{}
}

// work takes each row to choose its experts evenly and independently.
func (o *Experts) work(rows float64) Work {
	rowShare := float64(o.Routing.Top) / float64(o.Count())
	usedShare := 1 - math.Pow(1-rowShare, rows)
	return Work{
		Bytes: float64(o.Router.DeviceBytes()) + usedShare*float64(o.GateUp.DeviceBytes()+o.Down.DeviceBytes()),
		FLOPs: 2 * rows * (float64(o.Router.Parameters()) + rowShare*float64(o.GateUp.Parameters()+o.Down.Parameters())),
	}
}

func (s StepSize) attentionWork(a *Attention) Work {
	firstKey := a.FirstKey(s.ContextTokens - 1)
	// pairs counts the keys that one sequence's rows attend to.
	pairs := float64(s.ContextTokens - firstKey)
	if s.Drafts() > 0 {
		pairs *= float64(s.NewTokens)
		firstKey = a.FirstKey(s.ContextTokens - s.NewTokens)
	} else if s.NewTokens > 1 {
		pairs *= float64(s.ContextTokens) - pairs/2
		firstKey = 0
	}
	shared := max(0, s.SharedTokens-firstKey)
	keys := shared + s.Batch*(s.ContextTokens-firstKey-shared)
	return Work{float64(keys) * float64(a.Cache.LayerBytes()), 4 * float64(s.Batch) * pairs * float64(a.QueryCols())}
}

// statePasses counts the states that the step reads or writes. A sequence that starts at position 0 reads none.
func (s StepSize) statePasses() float64 {
	if s.NewTokens == s.ContextTokens {
		return float64(s.Batch)
	}
	return 2 * float64(s.Batch)
}

func (s StepSize) recurrenceWork(r *Recurrence) Work {
	// Each element is decayed, updated and queried. The delta rule also multiplies it by the key.
	operations := 5
	if r.Delta {
		operations += 2
	}
	return Work{s.statePasses() * float64(r.MatrixBytes()), float64(s.Batch*s.NewTokens) * float64(operations*r.KeySize*r.ValueCols())}
}
