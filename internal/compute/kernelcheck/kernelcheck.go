// Package kernelcheck finds out whether a device's kernels are right, and names those that are not.
//
// Each kernel runs alone on made-up inputs. Its values are compared with a reference device's, within
// a few roundings of the element type. Its bits are compared with its own under other batches, row
// positions, chunks and slots, and must be equal. Inputs are seeded, so a verdict repeats.
package kernelcheck

import (
	"errors"
	"fmt"
	"slices"

	"radish/internal/compute"
	"radish/internal/step"
)

// Result is the verdict on one kernel.
type Result struct {
	// Kernel is the name of an operation, or "Scores", "Sample", "Step", "HostTier" or "Drafts". It is
	// "Start" if the device could not run anything.
	Kernel string
	// Err is nil if the kernel is right. It is ErrSkipped if the check relies on one that failed.
	Err error
	// Worst is the largest error seen, as a share of what is allowed.
	Worst float64
}

// ErrSkipped marks a check that could only have repeated an earlier failure under another name.
var ErrSkipped = errors.New("not checked, because it relies on a kernel that failed")

// checks are in the order in which they rely on each other.
var checks = []struct {
	kernel string
	run    func(*checker) error
	// relies is the kernel that must have passed first, or "all".
	relies string
}{
	{"Embed", (*checker).embed, ""},
	{"Norm", rowwise("Norm", 3), ""},
	{"AddNorm", rowwise("AddNorm", 3), ""},
	{"Linear", rowwise("Linear", 2), ""},
	{"GatedLinear", rowwise("GatedLinear", 5), ""},
	{"Gather", rowwise("Gather", 0), ""},
	{"Gate", rowwise("Gate", 3), ""},
	{"InnerNorm", rowwise("InnerNorm", 3), ""},
	{"HeadLinear", rowwise("HeadLinear", 2), ""},
	{"Experts", rowwise("Experts", 8), ""},
	{"Pointwise", rowwise("Pointwise", 2), ""},
	{"Tap", rowwise("Tap", 1), ""},
	{"GatedNorm", rowwise("GatedNorm", 3), ""},
	{"Convolve", (*checker).checkConvolve, ""},
	{"Recur", (*checker).checkRecur, ""},
	{"StoreKV", rowwise("StoreKV", 4), ""},
	{"Attend", (*checker).attend, "StoreKV"},
	{"Logits", (*checker).logits, "all"},
	{"Scores", (*checker).scores, "all"},
	{"Sample", (*checker).sample, "all"},
	{"Step", (*checker).steps, "all"},
	{"HostTier", (*checker).hostTier, "Attend"},
	{"Drafts", (*checker).drafts, "all"},
}

// optionalOps are those that only some shapes have.
var optionalOps = []string{"Gather", "Gate", "InnerNorm", "HeadLinear", "Experts", "Pointwise", "Tap", "GatedNorm", "Convolve", "Recur"}

// Run checks every kernel of a device at one shape. The two devices have the same element type, and
// keep the shape's weights until they are closed.
func Run(device, reference compute.Device, shape Shape) []Result {
	c, err := newChecker(device, reference, shape)
	if err != nil {
		return []Result{{Kernel: "Start", Err: err}}
	}
	defer c.close()
	var results []Result
	for _, check := range checks {
		if slices.Contains(optionalOps, check.kernel) && !c.model.has(check.kernel) {
			continue
		}
		if check.kernel == "Drafts" && (!shape.Drafts || shape.VaryingBits) {
			continue
		}
		result := Result{Kernel: check.kernel, Err: ErrSkipped}
		// A device error is fatal to its engine, so nothing after one says anything.
		if c.got.err == nil && !slices.ContainsFunc(results, func(r Result) bool {
			return r.Err != nil && (check.relies == "all" || check.relies == r.Kernel)
		}) {
			c.worst = 0
			result.Err = check.run(c)
			result.Worst = c.worst
			if c.got.err != nil {
				result.Err = fmt.Errorf("the device failed: %w", c.got.err)
			} else if c.want.err != nil {
				result.Err = fmt.Errorf("the reference failed: %w", c.want.err)
			}
		}
		results = append(results, result)
	}
	return results
}

// FirstFailure returns an error that names the first kernel that is wrong, or nil.
func FirstFailure(results []Result) error {
	for _, result := range results {
		if result.Err != nil {
			return fmt.Errorf("kernel %s: %w", result.Kernel, result.Err)
		}
	}
	return nil
}

// Step runs one whole step. The result is the caller's to keep.
func Step(model step.Model, batch *step.Batch, adjustments []step.Adjustment) (*step.Result, error) {
	if err := model.Forward(batch); err != nil {
		return nil, err
	}
	if err := model.Sample(adjustments); err != nil {
		return nil, err
	}
	return wait(model)
}

func wait(model step.Model) (*step.Result, error) {
	result, err := model.Wait()
	if err != nil {
		return nil, err
	}
	return &step.Result{
		Tokens: slices.Clone(result.Tokens), KeptDrafts: slices.Clone(result.KeptDrafts),
		Scores: step.CloneScores(result.Scores), Hidden: slices.Clone(result.Hidden), FromGraph: result.FromGraph,
	}, nil
}
