package replay

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"radish/bench/internal/shell"
	"radish/bench/internal/trace"
	"radish/internal/cli/units"
	"radish/internal/model"
	"radish/radix"
	"radish/scheduler"
)

// Config holds the flags of radish replay.
type Config struct {
	flags *pflag.FlagSet

	traces, generators  []string
	requests, blockSize int
	timeScale           float64
	conversationGap     time.Duration

	modelPath string
	storage   model.Storage

	policies, policyConfigs, capacities []string
	policyGrids, policyCommands         []string
	policyTimeout                       time.Duration
	byteCapacities                      []string
	hostTier                            bool
	hostRatio                           float64
	hostCapacity                        string

	serial, halves bool
	maxQueued      string
	scheduling     scheduling
	cost           Cost

	outputFile, report, evictionLog string
	showLicence                     bool
}

// schedulerFlags mean nothing in a serial replay.
var schedulerFlags = []string{
	"schedule-policy", "max-running-requests", "max-queued-tokens", "chunked-prefill-size", "page-size", "schedule-conservativeness",
	"enable-priority-scheduling", "disable-overlap-schedule", "cost-step-ms", "cost-read-ns", "cost-restore-us",
}

var outputFlags = []string{"output-file", "report", "eviction-log"}

// AddFlags binds the config to a command's flags.
func (c *Config) AddFlags(f *pflag.FlagSet) {
	c.flags = f
	f.SortFlags = false
	f.StringArrayVar(&c.traces, "trace", []string{shippedName},
		"a Mooncake or Bailian `file`, kv-cache-tester's conversations as a file, folder or tar archive, or a recording of radish serve; may be repeated")
	f.IntVar(&c.blockSize, "block-size", 0, "tokens for each of the trace's ids (default: its block_size field, 16 in Bailian's format, else 512)")
	f.DurationVar(&c.conversationGap, "conversation-gap", trace.DefaultConversationGap, "the `time` between the starts of kv-cache-tester's conversations")
	f.StringSliceVar(&c.generators, "generator", nil, "make up the traffic instead: "+strings.Join(generatorNames(), ", "))
	f.IntVar(&c.requests, "num-requests", 5000, "how many requests the generator makes")
	f.Uint64Var(&c.scheduling.Seed, "seed", defaultScheduling.Seed, "seeds the generator, and the random order of the queue")
	f.Float64Var(&c.timeScale, "time-scale", 1, "multiply every timestamp; 0.5 doubles the load")

	f.StringSliceVar(&c.policies, "policy", []string{"lru", "hazard"}, "eviction `policies`: "+strings.Join(radix.Policies(), ", ")+", or with --serial "+beladyName+" or "+sglangName)
	f.StringArrayVar(&c.policyConfigs, "policy-config", nil, "a policy's parameters, as `NAME=JSON`; may be repeated")
	f.StringArrayVar(&c.policyGrids, "policy-grid", nil, "run a policy with every combination of values, as `NAME=JSON` with a list for each parameter; may be repeated")
	f.StringArrayVar(&c.policyCommands, "policy-command", nil, "add a policy that runs as a child process, as `NAME=COMMAND` for sh; may be repeated")
	f.DurationVar(&c.policyTimeout, "policy-timeout", 30*time.Second, "the longest `time` to wait for such a process")
	f.StringSliceVar(&c.capacities, "capacity-tokens", []string{"512Ki", "2Mi"}, "`sizes` of the KV pool, such as 500k or 2Mi, or unlimited")
	f.StringSliceVar(&c.byteCapacities, "capacity-bytes", nil, "`sizes` of the pool in bytes instead, such as 8Gi; needs --model-path")
	f.StringVar(&c.modelPath, "model-path", "", "a model's `folder` or config.json, for the sizes of its KV, states and windows")
	f.StringVar(&c.storage.KVCacheDType, "kv-cache-dtype", "auto", "the `type` of that model's KV: auto, bfloat16 or "+model.FP8KV)
	f.BoolVar(&c.hostTier, "enable-hierarchical-cache", false, "add a host tier")
	f.Float64Var(&c.hostRatio, "hicache-ratio", 2, "add a host tier of this multiple of each capacity")
	f.StringVar(&c.hostCapacity, "host-capacity-tokens", "", "add a host tier of this `size`")
	f.BoolVar(&c.serial, "serial", false, "one request at a time through the tree alone, with Belady and an unlimited cache as bounds")
	f.BoolVar(&c.halves, "halves", false, "show each half of the requests apart, and choose the best policy by the first")

	s := &c.scheduling
	f.StringVar(&s.Order, "schedule-policy", defaultScheduling.Order, "the order of the queue: "+strings.Join(scheduler.Orders(), ", "))
	f.IntVar(&s.MaxRunning, "max-running-requests", defaultScheduling.MaxRunning, "the most requests in the running batch")
	f.StringVar(&c.maxQueued, "max-queued-tokens", defaultMaxQueued, "the `size` of the waiting prompts among which the order chooses, or unlimited; later ones wait their turn")
	f.IntVar(&s.ChunkTokens, "chunked-prefill-size", defaultScheduling.ChunkTokens, "the most prompt tokens in a step; -1 turns chunking off")
	f.IntVar(&s.PageSize, "page-size", 0, "tokens in a page (default: the trace's block size)")
	f.Float64Var(&s.Conservativeness, "schedule-conservativeness", defaultScheduling.Conservativeness, "scales the room kept for running requests' output")
	f.BoolVar(&s.Priorities, "enable-priority-scheduling", false, "serve a recording's higher priorities first")
	f.BoolVar(&s.DisableOverlap, "disable-overlap-schedule", false, "plan a step only after the previous one has run")

	f.Float64Var(&c.cost.StepMs, "cost-step-ms", defaultCost.StepMs, "the time of a step, whatever is in it")
	f.Float64Var(&c.cost.TokenUs, "cost-token-us", defaultCost.TokenUs, "the time of each token computed")
	f.Float64Var(&c.cost.PairNs, "cost-pair-ns", defaultCost.PairNs, "the time of each pair of a token and one that it attends to")
	f.Float64Var(&c.cost.ReadNs, "cost-read-ns", defaultCost.ReadNs, "the time of each token of context that a step reads")
	f.Float64Var(&c.cost.RestoreUs, "cost-restore-us", defaultCost.RestoreUs, "the time of each token's way back from the host tier")

	f.StringVar(&c.outputFile, "output-file", "", "write a JSON line for each policy and capacity to this `file`")
	f.StringVar(&c.report, "report", "", "write an HTML report to this `file`")
	f.StringVar(&c.evictionLog, "eviction-log", "", "write a JSON line for each eviction to this `file`")
	f.BoolVar(&c.showLicence, "show-trace-licence", false, "print the credit and the licence of the built-in trace, and exit")
}

// command returns, for a shell and one flag to a line, the command that gives the same results.
func (c *Config) command() string {
	lines := []string{"radish replay"}
	c.flags.VisitAll(func(f *pflag.Flag) {
		if !f.Changed || slices.Contains(outputFlags, f.Name) {
			return
		}
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
			// An array's values may hold commas, so its flag is repeated.
			if f.Value.Type() != "stringArray" {
				values = []string{strings.Join(values, ",")}
			}
		}
		for _, value := range values {
			lines = append(lines, "--"+f.Name+"="+shell.Quote(value))
		}
	})
	return strings.Join(lines, " \\\n  ")
}

// check finds the mistakes that need no trace to find.
func (c *Config) check() error {
	given := c.flags.Changed
	switch {
	case given("generator") && (given("trace") || given("block-size")):
		return errors.New("--generator makes its own trace: drop it, or drop --trace and --block-size")
	case c.conversationGap < 0:
		return fmt.Errorf("--conversation-gap cannot be negative, as %v is", c.conversationGap)
	case c.policyTimeout <= 0:
		return fmt.Errorf("--policy-timeout must be above 0, not %v", c.policyTimeout)
	case given("num-requests") && !given("generator"):
		return errors.New("--num-requests needs --generator; a trace is replayed whole")
	case given("hicache-ratio") && given("host-capacity-tokens"):
		return errors.New("--hicache-ratio conflicts with --host-capacity-tokens: drop one")
	case given("capacity-bytes") && given("capacity-tokens"):
		return errors.New("--capacity-bytes conflicts with --capacity-tokens: drop one")
	case (given("capacity-bytes") || given("kv-cache-dtype")) && !given("model-path"):
		return errors.New("--capacity-bytes and --kv-cache-dtype need --model-path, which gives the size of a token's KV")
	case given("capacity-bytes") && len(c.byteCapacities) == 0:
		return errors.New("--capacity-bytes needs at least one value")
	case len(c.policies) == 0 || len(c.capacities) == 0 || given("generator") && len(c.generators) == 0:
		return errors.New("--policy, --capacity-tokens and --generator each need at least one value")
	case c.cost == Cost{}:
		return errors.New("at least one of the --cost flags must be above 0")
	}
	if i := slices.IndexFunc(schedulerFlags, given); i >= 0 && c.serial {
		return fmt.Errorf("--%s has no effect with --serial, which runs no scheduler: drop one", schedulerFlags[i])
	}
	s := &c.scheduling
	if s.ChunkTokens == -1 {
		s.ChunkTokens = maxContextTokens
	}
	s.MaxQueuedTokens = unlimited
	if c.maxQueued != "unlimited" {
		tokens, err := units.ParseSize[int](c.maxQueued)
		if err != nil {
			return fmt.Errorf("--max-queued-tokens %w", err)
		}
		s.MaxQueuedTokens = tokens
	}
	within := func(name string, value, least, most float64) error {
		if !given(name) || value >= least && value <= most {
			return nil
		}
		return fmt.Errorf("--%s must be from %.10g to %.10g, not %.10g", name, least, most, value)
	}
	return cmp.Or(
		within("block-size", float64(c.blockSize), 1, maxContextTokens), within("num-requests", float64(c.requests), 1, 1e7),
		within("time-scale", c.timeScale, 0, 1e6), within("hicache-ratio", c.hostRatio, 0.001, 1e6),
		within("max-running-requests", float64(s.MaxRunning), 1, 1<<20), within("chunked-prefill-size", float64(s.ChunkTokens), 1, math.MaxInt32),
		within("page-size", float64(s.PageSize), 1, maxContextTokens), within("schedule-conservativeness", s.Conservativeness, 0.001, 1e6),
		within("cost-step-ms", c.cost.StepMs, 0, 1e6), within("cost-token-us", c.cost.TokenUs, 0, 1e6), within("cost-pair-ns", c.cost.PairNs, 0, 1e6),
		within("cost-read-ns", c.cost.ReadNs, 0, 1e6), within("cost-restore-us", c.cost.RestoreUs, 0, 1e6),
		scheduler.Options{Order: s.Order}.Check(),
	)
}

// setups returns each policy at each capacity, the smallest capacity first. Child processes write their errors to stderr.
func (c *Config) setups(stderr io.Writer) (setups []setup, err error) {
	variants, err := c.variants(stderr)
	if err != nil {
		return nil, err
	}
	var sizes modelSizes
	if c.flags.Changed("model-path") {
		sizes, err = readModelSizes(c.modelPath, c.storage)
		if err != nil {
			return nil, err
		}
	}
	capacities, labels, err := c.sortedCapacities()
	if err != nil {
		return nil, err
	}
	for _, capacity := range capacities {
		s := setup{capacityTokens: capacity, capacityLabel: labels[capacity], cost: c.cost, model: sizes}
		if c.byteCapacities != nil && capacity != unlimited {
			s.capacityBytes = int64(capacity)
			s.capacityTokens = int(max(s.capacityBytes/sizes.SlotBytes, 1)) // 0 would be unlimited.
			s.capacityLabel += "B"
		}
		s.hostTokens, err = c.hostTokens(s.capacityTokens)
		if err != nil {
			return nil, err
		}
		if !c.serial {
			s.scheduling = &c.scheduling
		}
		for _, v := range variants {
			s.policy = v.name
			s.policyConfig = v.config
			s.policyLabel = v.label
			s.command = v.command
			setups = append(setups, s)
		}
	}
	return setups, nil
}

// sortedCapacities returns tokens, or bytes if those were given, and also how each was first typed.
func (c *Config) sortedCapacities() (capacities []int, labels map[int]string, err error) {
	flag, texts := "--capacity-tokens", c.capacities
	if c.byteCapacities != nil {
		flag, texts = "--capacity-bytes", c.byteCapacities
	}
	labels = map[int]string{}
	for _, text := range texts {
		text = strings.TrimSpace(text)
		if c.byteCapacities != nil {
			text = strings.TrimSuffix(text, "B")
		}
		capacity := unlimited
		if text != "unlimited" {
			capacity, err = units.ParseSize[int](text)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s %w", flag, err)
		}
		labels[capacity] = cmp.Or(labels[capacity], text)
	}
	capacities = slices.Sorted(maps.Keys(labels))
	if capacities[0] == unlimited {
		capacities = append(capacities[1:], unlimited)
	}
	return capacities, labels, nil
}

func (c *Config) hostTokens(capacity int) (tokens int, err error) {
	switch {
	case c.flags.Changed("host-capacity-tokens"):
		tokens, err = units.ParseSize[int](c.hostCapacity)
		if err != nil {
			return 0, fmt.Errorf("--host-capacity-tokens %w", err)
		}
	case c.hostTier || c.flags.Changed("hicache-ratio"):
		tokens = int(min(float64(capacity)*c.hostRatio, boundlessTokens))
	}
	if capacity == unlimited {
		return 0, nil
	}
	return tokens, nil
}
