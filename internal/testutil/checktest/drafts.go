package checktest

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/program"
	"radish/internal/model"
	"radish/internal/model/checkpoint"
	"radish/internal/step"
)

// LoadProgram puts the weights of the checkpoint in dir on a device.
func LoadProgram(tb testing.TB, device compute.Device, dir string) *program.Program {
	tb.Helper()
	config, err := model.LoadConfig(dir)
	must(tb, err)
	weights, err := checkpoint.Open(dir)
	must(tb, err)
	defer weights.Close()
	built, err := model.Build(config, weights)
	must(tb, err)
	must(tb, compute.LoadWeights(device, built.Program))
	return built.Program
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

// DraftSizes says how hard Drafts tries.
type DraftSizes struct {
	// Each request has a prompt of about PromptTokens, and generates OutputTokens.
	PromptTokens, OutputTokens int
	MaxDrafts                  int
}

// draftRequest is one sequence of Drafts.
type draftRequest struct {
	lane        int32
	prompt      []int32
	temperature float32
	adjusted    bool
	// rightShare is the chance that a draft is right.
	rightShare float64
	// inPlace keeps one recurrent state. The others write two in turn.
	inPlace bool
	// firstStep is the step in which the run with drafts prefills it.
	firstStep int

	// want is what plain decoding gave.
	want, got generated
	steps     int
}

type generated struct {
	tokens []int32
	scores []step.Score
}

type draftRun struct {
	DraftSizes
	t        *testing.T
	engine   compute.Engine
	slots    compute.FixedSlots
	context  int
	vocab    int
	random   *rand.Rand
	requests []*draftRequest
}

// Drafts generates four requests by plain decoding, and again with drafts that are right, wrong and random. They
// are greedy and sampled, with and without adjustments, and share steps with prefill. Tokens and scores must be
// equal to the bit. It returns how many steps with drafts ran from a graph.
func Drafts(t *testing.T, device compute.Device, p *program.Program, sizes DraftSizes) (graphSteps int) {
	r := &draftRun{DraftSizes: sizes, t: t, vocab: p.Vocab, random: rand.New(rand.NewPCG(1, 2))}
	r.requests = []*draftRequest{
		{rightShare: 1, inPlace: true},
		{rightShare: 0, temperature: 1},
		{rightShare: 0.7, temperature: 0.8, adjusted: true, firstStep: 1},
		{rightShare: 0.6, temperature: 2, inPlace: true, firstStep: 1},
	}
	lanes := len(r.requests)
	for lane, request := range r.requests {
		request.lane = int32(lane)
		for range sizes.PromptTokens + lane {
			request.prompt = append(request.prompt, r.random.Int32N(int32(p.Vocab)))
		}
	}
	r.context = sizes.PromptTokens + lanes + sizes.OutputTokens
	r.slots = compute.FixedSlots{Caches: p.StepCaches(), Tokens: lanes * r.context, States: 2 * lanes}
	engine, err := device.Start(p, compute.Capacity{
		MaxRows: lanes * (sizes.PromptTokens + lanes + sizes.MaxDrafts), DraftRows: lanes * sizes.MaxDrafts,
		Lanes: lanes, ContextTokens: r.context, PoolSlots: r.slots.PoolSlots(),
	})
	must(t, err)
	defer func() { must(t, engine.Close()) }()
	r.engine = r.slots.Around(engine)

	for range sizes.OutputTokens {
		r.step(r.requests)
	}
	for _, request := range r.requests {
		request.want, request.got = request.got, generated{}
	}
	for n := 0; ; n++ {
		running := slices.DeleteFunc(slices.Clone(r.requests), func(request *draftRequest) bool {
			return n < request.firstStep || len(request.got.tokens) == sizes.OutputTokens
		})
		if len(running) == 0 {
			return graphSteps
		}
		if result := r.step(running); result.FromGraph && len(result.KeptDrafts) > 0 {
			graphSteps++
		}
	}
}

// guess returns a request's next drafts, and how many of them must be kept. The last token has none, so
// that a plain step follows.
func (r *draftRun) guess(request *draftRequest) (drafts []int32, right int) {
	if request.want.tokens == nil {
		return nil, 0
	}
	done := len(request.got.tokens)
	count := r.MaxDrafts
	if request.rightShare < 1 {
		count = 1 + r.random.IntN(r.MaxDrafts)
	}
	drafts = slices.Clone(request.want.tokens[done:][:max(0, min(count, r.OutputTokens-done-2))])
	right = len(drafts)
	for i := range drafts {
		if r.random.Float64() >= request.rightShare {
			drafts[i] = (drafts[i] + 1) % int32(r.vocab)
			right = min(right, i)
		}
	}
	return drafts, right
}

// addSeq adds a request's next rows to a batch.
func (r *draftRun) addSeq(batch *step.Batch, request *draftRequest, drafts []int32) {
	ids := slices.Concat(request.prompt, request.got.tokens)
	start, inputs := len(ids)-1, slices.Concat(ids[len(ids)-1:], drafts)
	switch {
	case len(request.got.tokens) == 0:
		start, inputs = 0, slices.Concat(ids, drafts)
	case len(drafts) == 0:
		inputs[0] = step.LastSampled
	}
	key := func(position int) uint64 { return step.NoiseKey(7, int(request.lane), position) }
	seq := step.Seq{
		Lane: request.lane, Start: int32(start), Rows: int32(len(inputs)), Sample: true,
		Sampling: step.Sampling{Temperature: request.temperature, TopP: 0.95, Key: key(len(ids))},
		Logprobs: request.lane != 1, Top: request.lane, Probes: []int32{5, 1}[:request.lane%3],
	}
	for i := range drafts {
		seq.DraftKeys = append(seq.DraftKeys, key(len(ids)+1+i))
	}
	for position := start; position < start+len(inputs); position++ {
		// The run with drafts takes the slots backwards, so that it finds none of the other run's KV.
		slot := int(request.lane)*r.context + position
		if request.want.tokens != nil {
			slot = r.slots.Tokens - 1 - slot
		}
		seq.Slots = append(seq.Slots, int32(slot))
	}
	if r.slots.StateSlots > 0 && !request.inPlace {
		state := func(n int) []int32 { return r.slots.State(int(request.lane) + n%2*len(r.requests)) }
		seq.States = &step.States{To: state(request.steps + 1)}
		if start > 0 {
			seq.States.From = state(request.steps)
		}
	}
	request.steps++
	batch.Seqs = append(batch.Seqs, seq)
	batch.Tokens = append(batch.Tokens, inputs...)
	batch.Adjusted = batch.Adjusted || request.adjusted
}

// adjustment depends only on which token of the output it is for. Every third one has none.
func (r *draftRun) adjustment(token int) (a step.Adjustment, exists bool) {
	random := rand.New(rand.NewPCG(3, uint64(token)))
	a.Edits = []step.Edit{{Token: random.Int32N(int32(r.vocab)), Repetition: 1.3, Add: 6}}
	for i := 0; token%3 == 0 && i < step.MaskWords(r.vocab); i++ {
		a.Mask = append(a.Mask, random.Uint32())
	}
	return a, token%3 != 2
}

// step runs one step, and compares its result with that of plain decoding, once that is known.
func (r *draftRun) step(running []*draftRequest) *step.Result {
	batch := &step.Batch{}
	var adjustments []step.Adjustment
	var wantKept []int
	for i, request := range running {
		drafts, right := r.guess(request)
		r.addSeq(batch, request, drafts)
		wantKept = append(wantKept, right)
		for n := 0; request.adjusted && n <= len(drafts); n++ {
			if a, exists := r.adjustment(len(request.got.tokens) + n); exists {
				a.Seq, a.Drafts = int32(i), int32(n)
				adjustments = append(adjustments, a)
			}
		}
	}
	result, err := kernelcheck.Step(r.engine, batch, adjustments)
	must(r.t, err)
	tokens, scores := result.Tokens, result.Scores
	for i, request := range running {
		count, got := result.Sampled(i), &request.got
		if count != 1+wantKept[i] {
			r.t.Fatalf("lane %d kept %d drafts after %d tokens, not %d", request.lane, count-1, len(got.tokens), wantKept[i])
		}
		got.tokens = append(got.tokens, tokens[:count]...)
		tokens = tokens[count:]
		if batch.Seqs[i].Logprobs {
			got.scores = append(got.scores, scores[:count]...)
			scores = scores[count:]
		}
		if want := request.want; want.tokens != nil {
			want = generated{want.tokens[:len(got.tokens)], want.scores[:len(got.scores)]}
			if !reflect.DeepEqual(*got, want) {
				r.t.Fatalf("with drafts, lane %d gives\n%v\nand without them\n%v", request.lane, *got, want)
			}
		}
	}
	if len(tokens)+len(scores) > 0 {
		r.t.Fatalf("%d tokens and %d scores belong to no sequence", len(tokens), len(scores))
	}
	return result
}
