package model

import (
	"cmp"
	"fmt"
	"math"

	"radish/internal/compute/program"
)

// deepSeek is the family of DeepSeek V3 and of Kimi K2: latent attention, and after a few dense layers,
// routed experts beside a shared one.
type deepSeek struct {
	decoderFields
	latentFields
	DenseLayers   int `json:"first_k_dense_replace"`
	DraftLayers   int `json:"num_nextn_predict_layers"`
	Experts       int `json:"n_routed_experts"`
	SharedExperts int `json:"n_shared_experts"`
	Width         int `json:"moe_intermediate_size"`

	Top          int     `json:"num_experts_per_tok"`
	Groups       int     `json:"n_group"`
	TopGroups    int     `json:"topk_group"`
	Renormalises *bool   `json:"norm_topk_prob"`
	RoutedScale  float64 `json:"routed_scaling_factor"`

	// The repositories' own code reads these three, and transformers takes their usual values for granted.
	Scoring    string `json:"scoring_func"`
	TopMethod  string `json:"topk_method"`
	LayersStep int    `json:"moe_layer_freq"`

	scoreScale float64
}

func newDeepSeek() architecture {
	return &deepSeek{
		decoderFields: defaultFields(4096),
		latentFields:  latentFields{QueryRank: new(1536), Rank: 512, PlainSize: 128, RotarySize: 64, ValueSize: 128, Interleaved: new(true)},
		DenseLayers:   3, DraftLayers: 1, Experts: 256, SharedExperts: 1, Width: 2048,
		Top: 8, Groups: 8, TopGroups: 4, Renormalises: new(true), RoutedScale: 2.5,
		Scoring: "sigmoid", TopMethod: "noaux_tc", LayersStep: 1,
	}
}

func (d *deepSeek) check() error {
	if d.Scoring != "sigmoid" || d.TopMethod != "noaux_tc" || d.LayersStep != 1 {
		return fmt.Errorf("scoring_func %q, topk_method %q and moe_layer_freq %d are not supported; use a model with sigmoid, noaux_tc and 1",
			d.Scoring, d.TopMethod, d.LayersStep)
	}
	if d.Rank%2 != 0 || d.RotarySize%2 != 0 {
		return fmt.Errorf("kv_lora_rank %d or qk_rope_head_dim %d is odd; %s", d.Rank, d.RotarySize, restoreFile)
	}
	return cmp.Or(
		checkSizes(field("q_lora_rank", *cmp.Or(d.QueryRank, new(1))), size{"kv_lora_rank", d.Rank, maxHeadSize},
			size{"qk_nope_head_dim", d.PlainSize, maxHeadSize}, size{"qk_rope_head_dim", d.RotarySize, maxHeadSize}, size{"v_head_dim", d.ValueSize, maxHeadSize}),
		checkMixture(field("n_routed_experts", d.Experts), field("num_experts_per_tok", d.Top), field("moe_intermediate_size", d.Width)),
		checkSizes(size{"n_shared_experts", d.SharedExperts, maxExperts}, size{"n_group", d.Groups, d.Experts}, size{"topk_group", d.TopGroups, d.Groups}),
		checkPositive("routed_scaling_factor", d.RoutedScale))
}

func (d *deepSeek) resolve(c *Config) error {
	d.KVHeads, d.HeadSize = 1, d.RotarySize
	if err := cmp.Or(d.check(), d.decoderFields.resolve(c)); err != nil {
		return err
	}
	c.draftLayers = d.DraftLayers
	c.HeadSize = d.size()
	c.Rope.InvFreq = append(c.Rope.InvFreq, make([]float32, d.Rank/2)...) // The latent does not rotate.
	d.scoreScale = 1 / math.Sqrt(float64(d.PlainSize+d.RotarySize))
	if rope := d.rope(); rope.kind() != "default" {
		d.scoreScale *= math.Pow(rope.magnitude(rope.MScaleAllDim), 2)
	}
	return nil
}

func (d *deepSeek) build(b *builder) {
	b.embed("model.embed_tokens")
	for i, layer := range b.layers("model.layers") {
		d.addAttention(b, i, layer)
		if i < d.DenseLayers {
			b.mlp(layer+"mlp", false)
		} else {
			d.addExperts(b, layer+"mlp")
		}
	}
	b.norm("model.norm")
	b.logits()
}

// addAttention adds the first half of a layer, and the norm for the second.
func (d *deepSeek) addAttention(b *builder, index int, layer string) {
	heads := b.config.headsOf(index)
	heads.scale = d.scoreScale
	heads.isLatent = true
	b.norm(layer + "input_layernorm")
	b.attendToLatent(layer+"self_attn", heads, &d.latentFields)
	b.norm(layer + "post_attention_layernorm")
}

// mtpModules are in the layer after the last.
func (*deepSeek) mtpModules(c *Config) mtpModules {
	layer := fmt.Sprintf("model.layers.%d.", c.Layers)
	return mtpModules{
		embeddingNorm: layer + "enorm", hiddenNorm: layer + "hnorm", projection: layer + "eh_proj",
		layerPrefix: layer, finalNorm: layer + "shared_head.norm",
	}
}

func (d *deepSeek) addMTPLayer(b *builder, prefix string) {
	d.addAttention(b, b.config.Layers, prefix)
	d.addExperts(b, prefix+"mlp")
}

func (d *deepSeek) addExperts(b *builder, module string) {
	sum := b.buffer("mixed", b.config.Hidden)
	b.mlpInto(sum, module+".shared_experts", d.SharedExperts*d.Width, false)
	routed := b.mixInto(sum, b.hidden, b.hidden, mixture{
		router: module + ".gate", experts: module + ".experts", count: d.Experts, width: d.Width,
		routing: program.Routing{
			Top: d.Top, Sigmoid: true, Bias: b.vector(module+".gate.e_score_correction_bias", d.Experts), Groups: d.Groups, TopGroups: d.TopGroups,
			Renormalises: orZero(d.Renormalises), Scale: program.Factor(d.RoutedScale),
		},
	})
	routed.Adds = true
	b.finishBlock(sum)
}
