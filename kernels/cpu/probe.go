package cpu

import (
	"fmt"
	"slices"

	"radish/internal/compute/program"
	"radish/internal/step"
)

func (e *engine) Write(t program.Tensor, values []float32) error {
	if t < 0 || int(t) >= len(e.tensors) {
		return fmt.Errorf("the program has no tensor %d", t)
	}
	dst := e.tensors[t]
	if len(values)%dst.cols != 0 || len(values)/dst.cols > e.capacity.MaxRows {
		return fmt.Errorf("%d values are not at most %d whole rows of %d", len(values), e.capacity.MaxRows, dst.cols)
	}
	for i := range len(values) / dst.cols {
		copy(dst.row(i), values[i*dst.cols:])
	}
	return nil
}

func (e *engine) Read(t program.Tensor, rows int) ([]float32, error) {
	if t < 0 || int(t) >= len(e.tensors) || rows < 0 || rows > e.capacity.MaxRows {
		return nil, fmt.Errorf("the program has no tensor %d with %d rows", t, rows)
	}
	values := make([]float32, 0, rows*e.tensors[t].cols)
	for i := range rows {
		values = append(values, e.tensors[t].row(i)...)
	}
	return values, nil
}

func (e *engine) Run(batch *step.Batch, ops ...program.Op) error {
	probed := e.program.WithOps(ops...)
	if err := e.Check(probed); err != nil {
		return err
	}
	// A probe reads rows by their place in the batch, so none may be skipped.
	operations, err := e.bind(slices.DeleteFunc(slices.Clone(ops), func(op program.Op) bool {
		switch op.(type) {
		case *program.OutputRowsOnly, *program.Logits, *program.HiddenStates:
			return true
		}
		return false
	}))
	if err != nil {
		return err
	}
	if err := e.begin(batch); err != nil {
		return err
	}
	for _, operation := range operations {
		operation()
	}
	return e.member.err
}
