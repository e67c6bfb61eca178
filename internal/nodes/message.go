package nodes

import (
	"encoding/binary"
	"slices"

	"radish/internal/compute/ranks"
	"radish/internal/step"
)

// Messages are one gob stream in each direction. It describes each type once and leaves out zero fields, which
// most of a call's are. A new field of a call or a batch needs no code here.

type kind uint8

const (
	// From the head. A repeated call is the one before it, for another rank: a node gets a step once.
	callKind kind = iota
	repeatedCallKind
	closeRankKind
	// servingKind says that the whole group has started.
	servingKind

	// From a node: the reply to any of the first three.
	replyKind

	// From either, as its last message.
	goodbyeKind
)

type message struct {
	Kind kind
	// ID pairs a reply with its call. Rank counts within the node.
	ID   uint64
	Rank int
	// Call is packed, and Imports has the bytes of its batch's field of that name.
	Call    *ranks.Call
	Imports []byte
	Reply   *ranks.Reply
	// Cause is that of a goodbye.
	Cause string
}

// pack puts a call in the message, with its lists of slots as runs. Each sequence of a recurrent model
// names thousands of slots in every step, and most are neighbours. A drafter's imports go as bytes, since
// gob is slow with millions of floats. The call stays unchanged.
func (m *message) pack(call *ranks.Call) {
	m.Call = call
	if call.Batch == nil {
		return
	}
	m.Call = new(*call)
	m.Call.Batch = new(*call.Batch)
	m.Call.Batch.Seqs = convertSlots(call.Batch.Seqs, toRuns)
	m.Call.Batch.Imports = nil
	m.Imports, _ = binary.Append(nil, binary.LittleEndian, call.Batch.Imports) // Floats have a fixed size.
}

// unpack returns the call that pack was given. It uses the message up.
func (m *message) unpack() *ranks.Call {
	batch := m.Call.Batch
	if batch == nil {
		return m.Call
	}
	batch.Seqs = convertSlots(batch.Seqs, fromRuns)
	if len(m.Imports) > 0 {
		batch.Imports = make([]float32, len(m.Imports)/4)
		_, _ = binary.Decode(m.Imports, binary.LittleEndian, batch.Imports) // There are enough bytes.
	}
	return m.Call
}

// convertSlots returns a copy of the sequences, in which each list of slots is converted.
func convertSlots(seqs []step.Seq, convert func([]int32) []int32) []step.Seq {
	seqs = slices.Clone(seqs)
	for i := range seqs {
		seq := &seqs[i]
		seq.Slots = convert(seq.Slots)
		seq.WindowSlots = convert(seq.WindowSlots)
		if seq.States == nil {
			continue
		}
		states := *seq.States
		states.From = convert(states.From)
		states.To = convert(states.To)
		states.Saves = slices.Clone(states.Saves)
		for j := range states.Saves {
			states.Saves[j].Slots = convert(states.Saves[j].Slots)
		}
		seq.States = &states
	}
	return seqs
}

// toRuns writes n slots that each follow the one before as -n. So 7 8 9 4 becomes 7 -2 4. No slot is negative.
func toRuns(slots []int32) (runs []int32) {
	if len(slots) < 2 {
		return slots
	}
	for i, slot := range slots {
		switch {
		case i == 0 || slot != slots[i-1]+1:
			runs = append(runs, slot)
		case runs[len(runs)-1] < 0:
			runs[len(runs)-1]--
		default:
			runs = append(runs, -1)
		}
	}
	return runs
}

func fromRuns(runs []int32) []int32 {
	if len(runs) < 2 {
		return runs
	}
	count := 0
	for _, entry := range runs {
		count += max(1, -int(entry))
	}
	slots := make([]int32, 0, count)
	var slot int32
	for _, entry := range runs {
		if entry >= 0 {
			slot = entry
			slots = append(slots, slot)
		}
		for range -entry {
			slot++
			slots = append(slots, slot)
		}
	}
	return slots
}
