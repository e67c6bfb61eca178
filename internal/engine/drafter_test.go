package engine

import (
	"bytes"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"radish/internal/compute"
	"radish/internal/model"
	"radish/internal/step"
	"radish/internal/testutil/testmodel"
	"radish/internal/wire"
	"radish/kvpool"
	"radish/scheduler"
)

// answer is all that a request was told.
type answer struct {
	tokens               []int32
	scores               []step.Score
	cachedTokens, onHost int
}

// server is the real scheduler around an engine.
type server struct {
	t *testing.T
	*scheduler.Scheduler
	stats wire.Stats
}

// switchedDrafter is asked in every step, and passes on only some of the calls.
type switchedDrafter struct {
	step.Drafter
	isOn func() bool
}

func (d switchedDrafter) Draft(proposals []step.Proposal) error {
	if !d.isOn() {
		return nil
	}
	return d.Drafter.Draft(proposals)
}

func newServer(t *testing.T, e *Engine) *server {
	t.Helper()
	config := scheduler.Config{Info: e.Info, Model: e.Model, Host: e.Host, Drafter: e.Drafter}
	config.FixedDraftLength = true
	s, err := scheduler.New(config)
	if err != nil {
		t.Fatal(err)
	}
	return &server{t: t, Scheduler: s}
}

// run sends some requests together, and returns their answers.
func (s *server) run(requests ...wire.Request) []answer {
	s.t.Helper()
	requests = slices.Clone(requests)
	for i := range requests {
		requests[i].ID = uint64(1 + i)
		requests[i].Prompt = slices.Clone(requests[i].Prompt)
	}
	s.Handle(&wire.Command{Submit: requests})
	answers := make([]answer, len(requests))
	for !s.Idle() {
		update, err := s.Step()
		if err != nil {
			s.t.Fatal(err)
		}
		s.stats = update.Stats
		for _, output := range update.Outputs {
			a := &answers[output.ID-1]
			a.tokens = append(a.tokens, output.Tokens...)
			a.scores = append(a.scores, output.Scores...)
			if output.Admission != nil {
				a.cachedTokens, a.onHost = output.Admission.CachedTokens, output.Admission.HostTokens
			}
		}
	}
	return answers
}

func randomPrompt(seed uint64, length int) (prompt []int32) {
	random := rand.New(rand.NewPCG(seed, 0))
	for range length {
		prompt = append(prompt, 3+random.Int32N(990))
	}
	return prompt
}

func ask(prompt []int32, maxTokens int, temperature float32) wire.Request {
	return wire.Request{
		Prompt: prompt, MaxTokens: maxTokens, Logprobs: wire.Logprobs{Output: true, Top: 2},
		Sampling: wire.Sampling{Temperature: temperature, TopP: 0.95, Seed: uint64(len(prompt))},
	}
}

// converse sends more requests than there are lanes, some with a common prefix and one longer than a
// chunk. It then continues them. Tokens and scores are returned.
func converse(s *server, maxTokens int) (all []any) {
	common := randomPrompt(1, 40)
	requests := []wire.Request{
		ask(randomPrompt(2, 150), maxTokens, 0), ask(common, maxTokens, 1), ask(common, maxTokens+3, 0.3),
		ask(slices.Concat(common, randomPrompt(3, 9)), maxTokens, 1.7), ask(randomPrompt(4, 1), maxTokens-5, 0.8),
	}
	for turn := range 2 {
		for i, a := range s.run(requests...) {
			all = append(all, a.tokens, a.scores)
			requests[i].Prompt = slices.Concat(requests[i].Prompt, a.tokens, randomPrompt(uint64(turn+i), 5))
		}
	}
	return all
}

// copyOf returns the options for a target that drafts for itself.
func copyOf(dir, device string) Options {
	options := drafterOptions(&testmodel.Drafter{Dir: dir}, device)
	options.Speculation = Speculation{Algorithm: Standalone, DraftDir: dir, DraftQuantization: "unquant"}
	return options
}

// checkSameBits returns the counts of the run with drafts. isOn says which calls reach the drafter.
func checkSameBits(t *testing.T, options Options, maxTokens int, isOn func() bool) wire.Stats {
	plain := options
	plain.Speculation = Speculation{}
	want := converse(newServer(t, open(t, plain, nil)), maxTokens)
	e := open(t, options, nil)
	e.Drafter = switchedDrafter{e.Drafter, isOn}
	s := newServer(t, e)
	if got := converse(s, maxTokens); !reflect.DeepEqual(got, want) {
		t.Errorf("with drafts the answers are\n%v\nand without\n%v", got, want)
	}
	if s.stats.Drafts < int64(maxTokens) {
		t.Errorf("only %d drafts were verified", s.stats.Drafts)
	}
	return s.stats
}

// mostly returns a switch that is off in a third of the calls.
func mostly() func() bool {
	random := rand.New(rand.NewPCG(7, 7))
	return func() bool { return random.IntN(3) > 0 }
}

func TestEachDrafterChangesNoBit(t *testing.T) {
	for _, name := range []string{"mtp-qwen3.5-moe-mixed", "mtp-deepseek-fp8", "dflash", "dflash-window"} {
		t.Run(name, func(t *testing.T) {
			options := drafterOptions(testmodel.WithDrafter(t, name), "cpu")
			options.Speculation.DraftQuantization = ""
			checkSameBits(t, options, 16, mostly())
		})
	}
	t.Run("a model that two ranks cannot divide", func(t *testing.T) {
		options := copyOf(testmodel.Tiny(t, "llama"), "cpu")
		options.Speculation.DraftDir = testmodel.Tiny(t, "qwen2")
		options.Parallelism.Ranks = 2
		checkSameBits(t, options, 16, mostly())
	})
	t.Run("a model with more padding, for a hybrid", func(t *testing.T) {
		options := copyOf(testmodel.Family(t, "qwen3.5").Dir, "cpu")
		options.Speculation = Speculation{Algorithm: Standalone, DraftDir: testmodel.Tiny(t, "qwen2")}
		checkSameBits(t, options, 16, mostly())
	})
}

func checkCopyIsAlwaysRight(t *testing.T, options Options, maxTokens int) {
	if stats := checkSameBits(t, options, maxTokens, mostly()); stats.KeptDrafts != stats.Drafts {
		t.Errorf("%d of %d drafts were kept", stats.KeptDrafts, stats.Drafts)
	}
}

func TestACopyOfTheTargetIsAlwaysRight(t *testing.T) {
	for _, name := range []string{"qwen3-moe", "qwen3-window", "qwen3.5", "nemotron-h"} {
		t.Run(name, func(t *testing.T) {
			options := copyOf(testmodel.Family(t, name).Dir, "cpu")
			options.ChunkTokens = 48
			checkCopyIsAlwaysRight(t, options, 30)
		})
	}
	t.Run("on two ranks", func(t *testing.T) {
		options := copyOf(testmodel.Tiny(t, "llama"), "cpu")
		options.Parallelism.Ranks = 2
		checkCopyIsAlwaysRight(t, options, 16)
	})
	t.Run("in a pool that retracts and a host tier", func(t *testing.T) {
		options := copyOf(testmodel.Tiny(t, "llama"), "cpu")
		options.MaxTotalTokens, options.PageSize, options.HostTier = 256, 4, true
		checkCopyIsAlwaysRight(t, options, 40)
	})
}

// meter stands around a drafter's engine.
type meter struct {
	compute.Engine
	// earlyRows counts the rows before the position limit.
	limit, earlyRows, rows atomic.Int32
	// poison makes the next score what a back end gives for logits that are not numbers.
	poison atomic.Bool
}

func (m *meter) Forward(batch *step.Batch) error {
	for _, seq := range batch.Seqs {
		m.earlyRows.Add(min(max(m.limit.Load()-seq.Start, 0), seq.Rows))
		m.rows.Add(seq.Rows)
	}
	return m.Engine.Forward(batch)
}

func (m *meter) Wait() (*step.Result, error) {
	result, err := m.Engine.Wait()
	if err == nil && len(result.Scores) > 0 && m.poison.Swap(false) {
		result.Scores[0].Value = float32(math.Inf(-1))
	}
	return result, err
}

func openMetered(t *testing.T, options Options) (*Engine, *meter) {
	m := &meter{}
	return openSpied(t, options, &spiedDevice{wrap: func(running compute.Engine) compute.Engine {
		m.Engine = running
		return m
	}}), m
}

// recorder keeps the drafts that pass through it.
type recorder struct {
	step.Drafter
	drafts [][]int32
}

func (r *recorder) Draft(proposals []step.Proposal) error {
	err := r.Drafter.Draft(proposals)
	r.drafts = append(r.drafts, slices.Clone(proposals[0].Tokens))
	return err
}

// checkHits sends a prompt cold, again, and once more after others have pushed it to the host tier.
func checkHits(t *testing.T, options Options, reachesHost bool) {
	const length = 90
	options.HostTier, options.HostRatio = true, 8
	e, m := openMetered(t, options)
	drafter := &recorder{Drafter: e.Drafter}
	e.Drafter = drafter
	s := newServer(t, e)
	request := ask(randomPrompt(1, length), 8, 0)
	s.run(request)
	cold := drafter.drafts
	again := func(where string, wantsHost bool) {
		drafter.drafts = nil
		m.earlyRows.Store(0)
		m.limit.Store(length - 2)
		hit := s.run(request)[0]
		if hit.cachedTokens != length-1 || (hit.onHost > 0) != wantsHost || m.earlyRows.Load() > 0 {
			t.Errorf("on the %s, %d tokens hit, %d on the host, and the drafter computed %d of them", where, hit.cachedTokens, hit.onHost, m.earlyRows.Load())
		}
		// An MTP head lacks the hidden state before the first row that is computed, so it may differ a little.
		if options.Speculation.Algorithm != NextN && !reflect.DeepEqual(drafter.drafts, cold) {
			t.Errorf("on the %s the drafts are %v, and cold they were %v", where, drafter.drafts, cold)
		}
	}
	again("device", false)
	if !reachesHost {
		return
	}
	warm := drafter.drafts
	for seed := range uint64(e.Info.PoolTokens/length + 1) {
		s.run(ask(randomPrompt(10+seed, length), 3, 0))
	}
	again("host", true)
	if !reflect.DeepEqual(drafter.drafts, warm) {
		t.Errorf("from the host the drafts are %v, and from the device %v", drafter.drafts, warm)
	}
}

func TestAHitNeedsNoPrefillInTheDrafter(t *testing.T) {
	for name, options := range map[string]Options{
		"STANDALONE": copyOf(testmodel.Tiny(t, "llama"), "cpu"),
		"NEXTN":      drafterOptions(testmodel.WithDrafter(t, "mtp-deepseek-fp8"), "cpu"),
		"DFLASH":     drafterOptions(testmodel.WithDrafter(t, "dflash"), "cpu"),
	} {
		options.MaxTotalTokens, options.DisableWindowSlots = 256, true
		t.Run(name, func(t *testing.T) { checkHits(t, options, true) })
	}
	t.Run("a recurrent draft model", func(t *testing.T) { checkHits(t, copyOf(testmodel.Family(t, "qwen3.5").Dir, "cpu"), false) })
}

func TestADraftModelThatIsNotAskedComputesNothing(t *testing.T) {
	e, m := openMetered(t, copyOf(testmodel.Tiny(t, "llama"), "cpu"))
	e.Drafter = switchedDrafter{e.Drafter, func() bool { return false }}
	if converse(newServer(t, e), 8); m.rows.Load() != 0 {
		t.Errorf("it computed %d rows", m.rows.Load())
	}
}

func TestKVThatGaveNaNIsComputedAgain(t *testing.T) {
	const length = 50
	e, m := openMetered(t, copyOf(testmodel.Tiny(t, "llama"), "cpu"))
	s := newServer(t, e)
	request := ask(randomPrompt(1, length), 8, 0)
	m.poison.Store(true)
	if s.run(request); s.stats.Drafts != 0 {
		t.Errorf("a request got %d drafts after NaN", s.stats.Drafts)
	}
	m.limit.Store(length)
	if s.run(request); m.earlyRows.Load() != length || s.stats.KeptDrafts == 0 {
		t.Errorf("the next request had %d of its tokens computed, and kept %d drafts", m.earlyRows.Load(), s.stats.KeptDrafts)
	}
}

func TestSlotsWhoseHiddenStatesWereMissedAreFilledOnce(t *testing.T) {
	for _, name := range []string{"mtp-qwen3.5", "dflash"} {
		fixture := testmodel.WithDrafter(t, name)
		options := drafterOptions(fixture, "cpu")
		options.HostTier = true
		e, m := openMetered(t, options)
		r := &reciter{t: t, e: e, tokens: fixture.Expected.Tokens}
		r.draft(21, 2)
		r.check(e.Host.Restore(r.slots(5, 9), []int32{0, 1, 2, 3})) // Nothing was saved there.
		// The scheduler sends a restored prefix with its request's first step.
		r.resendsPrefix = true
		m.limit.Store(15)
		r.draft(23, 2)
		if r.draft(25, 2); m.earlyRows.Load() != 4 {
			t.Errorf("%s computed %d rows for a gap of 4", name, m.earlyRows.Load())
		}
	}
}

// The disk tier gives one process the bytes of another's host slots.
func TestTheDraftersKVSurvivesAsBytes(t *testing.T) {
	const length, drafts = 20, 3
	options := copyOf(testmodel.Tiny(t, "llama"), "cpu")
	options.HostTier = true
	tokens := randomPrompt(1, length+2)
	// propose takes a lane through the tokens from start on, and asks for drafts. The scheduler's decode steps would do the same.
	propose := func(r *reciter, start int) []int32 {
		seq := step.Seq{Start: int32(start), Rows: int32(length + 1 - start), Slots: r.slots(0, length+1), Sample: true}
		r.check(r.e.Model.Forward(&step.Batch{Tokens: tokens[start : length+1], Seqs: []step.Seq{seq}}))
		r.check(r.e.Model.Sample(nil))
		r.wait()
		proposals := []step.Proposal{{IDs: tokens, Keys: make([]uint64, drafts), Slots: r.slots(length+1, length+2+drafts)}}
		r.check(r.e.Drafter.Draft(proposals))
		return proposals[0].Tokens
	}
	hostSlots := make([]int32, length)
	for i := range hostSlots {
		hostSlots[i] = int32(5 + i)
	}
	writer := &reciter{t: t, e: open(t, options, nil)}
	want := propose(writer, 0)
	writer.check(writer.e.Host.Offload(writer.slots(0, length), hostSlots))
	writer.check(writer.e.Drafter.Draft(nil)) // It waits for the move.
	stored := make([]byte, length*writer.e.Memory.HostSlotBytes())
	writer.check(writer.e.Memory.ReadHostSlots(stored, 5))

	e, m := openMetered(t, options)
	reader := &reciter{t: t, e: e}
	reader.check(e.Memory.WriteHostSlots(stored, 5))
	reader.check(e.Host.Restore(reader.slots(0, length), hostSlots))
	m.limit.Store(length)
	if got := propose(reader, length); !slices.Equal(got, want) || len(got) != drafts || m.earlyRows.Load() > 0 {
		t.Errorf("the drafts are %v, not %v, and %d stored tokens were computed", got, want, m.earlyRows.Load())
	}
}

func TestTheBudgetCountsBothModels(t *testing.T) {
	options := copyOf(testmodel.Tiny(t, "llama"), "cpu")
	both := open(t, options, nil).Info
	options.Speculation = Speculation{Algorithm: NGram}
	alone := open(t, options, nil).Info
	if both.BytesPerSlot != 2*alone.BytesPerSlot || both.WeightBytes != 2*alone.WeightBytes || both.WorkspaceBytes <= alone.WorkspaceBytes {
		t.Errorf("with a copy of itself a model has %+v, and alone %+v", both, alone)
	}
	if got := []int{both.MaxDrafts, both.DraftRows, alone.MaxDrafts, alone.DraftRows}; !slices.Equal(got, []int{4, 12, 8, 24}) {
		t.Errorf("the limits on drafts are %v", got)
	}
	e, log := openLogged(t, drafterOptions(testmodel.WithDrafter(t, "mtp-deepseek-fp8"), "cpu"))
	if strings.Contains(log, "skipped") || strings.Contains(log, "ignored") || !strings.Contains(log, "Drafter: NEXTN") || e.Info.MaxDrafts != 3 {
		t.Errorf("with %d drafts, the log is:\n%s", e.Info.MaxDrafts, log)
	}
}

// The target's exports and the drafter's imports are float32 rows on the host, for two open steps each.
func TestHiddenStatesCountWhereTheDeviceSharesTheHostsMemory(t *testing.T) {
	const chunk = 512
	for _, name := range []string{"mtp-qwen3.5", "dflash"} {
		options := drafterOptions(testmodel.WithDrafter(t, name), "")
		options.ChunkTokens, options.MaxTotalTokens = chunk, 16*chunk
		config, err := model.LoadConfig(options.Dir)
		if err != nil {
			t.Fatal(err)
		}
		workspace := func(kind kvpool.MemoryKind) int64 {
			budget, err := PlanSpeculation(newCard(gib, gib), kvpool.Memory{Kind: kind, TotalBytes: 8 * gib, AvailableBytes: 8 * gib}, config, options)
			if err != nil {
				t.Fatal(err)
			}
			return budget.WorkspaceBytes
		}
		least := int64(4 * chunk * config.Hidden * 4)
		if more := workspace(kvpool.Integrated) - workspace(kvpool.Discrete); more < least || more > 2*least {
			t.Errorf("%s: shared memory adds %d bytes of workspace, and the hidden states take %d", name, more, least)
		}
	}
}

func TestAWrongDrafterIsRefusedBeforeAnyWeightIsRead(t *testing.T) {
	llama := testmodel.Tiny(t, "llama")
	otherWords := testmodel.Tiny(t, "llama")
	path := filepath.Join(otherWords, "tokenizer.json")
	data, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, bytes.ReplaceAll(data, []byte("think"), []byte("muse")), 0o666)
	}
	if err != nil {
		t.Fatal(err)
	}
	noTokenizer := testmodel.Tiny(t, "qwen2")
	remove(t, noTokenizer, "tokenizer.json")
	dflash := func(changes map[string]any) Options {
		fixture := testmodel.WithDrafter(t, "dflash")
		testmodel.EditConfig(t, fixture.DraftDir, changes)
		return drafterOptions(fixture, "")
	}
	with := func(dir string, speculation Speculation) Options { return Options{Dir: dir, Speculation: speculation} }
	for want, options := range map[string]Options{
		`token 1018 is "<muse>", and the target's is "<think>"`: with(llama, Speculation{Algorithm: Standalone, DraftDir: otherWords}),
		"its vocab_size is 1030, the target's is 1024":          with(llama, Speculation{Algorithm: Standalone, DraftDir: noTokenizer}),
		"give --speculative-draft-model-path a model":           with(llama, Speculation{Algorithm: Standalone, DraftDir: t.TempDir()}),
		`--speculative-draft-model-quantization "int3"`:         with(llama, Speculation{Algorithm: Standalone, DraftDir: llama, DraftQuantization: "int3"}),
		"needs a draft model":                                   with(llama, Speculation{Algorithm: DFlash}),
		"an embedding model":                                    {Dir: llama, IsEmbedding: true, Speculation: Speculation{Algorithm: NGram}},

		"LlamaForCausalLM has no MTP head":                      with(llama, Speculation{Algorithm: NextN}),
		`no MTP head, since it lacks "mtp.fc.weight"`:           with(testmodel.Family(t, "qwen3.5").Dir, Speculation{Algorithm: NextN}),
		`no MTP head, since it lacks "model.layers.2.eh_proj.w`: with(testmodel.Family(t, "deepseek-fp8").Dir, Speculation{Algorithm: NextN}),

		`"LlamaForCausalLM"] is not supported by DFLASH`:     with(llama, Speculation{Algorithm: DFlash, DraftDir: llama}),
		`"DFlash2DraftModel"] is not supported by DFLASH`:    dflash(map[string]any{"architectures": []string{"DFlash2DraftModel"}}),
		"its hidden_size is 128, and the target has 96":      dflash(map[string]any{"hidden_size": 128}),
		"its num_target_layers is 36, and the target has 2":  dflash(map[string]any{"num_target_layers": 36}),
		"its target_layer_ids are [0 2]":                     dflash(map[string]any{"dflash_config": map[string]any{"target_layer_ids": []int{0, 2}}}),
		"its mask token is 1024":                             dflash(map[string]any{"dflash_config": map[string]any{"target_layer_ids": []int{0, 1}}}),
		`"fc.weight"`:                                        dflash(map[string]any{"dflash_config": map[string]any{"target_layer_ids": []int{1}}}),
		"target_layer_ids is missing":                        dflash(map[string]any{"dflash_config": map[string]any{"mask_token_id": 1023}}),
		"causal_head is not supported":                       dflash(map[string]any{"dflash_config": map[string]any{"causal_head": true}}),
		"use_swa with no sliding_attention":                  dflash(map[string]any{"dflash_config": map[string]any{"use_swa": true}}),
		"conv_kernel_size is not supported":                  dflash(map[string]any{"dflash_config": map[string]any{"conv_kernel_size": 2}}),
		"is_causal false is not supported in layers with a ": dflash(map[string]any{"is_causal": false, "layer_types": []string{"sliding_attention", "full_attention"}}),
	} {
		device := newCard(gib, gib)
		plugIn(t, device, nil)
		if refused(t, options, want); device.loaded > 0 {
			t.Errorf("%d weights were loaded before %q", device.loaded, want)
		}
	}

	options := with(llama, Speculation{Algorithm: Standalone, DraftDir: testmodel.SmolLM2(t)})
	refused(t, options, "has another vocabulary: it has 49152 tokens")
	options.Dir = options.Speculation.DraftDir
	device := newCard(900<<20, 900<<20) // One copy would fit.
	plugIn(t, device, nil)
	if refused(t, options, "with its drafter, which adds 256.6 MiB", "does not fit"); device.loaded > 0 {
		t.Errorf("%d weights were loaded", device.loaded)
	}
}
