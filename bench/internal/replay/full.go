package replay

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"radish/bench/internal/stats"
	"radish/internal/step"
	"radish/internal/wire"
	"radish/scheduler"
)

// scheduling holds the settings of a full replay, which are those of radish serve.
type scheduling struct {
	Order            string  `json:"schedule_policy"`
	MaxRunning       int     `json:"max_running_requests"`
	ChunkTokens      int     `json:"chunked_prefill_size"`
	PageSize         int     `json:"page_size"`
	Conservativeness float64 `json:"schedule_conservativeness"`
	Priorities       bool    `json:"enable_priority_scheduling"`
	DisableOverlap   bool    `json:"disable_overlap_schedule"`
	Seed             uint64  `json:"seed"`
	// MaxQueuedTokens bounds the waiting prompts whose tokens are in memory, unless it is unlimited.
	MaxQueuedTokens int `json:"max_queued_tokens"`
}

// defaultScheduling is the server's on a large card. A PageSize of 0 is the trace's block size.
var defaultScheduling = scheduling{Order: "fcfs", MaxRunning: 512, ChunkTokens: 8192, Conservativeness: 1, Seed: 1}

// defaultMaxQueued takes 128 MiB, and is about 2,800 of the built-in trace's prompts.
const defaultMaxQueued = "32Mi"

// maxWait is the server's --schedule-max-wait. After half of it, no later arrival passes a request.
const maxWait = 10 * time.Second

// maxContextTokens keeps one absurd line from taking all of the memory.
const maxContextTokens = 1 << 24

// Token ids are made up: stopToken, then one for each block, which fills it, and then one for each
// request, which fills whatever the trace has no id for and so matches nothing.
const (
	stopToken       = 0
	firstBlockToken = 1
)

// simulation is a full replay: the front end and the device of a real scheduler. A request's id is its index.
type simulation struct {
	*run
	result    *result
	info      wire.Info
	scheduler *scheduler.Scheduler
	device    device
	history   novelty

	// next is the first request not yet submitted, and waiting how many the scheduler has queued.
	next, waiting int
	// waitingTokens sums their lengths, and overflowing says that arrivals are held back because of it.
	waitingTokens int
	overflowing   bool
	// lag is how far the waits for an idle scheduler have put off all later arrivals.
	lag time.Duration
	// awaitingToken holds the arrivals of the requests that have had no token yet.
	awaitingToken map[uint64]time.Duration
	ttftMs        []float64
	// firstPrefills counts the tokens that requests had to compute when first admitted.
	firstPrefills int64
}

func (r *run) full(res *result) error {
	given := *r.scheduling
	given.PageSize = cmp.Or(given.PageSize, r.blockTokens)
	pages := func(tokens int) int { return tokens - tokens%given.PageSize }
	given.ChunkTokens = max(pages(given.ChunkTokens), given.PageSize)
	res.Scheduler = &given

	s := &simulation{run: r, result: res, history: newNovelty(r.workload), awaitingToken: map[uint64]time.Duration{}}
	s.device = device{cost: r.cost, sample: s.sample}
	caches := r.model.caches()
	longest := pages(r.capacityTokens) - caches.ExtraPages(given.PageSize)*given.PageSize
	s.info = wire.Info{
		Vocab: firstBlockToken + r.distinctBlocks + len(r.requests), ContextTokens: min(longest, maxContextTokens), Caches: caches,
		PoolTokens: pages(r.capacityTokens), HostTokens: pages(r.hostTokens),
		PageSize: given.PageSize, ChunkTokens: given.ChunkTokens, MaxRunning: given.MaxRunning,
	}
	var err error
	s.scheduler, err = scheduler.New(scheduler.Config{
		Options: scheduler.Options{
			Order: given.Order, Conservativeness: given.Conservativeness, Priorities: given.Priorities, PreemptionThreshold: 10,
			DisableOverlap: given.DisableOverlap, Seed: given.Seed, MaxWait: maxWait,
		},
		Info: s.info, Model: &s.device, Host: &s.device, NewPolicy: r.newPolicy, Listeners: r.listeners,
		Clock: func() time.Duration { return s.device.now },
	})
	if err != nil {
		return err
	}
	return s.loop()
}

func (s *simulation) loop() error {
	var last wire.Stats
	for s.next < len(s.requests) || !s.scheduler.Idle() {
		if err := s.submitDue(); err != nil {
			return err
		}
		update, err := s.scheduler.Step()
		if err != nil {
			return err
		}
		if err := cmp.Or(s.child.Err(), s.collect(update)); err != nil {
			return err
		}
		if update.Stats.Steps == last.Steps && len(s.device.open) == 0 {
			s.sleep()
		}
		if s.device.now > maxClock {
			return fmt.Errorf("the replay would last over 140 years under this cost model: %v", s.cost)
		}
		last = update.Stats
	}
	res := s.result
	res.RecomputedTokens += last.PrefillComputedTokens - s.firstPrefills
	res.EvictedTokens = last.EvictedTokens
	res.Retractions = &last.Retractions
	res.Seconds = new(s.device.now.Seconds())
	if ttft := stats.Summarize(s.ttftMs); ttft.Median != nil {
		res.TTFT = &percentiles{P50: *ttft.Median, P90: *ttft.P90, P99: *ttft.P99}
	}
	return nil
}

const maxClock = math.MaxInt64 / 2

// sleep moves the clock of a device that has nothing to do to the next arrival or the end of a restore.
func (s *simulation) sleep() {
	wake := time.Duration(math.MaxInt64)
	if len(s.device.restores) > 0 {
		wake = s.device.restores[0]
	}
	if s.next < len(s.requests) {
		// One that is already due is being held back, and only the scheduler's progress can let it in.
		if at := s.requests[s.next].at + s.lag; at > s.device.now {
			wake = min(wake, at)
		}
	}
	if wake < math.MaxInt64 {
		s.device.now = max(s.device.now, wake)
	}
}

// submitDue hands the scheduler the requests that have arrived.
func (s *simulation) submitDue() error {
	now := s.device.now
	defer func() { s.device.now = now }()
	s.overflowing = false
	for s.next < len(s.requests) {
		r := &s.requests[s.next]
		if r.at+s.lag > now {
			break
		}
		// The queue keeps enough to fill a step. Beyond that, a request's tokens need not exist yet.
		if s.waiting > s.info.MaxRunning {
			if s.scheduling.Order == "fcfs" && !s.scheduling.Priorities {
				break
			}
			if limit := s.scheduling.MaxQueuedTokens; limit != unlimited && s.waitingTokens >= limit {
				s.overflowing = true
				break
			}
		}
		// The recorded client waited for its replies, however long they take under this cost model.
		if r.flushed || s.sequential && !r.Repeat {
			if !s.scheduler.Idle() {
				break
			}
			s.lag = now - r.at
		}
		s.device.now = r.at + s.lag
		if r.flushed {
			s.scheduler.Handle(&wire.Command{Flush: &wire.Flush{}})
			if _, err := s.scheduler.Step(); err != nil {
				return err
			}
			clear(s.history.seen)
		}
		s.submit(s.nextCall())
	}
	return nil
}

// nextCall takes the next request, and returns its indexes. The choices of a prompt that bypasses the cache
// go together, since only then do they share its KV.
func (s *simulation) nextCall() (first, end int) {
	first = s.next
	r := &s.requests[first]
	for s.next++; r.BypassCache && s.next < len(s.requests); s.next++ {
		if other := &s.requests[s.next]; !other.Repeat || !other.BypassCache || other.input != r.input {
			break
		}
	}
	return first, s.next
}

// submit sends requests that have one prompt. It leaves out any that the server would refuse for its length.
func (s *simulation) submit(first, end int) {
	var prompt []int32
	var call []wire.Request
	for index := first; index < end; index++ {
		r, id := &s.requests[index], uint64(index)
		if r.input+r.output > s.info.ContextTokens {
			s.result.Oversized++
			continue
		}
		if prompt == nil {
			prompt = s.promptOf(index)
		}
		call = append(call, wire.Request{
			ID: id, Call: uint64(first) + 1, Prompt: prompt, Uncounted: r.Repeat, Priority: r.Priority, BypassCache: r.BypassCache,
			MaxTokens: s.outputLimit(r), StopTokens: []int32{stopToken}, IgnoreEOS: r.IgnoreEOS, SaveAt: r.SaveAt, Labels: (*wire.Labels)(r.labels),
			Logprobs: wire.Logprobs{PromptFrom: r.ScoredFrom, Probes: []int32{s.ownToken(index)}},
		})
		s.waiting++
		s.waitingTokens += r.input
		if !r.Repeat {
			s.awaitingToken[id] = s.device.now
		}
	}
	s.scheduler.Handle(&wire.Command{Submit: call})
}

func (s *simulation) promptOf(index int) []int32 {
	prompt := make([]int32, s.requests[index].input)
	for from := 0; from < len(prompt); from += s.blockTokens {
		block := prompt[from:min(from+s.blockTokens, len(prompt))]
		token := s.tokenAt(index, from)
		for i := range block {
			block[i] = token
		}
	}
	return prompt
}

func (s *simulation) outputLimit(r *request) int {
	if r.output == 0 {
		return 0
	}
	return min(r.MaxOutputTokens, s.info.ContextTokens-r.input)
}

// sample is the model. A step does not name its requests, so each gives its own token as a probe.
func (s *simulation) sample(seq *step.Seq) int32 {
	index, position := int(seq.Probes[0]-s.ownToken(0)), int(seq.Start+seq.Rows)
	if r := &s.requests[index]; position >= r.input+r.output-1 {
		return stopToken
	}
	return s.tokenAt(index, position)
}

func (s *simulation) ownToken(index int) int32 {
	return int32(firstBlockToken + s.distinctBlocks + index)
}

func (s *simulation) tokenAt(index, position int) int32 {
	r, block := &s.requests[index], position/s.blockTokens
	if block < len(r.blocks) && (position < r.input || s.recorded) {
		return firstBlockToken + r.blocks[block]
	}
	return s.ownToken(index)
}

func (s *simulation) collect(update *wire.Update) error {
	s.waiting = update.Stats.Waiting
	s.waitingTokens = update.Stats.WaitingTokens
	for i := range update.Outputs {
		output := &update.Outputs[i]
		r := &s.requests[output.ID]
		if output.Admission != nil {
			s.admitted(int(output.ID), output.Admission)
		}
		if output.Finish != nil && output.Finish.Reason == wire.FinishRefused {
			return fmt.Errorf("the scheduler refused request %d: %s", output.ID+1, output.Finish.Message)
		}
		if output.Finish != nil && s.recorded && !r.BypassCache {
			s.history.visit(r.blocks)
		}
		if len(s.awaitingToken) == 0 || len(output.Tokens) == 0 && output.Finish == nil {
			continue
		}
		if arrival, first := s.awaitingToken[output.ID]; first {
			s.ttftMs = append(s.ttftMs, stats.Milliseconds(s.device.now-arrival))
			delete(s.awaitingToken, output.ID)
		}
	}
	return nil
}

func (s *simulation) admitted(index int, admission *wire.Admission) {
	r := &s.requests[index]
	// An overdue request starts before any later arrival of its priority, so those held back had no claim.
	if s.overflowing && (admission.QueueTime < maxWait/2 || s.scheduling.Priorities) {
		s.result.narrowed = true
	}
	s.firstPrefills += int64(r.input - admission.CachedTokens)
	matchable := r.matchableTokens()
	seen := min(s.history.visit(s.view(r).prompt), matchable-matchable%s.info.PageSize)
	if !r.Repeat {
		s.result.count(index, admission.CachedTokens, admission.HostTokens, seen)
	}
}
