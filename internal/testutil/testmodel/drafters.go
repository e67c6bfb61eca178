package testmodel

import (
	"embed"
	"encoding/json"
	"errors"
	"path/filepath"
	"testing"
)

//go:embed drafters
var drafterFiles embed.FS

// Drafter is a shrunk target with an MTP head or a DFlash model, as tools/draft_reference.py has recorded them.
type Drafter struct {
	// Dir holds the target and any MTP head. DraftDir holds the DFlash model, or is empty.
	Dir, DraftDir string
	// Expected has the target's Tokens. Its other fields have a row for each draft, first of Lengths[0] tokens, and so on.
	// An MTP head was fed the text's next token in place of each draft.
	Expected *Expected
	Lengths  []int
}

// Drafts returns how many drafts follow each of Lengths.
func (d *Drafter) Drafts() int { return len(d.Expected.Top) / len(d.Lengths) }

// DrafterNames lists the fixtures that WithDrafter has.
func DrafterNames() []string {
	return []string{"mtp-qwen3.5", "mtp-qwen3.5-moe-mixed", "mtp-qwen3-next-int4", "mtp-deepseek-fp8", "mtp-qwen3.5-moe", "dflash", "dflash-window"}
}

// WithDrafter writes the models of that name into new folders.
func WithDrafter(tb testing.TB, name string) *Drafter {
	tb.Helper()
	path := "drafters/" + name + ".json"
	expected := readExpected(tb, drafterFiles, path)
	var file struct {
		Target  string
		Lengths []int
		Config  json.RawMessage
		Tensors map[string]seededTensor
	}
	data, _ := drafterFiles.ReadFile(path) // It has just been read.
	if err := json.Unmarshal(data, &file); err != nil {
		tb.Fatal(err)
	}
	target := Family(tb, file.Target)
	expected.Tokens = target.Expected.Tokens
	d := &Drafter{Dir: target.Dir, Expected: expected, Lengths: file.Lengths}
	add := func(tensors map[string]*Stored) {
		for name, tensor := range file.Tensors {
			tensors[name] = tensor.make(name)
		}
	}
	if file.Config == nil {
		EditTensors(tb, d.Dir, add)
		return d
	}
	d.DraftDir = tb.TempDir()
	tensors := map[string]*Stored{}
	add(tensors)
	if err := errors.Join(writeJSON(d.DraftDir, "config.json", file.Config), writeTensors(filepath.Join(d.DraftDir, "model.safetensors"), tensors)); err != nil {
		tb.Fatal(err)
	}
	return d
}
