package ranks

import (
	"bytes"
	"encoding/gob"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/legacy"
	"radish/internal/compute/program"
	"radish/internal/step"
	"radish/internal/testutil/testprogram"
	"radish/kernels/cpu"
)

func wholeProgram() *program.Program {
	return testprogram.Qwen3(testprogram.Sizes{Heads: 4, KVHeads: 2, Intermediate: 64, Vocab: 100})
}

var capacity = compute.Capacity{MaxRows: 8, Lanes: 1, ContextTokens: 16, PoolSlots: 16, HostSlots: 8}

// tampered is a rank whose calls pass through a function, which may answer in its place.
type tampered struct {
	Rank
	send func(inner Rank, call *Call, done func(*Reply))
}

func (r tampered) Send(call *Call, done func(*Reply)) { r.send(r.Rank, call, done) }

func passOn(inner Rank, call *Call, done func(*Reply)) { inner.Send(call, done) }

// answering answers one method's calls with a reply, and does not run them.
func answering(method Method, reply *Reply) func(Rank, *Call, func(*Reply)) {
	return func(inner Rank, call *Call, done func(*Reply)) {
		if call.Method == method {
			done(reply)
		} else {
			inner.Send(call, done)
		}
	}
}

// changing lets a function change the replies to one method.
func changing(method Method, change func(*Reply)) func(Rank, *Call, func(*Reply)) {
	return func(inner Rank, call *Call, done func(*Reply)) {
		inner.Send(call, func(reply *Reply) {
			if call.Method == method {
				change(reply)
			}
			done(reply)
		})
	}
}

// newGroup returns four ranks on the CPU, of which the last is tampered with.
func newGroup(t *testing.T, timeout time.Duration, send func(Rank, *Call, func(*Reply))) (*Group, error) {
	var all []Rank
	for index := range 4 {
		local, err := OpenLocal(LocalOptions{
			Index:   index,
			Open:    func() (compute.Device, error) { return legacy.Unwrap(cpu.Open(cpu.Options{Threads: 1})) },
			Program: func(string) (*program.Program, error) { return wholeProgram(), nil },
		})
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, local)
	}
	all[3] = tampered{all[3], send}
	g, err := NewGroup(all[0].(*Local), all[1:], 1, timeout)
	if err == nil {
		t.Cleanup(func() {
			if err := g.Close(); err != nil {
				t.Error(err)
			}
		})
	}
	return g, err
}

func load(t *testing.T, timeout time.Duration, send func(Rank, *Call, func(*Reply))) (*Group, *program.Program) {
	g, err := newGroup(t, timeout, send)
	if err != nil {
		t.Fatal(err)
	}
	p, err := g.Divide("model", wholeProgram())
	if err == nil {
		err = compute.LoadWeights(g, p)
	}
	if err != nil {
		t.Fatal(err)
	}
	return g, p
}

func start(t *testing.T, timeout time.Duration, send func(Rank, *Call, func(*Reply))) compute.Engine {
	g, p := load(t, timeout, send)
	e, err := g.Start(p, capacity)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func prefill(e compute.Engine) (*step.Result, error) {
	seq := step.Seq{Rows: 3, Slots: []int32{0, 1, 2}, Sample: true, Logprobs: true, Top: 5}
	return kernelcheck.Step(e, &step.Batch{Tokens: []int32{5, 50, 99}, Seqs: []step.Seq{seq}}, nil)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func encoded[T any](value *T) *T {
	var wire bytes.Buffer
	decoded := new(T)
	return must(decoded, errors.Join(gob.NewEncoder(&wire).Encode(value), gob.NewDecoder(&wire).Decode(decoded)))
}

func TestARankThatGetsOnlyBytesComputesTheSame(t *testing.T) {
	afar := start(t, time.Minute, func(inner Rank, call *Call, done func(*Reply)) {
		inner.Send(encoded(call), func(reply *Reply) { done(encoded(reply)) })
	})
	if got, want := must(prefill(afar)), must(prefill(start(t, time.Minute, passOn))); !reflect.DeepEqual(got, want) {
		t.Errorf("it gives %+v, not %+v", got, want)
	}
}

func TestOneRanksFailureEndsTheOthersWaitAndIsTheError(t *testing.T) {
	e := start(t, time.Hour, answering(Forward, &Reply{Failure: FailureOf(compute.AsFault(errors.New("it fell off the bus")))}))
	for range 2 {
		if _, err := prefill(e); !errors.Is(err, compute.ErrFault) || err.Error() != "rank 3: it fell off the bus" {
			t.Errorf("the error is %v", err)
		}
	}
}

func TestARankThatStaysAwayIsATimeOut(t *testing.T) {
	var isAway atomic.Bool
	e := start(t, 2*time.Second, func(inner Rank, call *Call, done func(*Reply)) {
		if isAway.Load() {
			done(&Reply{})
		} else {
			inner.Send(call, done)
		}
	})
	isAway.Store(true)
	if _, err := prefill(e); err == nil || !strings.Contains(err.Error(), "did not answer within 2s (--dist-timeout)") {
		t.Errorf("the error is %v", err)
	}
}

func TestRanksThatDisagreeAreAnError(t *testing.T) {
	e := start(t, time.Minute, changing(Wait, func(reply *Reply) { reply.Result.Tokens[0]++ }))
	if _, err := prefill(e); !errors.Is(err, compute.ErrFault) || !strings.Contains(err.Error(), "rank 3 sampled other tokens") {
		t.Errorf("the error is %v", err)
	}
	_, err := newGroup(t, time.Minute, changing(Info, func(reply *Reply) { reply.Info.Name = "an L4" }))
	if err == nil || !strings.Contains(err.Error(), "rank 3 is an L4") {
		t.Errorf("the error is %v", err)
	}
}

func TestAPoolThatOneRankRefusesCanShrink(t *testing.T) {
	refuse := answering(Start, &Reply{Failure: FailureOf(&compute.PoolError{FittingSlots: 9, Err: compute.ErrOutOfMemory})})
	g, p := load(t, time.Minute, func(inner Rank, call *Call, done func(*Reply)) {
		if call.Capacity.PoolSlots > 9 {
			refuse(inner, call, done)
		} else {
			inner.Send(call, done)
		}
	})
	_, err := g.Start(p, capacity)
	refusal, mayFit := errors.AsType[*compute.PoolError](err)
	if !mayFit || refusal.FittingSlots != 9 || !errors.Is(err, compute.ErrOutOfMemory) || len(g.first.engines) > 0 {
		t.Fatalf("the error is %v, and rank 0 keeps %d engines", err, len(g.first.engines))
	}
	smaller := capacity
	smaller.PoolSlots = 9
	must(prefill(must(g.Start(p, smaller))))
}

func TestAMoveIsCompleteOnlyOnceItIsOnEveryRank(t *testing.T) {
	var lags atomic.Bool
	e := start(t, time.Minute, changing(Restored, func(reply *Reply) {
		if lags.Load() {
			reply.Count--
		}
	}))
	lags.Store(true)
	must(0, errors.Join(e.Offload([]int32{0}, []int32{0}), e.Restore([]int32{1}, []int32{0})))
	early := must(e.Restored())
	lags.Store(false)
	if late := must(e.Restored()); early != 0 || late != 1 {
		t.Errorf("%d and then %d restores are complete", early, late)
	}
}

func TestAMoveOnTheCPUIsCompleteWhenItReturns(t *testing.T) {
	var hasMoved atomic.Bool
	e := start(t, time.Minute, changing(Offload, func(*Reply) {
		time.Sleep(20 * time.Millisecond)
		hasMoved.Store(true)
	}))
	if err := e.Offload([]int32{0}, []int32{0}); err != nil || !hasMoved.Load() {
		t.Errorf("it returned %v before the last rank was done", err)
	}
}

func TestHostSlotsCarryEveryRanksKVToAnotherGroup(t *testing.T) {
	decode := func(e compute.Engine, slots ...int32) *step.Result {
		seq := step.Seq{Start: 3, Rows: 1, Slots: slots, Sample: true, Logprobs: true, Top: 5}
		return must(kernelcheck.Step(e, &step.Batch{Tokens: []int32{7}, Seqs: []step.Seq{seq}}, nil))
	}
	from, to := start(t, time.Minute, passOn), start(t, time.Minute, passOn)
	must(prefill(from))
	must(0, from.Offload([]int32{0, 1, 2}, []int32{4, 5, 6}))
	data := make([]byte, 3*from.HostSlotBytes())
	must(0, errors.Join(from.ReadHostSlots(data, 4), to.WriteHostSlots(data, 1), to.Restore([]int32{9, 8, 7}, []int32{1, 2, 3})))
	if got, want := decode(to, 9, 8, 7, 0), decode(from, 0, 1, 2, 3); !reflect.DeepEqual(got, want) {
		t.Errorf("it goes on with %+v, not %+v", got, want)
	}
	if err := from.ReadHostSlots(data[1:], 4); err == nil {
		t.Error("it reads a part of a slot")
	}
}

// In float32, ((2^24 + 1) + 1) - 2^24 is 0. Any order that starts with other terms gives 1 or 2.
func TestPartialSumsAreAddedInRankOrder(t *testing.T) {
	g, p := load(t, time.Minute, passOn)
	e := must(g.Start(p, capacity))
	reduce := testprogram.Last[*program.Reduce](p)
	cols := p.Cols(reduce.Tensor)
	terms := []float32{1 << 24, 1, 1, -1 << 24}
	must(g.ask(0, len(terms), func(rank int) *Call {
		// The second row shows that no rank's term is left out.
		values := append(slices.Repeat([]float32{terms[rank]}, cols), make([]float32, cols)...)
		values[cols+rank] = math.Pi
		return &Call{Method: Write, Tensor: reduce.Tensor, Values: values}
	}, nil))
	must(0, e.Run(&step.Batch{Tokens: []int32{0, 0}, Seqs: []step.Seq{{Rows: 2, Slots: []int32{0, 1}}}}, reduce))
	want := make([]float32, 2*cols)
	copy(want[cols:], slices.Repeat([]float32{math.Pi}, len(terms)))
	for rank, reply := range must(g.askAll(&Call{Method: Read, Tensor: reduce.Tensor, Rows: 2})) {
		if !slices.Equal(reply.Values, want) {
			t.Errorf("rank %d has %v", rank, reply.Values)
		}
	}
}
