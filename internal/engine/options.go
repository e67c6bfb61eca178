package engine

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"radish/internal/disktier"
	"radish/internal/model"
	"radish/kernels"
	"radish/kvpool"
)

// Options are the operator's choices. They are plain data, and their zero values are the defaults.
type Options struct {
	// Dir is the model's folder.
	Dir string
	// Device is "cpu" or "cuda". The default is a GPU if one is usable.
	Device string
	// DType is a name that --dtype takes. The default follows the checkpoint.
	DType string
	// Quantization and KVCacheDType are names that the flags of those names take. The default follows the checkpoint.
	Quantization, KVCacheDType string
	// LoadFormat is "safetensors", the default, or "dummy" for random weights.
	LoadFormat string
	// IsEmbedding leaves the head out, so that the model gives embeddings and cannot generate.
	IsEmbedding bool
	// DisableWindowSlots makes the layers with a window keep the KV of every token.
	DisableWindowSlots bool
	// GPU is the card's ordinal. Threads bounds the CPU back end; the default is all cores.
	GPU, Threads int
	// CPUFloat32 keeps the CPU from rounding activations.
	CPUFloat32 bool
	// AllowNondeterministic lets a GPU use matrix products whose bits depend on the batch.
	AllowNondeterministic bool
	DisableGraphs         bool
	DisableCublasLt       bool
	// FeaturesOff names more optional features to do without, as feature.Join writes them. The
	// supervisor sets it when a start has failed.
	FeaturesOff string

	// MemFraction is the share of the device's memory for weights and pool together.
	MemFraction    float64
	MaxTotalTokens int
	MaxRunning     int
	// ChunkTokens of -1 turns chunked prefill off.
	ChunkTokens   int
	ContextTokens int
	PageSize      int

	// HostTier asks for a host tier of HostSizeGB, or else of HostRatio times the pool.
	HostTier              bool
	HostRatio, HostSizeGB float64
	// DiskTier asks for the host slots that a disk tier needs.
	DiskTier bool
	// DigestDir asks for the engine's Identity, and is the folder that remembers the digests of weights.
	DigestDir string

	Speculation Speculation
	Parallelism Parallelism
	Nodes       Nodes
}

// dtypes maps the names that --dtype takes. The empty type follows the checkpoint.
var dtypes = map[string]kernels.DType{
	"": "", "auto": "", "bfloat16": kernels.BF16, "bf16": kernels.BF16,
	"float16": kernels.F16, "half": kernels.F16, "fp16": kernels.F16,
}

// allowLongerContext is SGLang's switch for a context beyond what the model was made for.
const allowLongerContext = "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"

// Validate checks what can be checked without a model or a device. Its errors name the flags.
func (o Options) Validate() error {
	_, knownDType := dtypes[o.DType]
	switch {
	case !slices.Contains([]string{"", "auto", "cpu", "cuda"}, o.Device):
		return fmt.Errorf("--device %q is not supported; use cpu or cuda, and choose a card with --base-gpu-id", o.Device)
	case !knownDType:
		return fmt.Errorf("--dtype %q is not supported: what is not quantised is kept in 16 bits; use auto, bfloat16 or float16", o.DType)
	case !slices.Contains([]string{"", "auto", "safetensors", "dummy"}, o.LoadFormat):
		return fmt.Errorf("--load-format %q is not supported; use auto, safetensors or dummy", o.LoadFormat)
	case !(o.MemFraction >= 0 && o.MemFraction <= 1):
		return fmt.Errorf("--mem-fraction-static %g is not a share of memory; give a number above 0 and at most 1", o.MemFraction)
	case !(o.HostRatio >= 0 && o.HostRatio <= 1e6):
		return errors.New("--hicache-ratio is out of range; give a positive multiple of the pool, such as 2")
	case !(o.HostSizeGB >= 0 && o.HostSizeGB <= 1e6):
		return errors.New("--hicache-size is out of range; give a positive size in GB")
	}
	for _, flag := range []struct {
		name               string
		value, least, most int
	}{
		{"base-gpu-id", o.GPU, 0, 1 << 10}, {"threads", o.Threads, 0, 1 << 12},
		{"max-total-tokens", o.MaxTotalTokens, 0, 1 << 50}, {"max-running-requests", o.MaxRunning, 0, 1 << 16},
		{"chunked-prefill-size", o.ChunkTokens, -1, 1 << 30}, {"context-length", o.ContextTokens, 0, 1 << 24},
		{"page-size", o.PageSize, 0, 1 << 16},
	} {
		if flag.value < flag.least || flag.value > flag.most {
			return fmt.Errorf("--%s %d is out of range; give a number from %d to %d", flag.name, flag.value, flag.least, flag.most)
		}
	}
	if err := o.Speculation.validate(o.IsEmbedding); err != nil {
		return err
	}
	if err := o.Parallelism.validate(); err != nil {
		return err
	}
	return o.Storage().Validate()
}

// Storage returns the choice of how weights and KV are kept.
func (o Options) Storage() model.Storage {
	return model.Storage{Quantization: o.Quantization, KVCacheDType: o.KVCacheDType, DisableWindowSlots: o.DisableWindowSlots, ContextTokens: o.ContextTokens}
}

// LoadConfig reads the config in a folder, and refuses one that conflicts with the options.
func (o Options) LoadConfig(dir string) (*model.Config, error) {
	load := model.LoadConfig
	if o.IsEmbedding {
		load = model.LoadEmbeddingConfig
	}
	config, err := load(dir)
	if err != nil {
		return nil, err
	}
	if err := o.Storage().Apply(config); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	return config, nil
}

// ChooseDType returns the type to compute in. A 16-bit checkpoint keeps its own, which loses nothing.
// A float32 one runs in float16, as in SGLang, unless its config asks for bfloat16.
func (o Options) ChooseDType(config *model.Config, stored kernels.DType) kernels.DType {
	for _, dtype := range []kernels.DType{dtypes[o.DType], stored, config.DType} {
		if dtype == kernels.BF16 || dtype == kernels.F16 {
			return dtype
		}
	}
	return kernels.F16
}

func (o Options) contextTokens(modelTokens int) (int, error) {
	if o.ContextTokens == 0 {
		return modelTokens, nil
	}
	// Random weights have no trained length to exceed.
	allowed, _ := strconv.ParseBool(os.Getenv(allowLongerContext))
	if o.ContextTokens > modelTokens && !allowed && o.LoadFormat != "dummy" {
		return 0, fmt.Errorf("--context-length %d exceeds the %d tokens that the model is made for; lower it, add RoPE scaling to config.json, or set %s=1",
			o.ContextTokens, modelTokens, allowLongerContext)
	}
	return o.ContextTokens, nil
}

// limitsFor adds the disk tier to the limits. SGLang's flags for one also ask for a host tier, which is of
// no use to a device that shares the host's memory. That gets one only if its size was given.
func (o Options) limitsFor(memory kvpool.MemoryKind, slotBytes int64) kvpool.Limits {
	limits := o.limits()
	if o.DiskTier {
		limits.StagingSlots = disktier.StagingSlots(slotBytes, max(o.PageSize, 1))
		limits.HostTier = o.HostTier && (memory == kvpool.Discrete || o.HostRatio > 0 || o.HostSizeGB > 0)
	}
	return limits
}

func (o Options) limits() kvpool.Limits {
	return kvpool.Limits{
		Fraction: o.MemFraction, MaxTotalTokens: o.MaxTotalTokens, Lanes: o.MaxRunning, PageSize: o.PageSize,
		ChunkTokens: o.ChunkTokens, HostTier: o.HostTier, HostRatio: o.HostRatio, HostBytes: int64(o.HostSizeGB * 1e9),
	}
}
