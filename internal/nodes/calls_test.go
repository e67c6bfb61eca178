package nodes

import (
	"bytes"
	"encoding/gob"
	"errors"
	"reflect"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"radish/internal/compute"
	"radish/internal/compute/ranks"
	"radish/internal/step"
)

// fill gives every exported field a value of its own, so that a field which is added later is covered too.
func fill(value reflect.Value, next *int) {
	*next++
	switch kind := value.Kind(); {
	case !value.CanSet():
	case kind == reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fill(value.Elem(), next)
	case kind == reflect.Struct:
		for i := range value.NumField() {
			fill(value.Field(i), next)
		}
	case kind == reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 3, 3))
		for i := range value.Len() {
			fill(value.Index(i), next)
		}
	case kind == reflect.Bool:
		value.SetBool(true)
	case kind == reflect.String:
		value.SetString(string(rune('A' + *next)))
	default:
		value.Set(reflect.ValueOf(*next%255 + 1).Convert(value.Type()))
	}
}

func filled[T any]() *T {
	value := new(T)
	fill(reflect.ValueOf(value).Elem(), new(int))
	return value
}

func TestEveryFieldOfACallAndAReplyArrives(t *testing.T) {
	head := listen(t, 2, 1, patience)
	node := join(t, head.nodeConfig, 1)
	remote := head.gather(t)[0]
	for _, test := range []struct {
		call  func() *ranks.Call
		reply *ranks.Reply
	}{
		{filled[ranks.Call], filled[ranks.Reply]()},
		{func() *ranks.Call { return &ranks.Call{} }, &ranks.Reply{}},
		{func() *ranks.Call { return &ranks.Call{Batch: &step.Batch{Seqs: []step.Seq{{States: &step.States{}}}}} }, &ranks.Reply{Result: &step.Result{}}},
	} {
		call := test.call()
		replies := ask(remote, call)
		got := await(t, node.ranks[0].calls)
		if want := test.call(); !reflect.DeepEqual(got.call, want) || !reflect.DeepEqual(call, want) {
			t.Errorf("the call %+v became %+v, and arrived as %+v", want, call, got.call)
		}
		got.done(test.reply)
		if reply := await(t, replies); !reflect.DeepEqual(reply, test.reply) {
			t.Errorf("the reply %+v arrived as %+v", test.reply, reply)
		}
	}
}

func TestRunsOfSlots(t *testing.T) {
	if got := toRuns([]int32{7, 8, 9, 4, 0, 1}); !slices.Equal(got, []int32{7, -2, 4, 0, -1}) {
		t.Errorf("the runs are %v", got)
	}
	rapid.Check(t, func(t *rapid.T) {
		slots := rapid.SliceOf(rapid.Int32Range(0, 4)).Draw(t, "slots")
		if runs := toRuns(slots); len(runs) > len(slots) || !slices.Equal(fromRuns(runs), slots) {
			t.Errorf("the runs %v give %v", runs, fromRuns(runs))
		}
	})
}

func TestRanksComeInOrderAndAnswerInAnyOrder(t *testing.T) {
	head := listen(t, 3, 2, patience)
	second, first := join(t, head.nodeConfig, 2), join(t, head.nodeConfig, 1)
	fakes := slices.Concat(first.ranks, second.ranks)
	var replies []<-chan *ranks.Reply
	for i, remote := range head.gather(t) {
		replies = append(replies, ask(remote, &ranks.Call{Rows: i}))
	}
	for i, fake := range slices.Backward(fakes) {
		got := await(t, fake.calls)
		got.done(&ranks.Reply{Count: i})
		if reply := await(t, replies[i]); got.call.Rows != i || reply.Count != i {
			t.Errorf("rank %d got the call of %d, and gave the reply of %d", i, got.call.Rows, reply.Count)
		}
	}
	if first.FeaturesOff != "graphs" {
		t.Errorf("the node does without %q", first.FeaturesOff)
	}
	head.AnnounceServing()
	await(t, first.serving)
	await(t, second.serving)
}

// decodeBatch has sampling sequences far into a large pool, each with a recurrent state of so many slots.
func decodeBatch(seqs, stateSlots int) *step.Batch {
	batch := &step.Batch{}
	state := func(first int) (slots []int32) {
		for i := range stateSlots {
			slots = append(slots, int32(first+i))
		}
		return slots
	}
	for i := range seqs {
		seq := step.Seq{
			Lane: int32(i), Start: 20000, Rows: 1, Slots: []int32{int32(1e6 + i)}, Sample: true,
			Sampling: step.Sampling{Temperature: 0.6, TopP: 0.95, Key: step.NoiseKey(1, 0, i)},
		}
		if stateSlots > 0 {
			seq.States = &step.States{From: state(2 * i * stateSlots), To: state((2*i + 1) * stateSlots)}
		}
		batch.Tokens = append(batch.Tokens, step.LastSampled)
		batch.Seqs = append(batch.Seqs, seq)
	}
	return batch
}

func TestAStepCrossesOnceForAllRanksAndWaitsForNoReply(t *testing.T) {
	const seqs, ranksPerNode = 64, 8
	head := listen(t, 2, ranksPerNode, patience)
	config, cable := throughCable(t, head.nodeConfig)
	node := join(t, config, 1)
	remotes := head.gather(t)
	wantWorking(t, remotes[0], node.ranks[0]) // The first message describes the types.

	before := cable.bytesToNode()
	calls := []*ranks.Call{{Method: ranks.Forward, Batch: decodeBatch(seqs, 2000)}, {Method: ranks.Sample}, {Method: ranks.Wait}}
	for _, call := range calls {
		for _, remote := range remotes {
			ask(remote, call)
		}
	}
	for _, fake := range node.ranks {
		for _, call := range calls {
			if got := await(t, fake.calls); !reflect.DeepEqual(got.call, call) {
				t.Fatalf("a rank got method %d in place of %d, or another batch", got.call.Method, call.Method)
			}
		}
	}
	if sent := cable.bytesToNode() - before; sent > 100*seqs {
		t.Errorf("a step of %d sequences took %d bytes", seqs, sent)
	}
}

func TestACallThatIsUsedAgainAfterItsReplyIsSentAgain(t *testing.T) {
	head := listen(t, 2, 1, patience)
	node := join(t, head.nodeConfig, 1)
	remote := head.gather(t)[0]
	call := &ranks.Call{}
	for call.Rows = range 2 {
		replies := ask(remote, call)
		got := await(t, node.ranks[0].calls)
		if got.call.Rows != call.Rows {
			t.Errorf("the rank got %d rows, not %d", got.call.Rows, call.Rows)
		}
		got.done(&ranks.Reply{})
		await(t, replies)
	}
}

func TestALostNodeFailsItsCallsInOrder(t *testing.T) {
	head := listen(t, 2, 1, patience)
	node := join(t, head.nodeConfig, 1)
	remote := head.gather(t)[0]
	order := make(chan int, 10)
	send := func(i int) {
		remote.Send(&ranks.Call{}, func(reply *ranks.Reply) {
			if err := reply.Failure.Err(); err == nil || errors.Is(err, compute.ErrFault) {
				t.Errorf("call %d ended with %v, and no device is at fault", i, err)
			}
			order <- i
		})
	}
	for i := range 9 {
		send(i)
	}
	node.link.socket.Close()
	wantError(t, await(t, head.Lost()), "node 1 (127.0.0.1) closed its connection")
	send(9)
	for want := range 10 {
		if got := await(t, order); got != want {
			t.Fatalf("call %d was answered in place of %d", got, want)
		}
	}
	wantError(t, head.Loss(), "node 1")
	wantError(t, remote.Close(), "node 1")
}

func TestAbortWaitsForNoRankAndReachesAll(t *testing.T) {
	head := listen(t, 2, 2, patience)
	node := join(t, head.nodeConfig, 1)
	remotes := head.gather(t)
	unanswered := ask(remotes[1], &ranks.Call{Method: ranks.Wait})
	remotes[0].Abort(errors.New("rank 0 has a fault"))
	wantError(t, await(t, unanswered).Failure.Err(), "rank 0 has a fault")
	for _, fake := range node.ranks {
		wantError(t, await(t, fake.aborted), "the head", "has left: rank 0 has a fault")
	}
	wantError(t, await(t, node.ended), "rank 0 has a fault")
	if err := head.Loss(); err != nil {
		t.Errorf("the head's own abort counts as a loss: %v", err)
	}
}

func TestARankThatTheHeadClosedIsNotAborted(t *testing.T) {
	head := listen(t, 2, 2, patience)
	node := join(t, head.nodeConfig, 1)
	node.ranks[0].closeErr = errors.New("the card is gone")
	wantError(t, head.gather(t)[0].Close(), "the card is gone")
	head.Close(errors.New("it was stopped"))
	wantError(t, await(t, node.ended), "has left: it was stopped")
	if len(node.ranks[0].aborted) != 0 || len(node.ranks[1].aborted) != 1 {
		t.Error("only the rank that was open should be aborted")
	}
}

func TestHeartbeatsKeepAnIdleGroupAndSilenceEndsIt(t *testing.T) {
	const timeout = time.Second
	head := listen(t, 2, 1, timeout)
	config, cable := throughCable(t, head.nodeConfig)
	node := join(t, config, 1)
	remote := head.gather(t)[0]
	time.Sleep(timeout * 3 / 2)
	wantWorking(t, remote, node.ranks[0])

	cable.isUnplugged.Store(true)
	unanswered := ask(remote, &ranks.Call{Method: ranks.Wait})
	wantError(t, await(t, head.Lost()), "node 1 (127.0.0.1) has been silent for 1s")
	wantError(t, await(t, unanswered).Failure.Err(), "silent")
	wantError(t, await(t, node.ranks[0].aborted), "the head", "has been silent for 1s")
}

func TestTheWireShowsNothingAndTakesNoChange(t *testing.T) {
	const prompt = "what the user has written"
	head := listen(t, 2, 1, patience)
	config, cable := throughCable(t, head.nodeConfig)
	node := join(t, config, 1)
	remote := head.gather(t)[0]
	ask(remote, &ranks.Call{Bytes: []byte(prompt)})
	await(t, node.ranks[0].calls)
	cable.mu.Lock()
	passed := slices.Concat(cable.toHead.Bytes(), cable.toNode.Bytes())
	cable.mu.Unlock()
	for _, text := range []string{testSecret, prompt, "--dtype"} {
		if bytes.Contains(passed, []byte(text)) {
			t.Errorf("%q is on the wire", text)
		}
	}

	cable.isNoisy.Store(true)
	ask(remote, &ranks.Call{Bytes: []byte(prompt)})
	wantError(t, await(t, node.ended), "bad record MAC")
	if len(node.ranks[0].calls) > 0 {
		t.Error("a damaged call reached the rank")
	}
}

func TestAMessageThatMakesNoSenseEndsTheGroup(t *testing.T) {
	for _, m := range []*message{{Kind: callKind}, {Kind: callKind, Rank: 1, Call: &ranks.Call{}}, {Kind: repeatedCallKind}, {Kind: replyKind, Reply: &ranks.Reply{}}} {
		head := listen(t, 3, 1, patience)
		first, second := join(t, head.nodeConfig, 1), join(t, head.nodeConfig, 2)
		head.gather(t)
		head.places[0].link.send(m)
		wantError(t, await(t, first.ended), "the head", "sent an unexpected message")
		second.link.send(m)
		wantError(t, await(t, second.ended), "node 2 (127.0.0.1) sent an unexpected message")
	}
}

// BenchmarkStep times a decode step's three calls and their replies on loopback, with ranks that do nothing.
func BenchmarkStep(b *testing.B) {
	for _, test := range []struct {
		name             string
		seqs, stateSlots int
	}{{"1 sequence", 1, 0}, {"64 sequences", 64, 0}, {"64 sequences with states", 64, 2000}} {
		b.Run(test.name, func(b *testing.B) {
			head := listen(b, 2, 1, patience)
			node := join(b, head.nodeConfig, 1)
			remote := head.gather(b)[0]
			batch := decodeBatch(test.seqs, test.stateSlots)
			result := &step.Result{Tokens: make([]int32, test.seqs)}
			for b.Loop() {
				ask(remote, &ranks.Call{Method: ranks.Forward, Batch: batch})
				ask(remote, &ranks.Call{Method: ranks.Sample})
				waited := ask(remote, &ranks.Call{Method: ranks.Wait})
				(<-node.ranks[0].calls).done(&ranks.Reply{})
				(<-node.ranks[0].calls).done(&ranks.Reply{})
				(<-node.ranks[0].calls).done(&ranks.Reply{Result: result})
				<-waited
			}
			b.ReportMetric(float64(encodedBytes(b, &ranks.Call{Method: ranks.Forward, Batch: batch})), "B/batch")
		})
	}
}

// encodedBytes returns the size of a call in a stream that has described its types.
func encodedBytes(tb testing.TB, call *ranks.Call) int {
	var stream bytes.Buffer
	encoder := gob.NewEncoder(&stream)
	m := &message{}
	m.pack(call)
	check(tb, encoder.Encode(m))
	stream.Reset()
	check(tb, encoder.Encode(m))
	return stream.Len()
}
