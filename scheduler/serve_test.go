package scheduler

import (
	"errors"
	"regexp"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"radish/internal/grammar"
	"radish/internal/step"
	"radish/internal/testutil/fake"
	"radish/internal/wire"
	"radish/radix"
)

// channelPort passes on each finish and each answer to a flush.
type channelPort struct {
	commands chan *wire.Command
	ends     chan any
}

func (p channelPort) Commands() <-chan *wire.Command { return p.commands }

func (p channelPort) Send(update *wire.Update) error {
	for _, output := range update.Outputs {
		if output.Finish != nil {
			p.ends <- output.Finish.Reason
		}
	}
	for _, flush := range update.Flushes {
		p.ends <- flush.Flushed
	}
	return nil
}

// deviceLike offers the fake's host tier as a device does, with transfers that end at once.
type deviceLike struct {
	*fake.Model
	restored int
}

func (d *deviceLike) Offload(slots, hostSlots []int32) error {
	return d.Store(step.Transfer{Slots: slots, TierSlots: hostSlots})
}

func (d *deviceLike) Restore(slots, hostSlots []int32) error {
	if _, err := d.Load(step.Transfer{Slots: slots, TierSlots: hostSlots}); err != nil {
		return err
	}
	outcomes, err := d.Poll(nil)
	d.restored += len(outcomes)
	return err
}

func (d *deviceLike) Restored() (int, error) { return d.restored, nil }

// serveAsync runs a scheduler as the server does: on a goroutine, over a model on another.
func serveAsync(t *testing.T, options Options, beforeStep func(*step.Batch) error, log *zap.Logger) (channelPort, <-chan error) {
	info := wire.Info{Vocab: tinyVocab, ContextTokens: 64, PoolTokens: 64, HostTokens: 256, PageSize: 1, ChunkTokens: 64, MaxRunning: 4}
	model := step.Async(&deviceLike{Model: fake.New(fake.Options{Info: info, BeforeStep: beforeStep})})
	s, err := New(Config{Options: options, Info: info, Model: model, Host: model, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	port, ended := channelPort{make(chan *wire.Command), make(chan any, 16)}, make(chan error, 1)
	go func() {
		err := s.Serve(port)
		model.Close()
		port.ends <- err
		close(port.ends)
		ended <- err
	}()
	return port, ended
}

func filled(token int32, length int) []int32 {
	ids := make([]int32, length)
	for i := range ids {
		ids[i] = token
	}
	return ids
}

func TestServeWakesForCommandsGrammarsAndRestores(t *testing.T) {
	port, ended := serveAsync(t, Options{}, nil, nil)
	port.commands <- &wire.Command{Vocabulary: tinyVocabulary()}
	constraint := &wire.Grammar{Kind: grammar.Regex, Source: "ab", EndTokens: []int32{tinyEOS}}
	for round := range 200 {
		// Each prompt pushes the other to the host tier.
		port.commands <- &wire.Command{Submit: []wire.Request{{ID: 1, Prompt: filled(int32(round%2), 50), MaxTokens: 9, Grammar: constraint}}}
		equal(t, "finish", <-port.ends, any(wire.FinishStop))
		if round%5 == 0 {
			// The step after the stop token is still in flight.
			port.commands <- &wire.Command{Flush: &wire.Flush{ID: 1}}
			equal(t, "flushed", <-port.ends, any(true))
		}
	}
	close(port.commands)
	equal(t, "error", <-ended, nil)
}

func TestAModelFaultEndsServe(t *testing.T) {
	fault, steps := errors.New("illegal address"), 0
	port, ended := serveAsync(t, Options{}, func(*step.Batch) error {
		if steps++; steps == 3 {
			return fault
		}
		return nil
	}, nil)
	port.commands <- &wire.Command{Submit: []wire.Request{{ID: 1, Prompt: []int32{1}, MaxTokens: 9}}}
	if err := <-ended; !errors.Is(err, fault) {
		t.Errorf("got %v", err)
	}
}

func TestAFailureWhileIdleEndsServe(t *testing.T) {
	info := wire.Info{Vocab: tinyVocab, ContextTokens: 64, PoolTokens: 64, PageSize: 1, ChunkTokens: 64, MaxRunning: 4}
	lost, failed := errors.New("a node is lost"), make(chan error, 1)
	s, err := New(Config{Info: info, Model: fake.New(fake.Options{Info: info}), Failed: failed})
	if err != nil {
		t.Fatal(err)
	}
	failed <- lost
	equal(t, "error", s.Serve(channelPort{}), lost)
}

func TestLogLinesAreSGLangs(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	port, ended := serveAsync(t, Options{Conservativeness: 0.01, DecodeLogInterval: 10}, nil, zap.New(core))
	port.commands <- &wire.Command{
		Submit: []wire.Request{{ID: 1, Prompt: filled(1, 8), MaxTokens: 40}, {ID: 2, Prompt: filled(2, 8), MaxTokens: 40}},
		Flush:  &wire.Flush{ID: 1},
	}
	for range 3 {
		<-port.ends
	}
	port.commands <- &wire.Command{Flush: &wire.Flush{ID: 2}}
	<-port.ends
	close(port.commands)
	equal(t, "error", <-ended, nil)
	for _, pattern := range []string{
		`^Prefill batch, #new-seq: 2, #new-token: 16, #cached-token: 0, token usage: 0.25, #running-req: 0, #queue-req: 0, ` +
			`#pending-token: 0, cpu graph: False, input throughput \(token/s\): \d+\.\d\d$`,
		`^Decode batch, #running-req: 2, #token: 36, token usage: 0.56, cpu graph: False, gen throughput \(token/s\): \d+\.\d\d, #queue-req: 0$`,
		`^KV cache pool is full. Retract requests. #retracted_reqs: 1, #new_tokens_gained: 32, #new_token_ratio: 0.\d{4} -> 1.0000$`,
		`^Cache not flushed because there are pending requests. #queue-req: 0, #running-req: 2$`,
		`^Cache flushed successfully!$`,
	} {
		matches := regexp.MustCompile(pattern).MatchString
		if logs.Filter(func(entry observer.LoggedEntry) bool { return matches(entry.Message) }).Len() != 1 {
			t.Errorf("not one line matches %s in %v", pattern, logs.All())
		}
	}
}

// clueless is a policy that never finds a victim.
type clueless struct{}

func (clueless) Observe(radix.Event)                     {}
func (clueless) Victim(time.Duration) (*radix.Node, int) { return nil, 0 }

func TestABrokenPolicyIsLoggedOnce(t *testing.T) {
	for want, policy := range []radix.Policy{radix.NewLRU(), clueless{}} {
		core, logs := observer.New(zap.WarnLevel)
		h := newHarness(t, setup{Info: wire.Info{PoolTokens: 64}, newPolicy: func() radix.Policy { return policy }})
		h.s.journal.log = zap.New(core)
		for seed := range 5 {
			h.serve(wire.Request{Prompt: prompt(seed, 30), MaxTokens: 2})
		}
		if got := logs.FilterMessageSnippet("cannot be evicted").Len(); got != want {
			t.Errorf("%T: %d warnings, want %d", policy, got, want)
		}
	}
}
