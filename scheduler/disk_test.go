package scheduler

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"radish/internal/step"
	"radish/internal/testutil/faultyfs"
	"radish/internal/wire"
	"radish/radix"
)

// Each run is two processes, one after the other on one folder, whose disk fails in every way.
func TestAnswersDoNotDependOnTheDisk(t *testing.T) {
	seen := map[string]int64{}
	rapid.Check(t, func(t *rapid.T) {
		given := drawSetup(t)
		given.AwaitDisk = rapid.Bool().Draw(t, "await disk")
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "disk seed"), 0))
		faultEvery := rapid.SampledFrom([]int{1 << 30, 300, 30}).Draw(t, "faults")
		given.disk = &diskSetup{
			dir: faultyfs.MemoryDir(t), shuffle: random,
			blockTokens: given.PageSize * rapid.IntRange(1, max(12/given.PageSize, 1)).Draw(t, "block pages"),
			buffers:     rapid.IntRange(1, 4).Draw(t, "buffers"),
			maxBytes:    rapid.SampledFrom([]int64{0, 40 * 4096}).Draw(t, "disk size"),
			inject: func(string) faultyfs.Fault {
				fault := faultyfs.Fault(random.IntN(int(faultyfs.Faults)))
				if random.IntN(faultEvery) > 0 || fault == faultyfs.Kill && random.IntN(10) > 0 {
					return faultyfs.None
				}
				return fault
			},
		}
		for range 2 {
			h := newHarness(t, given)
			checkScheduling(t, h, seen)
			if limit := given.disk.maxBytes; limit > 0 && int64(len(h.disk.blocks()))*4096 > limit {
				t.Fatalf("%d blocks exceed the limit", len(h.disk.blocks()))
			}
			kind := "with full attention"
			if given.Caches.Forgets() {
				kind = "with a model that forgets"
			}
			seen["disk hits "+kind] += h.stats.DiskHitTokens
			seen["loads given up "+kind] += h.stats.Disk.RecomputedTokens
			seen["damaged blocks"] += h.stats.Disk.DamagedBlocks
			seen["disk errors"] += h.stats.Disk.Errors
		}
	})
	requireSeen(t, seen)
}

// After a drain and a restart, any prompt hits what it would have hit before, less at most one block.
func TestARestartCostsAPromptAtMostOneBlock(t *testing.T) {
	seen := map[string]int64{}
	rapid.Check(t, func(t *rapid.T) {
		given := drawSetup(t)
		given.transferFails, given.DisableCache, given.AwaitDisk = nil, false, true
		// The host tier has room to spare, so that it loses nothing while the drain brings its contents back.
		given.HostTokens = 4096 * min(given.HostTokens, 1)
		blockTokens := given.PageSize * rapid.IntRange(1, max(8/given.PageSize, 1)).Draw(t, "block pages")
		given.disk = &diskSetup{dir: faultyfs.MemoryDir(t), blockTokens: blockTokens, buffers: 2}
		before := newHarness(t, given)
		before.s.Handle(&wire.Command{Vocabulary: tinyVocabulary()})
		var probes []wire.Request
		for range 6 {
			r := drawRequest(t)
			reply := before.serve(r)
			nextTurn := slices.Concat(r.Prompt, reply.Tokens, []int32{9})
			probes = append(probes, wire.Request{Prompt: r.Prompt, Namespace: r.Namespace})
			probes = append(probes, wire.Request{Prompt: nextTurn[:min(len(nextTurn), tinyContext)], Namespace: r.Namespace})
		}
		probe := rapid.SampledFrom(probes).Draw(t, "probe")
		var cursor radix.Cursor
		before.s.tree.Seek(&cursor, radix.Namespace(probe.Namespace), probe.Prompt[:len(probe.Prompt)-1])
		if rapid.Bool().Draw(t, "all is left to the drain") {
			equal(t, "clearing", before.disk.command(false), "")
		}
		equal(t, "draining", before.disk.command(true), "")

		hit := newHarness(t, given).serve(probe).admission
		if hit.CachedTokens < cursor.Resumable()-blockTokens || hit.DiskTokens != hit.CachedTokens {
			t.Fatalf("it hit %d tokens before, and now %+v", cursor.Resumable(), hit)
		}
		seen["hits"] += int64(hit.DiskTokens)
		seen["drains with a host tier"] += int64(before.stats.HostUsedTokens)
	})
	requireSeen(t, seen)
}

var (
	recurrent = step.Caches{StateSlots: 40}
	windowed  = step.Caches{WindowTokens: 24, WindowSlots: 2}
)

// stored returns the setup of a scheduler with blocks of 16 tokens, on a folder where another has served some requests.
func stored(t *testing.T, caches step.Caches, requests ...wire.Request) setup {
	given := setup{Info: wire.Info{Caches: caches, ContextTokens: 1024}, disk: &diskSetup{dir: faultyfs.MemoryDir(t), blockTokens: 16, buffers: 2}}
	h := newHarness(t, given)
	for _, r := range requests {
		h.serve(r)
	}
	return given
}

func short(ids []int32) wire.Request { return wire.Request{Prompt: ids, MaxTokens: 2} }

func TestAReplicaHitsWhatAnotherHasWrittenWithNoDrain(t *testing.T) {
	for _, c := range []struct {
		caches       step.Caches
		length, want int
		miss         wire.MissReason
	}{
		{step.Caches{}, 100, 96, wire.MissNew}, {step.Caches{}, 96, 95, wire.MissNone},
		{recurrent, 100, 99, wire.MissNone}, {windowed, 100, 99, wire.MissNone},
	} {
		given := stored(t, c.caches)
		writer, reader := newHarness(t, given), newHarness(t, given)
		r := short(prompt(1, c.length))
		want := writer.serve(r).answer
		got := reader.serve(r)
		if hit := got.admission; hit.CachedTokens != c.want || hit.DiskTokens != c.want || hit.Miss != c.miss || !reflect.DeepEqual(got.answer, want) {
			t.Errorf("%+v: got %+v with %+v", c, got.answer, hit)
		}
		equal(t, "computed", reader.stats.PrefillComputedTokens, int64(c.length-c.want))
		equal(t, "from the disk the second time", reader.serve(r).admission.DiskTokens, 0)
	}
}

// blockCounter gives no drafts, as a draft model that is catching up. It notes the blocks on the disk at each call.
type blockCounter struct {
	disk   *diskSetup
	counts []int
}

func (b *blockCounter) Draft([]step.Proposal) error {
	b.counts = append(b.counts, len(b.disk.blocks()))
	return nil
}

func TestAPromptIsWrittenOnceADraftModelHasCaughtUpWithIt(t *testing.T) {
	const chunks, chunkTokens = 10, 32
	given := stored(t, step.Caches{})
	counter := &blockCounter{disk: given.disk}
	given.drafter, given.FixedDraftLength = counter, true
	given.ChunkTokens, given.MaxDrafts, given.DraftRows = chunkTokens, 2, 2
	newHarness(t, given).serve(wire.Request{Prompt: prompt(1, chunks*chunkTokens), MaxTokens: 40})
	if counter.counts[chunks] != 0 || slices.Max(counter.counts) == 0 {
		t.Errorf("at the drafter's calls the disk had %v blocks", counter.counts)
	}
}

func TestBlocksAreNotSharedAcrossNamespacesOrModels(t *testing.T) {
	r := short(prompt(1, 50))
	r.Namespace = wire.Namespace{Tenant: "a", Salt: "b"}
	given := stored(t, step.Caches{}, r)
	for _, other := range []wire.Namespace{{}, {Tenant: "ab"}, {Tenant: "a", ExtraKey: "b"}, {Tenant: "a", Salt: "b", ExtraKey: "c"}} {
		equal(t, "hits of another namespace", newHarness(t, given).serve(wire.Request{Prompt: r.Prompt, Namespace: other}).admission.CachedTokens, 0)
	}
	equal(t, "hits of the same one", newHarness(t, given).serve(r).admission.CachedTokens, 48)
	given.disk.model = "fine-tuned"
	equal(t, "hits of another model", newHarness(t, given).serve(r).admission.CachedTokens, 0)
}

func TestARequestThatBypassesTheCacheNeitherReadsNorWrites(t *testing.T) {
	given := stored(t, step.Caches{}, short(prompt(1, 50)))
	h := newHarness(t, given)
	for _, seed := range []int{1, 2} {
		r := short(prompt(seed, 50))
		r.BypassCache = true
		h.submitCall(choices(r, seed)...)
		h.drain()
	}
	equal(t, "slots read", h.stats.Disk.ReadSlots, 0)
	equal(t, "blocks", len(h.disk.blocks()), 3)
}

// storesHits is a policy that stores a prefix only once it has been used again.
type storesHits struct{ radix.Policy }

func (storesHits) ShouldStore(_ radix.Tier, n *radix.Node, _ time.Duration) bool { return n.Hits() > 0 }

func TestAPolicyDecidesWhatIsWritten(t *testing.T) {
	given := stored(t, step.Caches{})
	given.newPolicy = func() radix.Policy { return storesHits{radix.NewLRU()} }
	h := newHarness(t, given)
	h.serve(short(prompt(1, 70)))
	equal(t, "blocks after one use", len(h.disk.blocks()), 0)
	h.serve(short(prompt(1, 40)))
	equal(t, "blocks after a second use of 39 tokens", len(h.disk.blocks()), 2)
}

func TestABurstReadsItsPrefixOnceAndHoldsNobodyUp(t *testing.T) {
	for _, caches := range []step.Caches{{}, recurrent} {
		shared := prompt(1, 200)
		h := newHarness(t, stored(t, caches, short(shared)))
		var burst []*reply
		for tail := range int32(4) {
			burst = append(burst, h.submit(short(append(slices.Clone(shared), tail))))
		}
		h.step()
		// It begins as they do, but needs no block.
		other := h.submit(short(append(slices.Clone(shared[:3]), 7, 7)))
		h.drain()
		equal(t, "the first to finish", h.replies[h.finished[0]], other)
		for _, r := range burst {
			if r.admission.CachedTokens < 192 {
				t.Errorf("%+v: a request of the burst hit %+v", caches, r.admission)
			}
		}
		if read := h.stats.Disk.ReadSlots; read > int64(200+caches.StateSlots) {
			t.Errorf("%+v: %d slots were read", caches, read)
		}
	}
}

func TestAStalledDiskStallsNoStep(t *testing.T) {
	for _, stallsAtStep := range []int{0, 1, 3} {
		needsDisk := short(prompt(1, 200))
		h := newHarness(t, stored(t, step.Caches{}, needsDisk))
		stream := h.submit(wire.Request{Prompt: prompt(2, 64), MaxTokens: 500})
		for len(stream.Tokens) < 3 {
			h.step()
		}
		waiter := h.submit(needsDisk)
		steps := 0
		for ; waiter.Finish == nil; steps++ {
			h.disk.isStalled = steps >= stallsAtStep
			had := len(stream.Tokens)
			h.step()
			equal(t, "the stream's new tokens", len(stream.Tokens)-had, 1)
		}
		if waited := time.Duration(steps) * stepTime; waited > leastPatience+10*stepTime || waiter.admission.DiskTokens >= 192 {
			t.Errorf("it waited %v, and hit %+v", waited, waiter.admission)
		}
		if stallsAtStep == 3 && waiter.admission.DiskTokens == 0 {
			t.Error("the blocks that had arrived were not used")
		}
		next := h.submit(short(prompt(3, 100)))
		h.step()
		if next.admission == nil {
			t.Error("a later request waited for a disk that is known to be stalled")
		}
	}
}

func TestReadsThatNeverEndDelayOneRequestInAWhile(t *testing.T) {
	first, second, third := short(prompt(1, 200)), short(prompt(2, 200)), short(prompt(3, 200))
	h := newHarness(t, stored(t, step.Caches{}, first, second, third))
	// Searches end, as they do from the kernel's cache, but the reads that a load starts are lost.
	waitsForReads := func(request wire.Request) (waits bool) {
		for r := h.submit(request); r.Finish == nil; h.step() {
			if len(h.s.disk.active) > 0 {
				waits = true
				h.disk.tasks = nil
			}
		}
		return waits
	}
	equal(t, "the first waits", waitsForReads(first), true)
	h.now += overdueLifetime
	equal(t, "a much later one waits", waitsForReads(second), true)
	equal(t, "the next waits", waitsForReads(third), false)
}

func TestPendingWritesAreBoundedAndTakeNoRoomFromRequests(t *testing.T) {
	h := newHarness(t, stored(t, step.Caches{}))
	h.disk.isStalled, h.unchecked = true, true
	const mostJobs = maxJobTokens / leastJobTokens
	for i := range mostJobs + 100 {
		for r := h.submit(short(prompt(i%1000, 16))); r.Finish == nil; {
			h.step()
		}
	}
	equal(t, "locked", h.stats.UsedTokens, 0)
	equal(t, "jobs", len(h.s.disk.jobs), mostJobs)
	if problem := h.disk.command(true); !strings.Contains(problem, "has not answered") {
		t.Errorf("a drain gives %q", problem)
	}
}

func TestASlowDiskLosesToComputing(t *testing.T) {
	for _, awaits := range []bool{false, true} {
		first, second := short(prompt(1, 200)), short(prompt(2, 200))
		given := stored(t, step.Caches{}, first, second)
		given.AwaitDisk = awaits
		var h *harness
		given.disk.inject = func(operation string) faultyfs.Fault {
			if operation == "Open" {
				h.now += 5 * stepTime
			}
			return faultyfs.None
		}
		h = newHarness(t, given)
		h.serve(short(prompt(3, 200))) // It measures the rate of computing.
		hits := []int{h.serve(first).admission.DiskTokens, h.serve(second).admission.DiskTokens}
		if awaits && !slices.Equal(hits, []int{192, 192}) || !awaits && (hits[0] >= 192 || hits[1] > 0) {
			t.Errorf("awaiting %t: the hits are %v", awaits, hits)
		}
		equal(t, "recomputed", int(h.stats.Disk.RecomputedTokens), 2*192-hits[0]-hits[1])
		if !awaits {
			h.now += time.Minute
			h.disk.fs.Inject = nil
			h.s.tree.Clear()
			equal(t, "the hit once the disk has recovered", h.serve(second).admission.DiskTokens, 192)
		}
	}
}

func TestAFlushEmptiesThisModelsBlocksAndPendingWrites(t *testing.T) {
	given := stored(t, recurrent, short(prompt(1, 50)))
	others := given.disk.blocks()
	given.disk.model = "another"
	for stepsBefore := range 12 {
		h := newHarness(t, given)
		for r := h.submit(short(prompt(1, 200))); r.Finish == nil; {
			h.step()
		}
		for range stepsBefore {
			h.step()
		}
		h.flush(0)
		for len(h.flushes) == 0 {
			h.step()
		}
		equal(t, "the answer", h.flushes[0], wire.FlushResult{ID: 1, Flushed: true})
		atTheAnswer := h.disk.blocks()
		h.drain()
		if !slices.Equal(atTheAnswer, others) || !slices.Equal(h.disk.blocks(), others) {
			t.Fatalf("after %d steps: %d blocks are left, and later %d, where the other model has %d", stepsBefore, len(atTheAnswer), len(h.disk.blocks()), len(others))
		}
	}
}

func TestAFlushSaysWhenTheDiskIsNotEmpty(t *testing.T) {
	for _, want := range []string{"input/output error", "has not answered"} {
		h := newHarness(t, stored(t, step.Caches{}, short(prompt(1, 50))))
		h.disk.isStalled = want == "has not answered"
		h.disk.fs.Inject = func(operation string) faultyfs.Fault {
			if operation == "Remove" {
				return faultyfs.Error
			}
			return faultyfs.None
		}
		h.flush(0)
		h.drain()
		if problem := h.flushes[0].DiskErr; !strings.Contains(problem, want) {
			t.Errorf("got %q, want %q", problem, want)
		}
	}
}
