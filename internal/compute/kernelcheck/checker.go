package kernelcheck

import (
	"cmp"
	"fmt"
	"math"

	"radish/internal/compute"
	"radish/kernels"
)

// checker holds one shape on two devices.
type checker struct {
	Shape
	model     *model
	device    compute.Device
	got, want *rig
	noise     noise
	// rounding is the largest relative error of one rounding to the element type.
	rounding float64
	// inputRounding is the same for the inputs of the products, where a device rounds those further.
	inputRounding float64
	// tokens has an entry for each position. The three slot maps do too, and share no slot.
	tokens                       []int32
	ordered, shuffled, backwards []int32
	worst                        float64
}

func newChecker(device, reference compute.Device, shape Shape) (*checker, error) {
	dtype := device.Info().DType
	context := shape.ContextTokens
	m := newModel(shape, dtype)
	c := &checker{Shape: shape, model: m, device: device, got: newRig(device, m), want: newRig(reference, m), noise: newNoise(dtype, 2), rounding: 0x1p-8}
	if err := cmp.Or(c.got.err, c.want.err); err != nil {
		c.close()
		return nil, err
	}
	c.inputRounding = device.InputRounding(shape.Format) + reference.InputRounding(shape.Format)
	if dtype == kernels.F16 {
		c.rounding = 0x1p-11
	}
	c.tokens = c.noise.tokens(context, shape.Vocab)
	c.tokens[0], c.tokens[1] = int32(shape.Vocab-1), 0
	c.ordered, c.shuffled, c.backwards = sequence(0, context, 1), sequence(context, context, 1), sequence(3*context-1, context, -1)
	c.noise.Shuffle(context, func(i, j int) { c.shuffled[i], c.shuffled[j] = c.shuffled[j], c.shuffled[i] })
	return c, nil
}

func (c *checker) close() {
	for _, r := range []*rig{c.got, c.want} {
		if r.engine != nil {
			r.engine.Close()
		}
	}
}

// near compares rows of values. Each may be off by some roundings of its own size plus its row's
// typical size, since a sum that cancels is no more exact than its terms.
func (c *checker) near(got, want []float32, cols int, roundings float64) error {
	for start := 0; start < len(want); start += cols {
		var squares float64
		for _, value := range want[start : start+cols] {
			squares += float64(value) * float64(value)
		}
		typical := math.Sqrt(squares / float64(cols))
		for i := start; i < start+cols; i++ {
			allowed := roundings * c.rounding * (typical + math.Abs(float64(want[i])))
			if !c.within(float64(got[i]), float64(want[i]), allowed) {
				return fmt.Errorf("row %d, column %d is %g where the reference has %g", i/cols, i%cols, got[i], want[i])
			}
		}
	}
	return nil
}

// within is false for a value that is not a number.
func (c *checker) within(got, want, allowed float64) bool {
	difference := math.Abs(got - want)
	if allowed > 0 {
		c.worst = max(c.worst, difference/allowed)
	}
	return difference <= allowed
}

// sameBits compares a device's rows with its own from another run, which how describes.
func sameBits(got, first []float32, cols int, how string) error {
	if len(got) != len(first) {
		return fmt.Errorf("there are %d values %s, and %d otherwise", len(got), how, len(first))
	}
	for i := range first {
		if math.Float32bits(got[i]) != math.Float32bits(first[i]) {
			return fmt.Errorf("its bits vary: row %d, column %d is %g %s, and %g otherwise", i/cols, i%cols, got[i], how, first[i])
		}
	}
	return nil
}
