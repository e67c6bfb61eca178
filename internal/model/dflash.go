package model

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"radish/internal/compute/program"
	"radish/kernels"
)

// A DFlash model is a few Qwen3 layers with no embeddings and no head. It takes a block of tokens, the last
// real one and then masks, and predicts all the masked ones at once. It never sees the earlier tokens. Their
// K and V come from the context: a projection of what some of the target's layers gave for them.

const dflashClass = "DFlashDraftModel"

// dflashFields may be at the top of config.json, or in its dflash_config, which wins.
type dflashFields struct {
	BlockSize    int    `json:"block_size"`
	TargetLayers int    `json:"num_target_layers"`
	TappedLayers []int  `json:"target_layer_ids"`
	MaskToken    string `json:"mask_token"`
	MaskTokenID  *int32 `json:"mask_token_id"`

	// These name parts that Radish does not run.
	Projector  string   `json:"projector_type"`
	Taps       int      `json:"conv_kernel_size"`
	Selector   int      `json:"selector_rank"`
	HasSinks   bool     `json:"attention_sink_bias"`
	ValueScale *float64 `json:"attention_value_scale"`
	CausalHead bool     `json:"causal_head"`
	// UsesWindows is harmless only where layer_types says the same.
	UsesWindows bool `json:"use_swa"`
}

// dflashFile is config.json.
type dflashFile struct {
	decoderFields
	dflashFields
	Classes       []string `json:"architectures"`
	AttentionBias bool     `json:"attention_bias"`
	HasEmbeddings bool     `json:"has_embed_tokens"`
	RopeInHalves  bool     `json:"rope_is_neox_style"`
	OldInHalves   bool     `json:"is_neox_style"`
}

// DFlashConfig is the config of a DFlash draft model.
type DFlashConfig struct {
	*Config
	// BlockTokens is the length of the blocks that it was trained on: one real token, and then drafts.
	BlockTokens int
	// MaskTokenID is nil if the config gives only the text of the token.
	MaskToken   string
	MaskTokenID *int32

	file dflashFile
	// isCausal is nil unless the config overrules each kind of layer's own choice.
	isCausal *bool
}

// LoadDFlashConfig reads a folder's config.json, and refuses by name whatever Radish cannot run exactly.
func LoadDFlashConfig(dir string) (*DFlashConfig, error) {
	path := filepath.Join(dir, "config.json")
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%w; check --model-path and its permissions", err)
	}
	d := &DFlashConfig{Config: &Config{Architecture: dflashClass, naming: naming{bodies: []string{"", bodyPrefix}}}}
	f := &d.file
	*f = dflashFile{decoderFields: defaultFields(32768), RopeInHalves: true, OldInHalves: true}
	f.dflashFields = dflashFields{BlockSize: 16, MaskToken: "<|MASK|>"}
	// The first pass reads the fields at the top. The second lets those of dflash_config replace them.
	nested := struct {
		Fields *dflashFields `json:"dflash_config"`
	}{&f.dflashFields}
	if err := cmp.Or(decodeJSON(path, data, f), decodeJSON(path, data, &nested)); err != nil {
		return nil, err
	}
	if err := d.resolve(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if _, err := os.Stat(filepath.Join(dir, "mask_embedding.pt")); err == nil {
		return nil, fmt.Errorf("%s has a mask_embedding.pt, which is not supported; use a %s that takes the mask's embedding from its target", dir, dflashClass)
	}
	sides, err := readSideFiles(dir)
	if err != nil {
		return nil, err
	}
	d.quantisation, err = parseQuantisation(path, data, sides)
	d.fp8KV = d.quantisation.FP8KV
	return d, err
}

func (d *DFlashConfig) resolve() error {
	f := &d.file
	if !slices.Contains(f.Classes, dflashClass) {
		return fmt.Errorf("architecture %q is not supported by DFLASH; use a %s", f.Classes, dflashClass)
	}
	hasWindows := slices.Contains(f.LayerTypes, windowLayer)
	for _, feature := range []struct {
		name  string
		isSet bool
	}{
		{"projector_type", f.Projector != ""}, {"conv_kernel_size", f.Taps != 0}, {"selector_rank", f.Selector != 0},
		{"attention_sink_bias", f.HasSinks}, {"attention_value_scale", f.ValueScale != nil}, {"has_embed_tokens", f.HasEmbeddings},
		{"rope_is_neox_style false", !f.RopeInHalves || !f.OldInHalves}, {"causal_head", f.CausalHead},
		{"use_swa with no " + windowLayer + " in layer_types", f.UsesWindows && !hasWindows},
	} {
		if feature.isSet {
			return fmt.Errorf("%s is not supported; use a %s without it", feature.name, dflashClass)
		}
	}
	d.BlockTokens = f.BlockSize
	d.MaskToken, d.MaskTokenID = f.MaskToken, f.MaskTokenID
	d.isCausal, f.IsCausal = f.IsCausal, nil
	f.hasWindow = func(int) bool { return false }
	f.readsLayerTypes = true
	if d.BlockTokens < 2 {
		return fmt.Errorf("block_size %d leaves no room for a draft; %s", d.BlockTokens, restoreFile)
	}
	// SGLang guesses evenly spread layers. A wrong guess of the right length loads, and only spoils the drafts.
	if len(f.TappedLayers) == 0 {
		return errors.New("target_layer_ids is missing; list in dflash_config the target's layers that the model was trained on")
	}
	if d.isCausal != nil && !*d.isCausal && hasWindows {
		return errors.New("is_causal false is not supported in layers with a sliding window; use a model whose windows are causal")
	}
	return f.resolve(d.Config)
}

// tappedLayers returns the target's layers whose outputs make the context, once it has checked that the two belong together.
func (d *DFlashConfig) tappedLayers(target *Config) ([]int, error) {
	const remedy = "use the DFlash model that was trained for this one"
	f := &d.file
	for _, size := range []struct {
		name         string
		ours, theirs int
	}{
		{"hidden_size", d.Hidden, target.Hidden}, {"vocab_size", d.Vocab, target.Vocab},
		{"num_target_layers", cmp.Or(f.TargetLayers, target.Layers), target.Layers},
	} {
		if size.ours != size.theirs {
			return nil, fmt.Errorf("the draft model does not match the target: its %s is %d, and the target has %d; %s", size.name, size.ours, size.theirs, remedy)
		}
	}
	layers := f.TappedLayers
	if len(layers) > maxLayers || slices.Min(layers) < 0 || slices.Max(layers) >= target.Layers {
		return nil, fmt.Errorf("the draft model does not match the target: its target_layer_ids are %v, and the target has %d layers; %s", layers, target.Layers, remedy)
	}
	return layers, nil
}

// BuildDFlash is Build for a DFlash model. It also changes the target, which then computes the context and
// exports it. That is several times narrower than the layers' outputs, and has to pass through the host.
func BuildDFlash(d *DFlashConfig, weights Weights, targetConfig *Config, target *Model) (*Model, error) {
	tapped, err := d.tappedLayers(targetConfig)
	if err != nil {
		return nil, err
	}
	b := newBuilder(d.Config, weights)
	stores := []program.Op{&program.Import{Dst: b.hidden}}
	b.embedAs(target)
	for i, layer := range b.layers("model.layers") {
		heads := d.headsOf(i)
		heads.isBidirectional = heads.window == 0 && !orZero(d.isCausal)
		b.norm(layer + "input_layernorm")
		first := len(b.Ops)
		b.attend(layer+"self_attn", attention{heads: heads, qkvBias: d.file.AttentionBias, outBias: d.file.AttentionBias, normsHeads: true})
		stores = append(stores, throughStore(b.Ops[first:])...)
		b.norm(layer + "post_attention_layernorm")
		b.mlp(layer+"mlp", false)
	}
	b.norm("model.norm")
	b.logitsAs(target)
	b.prependStores(stores)
	if err := cmp.Or(b.err, b.exportContext(target, tapped)); err != nil {
		return nil, err
	}
	b.warnOfQuantisation()
	b.reportUnusedTensors()
	return b.Model, nil
}

// exportContext adds to the target's program, with the draft model's weights.
func (b *builder) exportContext(target *Model, tapped []int) error {
	hidden := b.config.Hidden
	t := *b
	t.Model = &Model{Program: target.WithOps()}
	t.buffers = map[bufferKey]program.Tensor{}
	taps := t.NewTensor(kernels.TensorSpec{Cols: len(tapped) * hidden})
	context := t.NewTensor(kernels.TensorSpec{Cols: hidden})
	t.project(context, taps, t.linear("fc", hidden, t.Cols(taps), false))
	t.add(&program.InnerNorm{Dst: context, Src: context, Weight: t.normWeights("hidden_norm", hidden), Epsilon: b.config.NormEps},
		&program.Export{Src: context})
	if t.err != nil {
		return t.err
	}
	target.Tensors = t.Tensors
	after := func(layer int) int { return 1 + slices.Index(target.Ops, program.Op(target.layerSums[layer])) }
	target.exportAt(after(slices.Max(tapped)), t.Ops...)
	for i, layer := range tapped {
		tap := &program.Tap{Dst: taps, Residual: target.layerSums[layer].Residual, FirstCol: i * hidden}
		target.Ops = slices.Insert(target.Ops, after(layer), program.Op(tap))
	}
	return nil
}
