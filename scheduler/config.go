package scheduler

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"radish/internal/disktier"
	"radish/internal/ngram"
	"radish/internal/step"
	"radish/internal/wire"
	"radish/radix"
)

// Options are the operator's choices. They are plain data, and their zero values are the defaults.
type Options struct {
	// Order is one of Orders; the default is "fcfs".
	Order string
	// MaxWait bounds the wait that an order other than fcfs may cause; the default is 10 s. After half
	// of it no later arrival passes a request, which leaves the other half for a lane to come free.
	MaxWait time.Duration
	// Conservativeness scales the forecast of running requests' output; the default is 1.
	Conservativeness float64
	// MaxPrefillRequests bounds the prompts that share a step; the default is no bound.
	MaxPrefillRequests int

	// Priorities puts higher priorities first, or lower ones with LowPriorityFirst. A request
	// preempts running ones that are worse by more than PreemptionThreshold.
	Priorities, LowPriorityFirst bool
	PreemptionThreshold          int
	// RetractByPriority retracts the worst priority first, rather than the shortest output.
	RetractByPriority bool

	DisableCache   bool
	DisableOverlap bool
	// AwaitDisk makes a request wait for the disk tier even when computing would be sooner, unless the disk has stalled.
	AwaitDisk bool

	// NGram drafts from the request's own text and from earlier ones, of which it keeps NGramTokens tokens.
	NGram       bool
	NGramTokens int
	// FixedDraftLength gives each request all the drafts that it can have, whether or not they pay.
	FixedDraftLength bool

	// Seed drives the "random" order.
	Seed uint64
	// DecodeLogInterval is the number of decode steps between log lines; the default is 40.
	DecodeLogInterval int
}

// Orders lists the names that Options.Order takes.
func Orders() []string { return []string{"fcfs", "lpm", "random", "lof", "dfs-weight"} }

// Config is all that a scheduler is made from.
type Config struct {
	Options
	// Info gives the model's limits: Vocab, ContextTokens, PoolTokens, HostTokens, PageSize,
	// ChunkTokens, MaxRunning, Caches, DraftRows and MaxDrafts. A step has at most ChunkTokens + MaxRunning + DraftRows rows.
	Info  wire.Info
	Model step.Model
	// Tiers is needed if Info.HostTokens is not zero. Host, whose transfers cannot fail, may stand in for it.
	Tiers step.Tiers
	Host  step.HostTier
	// Disk is nil without a disk tier. Its Info and Log are the scheduler's, and its buffers are reached through Tiers.
	Disk *disktier.Config
	// Drafter or Options.NGram is needed if Info.MaxDrafts is not zero. A step may then give a request several tokens.
	Drafter step.Drafter
	// Failed, unless nil, reports a model that has failed between steps, as when another machine is lost. That ends Serve.
	Failed <-chan error
	// NewPolicy makes the eviction policy, anew after each flush. The default is LRU.
	NewPolicy func() radix.Policy
	// Listeners also receive the tree's events.
	Listeners []radix.Listener
	// Clock returns the time since some fixed moment. The default is the real one.
	Clock func() time.Duration
	// Log defaults to none.
	Log *zap.Logger
}

// Check reports options that no scheduler can run with.
func (o Options) Check() error {
	switch {
	case o.Order != "" && !slices.Contains(Orders(), o.Order):
		return fmt.Errorf("unknown schedule policy %q: choose one of %s", o.Order, strings.Join(Orders(), ", "))
	case !(o.Conservativeness >= 0) || math.IsInf(o.Conservativeness, 0):
		return fmt.Errorf("the schedule conservativeness must be a positive number, not %v", o.Conservativeness)
	case o.MaxWait < 0 || o.MaxPrefillRequests < 0 || o.PreemptionThreshold < 0 || o.DecodeLogInterval < 0:
		return errors.New("a schedule wait, count, threshold or interval is negative")
	case o.NGramTokens < 0 || o.NGramTokens > ngram.MaxCapacity:
		return fmt.Errorf("the n-gram capacity must be from 1 to %d tokens, not %d", ngram.MaxCapacity, o.NGramTokens)
	}
	return nil
}

// resolve checks the config and fills in its defaults.
func (c *Config) resolve() error {
	info := c.Info
	switch {
	case min(info.Vocab, info.ContextTokens, info.PageSize, info.ChunkTokens, info.MaxRunning) < 1:
		return fmt.Errorf("a model limit is not positive: %+v", info)
	case info.ChunkTokens < info.PageSize || info.ContextTokens > (info.PoolTokens/info.PageSize-info.Caches.ExtraPages(info.PageSize))*info.PageSize:
		return fmt.Errorf("a chunk must hold a page, and the pool a whole context: %+v", info)
	case (info.HostTokens > 0 || c.Disk != nil) && c.Host == nil && c.Tiers == nil:
		return errors.New("the model has no host tier")
	case c.Model == nil:
		return errors.New("there is no model")
	case info.MaxDrafts > step.MaxDrafts || info.MaxDrafts > 0 && c.NGram == (c.Drafter != nil):
		return fmt.Errorf("speculation needs one drafter, and at most %d drafts for a request", step.MaxDrafts)
	}
	c.Info.ChunkTokens = min(info.ChunkTokens, max(info.Caches.MaxChunkTokens(info.PoolTokens), info.PageSize))
	if c.Tiers == nil && c.Host != nil {
		c.Tiers = step.TiersOf(c.Host)
	}
	c.NGramTokens = cmp.Or(c.NGramTokens, ngram.DefaultCapacity)
	c.Order = cmp.Or(c.Order, "fcfs")
	c.MaxWait = cmp.Or(c.MaxWait, 10*time.Second)
	c.Conservativeness = cmp.Or(c.Conservativeness, 1)
	c.MaxPrefillRequests = cmp.Or(c.MaxPrefillRequests, math.MaxInt)
	c.DecodeLogInterval = cmp.Or(c.DecodeLogInterval, 40)
	c.Log = cmp.Or(c.Log, zap.NewNop())
	if c.Clock == nil {
		start := time.Now()
		c.Clock = func() time.Duration { return time.Since(start) }
	}
	return c.Check()
}

// Port connects a scheduler to its front end.
type Port interface {
	// Commands delivers commands in order, and is closed when the front end is gone.
	Commands() <-chan *wire.Command
	// Send never blocks, and is done with the update when it returns.
	Send(update *wire.Update) error
}
