package cpu

import (
	"fmt"
	"slices"

	"radish/internal/compute/program"
)

// bind turns checked operations into functions that run them on the engine's rows. All look-ups
// happen here, so that a step does none.
func (e *engine) bind(ops []program.Op) ([]func(), error) {
	var operations []func()
	for _, op := range ops {
		for _, w := range op.Operands().Weights {
			if !e.isLoaded(w) {
				return nil, fmt.Errorf("cpu: a weight of %s has not been loaded", op.Name())
			}
		}
		switch op := op.(type) {
		case *program.Embed:
			operations = append(operations, e.bindEmbed(op))
		case *program.Norm:
			operations = append(operations, e.bindNorm(op))
		case *program.AddNorm:
			operations = append(operations, e.bindAddNorm(op))
		case *program.InnerNorm:
			operations = append(operations, e.bindInnerNorm(op))
		case *program.HeadLinear:
			operations = append(operations, e.bindHeadLinear(op))
		case *program.Experts:
			operations = append(operations, e.experts.bind(op))
		case *program.Linear:
			operations = append(operations, e.bindLinear(op))
		case *program.Gather:
			operations = append(operations, e.bindGather(op))
		case *program.Gate:
			operations = append(operations, e.bindGate(op))
		case *program.StoreKV:
			operations = append(operations, e.attentionOf(op.Attention).bindStore(op))
		case *program.Attend:
			operations = append(operations, e.attentionOf(op.Attention).bindAttend(op))
		case *program.Convolve:
			operations = append(operations, e.recurrence.bindConvolve(op))
		case *program.Recur:
			operations = append(operations, e.recurrence.bindRecur(op))
		case *program.GatedNorm:
			operations = append(operations, e.bindGatedNorm(op))
		case *program.Pointwise:
			operations = append(operations, e.bindPointwise(op))
		case *program.Reduce:
			operations = append(operations, e.bindReduce(op))
		case *program.AllGather:
			operations = append(operations, e.bindAllGather(op))
		case *program.Import:
			operations = append(operations, e.bindImport(op))
		case *program.Export:
			operations = append(operations, e.bindExport(op))
		case *program.Tap:
			operations = append(operations, e.bindTap(op))
		case *program.OutputRowsOnly:
			operations = append(operations, e.keepOutputRows)
		case *program.Logits:
			e.output.hidden = e.tensors[op.Hidden]
			e.output.head = e.matrices[op.Head]
			e.output.logitCap = op.Cap
		case *program.HiddenStates:
			e.output.hidden = e.tensors[op.Hidden]
		default:
			return nil, fmt.Errorf("cpu: there is no kernel for operation %s", op.Name())
		}
	}
	return operations, nil
}

func (e *engine) attentionOf(kind *program.Attention) *attentionJob {
	return e.attentions[slices.Index(e.program.Attentions, kind)]
}
