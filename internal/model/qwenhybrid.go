package model

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"radish/internal/compute/program"
)

// qwenHybrid is the family of Qwen3-Next, and of Qwen3.5 to 3.8. Most layers have Gated DeltaNet in place
// of attention. The others gate attention's output, and rotate only a part of each head.
type qwenHybrid struct {
	decoderFields
	AttentionBias  bool `json:"attention_bias"`
	GatesAttention bool `json:"attn_output_gate"`
	// Without layer_types, the last of every Interval layers has attention.
	Interval int `json:"full_attention_interval"`

	KeyHeads   int    `json:"linear_num_key_heads"`
	ValueHeads int    `json:"linear_num_value_heads"`
	KeySize    int    `json:"linear_key_head_dim"`
	ValueSize  int    `json:"linear_value_head_dim"`
	Taps       int    `json:"linear_conv_kernel_dim"`
	OutputGate string `json:"output_gate_type"`

	Experts     int `json:"num_experts"`
	Top         int `json:"num_experts_per_tok"`
	Width       int `json:"moe_intermediate_size"`
	SharedWidth int `json:"shared_expert_intermediate_size"`
	// Only Qwen3-Next reads these three.
	Renormalises bool  `json:"norm_topk_prob"`
	SparseStep   int   `json:"decoder_sparse_step"`
	DenseLayers  []int `json:"mlp_only_layers"`

	isNext, hasExperts bool
	layerTypes         []string
}

func defaultQwenHybrid() *qwenHybrid {
	q := &qwenHybrid{
		decoderFields: defaultFields(32768), GatesAttention: true, Interval: 4,
		KeyHeads: 16, ValueHeads: 32, KeySize: 128, ValueSize: 128, Taps: 4,
		Width: 512, SharedWidth: 512, Renormalises: true, SparseStep: 1,
	}
	q.Heads, q.KVHeads, q.HeadSize = 16, 2, 256
	q.PartialRotary = 0.25
	q.rotatesPart = true
	return q
}

func newQwen35() architecture {
	q := defaultQwenHybrid()
	q.KVHeads = 4
	return q
}

func newQwen35MoE() architecture {
	q := defaultQwenHybrid()
	q.hasExperts = true
	q.Experts, q.Top = 256, 8
	return q
}

func newQwen3Next() architecture {
	q := defaultQwenHybrid()
	q.isNext, q.hasExperts = true, true
	q.Experts, q.Top = 512, 10
	q.Intermediate = 5632
	return q
}

func (q *qwenHybrid) check() error {
	switch {
	case !q.GatesAttention:
		return errors.New("attn_output_gate false is not supported; use a model that gates the output of attention")
	case !slices.Contains([]string{"", "silu", "swish"}, q.OutputGate):
		return fmt.Errorf("output_gate_type %q is not supported; use a model with swish", q.OutputGate)
	case q.Activation != "silu" && q.Activation != "swish":
		return fmt.Errorf("hidden_act %q is not supported in this architecture; use a model with silu", q.Activation)
	}
	err := cmp.Or(checkTaps("linear_conv_kernel_dim", q.Taps),
		checkRecurrentHeads(field("linear_num_key_heads", q.KeyHeads), field("linear_num_value_heads", q.ValueHeads),
			field("linear_key_head_dim", q.KeySize), field("linear_value_head_dim", q.ValueSize)),
		checkSizes(field("full_attention_interval", q.Interval), field("decoder_sparse_step", q.SparseStep)))
	if err != nil || !q.hasExperts {
		return err
	}
	return cmp.Or(checkSizes(field("shared_expert_intermediate_size", q.SharedWidth)),
		checkMixture(field("num_experts", q.Experts), field("num_experts_per_tok", q.Top), field("moe_intermediate_size", q.Width)))
}

func (q *qwenHybrid) resolve(c *Config) error {
	if !q.isNext {
		c.naming = qwen35Naming
		q.Renormalises, q.SparseStep, q.DenseLayers = true, 1, nil
	}
	if q.hasExperts && !q.isNext {
		q.Intermediate = q.Width // No layer is dense.
	}
	q.layerTypes, q.LayerTypes = q.LayerTypes, nil
	if err := cmp.Or(q.check(), q.decoderFields.resolve(c)); err != nil {
		return err
	}
	if q.layerTypes == nil {
		for i := range c.Layers {
			q.layerTypes = append(q.layerTypes, recurrentLayer)
			if (i+1)%q.Interval == 0 {
				q.layerTypes[i] = fullLayer
			}
		}
	}
	if len(q.layerTypes) < c.Layers {
		return fmt.Errorf("layer_types lists %d of the %d layers; %s", len(q.layerTypes), c.Layers, restoreFile)
	}
	return checkLayerTypes("layer_types", q.layerTypes[:c.Layers], recurrentLayer)
}

func (q *qwenHybrid) build(b *builder) {
	kind := program.Recurrence{KeyHeads: q.KeyHeads, ValueHeads: q.ValueHeads, KeySize: q.KeySize, ValueSize: q.ValueSize, Delta: true}
	deltaInputs := b.separateDeltaInputs
	if q.isNext {
		deltaInputs = b.fusedDeltaInputs
	}
	b.normOffset = 1
	b.embed("model.embed_tokens")
	for i, layer := range b.layers("model.layers") {
		b.norm(layer + "input_layernorm")
		if q.layerTypes[i] == recurrentLayer {
			b.deltaNet(layer+"linear_attn", kind, deltaInputs(layer+"linear_attn", kind))
		} else {
			b.attend(layer+"self_attn", q.attention(b.config, i))
		}
		b.norm(layer + "post_attention_layernorm")
		if !q.hasExperts || slices.Contains(q.DenseLayers, i) || (i+1)%q.SparseStep != 0 {
			b.mlp(layer+"mlp", false)
		} else {
			q.addExperts(b, layer+"mlp")
		}
	}
	b.norm("model.norm")
	b.logits()
}

func (q *qwenHybrid) attention(c *Config, layer int) attention {
	return attention{
		heads: c.headsOf(layer), qkvBias: q.AttentionBias, outBias: q.AttentionBias,
		normsHeads: true, gatesOutput: true, rotarySize: q.rotarySize,
	}
}

func (*qwenHybrid) mtpModules(*Config) mtpModules {
	return mtpModules{
		embeddingNorm: "mtp.pre_fc_norm_embedding", hiddenNorm: "mtp.pre_fc_norm_hidden", projection: "mtp.fc",
		layerPrefix: "mtp.layers.0.", finalNorm: "mtp.norm", isAtRoot: true,
	}
}

func (q *qwenHybrid) addMTPLayer(b *builder, prefix string) {
	b.norm(prefix + "input_layernorm")
	b.attend(prefix+"self_attn", q.attention(b.config, b.config.Layers))
	b.norm(prefix + "post_attention_layernorm")
	if q.hasExperts {
		q.addExperts(b, prefix+"mlp")
	} else {
		b.mlp(prefix+"mlp", false)
	}
}

// addExperts adds the routed experts to a shared one, which has a gate of its own.
func (q *qwenHybrid) addExperts(b *builder, module string) {
	sum, gate := b.buffer("mixed", b.config.Hidden), b.buffer("shared gate", 1)
	b.mlpInto(sum, module+".shared_expert", q.SharedWidth, false)
	b.project(gate, b.hidden, b.smallGate(module+".shared_expert_gate", 1))
	b.add(&program.Pointwise{Dst: sum, Src: gate, Function: program.SigmoidRowGate})
	routed := b.mixInto(sum, b.hidden, b.hidden, mixture{
		router: module + ".gate", experts: module + ".experts", count: q.Experts, width: q.Width,
		routing: program.Routing{Top: q.Top, Renormalises: q.Renormalises},
	})
	routed.Adds = true
	b.finishBlock(sum)
}
