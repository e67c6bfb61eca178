package grammar

import (
	"bytes"
	"unsafe"

	"radish/internal/grammar/schema"
)

// Matcher follows one output through a Grammar. It is for one goroutine at a time.
type Matcher struct {
	compiler *Compiler
	// state owns nothing in the machine's buffers, which each call may reuse.
	state   state
	machine machine
	// path holds a state for each level of a walk.
	path    []state
	closers closers
	// calls is nil unless the grammar is one of tool calls.
	calls *callMatcher
}

// NewMatcher returns a matcher at the start of the text.
func (g *Grammar) NewMatcher() *Matcher {
	m := &Matcher{compiler: g.compiler}
	if g.regex != nil {
		m.state.threads = []thread{{shape: &schema.Shape{Kind: schema.String, Text: g.regex}}}
		m.state.phase = inRegex
		m.state.decoder.raw = true
	} else {
		m.state.threads = []thread{{value: g.graph.Root}}
		m.machine.marks = make([]uint64, g.graph.IDs)
	}
	if g.calls != nil {
		m.startCalls(g.calls)
	}
	return m
}

// Accept advances by a token. If the token is not allowed it returns false and changes nothing.
func (m *Matcher) Accept(token int32) bool {
	if m.calls != nil {
		return m.acceptInCalls(token)
	}
	text := m.compiler.vocabulary.bytesOf(token)
	if len(text) == 0 {
		return false
	}
	s := m.state
	m.machine.rewind(0, 0)
	for _, b := range text {
		if !m.machine.step(&s, b) {
			return false
		}
	}
	s.frame = s.detach()
	m.state = s
	if bytes.IndexByte(text, '"') >= 0 {
		m.closers.threads = 0
	}
	return true
}

// Position is a point of a Matcher's text. It is cheap to keep, since states never change once made.
type Position struct {
	state state
	calls callState
}

// Save returns where the matcher stands.
func (m *Matcher) Save() Position {
	saved := Position{state: m.state}
	if m.calls != nil {
		saved.calls = m.calls.state
	}
	return saved
}

// Restore takes back the tokens that were accepted since a Save.
func (m *Matcher) Restore(saved Position) {
	m.state = saved.state
	if m.calls != nil {
		m.calls.state = saved.calls
	}
	m.closers.threads = 0
}

// Complete reports whether the text may end here.
func (m *Matcher) Complete() bool {
	if m.calls != nil {
		return m.calls.state.complete()
	}
	switch s := m.state; s.phase {
	case inRegex:
		t := s.threads[0]
		return s.decoder.mode == betweenChars && t.shape.Text.Accepts(t.state, t.count)
	case inBare:
		m.machine.rewind(0, 0)
		return s.depth == 1 && m.machine.endScalar(&s)
	default:
		return s.phase == atEnd
	}
}

const (
	threadBytes = int(unsafe.Sizeof(thread{}))
	frameBytes  = int(unsafe.Sizeof(frame{}))
)

// Bytes returns the memory that the matcher holds now, besides its Grammar. That grows with the nesting
// of the text, and with the keys and items that must not repeat, up to the bounds in state.go.
func (m *Matcher) Bytes() int {
	total := int(unsafe.Sizeof(*m)) + m.machine.bytes() + 8*cap(m.machine.marks) + 4*cap(m.closers.tokens) +
		cap(m.path)*int(unsafe.Sizeof(state{}))
	if m.calls != nil {
		total += (1 + cap(m.calls.path)) * int(unsafe.Sizeof(callState{}))
	}
	var counted *used
	for f := &m.state.frame; f != nil; f = f.up {
		total += frameBytes + cap(f.threads)*threadBytes
		for _, t := range f.threads {
			if t.used != nil && t.used != counted {
				counted = t.used
				total += 8 * cap(t.used.sorted)
			}
		}
	}
	return total
}

func (m *machine) bytes() int { return cap(m.threads)*threadBytes + cap(m.frames)*frameBytes }

// detach copies what f has in a machine's buffers to the heap.
func (f frame) detach() frame {
	f.threads = append([]thread(nil), f.threads...)
	for i := range f.threads {
		f.threads[i].used = f.threads[i].used.pack()
	}
	if f.up != nil && !f.up.detached {
		up := f.up.detach()
		up.detached = true
		f.up = &up
	}
	return f
}
