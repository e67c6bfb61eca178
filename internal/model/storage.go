package model

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"radish/internal/compute/weight"
	"radish/internal/model/quant"
)

// Storage is the operator's choice of how weights and KV are kept. The zero value follows the checkpoint.
type Storage struct {
	// Quantization and KVCacheDType are the values of the flags of those names.
	Quantization, KVCacheDType string
	// DisableWindowSlots makes the layers with a window keep the KV of every token.
	DisableWindowSlots bool
	// ContextTokens is the value of --context-length. A window that is no shorter forgets nothing.
	ContextTokens int
}

// FP8KV is the value of --kv-cache-dtype that keeps K and V in FP8.
const FP8KV = "fp8_e4m3"

// roundings are the values of --quantization that round a 16-bit checkpoint.
var roundings = map[string]weight.Format{"fp8": quant.RoundedFP8, "int8": quant.RoundedInt8, "int4": quant.RoundedInt4}

// unquantised is SGLang's value of --quantization for a checkpoint in 16 bits.
const unquantised = "unquant"

// Validate checks what can be checked without a model.
func (s Storage) Validate() error {
	name := strings.ToLower(s.Quantization)
	if name != "" && name != unquantised && !quant.IsFormatName(name) {
		return fmt.Errorf("--quantization %q is not supported: Radish does not read that format; "+
			"leave the flag out to follow the checkpoint, or use fp8, int8 or int4 to round a 16-bit one", s.Quantization)
	}
	if !slices.Contains([]string{"", "auto", "bf16", "bfloat16", FP8KV}, s.KVCacheDType) {
		return fmt.Errorf("--kv-cache-dtype %q is not supported: KV is kept in 16 bits or in E4M3; use auto, bfloat16 or %s", s.KVCacheDType, FP8KV)
	}
	return nil
}

// Apply makes Build follow the choice for a config, unless the two conflict.
func (s Storage) Apply(c *Config) error {
	c.storage = s
	return cmp.Or(s.Validate(), s.applyToWeights(c), s.applyToKV(c))
}

// IsQuantised reports whether the checkpoint's own weights are, so that they cannot be rounded on loading.
func (c *Config) IsQuantised() bool { return c.quantisation.QuantisesWeights() }

func (s Storage) applyToWeights(c *Config) error {
	name := strings.ToLower(s.Quantization)
	format, rounds := roundings[name]
	switch isQuantised := c.quantisation.QuantisesWeights(); {
	case name == "", c.quantisation.Confirms(name):
	case isQuantised:
		return fmt.Errorf("--quantization %s does not match the checkpoint, which is already quantised by %s in another format; leave the flag out",
			name, c.quantisation.Method)
	case rounds:
		c.rounding = format
	case name != unquantised:
		return fmt.Errorf("--quantization %s names a format of checkpoints, but this one is in 16 bits; leave the flag out, or round it with fp8, int8 or int4", name)
	}
	return nil
}

func (s Storage) applyToKV(c *Config) error {
	switch kind := c.quantisation.OtherKV; {
	case s.KVCacheDType == "bf16" || s.KVCacheDType == "bfloat16":
		c.fp8KV = false
	case kind != "":
		return fmt.Errorf("%s asks for a KV cache in %q, which is not supported; pass --kv-cache-dtype bfloat16 to keep it in 16 bits",
			filepath.Base(c.quantisation.File), kind)
	case s.KVCacheDType == FP8KV:
		c.fp8KV = true
	}
	return nil
}

// KVCacheDType returns FP8KV, or the empty string if K and V are kept in the device's 16-bit type.
func (m *Model) KVCacheDType() string {
	for _, cache := range m.Caches {
		if cache.FP8 {
			return FP8KV
		}
	}
	return ""
}

// Formats describes each format that the model's matrices have, with its share of the parameters.
func (m *Model) Formats() (lines []string) {
	var formats []string
	parameters := map[string]int64{}
	for _, w := range m.Weights() {
		if matrix := weight.MatrixOf(w); matrix != nil {
			format := matrix.Format().String()
			if parameters[format] == 0 {
				formats = append(formats, format)
			}
			parameters[format] += w.Parameters()
		}
	}
	all := float64(m.Parameters())
	for _, format := range formats {
		lines = append(lines, fmt.Sprintf("%.0f%% in %s", 100*float64(parameters[format])/all, format))
	}
	return lines
}
