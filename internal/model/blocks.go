package model

import (
	"fmt"
	"iter"

	"radish/internal/compute/program"
	"radish/internal/model/quant"
)

// The blocks that families are made of. Each takes the name of its module in the checkpoint.

// embed starts the residual from the tokens' embeddings.
func (b *builder) embed(module string) *program.Embed {
	c := b.config
	// safetensors keeps only one name of a shared tensor, and not always the same.
	if c.TiedEmbeddings && !b.module(module).HasMatrix() && b.module(headModule).HasMatrix() {
		module = headModule
		b.headIsTable = true
	}
	b.embeddings = stack(b.matrix(module, quant.Embedding, c.Vocab, c.Hidden))
	b.embedding = &program.Embed{Residual: b.residual, Table: b.embeddings}
	b.add(b.embedding)
	return b.embedding
}

// layers yields each layer's number, and the prefix of its tensors.
func (b *builder) layers(module string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for i := range b.config.Layers {
			if b.err != nil || !yield(i, fmt.Sprintf("%s.%d.", module, i)) {
				return
			}
			b.layerSums = append(b.layerSums, b.pending)
		}
	}
}

// norm adds the last block's output to the residual, and norms the sum for the next block.
func (b *builder) norm(module string) *program.Norm {
	norm := program.Norm{Dst: b.hidden, Residual: b.residual, Weight: b.normWeights(module, b.config.Hidden), Epsilon: b.config.NormEps}
	sum := b.pending
	if sum == nil {
		b.add(&norm)
		return &norm
	}
	sum.Norm = norm
	b.add(sum)
	b.pending = nil
	return &sum.Norm
}

// normOutput norms the last block's output before the residual receives it.
func (b *builder) normOutput(module string) {
	output := b.pending.Delta
	b.add(&program.InnerNorm{Dst: output, Src: output, Weight: b.normWeights(module, b.config.Hidden), Epsilon: b.config.NormEps})
}

// mlp adds a gated feed-forward block.
func (b *builder) mlp(module string, hasBias bool) {
	b.mlpInto(b.hidden, module, b.config.Intermediate, hasBias)
	b.finishBlock(b.hidden)
}

func (b *builder) mlpInto(dst program.Tensor, module string, width int, hasBias bool) {
	hidden := b.config.Hidden
	gated := b.buffer("gated", width)
	b.projectGated(gated, b.hidden,
		b.linear(module+".gate_proj", width, hidden, hasBias),
		b.linear(module+".up_proj", width, hidden, hasBias))
	b.project(dst, gated, b.linear(module+".down_proj", hidden, width, hasBias))
}

// logits ends the program with the head, which may be the embeddings. An embedding model has no head.
func (b *builder) logits() {
	c := b.config
	if c.isEmbedding {
		b.add(&program.HiddenStates{Hidden: b.hidden})
		return
	}
	op := &program.Logits{Hidden: b.hidden, Head: b.embeddings, Cap: c.logitCap}
	mayTie := c.TiedEmbeddings || c.tiesAbsentHead && !b.isDummy()
	if !mayTie || !b.headIsTable && b.module(headModule).HasMatrix() {
		head := b.matrix(headModule, quant.Head, c.Vocab, c.Hidden)
		// Quantising either of the two has untied them.
		if c.TiedEmbeddings && head.Values.Exists() && b.embeddings.Parts[0].Values.Exists() {
			b.table = b.embeddings
		}
		op.Hidden, op.Head = b.inputOf(head, b.hidden), stack(head)
		b.headOrder = head.order
	}
	b.add(op)
}
