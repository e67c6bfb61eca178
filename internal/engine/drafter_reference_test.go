package engine

import (
	"slices"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/step"
	"radish/internal/testutil/testmodel"
	"radish/kernels"
)

// spiedDevice lets a test change the drafter's program, and stand around its engine.
type spiedDevice struct {
	compute.Device
	plant func(*program.Program)
	wrap  func(compute.Engine) compute.Engine
	// target is the last program that was started for drafts. The drafter's is the next.
	target *program.Program
}

func (d *spiedDevice) Start(p *program.Program, capacity compute.Capacity) (compute.Engine, error) {
	target := d.target
	d.target = nil
	if target == nil {
		if capacity.DraftRows > 0 && capacity.Lanes == spiedLanes {
			d.target = p
		}
		return compute.Untimed(d.Device).Start(p, capacity)
	}
	if d.plant != nil {
		d.plant(p)
	}
	running, err := compute.Untimed(d.Device).Start(p, capacity)
	if err != nil {
		return nil, err
	}
	return d.wrap(running), nil
}

// spiedLanes tells the engines of a test from those of the kernel checks.
const spiedLanes = 3

// openSpied is open, on the device that the options name.
func openSpied(t *testing.T, options Options, spy *spiedDevice) *Engine {
	t.Helper()
	original, openReal := openGPU, openGPU
	if options.Device == "cpu" {
		openReal = openCPU
	}
	openGPU = func(options Options, dtype kernels.DType) (_ compute.Device, err error) {
		spy.Device, err = openReal(options, dtype)
		return spy, err
	}
	defer func() { openGPU = original }()
	options.Device = "cuda"
	options.MaxRunning = spiedLanes
	return open(t, options, nil)
}

func drafterOptions(fixture *testmodel.Drafter, device string) Options {
	options := Options{Dir: fixture.Dir, Device: device, MaxTotalTokens: 8192, MaxRunning: spiedLanes, ChunkTokens: 128, ContextTokens: 512}
	options.Speculation = Speculation{Algorithm: NextN}
	if fixture.DraftDir != "" {
		options.Speculation = Speculation{Algorithm: DFlash, DraftDir: fixture.DraftDir, DraftQuantization: "unquant"}
	}
	return options
}

// scorer stands around a drafter's engine. It gathers the logprobs that a fixture has, and replaces each
// sampled draft with the text's next token.
type scorer struct {
	compute.Engine
	expected *testmodel.Expected
	open     []*step.Batch
	logprobs [][]float64
}

func (s *scorer) Forward(batch *step.Batch) error {
	if seq := &batch.Seqs[0]; !batch.StoresOnly {
		seq.Logprobs = seq.Sample
		seq.Probes = slices.Concat(s.expected.Top[len(s.logprobs):][:max(1, len(seq.Targets))]...)
	}
	s.open = append(s.open, batch)
	return s.Engine.Forward(batch)
}

func (s *scorer) Wait() (*step.Result, error) {
	batch := s.open[0]
	s.open = s.open[1:]
	result, err := s.Engine.Wait()
	if err == nil && !batch.StoresOnly {
		s.logprobs = append(s.logprobs, probedRows(result.Scores, len(s.expected.Top[0]))...)
		result.Tokens[0] = s.expected.Tokens[batch.Seqs[0].Start+2]
	}
	return result, err
}

// reciter makes a target produce a given text, in each kind of step that a scheduler has.
type reciter struct {
	t      *testing.T
	e      *Engine
	tokens []int32
	// computed counts the tokens that have KV. The next one has been sampled.
	computed int
	// resendsPrefix makes each step name all of the sequence's slots.
	resendsPrefix bool
}

func (r *reciter) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *reciter) slots(from, to int) (slots []int32) {
	for position := from; position < to; position++ {
		slots = append(slots, int32(slotsOf(r.e).Tokens-1-position))
	}
	return slots
}

// forward starts a step, and returns the adjustments that make it sample the text. It keeps all but a last draft.
func (r *reciter) forward(tokens []int32, drafts int) (adjustments []step.Adjustment) {
	seq := step.Seq{Start: int32(r.computed), Rows: int32(len(tokens)), Slots: r.slots(r.computed, r.computed+len(tokens)), Sample: true}
	if r.resendsPrefix {
		seq.Slots = r.slots(0, r.computed+len(tokens))
	}
	seq.DraftKeys = make([]uint64, drafts)
	for i := range drafts + 1 {
		next := r.tokens[r.computed+len(tokens)-drafts+i]
		adjustments = append(adjustments, step.Adjustment{Drafts: int32(i), Edits: []step.Edit{{Token: next, Repetition: 1, Add: 1e4}}})
	}
	batch := &step.Batch{Tokens: tokens, Seqs: []step.Seq{seq}, Adjusted: true}
	slotsOf(r.e).Complete(batch)
	r.check(r.e.Model.Forward(batch))
	r.computed += len(tokens) - min(drafts, 1)
	return adjustments
}

func (r *reciter) wait() {
	_, err := r.e.Model.Wait()
	r.check(err)
}

func (r *reciter) advanceTo(end int) {
	const mostVerified = 7
	switch rest := r.tokens[r.computed:end]; {
	case len(rest) > mostVerified: // A chunk, and a decode step that overlaps it.
		r.check(r.e.Model.Sample(r.forward(rest[:len(rest)-1], 0)))
		adjustments := r.forward([]int32{step.LastSampled}, 0)
		r.wait()
		r.check(r.e.Model.Sample(adjustments))
	case r.computed == 0:
		r.check(r.e.Model.Sample(r.forward(rest, 0)))
	default:
		wrong := r.tokens[end] ^ 1
		r.check(r.e.Model.Sample(r.forward(append(slices.Clone(rest), wrong), len(rest))))
	}
	r.wait()
}

// draft returns so many drafts for the text's first tokens.
func (r *reciter) draft(length, drafts int) []int32 {
	r.advanceTo(length - 1)
	proposals := []step.Proposal{{IDs: r.tokens[:length], Keys: make([]uint64, drafts), Slots: r.slots(length-1, length+drafts)}}
	r.check(r.e.Drafter.Draft(proposals))
	if len(proposals[0].Tokens) != drafts {
		r.t.Fatalf("%d tokens got the drafts %v", length, proposals[0].Tokens)
	}
	return proposals[0].Tokens
}

// draftLogprobs returns the drafter's logprobs for each row of a fixture, and checks that its drafts follow from them.
func draftLogprobs(t *testing.T, fixture *testmodel.Drafter, options Options, plant func(*program.Program)) [][]float64 {
	s := &scorer{expected: fixture.Expected}
	e := openSpied(t, options, &spiedDevice{plant: plant, wrap: func(running compute.Engine) compute.Engine {
		s.Engine = running
		return s
	}})
	r := &reciter{t: t, e: e, tokens: fixture.Expected.Tokens}
	agreeing := 0
	for i, length := range fixture.Lengths {
		for j, token := range r.draft(length, fixture.Drafts()) {
			if token == fixture.Expected.Top[i*fixture.Drafts()+j][0] {
				agreeing++
			}
		}
	}
	if fixture.DraftDir != "" && plant == nil && agreeing < len(s.logprobs)*8/10 {
		t.Errorf("only %d of %d drafts are the reference's", agreeing, len(s.logprobs))
	}
	return s.logprobs
}

// The fixtures have a few dozen rows, so the largest error is a matter of luck.
const draftOutlier = 2

func checkDrafter(t *testing.T, name, device string, factor float64) {
	fixture := testmodel.WithDrafter(t, name)
	options := drafterOptions(fixture, device)
	options.CPUFloat32 = true
	fixture.Expected.CheckWithin(t, 0, draftLogprobs(t, fixture, options, nil), factor, draftOutlier)
}

func TestDraftersAgreeWithTransformers(t *testing.T) {
	for _, name := range testmodel.DrafterNames() {
		t.Run(name, func(t *testing.T) { checkDrafter(t, name, "cpu", 0.5) })
	}
}

func TestTheToleranceRejectsAMistakeInADrafter(t *testing.T) {
	for _, mistake := range []struct {
		fixture, name string
		plant         func(*program.Program)
	}{
		{"mtp-qwen3.5", "the embedding left in the residual", in(func(op *program.AddNorm) { op.ResidualScale = 1 })},
		{"dflash", "a causal block", inAttention(func(a *program.Attention) { a.Bidirectional = false })},
		{"dflash-window", "no window", inAttention(func(a *program.Attention) { a.Window = 0 })},
	} {
		t.Run(mistake.name, func(t *testing.T) {
			fixture := testmodel.WithDrafter(t, mistake.fixture)
			options := drafterOptions(fixture, "cpu")
			options.CPUFloat32 = true
			if ours, allowed := fixture.Expected.Deviation(0, draftLogprobs(t, fixture, options, mistake.plant)); ours.RMS < 2*allowed.RMS {
				t.Errorf("it is off by only %.4f, and bfloat16 by %.4f", ours.RMS, allowed.RMS)
			}
		})
	}
}

// A rank's engine cannot be spied on, so this looks at the drafts alone: those that follow nothing but the text.
func TestDividedDraftersDraftAsTransformersDoes(t *testing.T) {
	for _, name := range []string{"mtp-qwen3.5-moe", "dflash"} {
		t.Run(name, func(t *testing.T) {
			fixture := testmodel.WithDrafter(t, name)
			options := drafterOptions(fixture, "cpu")
			options.CPUFloat32 = true
			options.Parallelism.Ranks = 2
			r := &reciter{t: t, e: open(t, options, nil), tokens: fixture.Expected.Tokens}
			for i, length := range fixture.Lengths {
				row := i * fixture.Drafts()
				isClear := fixture.Expected.Float32[row][0]-fixture.Expected.Float32[row][1] > 0.1
				if got, want := r.draft(length, fixture.Drafts())[0], fixture.Expected.Top[row][0]; isClear && got != want {
					t.Errorf("%d tokens got the draft %d, not %d", length, got, want)
				}
			}
		})
	}
}
