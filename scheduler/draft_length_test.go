package scheduler

import (
	"math/rand/v2"
	"testing"
	"time"

	"radish/internal/step"
	"radish/internal/wire"
)

// machine is a model and a draft model on a virtual clock. The model counts: each token is the one before plus 1.
type machine struct {
	kind string
	// A step takes readTime or rowTime for each row, whichever is longer. Rows beyond the first also add extraRowTime.
	readTime, rowTime, extraRowTime time.Duration
	// The draft model costs draftShare of that, for each draft or with isBlock for all. It is right with rightShare.
	draftShare float64
	isBlock    bool
	rightShare func(length int) float64
	// isSilent makes it give no drafts for its time.
	isSilent bool
	// period, unless 0, is where the model's count starts again, so that n-grams can predict it.
	period int32

	now, busyUntil time.Duration
	random         *rand.Rand
	open           []openStep
	lastSampled    map[int32]int32
	// drafted has the length that the draft model has computed of each lane.
	drafted map[int32]int
	// overlapped counts the steps that began while another was open.
	steps, overlapped int
}

type openStep struct {
	result step.Result
	end    time.Duration
}

const machineVocab = 100_000

// cost is off by up to a fifth, and now and then by far more.
func (m *machine) cost(rows int, share float64) time.Duration {
	noise := 0.8 + 0.4*m.random.Float64()
	if m.random.IntN(100) == 0 {
		noise *= 3
	}
	cost := max(m.readTime, time.Duration(rows)*m.rowTime) + time.Duration(rows-1)*m.extraRowTime
	return time.Duration(float64(cost) * share * noise)
}

func (m *machine) next(token int32) int32 {
	if m.period > 0 {
		return (token + 1) % m.period
	}
	return token + 1
}

func (m *machine) Forward(batch *step.Batch) error {
	m.steps++
	m.overlapped += len(m.open)
	m.busyUntil = max(m.busyUntil, m.now) + m.cost(len(batch.Tokens), 1)
	var result step.Result
	tokens := batch.Tokens
	for _, seq := range batch.Seqs {
		rows := tokens[int(seq.Rows)-len(seq.DraftKeys)-1 : seq.Rows]
		tokens = tokens[seq.Rows:]
		token := rows[0]
		if token == step.LastSampled {
			token = m.lastSampled[seq.Lane]
		}
		kept := 0
		for token = m.next(token); kept+1 < len(rows) && rows[kept+1] == token; token = m.next(token) {
			result.Tokens = append(result.Tokens, token)
			kept++
		}
		result.Tokens = append(result.Tokens, token)
		result.KeptDrafts = append(result.KeptDrafts, int32(kept))
		m.lastSampled[seq.Lane] = token
	}
	m.open = append(m.open, openStep{result, m.busyUntil})
	return nil
}

func (*machine) Sample([]step.Adjustment) error { return nil }

func (m *machine) Wait() (*step.Result, error) {
	oldest := m.open[0]
	m.open = m.open[1:]
	m.now = max(m.now, oldest.end)
	return &oldest.result, nil
}

func (m *machine) Draft(proposals []step.Proposal) error {
	backlog, depth := 0, 0
	for i := range proposals {
		p := &proposals[i]
		if len(p.IDs)-m.drafted[p.Lane] > machineChunk { // A draft model catches up by a chunk in each call.
			backlog += machineChunk
			m.drafted[p.Lane] += machineChunk
			continue
		}
		backlog += max(len(p.IDs)-m.drafted[p.Lane], 1)
		m.drafted[p.Lane] = len(p.IDs) + len(p.Keys) - 1
		depth = max(depth, len(p.Keys))
		if m.isSilent {
			continue
		}
		token := p.IDs[len(p.IDs)-1]
		for range p.Keys {
			token = m.next(token)
			if m.random.Float64() >= m.rightShare(len(p.IDs)) {
				token = 0
			}
			p.Tokens = append(p.Tokens, token)
		}
	}
	m.now += m.cost(backlog, m.draftShare)
	if !m.isBlock {
		m.now += time.Duration(max(depth-1, 0)) * m.cost(len(proposals), m.draftShare)
	}
	return nil
}

const machineChunk = 512

// serve runs so many streams to their end, with up to maxDrafts drafts, and returns the time that took.
func (m *machine) serve(t *testing.T, streams, promptTokens, outputTokens, maxDrafts int) time.Duration {
	m.random = rand.New(rand.NewPCG(3, 4))
	m.lastSampled, m.drafted = map[int32]int32{}, map[int32]int{}
	config := Config{
		Model: m, Clock: func() time.Duration { return m.now },
		Info: wire.Info{
			Device: m.kind, Vocab: machineVocab, ContextTokens: 8192, PoolTokens: 1 << 17, PageSize: 1, ChunkTokens: machineChunk,
			MaxRunning: streams, MaxDrafts: maxDrafts, DraftRows: min(streams*maxDrafts, 128),
		},
	}
	config.NGram = m.rightShare == nil
	if !config.NGram {
		config.Drafter = m
	}
	s, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	for i := range streams {
		ids := make([]int32, promptTokens)
		for j := range ids {
			ids[j] = int32(50_000 + i + j)
		}
		s.Handle(&wire.Command{Submit: []wire.Request{{ID: uint64(i + 1), Prompt: ids, MaxTokens: outputTokens}}})
	}
	for !s.Idle() {
		if _, err := s.Step(); err != nil {
			t.Fatal(err)
		}
	}
	return m.now
}

func always(share float64) func(int) float64 { return func(int) float64 { return share } }

// Each least speed-up is a little below what the best fixed length gives, by the formula of Leviathan et al.:
// (1 - a^(k+1)) / (1 - a) tokens for the cost of k drafts. Where none pays, it is near 1.
func TestTheDraftLengthFollowsAcceptanceAndCost(t *testing.T) {
	const ms = time.Millisecond
	cpu := machine{kind: "cpu", readTime: 100 * ms, rowTime: 8 * ms, draftShare: 0.08}
	gpu := machine{kind: "cuda", readTime: 10 * ms, rowTime: 10 * ms / 200, draftShare: 0.08}
	experts := machine{kind: "cpu", readTime: 25 * ms, extraRowTime: 20 * ms, draftShare: 0.08}
	improving := func(length int) float64 { return min(float64(length/300), 1) }
	for _, c := range []struct {
		name    string
		machine machine
		streams int
		change  func(*machine)
		least   float64
		// overlaps says that most steps must, since nothing is drafted.
		overlaps bool
	}{
		{"a good drafter", cpu, 1, func(m *machine) { m.rightShare = always(0.8) }, 2.3, false},
		{"a fair drafter", cpu, 1, func(m *machine) { m.rightShare = always(0.4) }, 1.25, false},
		{"nonsense", cpu, 1, func(m *machine) { m.rightShare = always(0) }, 0.97, true},
		{"nonsense for 8 streams", cpu, 8, func(m *machine) { m.rightShare = always(0) }, 0.97, true},
		{"a drafter with no answer", cpu, 1, func(m *machine) { m.rightShare, m.isSilent = always(1), true }, 0.97, true},
		{"a drafter as slow as the model", cpu, 1, func(m *machine) { m.rightShare, m.draftShare = always(0.8), 1 }, 0.97, true},
		{"a drafter that comes right halfway", cpu, 1, func(m *machine) { m.rightShare = improving }, 1.5, false},
		{"a costly drafter of whole blocks", cpu, 1, func(m *machine) { m.rightShare, m.draftShare, m.isBlock = always(0.9), 0.6, true }, 3.2, false},
		{"a busy CPU", cpu, 32, func(m *machine) { m.rightShare = always(0.7) }, 0.97, true},
		{"a GPU with rows to spare", gpu, 32, func(m *machine) { m.rightShare = always(0.8) }, 2.1, false},
		{"a busy GPU", gpu, 200, func(m *machine) { m.rightShare = always(0.5) }, 0.97, true},
		{"rows that each read other experts", experts, 1, func(m *machine) { m.rightShare = always(0.5) }, 0.97, true},
		{"n-grams of a text that repeats", cpu, 1, func(m *machine) { m.period = 20 }, 5.5, false},
		{"n-grams of a new text", cpu, 1, func(*machine) {}, 1, true},
	} {
		t.Run(c.name, func(t *testing.T) {
			plain := c.machine
			c.change(&plain)
			drafting := plain
			speedUp := float64(plain.serve(t, c.streams, 20, 600, 0)) / float64(drafting.serve(t, c.streams, 20, 600, 8))
			t.Logf("speed-up %.3f; %d of %d steps overlapped", speedUp, drafting.overlapped, drafting.steps)
			if speedUp < c.least {
				t.Errorf("the speed-up is below %v", c.least)
			}
			if c.overlaps && drafting.overlapped < drafting.steps*4/5 {
				t.Error("too few steps overlapped")
			}
		})
	}
}

// The calls in which it catches up give no drafts, and say nothing of its acceptance or of its usual cost.
func TestADraftModelMayCatchUpOverSeveralSteps(t *testing.T) {
	const promptTokens, outputTokens = 7000, 600
	plain := machine{kind: "cuda", readTime: 10 * time.Millisecond, rowTime: time.Millisecond / 5, draftShare: 0.15, rightShare: always(0.7)}
	drafting := plain
	plainTime := plain.serve(t, 1, promptTokens, outputTokens, 0)
	speedUp := float64(plainTime) / float64(drafting.serve(t, 1, promptTokens, outputTokens, 8))
	if t.Logf("speed-up %.3f", speedUp); speedUp < 1.4 {
		t.Error("that is too little")
	}
}

func TestSizeClassesAreHalfOctaves(t *testing.T) {
	for n, want := range map[int]int{1: 0, 2: 1, 3: 2, 4: 3, 5: 3, 6: 4, 7: 4, 8: 5, 12: 6, 16: 7, 23: 7, 24: 8, 1 << 30: sizeClasses - 1} {
		equal(t, "the class", sizeClass(n), want)
	}
}
