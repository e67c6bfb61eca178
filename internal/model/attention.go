package model

import (
	"math"

	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/kernels"
)

// heads tells one kind of attention from another. Layers with equal heads share a cache.
type heads struct {
	kvHeads, size, window int
	rope                  *kernels.Rope
	scale                 float64
	growth                program.QueryGrowth
	isLatent              bool
	// keepsAll keeps every token's KV, although there is a window.
	keepsAll bool
	// isBidirectional lets a row attend to the later rows of its step.
	isBidirectional bool
}

// headsOf returns what the fields that all families share say of a layer.
func (c *Config) headsOf(layer int) heads {
	return heads{kvHeads: c.KVHeads, size: c.HeadSize, window: c.windowOf(layer), rope: &c.Rope, scale: 1 / math.Sqrt(float64(c.HeadSize))}
}

// nextLayer takes the next layer of the cache for some heads.
func (b *builder) nextLayer(module string, h heads) program.AttentionLayer {
	h.keepsAll = b.config.keepsAll(b.attentionLayers)
	b.attentionLayers++
	kind := b.kinds[h]
	if kind == nil {
		cache := &program.Cache{Kind: program.Full, KVHeads: h.kvHeads, HeadSize: h.size, FP8: b.config.fp8KV, Latent: h.isLatent}
		kind = &program.Attention{Cache: cache, Heads: b.config.Heads, Rope: *h.rope, Scale: h.scale, Window: h.window, Growth: h.growth}
		kind.Bidirectional = h.isBidirectional
		b.kinds[h] = kind
		b.Caches = append(b.Caches, cache)
		b.Attentions = append(b.Attentions, kind)
	}
	layer := program.AttentionLayer{Attention: kind, Layer: kind.Cache.Layers, QKV: b.buffer("qkv", kind.QKVCols())}
	layer.KeyScale, layer.ValueScale = b.kvScales(module)
	kind.Cache.Layers++
	return layer
}

// attention describes a block of attention.
type attention struct {
	heads
	qkvBias, outBias bool
	// normsHeads norms each query and key head before it is rotated, and normsValues each value head.
	normsHeads, normsValues bool
	// lacksVProj takes the values from the projection of the keys.
	lacksVProj bool
	hasSinks   bool
	// gatesOutput says that each head of q_proj is followed by as many gates for that head's output.
	gatesOutput bool
	// rotarySize, unless it is 0, says that only so many leading columns of a head rotate.
	rotarySize int
}

// headOrder returns the columns of a query or key head, in the order in which attention takes them. It pairs
// the front half of a head with the back half, so each half starts with half of the rotary columns. No score
// depends on the order.
func (a attention) headOrder() []weight.Span {
	if a.rotarySize == 0 || a.rotarySize == a.size {
		return []weight.Span{{To: a.size}}
	}
	pairs := a.rotarySize / 2
	middle := a.size/2 + pairs
	return []weight.Span{{To: pairs}, {From: a.rotarySize, To: middle}, {From: pairs, To: a.rotarySize}, {From: middle, To: a.size}}
}

// headNorm reads the weights of a query's or a key's norm.
func (b *builder) headNorm(module string, a attention) *weight.Vector {
	norm := b.normWeights(module, a.size)
	if order := a.headOrder(); len(order) > 1 {
		var cols []int
		for _, span := range order {
			for i := range span.Len() {
				cols = append(cols, span.From+i)
			}
		}
		norm.Values = rearranged(norm.Values, len(cols), func(place int) int { return cols[place] }).Values
	}
	return norm
}

// attend adds a block of attention.
func (b *builder) attend(module string, a attention) {
	hidden := b.config.Hidden
	layer := b.nextLayer(module, a.heads)
	queryCols, kvCols := layer.Attention.QueryCols(), a.kvHeads*a.size

	queryRows := queryCols
	if a.gatesOutput {
		queryRows *= 2
	}
	queries := b.linear(module+".q_proj", queryRows, hidden, a.qkvBias)
	keys := b.linear(module+".k_proj", kvCols, hidden, a.qkvBias)
	values := keys
	if !a.lacksVProj {
		values = b.linear(module+".v_proj", kvCols, hidden, a.qkvBias)
	}
	if b.err != nil {
		return
	}
	var gates program.Tensor
	if a.gatesOutput {
		gates = b.buffer("attention gates", queryCols)
		b.project(gates, b.hidden, queries.ofEachHead(b.config.Heads, weight.Span{From: a.size, To: 2 * a.size})...)
	}
	order := a.headOrder()
	b.projectPieces(layer.QKV, b.hidden, queries.ofEachHead(b.config.Heads, order...), keys.ofEachHead(a.kvHeads, order...), []linear{values})
	store := &program.StoreKV{AttentionLayer: layer, NormsValues: a.normsValues, Epsilon: b.config.NormEps}
	if a.normsHeads {
		store.QNorm = b.headNorm(module+".q_norm", a)
		store.KNorm = b.headNorm(module+".k_norm", a)
	}
	attend := &program.Attend{AttentionLayer: layer, Dst: b.buffer("attended", queryCols)}
	if a.hasSinks {
		attend.Sinks = b.vector(module+".sinks", b.config.Heads)
	}
	b.add(store, attend)
	if a.gatesOutput {
		b.add(&program.Pointwise{Dst: attend.Dst, Src: gates, Function: program.SigmoidGate})
	}
	b.project(b.hidden, attend.Dst, b.linear(module+".o_proj", hidden, queryCols, a.outBias))
	b.finishBlock(b.hidden)
}
