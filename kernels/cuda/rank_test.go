//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"radish/internal/compute"
	"radish/internal/compute/half"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/program"
	"radish/internal/compute/shard"
	"radish/internal/step"
	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testprogram"
)

// team is the devices of one group. A device binds a goroutine to its thread only during a call.
type team []*device

const patientTimeout = 5 * time.Minute

func openTeam(t *testing.T, options Options, count int) (devices team) {
	t.Helper()
	gputest.NeedCards(t, count)
	for options.Ordinal = range count {
		devices = append(devices, openDevice(t, options))
	}
	return devices
}

// each runs some work for all ranks at once, and returns their errors.
func (devices team) each(work func(rank int, d *device) error) []error {
	errs := make([]error, len(devices))
	var ranks sync.WaitGroup
	for rank, d := range devices {
		ranks.Go(func() { errs[rank] = work(rank, d) })
	}
	ranks.Wait()
	return errs
}

func joinTeam(t *testing.T, options Options, count int) team {
	t.Helper()
	devices := openTeam(t, options, count)
	id, err := devices[0].NewGroupID()
	check(t, err)
	check(t, errors.Join(devices.each(func(rank int, d *device) error {
		return d.Join(compute.Membership{GroupID: id, Rank: rank, Ranks: count, Timeout: patientTimeout})
	})...))
	return devices
}

func partOf(t *testing.T, whole *program.Program, rank, ranks int) *program.Program {
	t.Helper()
	p, err := shard.NewDivider(rank).Divide(whole, shard.Size{Ranks: ranks})
	check(t, err)
	return p
}

// start starts each rank's part of a program, with products that need no timing.
func (devices team) start(t *testing.T, whole *program.Program, l limits) (engines []*engine) {
	t.Helper()
	for rank, d := range devices {
		engines = append(engines, start(t, compute.Untimed(d), partOf(t, whole, rank, len(devices)), l).(*engine))
	}
	return engines
}

// stepAll runs a batch on every rank, and requires equal results.
func (devices team) stepAll(t *testing.T, engines []*engine, batch *step.Batch) *step.Result {
	t.Helper()
	results := make([]*step.Result, len(engines))
	check(t, errors.Join(devices.each(func(rank int, _ *device) (err error) {
		results[rank], err = kernelcheck.Step(engines[rank], batch, nil)
		return err
	})...))
	for rank, result := range results {
		if !reflect.DeepEqual(result, results[0]) {
			t.Fatalf("rank %d has %+v, and rank 0 has %+v", rank, result, results[0])
		}
	}
	return results[0]
}

var (
	dividedSizes = testprogram.Sizes{Heads: 12, KVHeads: 4, Intermediate: 64, Vocab: 259}
	fewRows      = limits{rows: 8, lanes: 1, context: 16, slots: 16}
)

func firstToken() *step.Batch {
	return &step.Batch{Tokens: []int32{200}, Seqs: []step.Seq{{Rows: 1, Slots: []int32{0}, Sample: true, Logprobs: true, Top: 3}}}
}

// Rows of 40 columns cannot be cut into equal slices, and the row counts are on both sides of mostGatheredRows.
func TestCUDARanksAddInRankOrderAtEveryRowCount(t *testing.T) {
	if !gputest.OnCards(t) {
		return
	}
	const cols, mostRows = 40, 67
	for _, ranks := range []int{2, 3, 8} {
		t.Run(fmt.Sprint(ranks), func(t *testing.T) {
			devices := joinTeam(t, Options{DisableGraphs: true}, ranks)
			engines, parts := make([]compute.Engine, ranks), make([][]float32, ranks)
			want := make([]float32, mostRows*cols)
			var reduce *program.Reduce
			for rank, d := range devices {
				p := testprogram.Qwen3(smallSizes)
				p.Tensors = append(p.Tensors, p.Tensors[p.Head().Hidden])
				p.Tensors[len(p.Tensors)-1].Cols = cols
				reduce = &program.Reduce{Tensor: program.Tensor(len(p.Tensors) - 1)}
				p.Ops, p.Rank = []program.Op{reduce}, program.Rank{Index: rank, Count: ranks}
				engines[rank] = start(t, d, p, limits{rows: mostRows, lanes: 1, context: mostRows, slots: mostRows})
				parts[rank] = noise(uint64(rank), len(want))
				for i := range want {
					// In every other column two huge terms cancel, and take the terms before the second with them.
					if i%2 == 1 && ranks > 2 && (rank == 0 || rank == ranks-2) {
						parts[rank][i] = float32(1-2*min(rank, 1)) * 0x1p30
					}
					want[i] += parts[rank][i]
				}
			}
			for i := range want {
				want[i] = half.BF16.Round(want[i])
			}
			for _, rows := range []int{1, 4, 5, 11, mostRows} {
				batch := &step.Batch{Tokens: make([]int32, rows), Seqs: []step.Seq{{Rows: int32(rows), Slots: count(0, rows)}}}
				check(t, errors.Join(devices.each(func(rank int, _ *device) error {
					e := engines[rank]
					if err := errors.Join(e.Write(reduce.Tensor, parts[rank][:rows*cols]), e.Run(batch, reduce)); err != nil {
						return err
					}
					got, err := e.Read(reduce.Tensor, rows)
					if err == nil && !slices.Equal(got, want[:rows*cols]) {
						return fmt.Errorf("%d rows on rank %d:\n got %v\nwant %v", rows, rank, got, want[:rows*cols])
					}
					return err
				})...))
			}
		})
	}
}

// One rank's start may fail while another's succeeds. That must leave no capture that only one has made.
func TestCUDARanksShareTheirCommunicatorAmongEnginesAndRetriedStarts(t *testing.T) {
	if !gputest.OnCards(t) {
		return
	}
	devices, whole := joinTeam(t, Options{}, 2), testprogram.Qwen3(dividedSizes)
	check(t, start(t, compute.Untimed(devices[0]), partOf(t, whole, 0, 2), fewRows).Close())
	first, second := devices.start(t, whole, fewRows), devices.start(t, whole, fewRows)
	want := devices.stepAll(t, first, firstToken())
	// A drafter takes no step of its own until a request needs it.
	for rank, e := range second {
		if len(e.graphs.decode) == 0 {
			t.Errorf("rank %d has taken a step, and its other engine has no graphs yet", rank)
		}
	}
	for _, engines := range [][]*engine{second, first} {
		if got := devices.stepAll(t, engines, firstToken()); !got.FromGraph || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, want %+v from a graph", got, want)
		}
	}
	_, err := devices[1].StartUntimed(first[0].program.WithOps(), fewRows.capacity())
	wantError(t, err, "the program is for rank 0 of 2")
}

func TestCUDARanksTakeTheFirstOnesTuning(t *testing.T) {
	if !gputest.OnCards(t) {
		return
	}
	first := openDevice(t, Options{})
	second := openDevice(t, Options{Ordinal: 1, CacheDir: t.TempDir()})
	p := testprogram.Qwen3(smallSizes)
	check(t, errors.Join(compute.LoadWeights(first, p), compute.LoadWeights(second, p)))
	_, err := first.Tune(p, fewRows.rows)
	check(t, err)
	tuning, err := first.Tuning()
	check(t, err)
	check(t, second.UseTuning(tuning))
	_, err = second.Tune(p, fewRows.rows)
	check(t, err)
	own, err := second.Tuning()
	if err != nil || second.planner.TuneTime != 0 || !slices.Equal(own, tuning) {
		t.Errorf("it timed products for %v, and has %s, %v where rank 0 has %s", second.planner.TuneTime, own, err, tuning)
	}
	wantError(t, openDevice(t, Options{Ordinal: 1, DisableGraphs: true}).UseTuning(tuning), "graphs]\", but rank 0 has")
	wantError(t, second.UseTuning([]byte("{")), "cannot be read")
}

func TestCUDARanksStopJoiningOnATimeOutOrAnAbort(t *testing.T) {
	if !gputest.OnCards(t) {
		return
	}
	cause := errors.New("another rank has failed")
	for _, c := range []struct {
		timeout time.Duration
		abort   func(*device)
		want    string
	}{
		{50 * time.Millisecond, func(*device) {}, "waited 50ms"},
		{patientTimeout, func(d *device) { d.Abort(cause) }, cause.Error()},
		{patientTimeout, func(d *device) { time.AfterFunc(100*time.Millisecond, func() { d.Abort(cause) }) }, cause.Error()},
	} {
		d := openDevice(t, Options{})
		id, err := d.NewGroupID()
		check(t, err)
		c.abort(d)
		wantError(t, d.Join(compute.Membership{GroupID: id, Ranks: 2, Timeout: c.timeout}), c.want)
	}
	wantError(t, openDevice(t, Options{}).Join(compute.Membership{GroupID: []byte("short"), Ranks: 2, Timeout: patientTimeout}), "128 bytes, not 5")
}

// An aborted collective ends as if all were well, so a wait that only ended would give a wrong token.
func TestCUDARanksFailAStepThatAnotherNeverTakes(t *testing.T) {
	if !gputest.OnCards(t) {
		return
	}
	cause := errors.New("another rank has failed")
	for want, end := range map[string]func(*device){
		"raise --dist-timeout": func(d *device) { d.comm.Timeout = 100 * time.Millisecond },
		cause.Error():          func(d *device) { time.AfterFunc(100*time.Millisecond, func() { d.Abort(cause) }) },
	} {
		t.Run(want, func(t *testing.T) {
			devices := joinTeam(t, Options{}, 2)
			engines := devices.start(t, testprogram.Qwen3(dividedSizes), fewRows)
			devices.stepAll(t, engines, firstToken())
			end(devices[0])
			_, err := kernelcheck.Step(engines[0], firstToken(), nil)
			wantError(t, err, want)
			wantError(t, engines[0].Close(), want)
			wantError(t, devices[0].Close(), want)
			// The abort has ended its kernels, so it could give its memory back.
			fresh, err := openDevice(t, Options{}).Memory()
			if err != nil || gputest.IsSimulated(t) && fresh.FreeBytes != fresh.TotalBytes {
				t.Errorf("the card has %+v, %v", fresh, err)
			}
		})
	}
}
