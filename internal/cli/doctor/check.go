package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/engine"
)

// realLayer begins the name of a shape that has a model's own matrices.
const realLayer = "a layer of "

// shapes adds real layers and a real vocabulary to the small shapes, where the device is fast enough.
// A card gets every quantised format and every family's features too.
func (d *doctor) shapes() []kernelcheck.Shape {
	shapes := kernelcheck.Full()
	if d.simulated() {
		return shapes
	}
	isCPU := d.info.Kind == "cpu"
	subjects := d.subjects
	rows, contextTokens := 140, 4200
	if isCPU { // Its reference is slow.
		subjects = subjects[:1]
		rows, contextTokens = 8, 300
	} else {
		shapes = slices.Concat(shapes, kernelcheck.Quantised(), kernelcheck.Families())
	}
	for _, s := range subjects {
		for _, layer := range kernelcheck.Layers(s.program) {
			layer.Name = realLayer + s.name
			layer.Vocab = 515
			layer.Rows, layer.ContextTokens = rows, contextTokens
			layer.Brief = isCPU
			shapes = append(shapes, layer)
		}
	}
	return append(shapes, kernelcheck.Shape{
		Name: "the vocabulary of " + subjects[0].name, Hidden: 32, Intermediate: 64, Heads: 1, KVHeads: 1, HeadSize: 64,
		Vocab: max(64, subjects[0].program.Vocab), Rows: 8, ContextTokens: 8, Brief: true,
	})
}

func (d *doctor) checkKernels(device compute.Device) error {
	reference, err := engine.OpenReference(device, d.Engine)
	if err != nil {
		return err
	}
	defer reference.Close()
	shapes := d.shapes()
	d.heading(fmt.Sprintf("Kernels against %s, at %d shapes", reference.Info().Name, len(shapes)))
	var results []kernelcheck.Result
	for i, shape := range shapes {
		shape.VaryingBits = d.Engine.AllowNondeterministic
		shape.Drafts = i == 0 || !d.simulated()
		// Only a model's real matrices are worth timing. They then get the kernels that a server would.
		checked := compute.Untimed(device)
		if strings.HasPrefix(shape.Name, realLayer) {
			checked = device
		}
		results = merge(results, kernelcheck.Run(checked, reference, shape), shape.Name)
		if kernelcheck.FirstFailure(results) != nil {
			break // After a fault the device can only fail again.
		}
	}
	return d.reportKernels(results)
}

// merge keeps each kernel's first failure and its worst error over all shapes.
func merge(all, results []kernelcheck.Result, shape string) []kernelcheck.Result {
	for _, result := range results {
		if result.Err != nil {
			result.Err = fmt.Errorf("%w (shape: %s)", result.Err, shape)
		}
		if i := slices.IndexFunc(all, func(r kernelcheck.Result) bool { return r.Kernel == result.Kernel }); i >= 0 {
			all[i].Err, all[i].Worst = cmp.Or(all[i].Err, result.Err), max(all[i].Worst, result.Worst)
		} else {
			all = append(all, result)
		}
	}
	return all
}

func (d *doctor) reportKernels(results []kernelcheck.Result) error {
	var wrong []string
	for _, result := range results {
		switch {
		case errors.Is(result.Err, kernelcheck.ErrSkipped):
			d.line(result.Kernel, "%v", kernelcheck.ErrSkipped)
		case result.Err != nil:
			d.line(result.Kernel, "WRONG: %v", result.Err)
			wrong = append(wrong, result.Kernel)
		case result.Worst == 0:
			d.line(result.Kernel, "ok")
		default:
			d.line(result.Kernel, "ok, within %.0f%% of the tolerance", max(1, 100*result.Worst))
		}
	}
	if wrong != nil {
		return fmt.Errorf("these kernels are wrong on %s: %s; %s", d.info.Name, strings.Join(wrong, ", "), d.remedyForFault())
	}
	return nil
}
