package doctor

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"radish/internal/compute/program"
	"radish/internal/step"
	"radish/kernels"
)

// Case is a step to time: Batch sequences, each adding NewTokens to end at ContextTokens. They all have
// the same slots for their first SharedTokens.
type Case struct{ Batch, NewTokens, ContextTokens, SharedTokens int }

// drafts returns how many of each sequence's new tokens are drafts.
func (c Case) drafts() int { return program.StepSize(c).Drafts() }

// slots counts the distinct slots of its sequences.
func (c Case) slots() int { return c.SharedTokens + c.Batch*(c.ContextTokens-c.SharedTokens) }

// The default cases on a GPU are those of tools/gpu_baseline.py, a shared prefix and a verification. A CPU leaves out the largest.
var (
	gpuCases = []Case{
		{1, 1, 576, 0}, {8, 1, 576, 0}, {32, 1, 576, 0}, {128, 1, 576, 0}, {32, 1, 4096, 0},
		{1, 512, 512, 0}, {1, 8192, 8192, 0}, {32, 1, 2176, 2048}, {1, 4, 576, 0},
	}
	// fewCases are for the other formats, mixtures of experts and recurrent models, of which a GPU runs several.
	fewCases = []Case{{1, 1, 576, 0}, {8, 1, 576, 0}, {32, 1, 576, 0}, {1, 512, 512, 0}, {1, 4, 576, 0}}
	cpuCases = []Case{{1, 1, 576, 0}, {8, 1, 576, 0}, {32, 1, 576, 0}, {1, 512, 512, 0}, {32, 1, 2176, 2048}, {1, 4, 576, 0}}
)

// ParseCases reads a list such as "32x1x576,1x512x512,32x1x2176x2048".
func ParseCases(text string) ([]Case, error) {
	var cases []Case
	for field := range strings.SplitSeq(text, ",") {
		var numbers []int
		for part := range strings.SplitSeq(strings.TrimSpace(field), "x") {
			number, err := strconv.Atoi(part)
			if err != nil {
				number = -1 // What is no number is out of range.
			}
			numbers = append(numbers, number)
		}
		if len(numbers) == 3 {
			numbers = append(numbers, 0)
		}
		if len(numbers) != 4 {
			return nil, fmt.Errorf("--cases: %q is not BATCHxNEWxCONTEXT or BATCHxNEWxCONTEXTxSHARED; write it like 32x1x576", field)
		}
		c := Case{numbers[0], numbers[1], numbers[2], numbers[3]}
		if c.Batch < 1 || c.Batch > 4096 || c.ContextTokens < 1 || c.ContextTokens > 1<<20 || c.NewTokens < 1 || c.NewTokens > c.ContextTokens || c.drafts() > step.MaxDrafts {
			return nil, fmt.Errorf("--cases: %q is out of range; use a batch of 1 to 4096, a context of 1 to 1048576, and as NEW 1 (decode), 2 to %d (verification) or the context (prefill)", field, 1+step.MaxDrafts)
		}
		if c.SharedTokens < 0 || c.SharedTokens > c.ContextTokens-c.NewTokens {
			return nil, fmt.Errorf("--cases: %q is out of range; only the tokens before the new ones can be shared", field)
		}
		cases = append(cases, c)
	}
	return cases, nil
}

func (c Case) String() string {
	shared := ""
	if c.SharedTokens > 0 {
		shared = fmt.Sprintf(", %d shared", c.SharedTokens)
	}
	if c.drafts() > 0 {
		return fmt.Sprintf("verify %d rows, batch %d, context %d%s", c.NewTokens, c.Batch, c.ContextTokens, shared)
	}
	if c.NewTokens == 1 {
		return fmt.Sprintf("decode, batch %d, context %d%s", c.Batch, c.ContextTokens, shared)
	}
	return fmt.Sprintf("prefill, batch %d, %d tokens", c.Batch, c.NewTokens)
}

// floor is the time to read the step's weights and KV once, or to do its arithmetic, whichever is
// longer. It is the formula of tools/gpu_baseline.py.
func (s subject) floor(c Case, ceilings kernels.Ceilings) time.Duration {
	work := s.program.StepWork(program.StepSize(c))
	seconds := max(work.Bytes/ceilings.BytesPerSecond, work.FLOPs/ceilings.FLOPsPerSecond)
	return time.Duration(seconds * float64(time.Second))
}
