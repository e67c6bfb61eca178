package workload

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"radish/bench/internal/trace"
)

// The values of --dataset-name that other packages tell apart.
const (
	Random       = "random"
	SharedPrefix = "generated-shared-prefix"
	MultiTurn    = "multi-turn"
	LongContext  = "long-context"
	ShareGPT     = "sharegpt"
	Mooncake     = "mooncake"
	Accuracy     = "accuracy"

	Natural          = "natural"
	NaturalQuestions = "natural-questions"
	NaturalEdits     = "natural-edits"
)

var datasets = map[string]func(*builder) ([]Conversation, error){
	Random: (*builder).random, "random-ids": (*builder).random,
	SharedPrefix: (*builder).sharedPrefix, MultiTurn: (*builder).multiTurn, LongContext: (*builder).longContext,
	ShareGPT: (*builder).file, "jsonl": (*builder).file, "custom": (*builder).file, "openai": (*builder).file,
	Mooncake: (*builder).mooncake, Accuracy: (*builder).accuracy,
	Natural: (*builder).natural, NaturalQuestions: (*builder).natural, NaturalEdits: (*builder).natural,
}

// Options mirror the flags that AddFlags defines.
type Options struct {
	Dataset, Path           string
	Prompts, WarmupRequests int
	Seed                    int64
	// Rate is in conversations a second; 0 sends all at once.
	Rate              float64
	ApplyChatTemplate bool

	Random struct {
		Input, Output int
		RangeRatio    float64
	}
	Shared struct {
		Groups, PerGroup, System, Question, Output, Turns int
		RangeRatio, ZipfAlpha                             float64
		Distribution                                      string
		Ordered, RoutingKey                               bool
	}
	MultiTurn struct{ Turns, System, Question, Output int }
	Long      struct {
		Lengths []int
		Output  int
	}
	File  struct{ Output, Context int }
	Trace struct {
		Slowdown                       float64
		Rounds, BlockSize, BlockTokens int
		ConversationGap                time.Duration
	}
	Accuracy      struct{ Shots, Output int }
	NaturalOutput int
}

// AddFlags binds o to flags and sets its defaults.
func (o *Options) AddFlags(f *pflag.FlagSet) {
	f.StringVar(&o.Dataset, "dataset-name", "", "random (the default), natural, natural-questions, natural-edits, generated-shared-prefix, multi-turn, long-context, sharegpt, jsonl, mooncake or accuracy")
	f.StringVar(&o.Path, "dataset-path", "", "the `file` for sharegpt, jsonl, mooncake and accuracy")
	f.IntVar(&o.Prompts, "num-prompts", 0, "prompts to send (default 1000; 8 conversations for multi-turn; all of a natural workload)")
	f.Int64Var(&o.Seed, "seed", 0, "seed of the prompts and arrivals (default: a new one)")
	f.Float64Var(&o.Rate, "request-rate", 0, "Poisson arrivals a second (default inf: all at once)")
	f.IntVar(&o.WarmupRequests, "warmup-requests", 1, "requests to send first, with prompts of their own")
	f.BoolVar(&o.ApplyChatTemplate, "apply-chat-template", false, "wrap each prompt in the chat template before sending its ids")

	f.IntVar(&o.Random.Input, "random-input-len", 1024, "input tokens")
	f.IntVar(&o.Random.Output, "random-output-len", 1024, "output tokens")
	f.Float64Var(&o.Random.RangeRatio, "random-range-ratio", 1, "draw each length between this share of it and all of it")

	f.IntVar(&o.NaturalOutput, "natural-output-len", 256, "most output tokens")

	f.IntVar(&o.Shared.Groups, "gsp-num-groups", 64, "groups, each with a system prompt of its own")
	f.IntVar(&o.Shared.PerGroup, "gsp-prompts-per-group", 16, "prompts in a group")
	f.IntVar(&o.Shared.System, "gsp-system-prompt-len", 2048, "tokens in a system prompt")
	f.IntVar(&o.Shared.Question, "gsp-question-len", 128, "tokens in a question")
	f.IntVar(&o.Shared.Output, "gsp-output-len", 256, "output tokens")
	f.IntVar(&o.Shared.Turns, "gsp-num-turns", 1, "turns in each conversation")
	f.Float64Var(&o.Shared.RangeRatio, "gsp-range-ratio", 1, "as --random-range-ratio")
	f.BoolVar(&o.Shared.Ordered, "gsp-ordered", false, "send group after group, not shuffled")
	f.StringVar(&o.Shared.Distribution, "gsp-group-distribution", "uniform", "uniform or zipf")
	f.Float64Var(&o.Shared.ZipfAlpha, "gsp-zipf-alpha", 1, "the exponent of zipf")
	f.BoolVar(&o.Shared.RoutingKey, "gsp-send-routing-key", false, "name each prompt's group in X-SMG-Routing-Key")

	f.IntVar(&o.MultiTurn.Turns, "multi-turn-num-turns", 4, "turns in each conversation")
	f.IntVar(&o.MultiTurn.System, "multi-turn-system-prompt-len", 1000, "tokens in each conversation's own system prompt")
	f.IntVar(&o.MultiTurn.Question, "multi-turn-question-len", 32, "tokens that the user adds each turn")
	f.IntVar(&o.MultiTurn.Output, "multi-turn-output-len", 64, "output tokens a turn")

	f.IntSliceVar(&o.Long.Lengths, "long-context-lens", nil, "input lengths (default 1000, doubling up to 200000 or the server's context)")
	f.IntVar(&o.Long.Output, "long-context-output-len", 128, "output tokens at the second point")

	f.IntVar(&o.File.Output, "sharegpt-output-len", 0, "output tokens (default: as in the file)")
	f.IntVar(&o.File.Context, "sharegpt-context-len", 0, "skip entries with more tokens than this, input and output")

	f.Float64Var(&o.Trace.Slowdown, "mooncake-slowdown-factor", 1, "multiply the trace's times by this")
	f.IntVar(&o.Trace.Rounds, "mooncake-num-rounds", 1, "turns to make of each request")
	f.IntVar(&o.Trace.BlockSize, "mooncake-block-size", 0, "tokens that a hash id stands for in the file (default: its block_size field, 16 in Bailian's format, else 512)")
	f.DurationVar(&o.Trace.ConversationGap, "mooncake-conversation-gap", trace.DefaultConversationGap, "the `time` between the starts of kv-cache-tester's conversations")
	f.IntVar(&o.Trace.BlockTokens, "mooncake-block-tokens", 0, "tokens to send for each block, to scale prompts down (default: the block size)")

	f.IntVar(&o.Accuracy.Shots, "accuracy-num-shots", 5, "worked examples before each question, taken from the top of the file")
	f.IntVar(&o.Accuracy.Output, "accuracy-output-len", 512, "most output tokens")
}

// Resolve fills in the defaults that depend on other flags. given reports whether a flag was set.
func (o *Options) Resolve(given func(flag string) bool) {
	if !given("seed") {
		o.Seed = NewSeed()
	}
	if math.IsInf(o.Rate, 1) {
		o.Rate = 0
	}
	// SGLang's default load takes an hour on a CPU, which is no way to greet a bare command.
	if !slices.ContainsFunc([]string{"dataset-name", "dataset-path", "num-prompts", "random-input-len", "random-output-len"}, given) {
		o.Prompts, o.Random.Output = 16, 128
	}
	if o.Dataset == "" && o.Path != "" {
		o.Dataset = ShareGPT
	}
	o.Dataset = cmp.Or(o.Dataset, Random)
	if !given("num-prompts") && o.Prompts == 0 {
		o.Prompts = 1000
		if o.Dataset == MultiTurn {
			o.Prompts = 8
		} else if o.IsNatural() {
			o.Prompts = len(naturalPrompts(o.Dataset))
		}
	}
}

// IsRandom reports whether the --random flags apply.
func (o Options) IsRandom() bool { return strings.HasPrefix(o.Dataset, Random) }

// CountsPrompts reports whether --num-prompts applies.
func (o Options) CountsPrompts() bool { return o.Dataset != SharedPrefix && o.Dataset != LongContext }

// HasTurns reports whether replies are fed back.
func (o Options) HasTurns() bool {
	return o.Dataset == MultiTurn && o.MultiTurn.Turns > 1 || o.Dataset == SharedPrefix && o.Shared.Turns > 1 ||
		o.Dataset == Mooncake && o.Trace.Rounds > 1
}

func (o Options) needsFile() bool {
	return !o.IsRandom() && !o.IsNatural() && !slices.Contains([]string{SharedPrefix, MultiTurn, LongContext}, o.Dataset)
}

func (o Options) madeUpTokens() float64 {
	switch s, m := o.Shared, o.MultiTurn; {
	case o.IsRandom():
		return float64(o.Prompts) * float64(o.Random.Input)
	case o.Dataset == SharedPrefix:
		return float64(s.Groups) * (float64(s.System) + float64(s.PerGroup)*float64(s.Turns*s.Question))
	case o.Dataset == MultiTurn:
		return float64(o.Prompts) * float64(m.System+m.Turns*m.Question)
	}
	return 0
}

// Check refuses values that make no sense, by the flag's name.
func (o Options) Check() error {
	const most = 1 << 24
	for _, n := range []struct {
		flag         string
		value, least int
	}{
		{"num-prompts", o.Prompts, 1}, {"warmup-requests", o.WarmupRequests, 0},
		{"random-input-len", o.Random.Input, 1}, {"random-output-len", o.Random.Output, 1},
		{"gsp-num-groups", o.Shared.Groups, 1}, {"gsp-prompts-per-group", o.Shared.PerGroup, 1},
		{"gsp-system-prompt-len", o.Shared.System, 1}, {"gsp-question-len", o.Shared.Question, 1},
		{"gsp-output-len", o.Shared.Output, 1}, {"gsp-num-turns", o.Shared.Turns, 1},
		{"multi-turn-num-turns", o.MultiTurn.Turns, 1}, {"multi-turn-system-prompt-len", o.MultiTurn.System, 1},
		{"multi-turn-question-len", o.MultiTurn.Question, 1}, {"multi-turn-output-len", o.MultiTurn.Output, 1},
		{"long-context-lens", slices.Min(append([]int{1}, o.Long.Lengths...)), 1},
		{"long-context-lens", slices.Max(append([]int{1}, o.Long.Lengths...)), 1}, {"long-context-output-len", o.Long.Output, 2},
		{"sharegpt-output-len", o.File.Output, 0}, {"sharegpt-context-len", o.File.Context, 0},
		{"mooncake-num-rounds", o.Trace.Rounds, 1}, {"mooncake-block-size", o.Trace.BlockSize, 0}, {"mooncake-block-tokens", o.Trace.BlockTokens, 0},
		{"accuracy-num-shots", o.Accuracy.Shots, 0}, {"accuracy-output-len", o.Accuracy.Output, 1},
		{"natural-output-len", o.NaturalOutput, 1},
	} {
		if n.value < n.least || n.value > most {
			return fmt.Errorf("--%s must be from %d to %d, not %d", n.flag, n.least, most, n.value)
		}
	}
	within := func(v, low, high float64) bool { return v >= low && v <= high } // False for NaN.
	switch {
	case datasets[o.Dataset] == nil:
		return fmt.Errorf("unknown --dataset-name %q: choose from %s", o.Dataset, strings.Join(slices.Sorted(maps.Keys(datasets)), ", "))
	case o.needsFile() && o.Path == "":
		return fmt.Errorf("--dataset-name %s needs a file in --dataset-path; nothing is downloaded", o.Dataset)
	case o.madeUpTokens() > 1<<30:
		return fmt.Errorf("the prompts come to %.3g tokens, which is too many to hold in memory: send fewer or shorter ones", o.madeUpTokens())
	case o.Rate != 0 && !within(o.Rate, 1e-4, 1e9):
		return fmt.Errorf("--request-rate must be positive or inf, not %v", o.Rate)
	case o.Rate > 0 && o.Dataset == Mooncake:
		return errors.New("a trace has its own arrival times: use --mooncake-slowdown-factor in place of --request-rate")
	case o.Rate > 0 && o.Dataset == LongContext:
		return errors.New("long-context sends one request at a time: leave out --request-rate")
	case !within(o.Random.RangeRatio, 0, 1) || !within(o.Shared.RangeRatio, 0, 1):
		return errors.New("--random-range-ratio and --gsp-range-ratio must be from 0 to 1")
	case o.Shared.Distribution != "uniform" && o.Shared.Distribution != "zipf":
		return fmt.Errorf("--gsp-group-distribution must be uniform or zipf, not %q", o.Shared.Distribution)
	case !within(o.Shared.ZipfAlpha, 1e-6, 100):
		return fmt.Errorf("--gsp-zipf-alpha must be above 0 and at most 100, not %v", o.Shared.ZipfAlpha)
	case !within(o.Trace.Slowdown, 0, 1e4):
		return fmt.Errorf("--mooncake-slowdown-factor must be from 0 to 10000, not %v", o.Trace.Slowdown)
	case o.Trace.ConversationGap < 0:
		return fmt.Errorf("--mooncake-conversation-gap cannot be negative, as %v is", o.Trace.ConversationGap)
	}
	return nil
}
