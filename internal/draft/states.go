package draft

import (
	"slices"

	"radish/internal/step"
)

// A standalone model with recurrent layers has a few states of its own. They cannot share the target's state
// slots, because the target reuses those long before a drafter that was idle would catch up.
//
// Each state is tied to the slot of the last token that it has taken in, and is void once that slot is
// overwritten. It is never ahead of the tokens that are certain: drafts run in a scratch state, and the
// next call takes the accepted ones in again. States are saved where the target has saved its own, and the
// one that was used longest ago makes room. They do not go to the lower tiers.

const (
	// statefulLanes bounds the requests that such a model drafts for in one step.
	statefulLanes = 8
	// keptStates is for each of those: one to resume from, one to advance, and a share of the saved ones.
	keptStates = 3
	noLane     = -1
)

// stateCount returns how many states a drafter needs, the scratch ones included.
func stateCount(lanes int) int { return (1 + keptStates) * min(lanes, statefulLanes) }

type state struct {
	slots []int32
	// It has taken in so many tokens, of which the last is in the slot after. With none it is free.
	tokens int
	after  int32
	// lane is the one that may advance it in place, or noLane.
	lane int32
	// used is the step that read or wrote it last.
	used int
}

type states struct {
	// marks are the pair's.
	marks   []mark
	kept    []state
	scratch [][]int32
	step    int
	// written has the states that the step being planned writes, which no other sequence may read in it.
	written []written
	// advanced has an entry for each sequence of the latest first step, in the order of scratch.
	advanced []advanced
}

// advanced is the state that a lane has reached with the tokens that are certain.
type advanced struct {
	lane  int32
	slots []int32
}

type written struct {
	*state
	tokens int
}

// newStates places the states, of so many slots each, after the slots that have marks.
func newStates(marks []mark, lanes, size int) *states {
	s := &states{marks: marks, step: 1}
	for i := range stateCount(lanes) {
		slots := make([]int32, size)
		for j := range slots {
			slots[j] = int32(len(marks) + i*size + j)
		}
		if i < min(lanes, statefulLanes) {
			s.scratch = append(s.scratch, slots)
		} else {
			s.kept = append(s.kept, state{slots: slots})
		}
	}
	return s
}

func (s *states) isValid(st *state) bool { return st.tokens > 0 && s.marks[st.after]&hasState != 0 }

// latest returns the state that has taken in most of the tokens with these slots, and how many. It may be nil and 0.
func (s *states) latest(slots []int32) (best *state, tokens int) {
	for i := range s.kept {
		st := &s.kept[i]
		if s.isValid(st) && tokens < st.tokens && st.tokens <= len(slots) && slots[st.tokens-1] == st.after {
			best, tokens = st, st.tokens
		}
	}
	return best, tokens
}

// plan returns the states of a sequence whose rows are those of the slots from start on.
func (s *states) plan(lane int32, resumed *state, slots []int32, start int) *step.States {
	if len(s.written) == 0 {
		s.advanced = s.advanced[:0]
	}
	planned := &step.States{}
	var to *state
	if resumed != nil {
		if resumed.lane == lane && resumed.used < s.step {
			to = resumed
		}
		planned.From = resumed.slots
		resumed.used = s.step
	}
	if to == nil {
		to = s.leastRecent()
	}
	planned.To = s.write(to, lane, slots)
	s.advanced = append(s.advanced, advanced{lane, to.slots})

	// The other sequences may need two states each, and the later saves matter most.
	spare := -2 * (len(s.scratch) - len(s.advanced))
	for i := range s.kept {
		if s.kept[i].used < s.step {
			spare++
		}
	}
	for position := len(slots) - 2; position >= start && spare > 0; position-- {
		if s.marks[slots[position]]&saved != 0 {
			copied := s.write(s.leastRecent(), noLane, slots[:position+1])
			planned.Saves = append(planned.Saves, step.Save{Row: int32(position - start), Slots: copied})
			spare--
		}
	}
	slices.Reverse(planned.Saves)
	return planned
}

// speculate returns the states of the step that feeds a lane the latest of so many drafts.
func (s *states) speculate(lane int32, drafts int) *step.States {
	i := slices.IndexFunc(s.advanced, func(a advanced) bool { return a.lane == lane })
	if drafts == 1 {
		return &step.States{From: s.advanced[i].slots, To: s.scratch[i]}
	}
	return &step.States{From: s.scratch[i], To: s.scratch[i]}
}

// leastRecent returns a state that the step does not use: a void one, or else the one that was used longest ago.
func (s *states) leastRecent() (oldest *state) {
	for i := range s.kept {
		st := &s.kept[i]
		if st.used < s.step && !s.isValid(st) {
			return st
		}
		if oldest == nil || st.used < oldest.used {
			oldest = st
		}
	}
	return oldest
}

// write notes that the step leaves a state at the end of some slots, and returns the state's own.
func (s *states) write(st *state, lane int32, slots []int32) []int32 {
	st.tokens = 0
	st.after = slots[len(slots)-1]
	st.lane = lane
	if s.marks[st.after]&saved != 0 {
		st.lane = noLane // Other requests will want it as it is.
	}
	st.used = s.step
	s.written = append(s.written, written{st, len(slots)})
	return st.slots
}

// endStep lets later steps read what the planned one writes.
func (s *states) endStep() {
	for _, w := range s.written {
		// An older state may be tied to the same slot, from when that held another token.
		for i := range s.kept {
			if s.kept[i].after == w.after {
				s.kept[i].tokens = 0
			}
		}
		w.state.tokens = w.tokens
		s.marks[w.after] |= hasState
	}
	s.written = s.written[:0]
	s.step++
}
