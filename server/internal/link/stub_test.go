package link

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"radish/internal/metrics"
	"radish/internal/step"
	"radish/internal/transport"
	"radish/internal/wire"
)

var stubInfo = wire.Info{Vocab: 1000, ContextTokens: 512, PoolTokens: 4096, PageSize: 1, MaxRunning: 8}

// stub is a scheduler whose every word a test dictates.
type stub struct {
	updates chan *wire.Update
	dead    chan struct{}
	kill    func()
	stats   wire.Stats

	mu       sync.Mutex
	commands []*wire.Command
}

func (s *stub) Send(command *wire.Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.commands = append(s.commands, command)
}

func (s *stub) Receive() (*wire.Update, error) {
	select {
	case update := <-s.updates:
		return update, nil
	case <-s.dead:
		return nil, errors.New("killed")
	}
}

func (s *stub) Stop() { s.kill() }

// received returns the commands since the last call.
func (s *stub) received() (commands []*wire.Command) {
	s.mu.Lock()
	defer s.mu.Unlock()
	commands, s.commands = s.commands, nil
	return commands
}

// submitted returns the requests in the commands since the last call.
func (s *stub) submitted() (requests []wire.Request) {
	for _, command := range s.received() {
		requests = append(requests, command.Submit...)
	}
	return requests
}

func (s *stub) say(update wire.Update) {
	update.Stats = s.stats
	s.updates <- &update
	synctest.Wait()
}

// step reports a finished step.
func (s *stub) step(outputs ...wire.Output) {
	s.stats.Steps++
	s.say(wire.Update{Outputs: outputs})
}

// rig is a link to stubs, on synctest's clock.
type rig struct {
	*Link
	// stub is the latest one. Each is ready at once, with info.
	*stub
	info wire.Info
	// isNodeAway makes each new stub fail after JoinTimeout instead.
	isNodeAway atomic.Bool
}

func withRig(t *testing.T, options Options, test func(*testing.T, *rig)) {
	withNodesRig(t, options, 0, test)
}

func withNodesRig(t *testing.T, options Options, joinTimeout time.Duration, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{info: stubInfo}
		m, err := metrics.New(metrics.Options{})
		if err != nil {
			t.Fatal(err)
		}
		r.Link, err = Start(context.Background(), Config{
			Options: options, JoinTimeout: joinTimeout, Metrics: m, Log: zap.NewNop(),
			Vocabulary: func() [][]byte { return [][]byte{[]byte("a")} },
			Spawn: func() (transport.Peer, error) {
				s, info := &stub{updates: make(chan *wire.Update, 1), dead: make(chan struct{})}, r.info
				s.kill = sync.OnceFunc(func() { close(s.dead) })
				if r.isNodeAway.Load() {
					time.AfterFunc(joinTimeout, func() { s.updates <- &wire.Update{Fatal: "node 1 did not join"} })
					return s, nil
				}
				s.updates <- &wire.Update{Ready: &info}
				r.stub = s
				return s, nil
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		test(t, r)
	})
}

// crash kills the scheduler, and waits until the next one has what is open.
func (r *rig) crash() {
	r.kill()
	pass(time.Second)
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *rig) submit(t *testing.T, requests ...wire.Request) *Call {
	t.Helper()
	call, err := r.Submit(requests, Meta{})
	if err != nil {
		t.Fatal(err)
	}
	return call
}

func plain() wire.Request { return wire.Request{Prompt: []int32{1, 2, 3, 4, 5}, MaxTokens: 4} }

func tokens(id uint64, ids ...int32) wire.Output { return wire.Output{ID: id, Tokens: ids} }

func scores(ids ...int32) (scores []step.Score) {
	for _, id := range ids {
		scores = append(scores, step.Score{Logprob: step.Logprob{Token: id}})
	}
	return scores
}

// only returns a call's one new event.
func only(t *testing.T, call *Call) Event {
	t.Helper()
	events := call.Take()
	if len(events) != 1 {
		t.Fatalf("got %d events, want 1: %+v", len(events), events)
	}
	return events[0]
}
