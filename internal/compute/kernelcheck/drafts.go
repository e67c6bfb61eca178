package kernelcheck

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/step"
)

// drafts runs Drafts on the shape's layer, with its recurrence in front. The long prompt ends just before a
// segment of attention does, if the shape's context goes beyond that.
func (c *checker) drafts() error {
	const segmentTokens = 256
	p := c.model.withRecurrence()
	if err := compute.LoadWeights(c.device, p); err != nil {
		return err
	}
	sizes := DraftSizes{PromptTokens: c.Rows, OutputTokens: 14, MaxDrafts: 7}
	if c.Brief {
		sizes.OutputTokens, sizes.MaxDrafts = 8, 3
	}
	if c.ContextTokens > segmentTokens {
		sizes.PromptTokens = segmentTokens - 3
	}
	_, err := Drafts(c.device, p, sizes)
	return err
}

// DraftSizes says how hard Drafts tries.
type DraftSizes struct {
	// One request has a prompt of PromptTokens, and the others have a few tokens. Each generates OutputTokens.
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
	engine     compute.Engine
	slots      compute.FixedSlots
	context    int
	vocab      int
	random     *rand.Rand
	requests   []*draftRequest
	graphSteps int
}

// Drafts starts a loaded program, and generates four requests by plain decoding, and again with drafts that are right,
// wrong and random. They are greedy and sampled, with and without adjustments, and share steps with prefill. Tokens and
// scores must be equal to the bit. It returns how many steps with drafts ran from a graph.
func Drafts(device compute.Device, p *program.Program, sizes DraftSizes) (graphSteps int, err error) {
	r := &draftRun{DraftSizes: sizes, vocab: p.Vocab, random: rand.New(rand.NewPCG(1, 2))}
	r.requests = []*draftRequest{
		{rightShare: 1, inPlace: true},
		{rightShare: 0, temperature: 1},
		{rightShare: 0.7, temperature: 0.8, adjusted: true, firstStep: 1},
		{rightShare: 0.6, temperature: 2, inPlace: true},
	}
	lanes, promptRows, longest := len(r.requests), 0, 0
	for lane, length := range []int{1, 2, 5, sizes.PromptTokens} {
		request := r.requests[lane]
		request.lane = int32(lane)
		for range length {
			request.prompt = append(request.prompt, r.random.Int32N(int32(p.Vocab)))
		}
		promptRows += length
		longest = max(longest, length)
	}
	r.context = longest + sizes.OutputTokens
	r.slots = compute.FixedSlots{Caches: p.StepCaches(), Tokens: lanes * r.context, States: 2 * lanes}
	engine, err := device.Start(p, compute.Capacity{
		MaxRows: promptRows + lanes*sizes.MaxDrafts, DraftRows: lanes * sizes.MaxDrafts,
		Lanes: lanes, ContextTokens: r.context, PoolSlots: r.slots.PoolSlots(),
	})
	if err != nil {
		return 0, err
	}
	r.engine = r.slots.Around(engine)
	err = r.run()
	return r.graphSteps, cmp.Or(err, engine.Close())
}

func (r *draftRun) run() error {
	for range r.OutputTokens {
		if err := r.step(r.requests); err != nil {
			return err
		}
	}
	for _, request := range r.requests {
		request.want, request.got = request.got, generated{}
	}
	for n := 0; ; n++ {
		running := slices.DeleteFunc(slices.Clone(r.requests), func(request *draftRequest) bool {
			return n < request.firstStep || len(request.got.tokens) == r.OutputTokens
		})
		if len(running) == 0 {
			return nil
		}
		if err := r.step(running); err != nil {
			return err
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
func (r *draftRun) step(running []*draftRequest) error {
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
	result, err := Step(r.engine, batch, adjustments)
	if err != nil {
		return err
	}
	if result.FromGraph && len(result.KeptDrafts) > 0 {
		r.graphSteps++
	}
	tokens, scores := result.Tokens, result.Scores
	for i, request := range running {
		count, scored := result.Sampled(i), 0
		if batch.Seqs[i].Logprobs {
			scored = count
		}
		if count != 1+wantKept[i] {
			return fmt.Errorf("lane %d kept %d drafts after %d tokens, not %d", request.lane, count-1, len(request.got.tokens), wantKept[i])
		}
		if count > len(tokens) || scored > len(scores) {
			return fmt.Errorf("lane %d lacks some of its %d tokens and %d scores", request.lane, count, scored)
		}
		if err := request.add(generated{tokens[:count], scores[:scored]}); err != nil {
			return err
		}
		tokens, scores = tokens[count:], scores[scored:]
	}
	if len(tokens)+len(scores) > 0 {
		return fmt.Errorf("%d tokens and %d scores belong to no sequence", len(tokens), len(scores))
	}
	return nil
}

func (r *draftRequest) add(next generated) error {
	if r.want.tokens != nil {
		want := generated{r.want.tokens[len(r.got.tokens):][:len(next.tokens)], r.want.scores[len(r.got.scores):][:len(next.scores)]}
		if !slices.Equal(next.tokens, want.tokens) || len(next.scores) > 0 && !reflect.DeepEqual(next.scores, want.scores) {
			return fmt.Errorf("its bits vary: after %d tokens, lane %d gives %v with drafts, and %v without", len(r.got.tokens), r.lane, next, want)
		}
	}
	r.got.tokens = append(r.got.tokens, next.tokens...)
	r.got.scores = append(r.got.scores, next.scores...)
	return nil
}
