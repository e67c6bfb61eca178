// Package checkpoint reads a model's weights from safetensors files, single or sharded.
//
// Open reads headers only and proves that each file is as long as its header says, so a damaged
// checkpoint is refused before anything is loaded. Tensors are then read with pread, and no mapping
// outlasts a read: the file cache stays reclaimable, and a file that shrinks gives an error instead of a signal.
package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"radish/internal/compute/weight"
)

// The names under which transformers saves weights.
const (
	SingleFile = "model.safetensors"
	IndexFile  = "model.safetensors.index.json"
)

// The names under which PEFT saves an adapter.
const (
	AdapterConfigFile  = "adapter_config.json"
	adapterWeightsStem = "adapter_model."
)

// ErrAdapterOnly continues a sentence that begins with the model's name.
var ErrAdapterOnly = errors.New("holds a PEFT adapter, such as a LoRA, and not a whole model; " +
	"merge it into its base model with merge_and_unload, and serve the result")

// compiledPrefix is what torch.compile puts before the names of a module's tensors.
const compiledPrefix = "_orig_mod."

var errLFSPointer = errors.New("is a Git LFS pointer, not the weights")

// Checkpoint is an open set of safetensors files.
type Checkpoint struct {
	files   []*os.File
	tensors map[string]entry
	index   weightMap
}

// Open opens the weights in a folder.
func Open(dir string) (*Checkpoint, error) {
	listing, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the model's folder (%w); check --model-path", err)
	}
	var names []string
	for _, item := range listing {
		names = append(names, item.Name())
	}
	shards, index, err := selectFiles(dir, names)
	if err != nil {
		return nil, fmt.Errorf("%s %w", dir, err)
	}
	c := &Checkpoint{tensors: map[string]entry{}, index: index}
	for _, shard := range shards {
		if err := c.add(dir, shard, index); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

// Select picks the files that hold the weights from the names of a model's files. Its config.json and
// any index must be in dir. Errors continue a sentence that begins with the model's name.
func Select(dir string, names []string) ([]string, error) {
	shards, _, err := selectFiles(dir, names)
	return shards, err
}

const (
	shardSuffix = ".safetensors"
	indexSuffix = shardSuffix + ".index.json"
)

// namedFile returns the weights, or their index, that config.json asks for, if it asks for any.
func namedFile(dir string) string {
	var config struct {
		File string `json:"transformers_weights"`
	}
	_ = readJSON(filepath.Join(dir, "config.json"), &config) // Package model explains a damaged config.
	return config.File
}

// NamedIndex returns the index that dir's config.json asks for instead of IndexFile, if it asks for one.
func NamedIndex(dir string) (name string, isNamed bool) {
	name = namedFile(dir)
	return name, filepath.IsLocal(name) && strings.HasSuffix(name, indexSuffix)
}

func selectFiles(dir string, names []string) (shards []string, index weightMap, err error) {
	named := namedFile(dir)
	switch {
	case named == "" && slices.Contains(names, SingleFile):
		return []string{SingleFile}, nil, nil
	case named == "" && slices.Contains(names, IndexFile):
		named = IndexFile
	case named == "":
		shards, err = selectUnlisted(names)
		return shards, nil, err
	case filepath.IsLocal(named) && strings.HasSuffix(named, shardSuffix):
		return []string{named}, nil, nil
	case !filepath.IsLocal(named) || !strings.HasSuffix(named, indexSuffix):
		return nil, nil, fmt.Errorf("has a config.json whose transformers_weights is %q; name a safetensors file or index inside the model's folder", named)
	}
	if index, err = readIndex(filepath.Join(dir, named)); err != nil {
		return nil, nil, fmt.Errorf("has an unusable %s (%w); download it again", named, err)
	}
	return slices.Compact(slices.Sorted(maps.Values(index))), index, nil
}

// selectUnlisted picks the weights of a model that has no index.
func selectUnlisted(names []string) ([]string, error) {
	var shards []string
	other := ""
	hasAdapter := false
	for _, name := range names {
		switch extension := filepath.Ext(name); {
		case strings.HasPrefix(name, ".") || strings.Contains(name, "/"):
		case strings.HasPrefix(name, adapterWeightsStem):
			hasAdapter = true
		case extension == shardSuffix:
			shards = append(shards, name)
		case extension == ".gguf" || extension == ".pth" || strings.HasPrefix(name, "pytorch_model"):
			other = name
		}
	}
	switch {
	case len(shards) > 0:
		return shards, nil
	case hasAdapter && other == "":
		return nil, ErrAdapterOnly
	case other != "":
		return nil, fmt.Errorf("has weights only as %q; use a safetensors copy of the model", other)
	}
	return nil, fmt.Errorf("has no %s; download the weights, or use --load-format dummy for random ones", SingleFile)
}

// weightMap gives the shard of each tensor.
type weightMap map[string]string

func readJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), into)
}

func readIndex(path string) (weightMap, error) {
	var index struct {
		WeightMap weightMap `json:"weight_map"`
	}
	if err := readJSON(path, &index); err != nil {
		return nil, err
	}
	if len(index.WeightMap) == 0 {
		return nil, errors.New("its weight_map is empty")
	}
	for _, shard := range index.WeightMap {
		if !filepath.IsLocal(shard) {
			return nil, fmt.Errorf("shard %q lies outside the model's folder", shard)
		}
	}
	return index.WeightMap, nil
}

// add reads a shard's header. Of several copies of a tensor, the one that the index names counts.
func (c *Checkpoint) add(dir, shard string, index weightMap) error {
	path := filepath.Join(dir, shard)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s is missing; download the model again", path)
	} else if err != nil {
		return fmt.Errorf("%w; make the file readable for this user", err)
	}
	c.files = append(c.files, file)
	entries, err := readHeader(file)
	if errors.Is(err, errLFSPointer) {
		return fmt.Errorf("%s %w; run `git lfs pull` in its folder", path, err)
	} else if err != nil {
		return fmt.Errorf("%s %w; download it again", path, err)
	}
	for _, e := range entries {
		name := strings.ReplaceAll(e.name, compiledPrefix, "")
		earlier, isRepeat := c.tensors[name]
		named, isIndexed := index[e.name]
		switch {
		case isRepeat && (!isIndexed || earlier.name != e.name):
			return fmt.Errorf("%s repeats tensor %q of another file; keep one set of weights in the folder", path, e.name)
		case !isRepeat || named == shard:
			c.tensors[name] = e
		}
	}
	return nil
}

// Names lists the tensors in alphabetical order.
func (c *Checkpoint) Names() []string { return slices.Sorted(maps.Keys(c.tensors)) }

// Tensor returns a tensor, which must have the given shape. It is readable until Close.
func (c *Checkpoint) Tensor(name string, shape ...int) (weight.View, error) {
	e, ok := c.tensors[name]
	switch {
	case !ok:
		return weight.View{}, fmt.Errorf("the weights lack tensor %q; %s", name, c.remedyForMissing())
	case e.DType.DType() == "":
		return weight.View{}, fmt.Errorf("tensor %q is stored as %q; use a checkpoint that has it in BF16, F16 or F32", name, e.DType)
	case !slices.Equal(e.Shape, shape):
		return weight.View{}, fmt.Errorf("tensor %q has shape %v where config.json implies %v; use the config.json that was saved with the weights", name, e.Shape, shape)
	}
	return weight.NewView(e.DType, tensorData{e.data}, e.Shape...), nil
}

// Stored returns one of Names as it is, in any shape and type.
func (c *Checkpoint) Stored(name string) weight.View {
	e := c.tensors[name]
	return weight.NewView(e.DType, tensorData{e.data}, e.Shape...)
}

func (c *Checkpoint) remedyForMissing() string {
	for name := range c.tensors {
		if strings.Contains(name, ".lora_A.") {
			return "they hold a LoRA that is not merged, so merge it with PEFT's merge_and_unload and save the model again"
		}
	}
	return "use the config.json and all the files that were saved with them"
}

// Close closes the files.
func (c *Checkpoint) Close() {
	for _, file := range c.files {
		file.Close()
	}
}
