package scheduler

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"radish/internal/step"
	"radish/internal/wire"
)

// script runs the commands of testdata. A prompt is a word whose letters are its ids, the model
// always says 'z', and requests are numbered from 1.
//
//	new [pool=N] [chunk=N] [lanes=N] [page=N] [host=N] [order=S] [conservativeness=F] [priorities] [overlap] [no-cache]
//	    [window=N] [state=N] [drafts=WORD] [failing-transfer=N]
//	submit, with a request on each line: WORD [out=N] [priority=N] [salt=S] [score-from=N] [save-at=N] [bypass] [copy]
//	step [n=N]    prints each batch, as request[first,end) with * where it samples and @ at
//	              each state that it saves, and then the requests' news
//	run [quiet]   steps until idle; quiet leaves out the batches
//	abort id=N; flush [timeout=D]; wait for=D; pool
type script struct {
	*harness
	out   strings.Builder
	quiet bool
}

// fixedDrafts always drafts its letters.
type fixedDrafts string

func (f fixedDrafts) Draft(proposals []step.Proposal) error {
	for i := range proposals {
		proposals[i].Tokens = []rune(f)[:min(len(proposals[i].Keys), len(f))]
	}
	return nil
}

func (s *script) start(t *testing.T, d *datadriven.TestData) {
	given := setup{script: func([]int32) int32 { return 'z' }, restorePolls: 1}
	for key, value := range map[string]any{
		"pool": &given.PoolTokens, "chunk": &given.ChunkTokens, "lanes": &given.MaxRunning, "page": &given.PageSize,
		"host": &given.HostTokens, "order": &given.Order, "conservativeness": &given.Conservativeness,
	} {
		d.MaybeScanArgs(t, key, value)
	}
	d.MaybeScanArgs(t, "state", &given.Caches.StateSlots)
	if d.MaybeScanArgs(t, "window", &given.Caches.WindowTokens) {
		given.Caches.WindowSlots = 1
	}
	if given.Caches.Forgets() {
		given.ContextTokens = 64
	}
	var drafts string
	if d.MaybeScanArgs(t, "drafts", &drafts) {
		given.drafter = fixedDrafts(drafts)
		given.DraftRows, given.MaxDrafts = len(drafts), len(drafts)
		given.FixedDraftLength = true
	}
	var untilFailure int
	d.MaybeScanArgs(t, "failing-transfer", &untilFailure)
	given.transferFails = func() bool {
		untilFailure--
		return untilFailure == 0
	}
	given.Priorities, given.PreemptionThreshold = d.HasArg("priorities"), 10
	given.DisableOverlap, given.DisableCache = !d.HasArg("overlap"), d.HasArg("no-cache")
	s.harness = newHarness(t, given)
	s.onBatch, s.onOutput = s.printBatch, s.printOutput
}

func (s *script) printBatch(batch *step.Batch) {
	if s.quiet {
		return
	}
	s.out.WriteString("batch")
	for _, seq := range batch.Seqs {
		for _, r := range s.s.running {
			if r.lane == seq.Lane {
				fmt.Fprintf(&s.out, " %d[%d,%d)%s", r.ID, seq.Start, seq.Start+seq.Rows, map[bool]string{true: "*"}[seq.Sample])
			}
		}
		if seq.States != nil {
			for _, save := range seq.States.Saves {
				fmt.Fprintf(&s.out, "@%d", seq.Start+save.Row+1)
			}
		}
	}
	s.out.WriteString("\n")
}

func (s *script) printOutput(output wire.Output) {
	if a := output.Admission; a != nil {
		fmt.Fprintf(&s.out, "  %d starts: %d cached", output.ID, a.CachedTokens)
		if a.HostTokens > 0 {
			fmt.Fprintf(&s.out, " (%d on the host)", a.HostTokens)
		}
		if a.Miss != wire.MissNone {
			fmt.Fprintf(&s.out, ", %v at %d", a.Miss, a.MissAt)
		}
		s.out.WriteString("\n")
	}
	if output.Retracted {
		fmt.Fprintf(&s.out, "  %d is retracted\n", output.ID)
	}
	if f := output.Finish; f != nil && (!s.quiet || f.Reason != wire.FinishLength) {
		r := s.replies[output.ID]
		fmt.Fprintf(&s.out, "  %d ends: %s, %d tokens%s\n", output.ID,
			[]string{"stop", "length", "abort", "refused"}[f.Reason], len(r.Tokens), strings.TrimRight(": "+f.Message, ": "))
	}
}

func (s *script) submitLines(t *testing.T, lines string) {
	for line := range strings.Lines(lines) {
		word, args, err := datadriven.ParseLine(strings.TrimSpace(line))
		if err != nil {
			t.Fatal(err)
		}
		d := &datadriven.TestData{CmdArgs: args}
		r := wire.Request{Prompt: []rune(word), MaxTokens: 1, BypassCache: d.HasArg("bypass"), Uncounted: d.HasArg("copy")}
		d.MaybeScanArgs(t, "out", &r.MaxTokens)
		d.MaybeScanArgs(t, "priority", &r.Priority)
		d.MaybeScanArgs(t, "salt", &r.Namespace.Salt)
		d.MaybeScanArgs(t, "score-from", &r.Logprobs.PromptFrom)
		var saveAt int
		if d.MaybeScanArgs(t, "save-at", &saveAt) {
			r.SaveAt = []int32{int32(saveAt)}
		}
		s.submit(r)
	}
}

func (s *script) run(t *testing.T, d *datadriven.TestData) string {
	s.out.Reset()
	s.quiet = d.HasArg("quiet")
	var duration time.Duration
	switch d.Cmd {
	case "new":
		s.start(t, d)
	case "submit":
		s.submitLines(t, d.Input)
	case "step":
		n := 1
		d.MaybeScanArgs(t, "n", &n)
		for range n {
			s.step()
		}
	case "run":
		s.submitLines(t, d.Input)
		s.drain()
	case "abort":
		var id uint64
		d.ScanArgs(t, "id", &id)
		s.s.Handle(&wire.Command{Abort: []uint64{id}})
	case "flush":
		d.MaybeScanArgs(t, "timeout", &duration)
		s.flush(duration)
	case "wait":
		d.ScanArgs(t, "for", &duration)
		s.now += duration
	case "pool":
		fmt.Fprintf(&s.out, "free %d, evictable %d, used %d, host %d; %d prompts, %d hits, misses %v",
			s.stats.FreeTokens, s.stats.EvictableTokens, s.stats.UsedTokens, s.stats.HostUsedTokens,
			s.stats.Admitted, s.stats.DeviceHitTokens+s.stats.HostHitTokens, s.stats.MissedTokens)
	default:
		d.Fatalf(t, "unknown command %q", d.Cmd)
	}
	for _, flush := range s.flushes {
		fmt.Fprintf(&s.out, "flushed: %v\n", flush.Flushed)
	}
	s.flushes = nil
	return s.out.String()
}

func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		datadriven.RunTest(t, path, new(script).run)
	})
}
