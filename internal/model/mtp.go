package model

import (
	"fmt"
	"slices"

	"radish/internal/compute/program"
)

// A multi-token prediction (MTP) head is one more layer, saved with the model. From a position's final hidden
// state and the token after it, it predicts the token after that. It shares the model's embeddings and head.

// mtpFamily is an architecture whose checkpoints may have such a head.
type mtpFamily interface {
	mtpModules(c *Config) mtpModules
	// addMTPLayer adds the head's decoder layer, whose tensors start with the prefix.
	addMTPLayer(b *builder, prefix string)
}

// mtpModules names the modules of a head.
type mtpModules struct {
	embeddingNorm, hiddenNorm, projection, layerPrefix, finalNorm string
	// isAtRoot says that their names lack the prefix of the model's other tensors.
	isAtRoot bool
}

// BuildWithMTP is Build for a model and its MTP head. The target exports its final hidden states. The head
// imports one for each row, and exports its own, from which it drafts further.
func BuildWithMTP(config *Config, weights Weights) (target, head *Model, err error) {
	const remedy = "use --speculative-algorithm NGRAM, or STANDALONE with a smaller model"
	family, mayHaveHead := config.architecture.(mtpFamily)
	if !mayHaveHead {
		return nil, nil, fmt.Errorf("%s has no MTP head that NEXTN can run, as Qwen3-Next, Qwen3.5 to 3.8 and DeepSeek V3 do; %s", config.Architecture, remedy)
	}
	modules := family.mtpModules(config)
	headConfig := *config
	if modules.isAtRoot {
		headConfig.naming.bodies = append([]string{""}, config.naming.bodies...)
	}
	b := newBuilder(config, weights)
	h := newBuilder(&headConfig, weights)
	if !h.isDummy() && !h.module(modules.projection).HasMatrix() {
		return nil, nil, fmt.Errorf("the checkpoint has no MTP head, since it lacks %q; %s", h.find(modules.projection+".weight"), remedy)
	}
	config.architecture.build(b)
	if b.err != nil {
		return nil, nil, b.err
	}
	h.used = b.used
	h.normOffset = b.normOffset
	h.addMTP(family, modules, b.Model)
	if h.err != nil {
		return nil, nil, h.err
	}
	b.finish()
	b.exportAt(len(b.Ops)-1, &program.Export{Src: b.hidden})
	return b.Model, h.Model, nil
}

func (b *builder) addMTP(family mtpFamily, modules mtpModules, target *Model) {
	c := b.config
	imported, joined := b.buffer("imported", c.Hidden), b.buffer("joined", 2*c.Hidden)
	b.add(&program.Import{Dst: imported})
	b.embedAs(target)
	b.norm(modules.embeddingNorm)
	b.add(&program.InnerNorm{Dst: imported, Src: imported, Weight: b.normWeights(modules.hiddenNorm, c.Hidden), Epsilon: c.NormEps},
		&program.Gather{Dst: joined, Src: b.hidden, Columns: allColumns(c.Hidden)},
		&program.Gather{Dst: joined, Src: imported, FirstCol: c.Hidden, Columns: allColumns(c.Hidden)})
	b.project(b.hidden, joined, b.linear(modules.projection, c.Hidden, 2*c.Hidden, false))
	b.pending = &program.AddNorm{Delta: b.hidden, ResidualScale: program.Vanishing} // The projection replaces the embedding.
	family.addMTPLayer(b, modules.layerPrefix)
	b.norm(modules.finalNorm)
	b.add(&program.Export{Src: b.hidden})
	b.logitsAs(target)
	b.prependStores(throughStore(b.Ops))
}

// embedAs starts a drafter's residual from its target's embeddings.
func (b *builder) embedAs(target *Model) {
	b.add(&program.Embed{Residual: b.residual, Table: target.embedding.Table, Scale: target.embedding.Scale})
}

// logitsAs ends a drafter's program with its target's head.
func (b *builder) logitsAs(target *Model) {
	head := target.Head()
	b.add(&program.Logits{Hidden: b.inputOf(linear{order: target.headOrder}, b.hidden), Head: head.Head, Cap: head.Cap})
	target.borrowedHead = b.Head()
}

// throughStore returns the first StoreKV, after those of the operations before it whose results it needs.
func throughStore(ops []program.Op) []program.Op {
	store := slices.IndexFunc(ops, isOp[*program.StoreKV])
	if store < 0 { // A weight is missing.
		return nil
	}
	kept := []program.Op{ops[store]}
	needed := ops[store].Operands().Reads
	for _, op := range slices.Backward(ops[:store]) {
		operands := op.Operands()
		if slices.ContainsFunc(operands.Writes, func(t program.Tensor) bool { return slices.Contains(needed, t) }) {
			kept = append(kept, op)
			needed = append(needed, operands.Reads...)
		}
	}
	slices.Reverse(kept)
	return kept
}

// prependStores gives a drafter's program the operations that write its KV from the target's hidden states.
func (b *builder) prependStores(stores []program.Op) {
	b.Ops = slices.Concat(stores, []program.Op{&program.EndOfStores{}}, b.Ops)
}

// exportAt inserts operations that end with an Export. Up to there, every row of a batch is then computed.
func (m *Model) exportAt(index int, ops ...program.Op) {
	m.Ops = slices.Insert(m.Ops, index, ops...)
	if marker := slices.IndexFunc(m.Ops[:index], isOp[*program.OutputRowsOnly]); marker >= 0 {
		m.Ops = slices.Insert(m.Ops, index+len(ops), m.Ops[marker])
		m.Ops = slices.Delete(m.Ops, marker, marker+1)
	}
}

func isOp[Kind program.Op](op program.Op) bool {
	_, isOfKind := op.(Kind)
	return isOfKind
}
