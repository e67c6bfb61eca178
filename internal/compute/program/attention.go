package program

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"radish/internal/compute/weight"
	"radish/kernels"
)

// Attention is what the layers with one kind of attention have in common.
type Attention struct {
	// Cache holds the K and V heads, and gives the size of all heads.
	Cache *Cache
	// Heads counts the query heads. Equal groups of them share a KV head.
	Heads int
	// Rope pairs each column of a head's front half with its twin in the back half. A pair whose
	// frequency is 0 is neither rotated nor scaled.
	Rope kernels.Rope
	// Scale multiplies the scores before the softmax.
	Scale float64
	// Window is how many positions a row attends to, its own included. At 0 it attends to all.
	Window int
	Growth QueryGrowth
	// Bidirectional lets a row attend to the later rows of its sequence too. Its output then depends on how
	// the context is cut into steps, so only a drafter may use it.
	Bidirectional bool
}

// QueryGrowth makes the queries of late positions larger. The zero value leaves them as they are.
type QueryGrowth struct {
	Rate   float32
	Tokens int32
}

// At returns the factor of the queries at a position.
func (g QueryGrowth) At(position int32) float64 {
	if g.Rate == 0 {
		return 1
	}
	return 1 + float64(g.Rate)*math.Log(float64(1+position/g.Tokens))
}

// FirstKey returns the earliest position that a row attends to.
func (a *Attention) FirstKey(position int) int {
	if a.Window == 0 {
		return 0
	}
	return max(0, position+1-a.Window)
}

// Group returns how many query heads share a KV head.
func (a *Attention) Group() int { return a.Heads / a.Cache.KVHeads }

// QueryCols returns the width of all query heads, which is also that of attention's output.
func (a *Attention) QueryCols() int { return a.Heads * a.Cache.HeadSize }

// QKVCols returns the width of the Q, K and V heads side by side.
func (a *Attention) QKVCols() int {
	return (a.Heads + a.Cache.Planes()*a.Cache.KVHeads) * a.Cache.HeadSize
}

func (a *Attention) String() string {
	return fmt.Sprintf("%d heads and %d KV heads of %d", a.Heads, a.Cache.KVHeads, a.Cache.HeadSize)
}

const maxBidirectionalHeadSize = 128

func (p *Program) validateAttention(a *Attention) error {
	switch {
	case !slices.Contains(p.Caches, a.Cache) || a.Cache.Kind == Recurrent:
		return fmt.Errorf("attention with %d heads has no KV cache in the program", a.Heads)
	case a.Heads < 1 || a.Heads%a.Cache.KVHeads != 0:
		return fmt.Errorf("%d query heads cannot share %d KV heads evenly", a.Heads, a.Cache.KVHeads)
	case len(a.Rope.InvFreq) != a.Cache.HeadSize/2:
		return fmt.Errorf("heads of %d need %d rotation frequencies, not %d", a.Cache.HeadSize, a.Cache.HeadSize/2, len(a.Rope.InvFreq))
	case a.Window < 0 || a.Window > math.MaxInt32/2 || a.Growth.Rate != 0 && a.Growth.Tokens < 1:
		return fmt.Errorf("attention cannot have a window of %d, or queries that grow every %d tokens", a.Window, a.Growth.Tokens)
	case a.Bidirectional && (a.Window > 0 || a.Cache.HeadSize > maxBidirectionalHeadSize || a.Cache.Latent):
		return fmt.Errorf("attention to later rows needs plain heads of up to %d and no window", maxBidirectionalHeadSize)
	case a.Cache.Kind == Window && (a.Window < 1 || a.Window > a.Cache.WindowTokens):
		return fmt.Errorf("attention with a window of %d needs more than its cache's %d tokens", a.Window, a.Cache.WindowTokens)
	}
	return nil
}

// AttentionLayer names one layer of attention and its input.
type AttentionLayer struct {
	Attention *Attention
	// Layer counts among the layers of the attention's cache.
	Layer int
	// QKV holds each row's Q, K and V heads side by side. With a latent cache it has no V heads.
	QKV Tensor
	// A cache in FP8 holds K divided by KeyScale, and V divided by ValueScale. Other caches ignore them.
	KeyScale, ValueScale float32
}

func (l *AttentionLayer) validate(p *Program) error {
	switch {
	case !slices.Contains(p.Attentions, l.Attention):
		return errors.New("the program does not list its kind of attention")
	case l.Layer < 0 || l.Layer >= l.Attention.Cache.Layers:
		return fmt.Errorf("there is no layer %d", l.Layer)
	case l.Attention.Cache.FP8 && !(min(l.KeyScale, l.ValueScale) > 0 && max(l.KeyScale, l.ValueScale) <= math.MaxFloat32):
		return fmt.Errorf("its FP8 cache has the scales %g and %g", l.KeyScale, l.ValueScale)
	case l.Attention.Cache.Latent && l.KeyScale != l.ValueScale:
		return errors.New("its latent cache has two scales")
	}
	return p.needCols(l.Attention.QKVCols(), l.QKV)
}

// StoreKV norms each Q and K head, and rotates them. It leaves Q in place, and writes K and V to the
// rows' slots.
type StoreKV struct {
	AttentionLayer
	// QNorm and KNorm are nil for heads that are not normed.
	QNorm, KNorm *weight.Vector
	// NormsValues norms each V head too, without weights.
	NormsValues bool
	Epsilon     float32
}

// Name implements Op.
func (*StoreKV) Name() string { return "StoreKV" }

// Operands implements Op.
func (o *StoreKV) Operands() Operands {
	return Operands{Reads: []Tensor{o.QKV}, Writes: []Tensor{o.QKV}, Weights: vectors(o.QNorm, o.KNorm), Attention: o.Attention}
}

func (o *StoreKV) validate(p *Program) error {
	if err := o.AttentionLayer.validate(p); err != nil {
		return err
	}
	for _, norm := range []*weight.Vector{o.QNorm, o.KNorm} {
		if size := o.Attention.Cache.HeadSize; norm != nil && norm.Len() != size {
			return fmt.Errorf("a head's norm has %d weights, not %d", norm.Len(), size)
		}
	}
	return nil
}

// Attend sets Dst to the causal attention of the Q heads over the layer's cache.
type Attend struct {
	AttentionLayer
	Dst Tensor
	// Sinks is nil, or has for each head one more score, which takes its share of the softmax and has no value.
	Sinks *weight.Vector
}

// Name implements Op.
func (*Attend) Name() string { return "Attend" }

// Operands implements Op.
func (o *Attend) Operands() Operands {
	return Operands{Reads: []Tensor{o.QKV}, Writes: []Tensor{o.Dst}, Weights: vectors(o.Sinks), Attention: o.Attention}
}

func (o *Attend) validate(p *Program) error {
	if err := o.AttentionLayer.validate(p); err != nil {
		return err
	}
	if o.Sinks != nil && o.Sinks.Len() != o.Attention.Heads {
		return fmt.Errorf("it has %d sinks for %d heads", o.Sinks.Len(), o.Attention.Heads)
	}
	return p.needCols(o.Attention.QueryCols(), o.Dst)
}
