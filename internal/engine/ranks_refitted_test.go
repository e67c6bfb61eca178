package engine

import (
	"encoding/binary"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"radish/internal/compute/weight"
	"radish/internal/testutil/testmodel"
)

// Two ranks would split the groups of the AWQ and GPTQ fixtures. These tests rewrite them so that they compute
// the same and can be divided. What transformers recorded then still holds.

// resize gives an axis of a tensor another length. source returns the old index of each new one.
func resize(tensor *testmodel.Stored, axis, length int, source func(index int) int) {
	entryBytes := weight.Element(tensor.DType).Bytes()
	for _, size := range tensor.Shape[axis+1:] {
		entryBytes *= size
	}
	var data []byte
	for entries := range slices.Chunk(tensor.Data, tensor.Shape[axis]*entryBytes) {
		for index := range length {
			data = append(data, entries[source(index)*entryBytes:][:entryBytes]...)
		}
	}
	tensor.Data = data
	tensor.Shape[axis] = length
}

// splitGroups makes groups of 32 columns, each with the scale and the zero of the group that it was part of.
func splitGroups(t *testing.T, fixture *testmodel.Fixture) {
	const groupCols = 32
	var config struct {
		Quantisation map[string]any `json:"quantization_config"`
	}
	data, err := os.ReadFile(filepath.Join(fixture.Dir, "config.json"))
	if err == nil {
		err = json.Unmarshal(data, &config)
	}
	if err != nil {
		t.Fatal(err)
	}
	config.Quantisation["group_size"] = groupCols
	testmodel.EditConfig(t, fixture.Dir, map[string]any{"quantization_config": config.Quantisation})
	testmodel.EditTensors(t, fixture.Dir, func(tensors storedTensors) {
		for name, codes := range tensors {
			module, isQuantised := strings.CutSuffix(name, "qweight")
			if !isQuantised {
				continue
			}
			cols := codes.Shape[0] // AWQ packs the outputs, and has no g_idx.
			if groupOf := tensors[module+"g_idx"]; groupOf != nil {
				cols = groupOf.Shape[0]
				for col := range cols {
					binary.LittleEndian.PutUint32(groupOf.Data[4*col:], uint32(col/groupCols))
				}
			}
			before, after := tensors[module+"scales"].Shape[0], cols/groupCols
			for _, part := range []string{"scales", "qzeros"} {
				resize(tensors[module+part], 0, after, func(group int) int { return group * before / after })
			}
		}
	})
}

// padMLPs adds a fourth group of 32 columns to GPTQ's MLPs of 96. Its scales in down_proj are 0.
func padMLPs(t *testing.T, fixture *testmodel.Fixture) {
	const before, after = 96, 128
	testmodel.EditConfig(t, fixture.Dir, map[string]any{"intermediate_size": after})
	testmodel.EditTensors(t, fixture.Dir, func(tensors storedTensors) {
		for name, tensor := range tensors {
			isDown, isOrder := strings.Contains(name, "down_proj"), strings.HasSuffix(name, "g_idx")
			if !strings.Contains(name, ".mlp.") || isOrder && !isDown {
				continue
			}
			axis := 1
			if isDown {
				axis = 0
			}
			length, oldBytes := tensor.Shape[axis], len(tensor.Data)
			resize(tensor, axis, length*after/before, func(index int) int { return index % length })
			switch added := tensor.Data[oldBytes:]; {
			case isOrder:
				copy(added, slices.Repeat(binary.LittleEndian.AppendUint32(nil, 3), after-before))
			case isDown && strings.HasSuffix(name, "scales"):
				clear(added)
			}
		}
	})
}

func TestAWQAndGPTQAgreeWithTransformersOnTwoRanks(t *testing.T) {
	for name, rewrite := range map[string]func(*testing.T, *testmodel.Fixture){
		"awq": splitGroups, "gptq": splitGroups, "gptq-v2": splitGroups, "gptq-act-order": padMLPs,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := testmodel.Quantised(t, name)
			rewrite(t, fixture)
			options := fixtureOptions(fixture, "cpu")
			options.CPUFloat32 = true // Activations in 8 bits would triple the tolerance.
			checkOnTwoRanks(t, fixture, options, "")
		})
	}
}
