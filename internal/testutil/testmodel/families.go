package testmodel

import (
	"embed"
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"radish/internal/compute/half"
)

//go:embed families wide published/*.json
var familyFiles embed.FS

// GraniteID is the name on the hub of a real mixture of experts. Expect has its record under "granite".
const GraniteID = "ibm-granite/granite-3.1-1b-a400m-instruct"

// FamilyNames lists the shrunk models that tools/family_reference.py has recorded.
func FamilyNames() []string { return namesIn("families") }

// PublishedNames lists the configs that Published has.
func PublishedNames() []string { return namesIn("published") }

func namesIn(folder string) (names []string) {
	files, _ := familyFiles.ReadDir(folder) // It is embedded.
	for _, file := range files {
		names = append(names, strings.TrimSuffix(file.Name(), ".json"))
	}
	return names
}

// Family writes the shrunk model of that name into a new folder, with the tiny checkpoints' tokenizer.
func Family(tb testing.TB, name string) *Fixture {
	tb.Helper()
	return seeded(tb, "families/"+name+".json")
}

// WideNames lists the models that Wide has.
func WideNames() []string { return namesIn("wide") }

// Wide is Family for a model with enough heads, columns and experts to divide among many ranks.
func Wide(tb testing.TB, name string) *Fixture {
	tb.Helper()
	return seeded(tb, "wide/"+name+".json")
}

func seeded(tb testing.TB, path string) *Fixture {
	tb.Helper()
	fixture := &Fixture{Dir: tb.TempDir(), Expected: readExpected(tb, familyFiles, path)}
	var file struct {
		Config  json.RawMessage
		Tensors map[string]seededTensor
	}
	data, _ := familyFiles.ReadFile(path) // It has just been read.
	if err := json.Unmarshal(data, &file); err != nil {
		tb.Fatal(err)
	}
	tensors := map[string]*Stored{}
	for name, tensor := range file.Tensors {
		tensors[name] = tensor.make(name)
	}
	err := errors.Join(writeJSON(fixture.Dir, "config.json", file.Config), writeTokenizer(fixture.Dir),
		writeTensors(filepath.Join(fixture.Dir, "model.safetensors"), tensors))
	if err != nil {
		tb.Fatal(err)
	}
	return fixture
}

// seededTensor has values that follow from its name, as in tools/family_reference.py. Floats spread over
// first ± second. Bytes are first + (random & second).
type seededTensor struct {
	Stored
	first, second float32
}

func (t *seededTensor) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&t.DType, &t.Shape, &t.first, &t.second})
}

func (t seededTensor) make(name string) *Stored {
	count := uint64(1)
	for _, size := range t.Shape {
		count *= uint64(size)
	}
	if t.DType == "I32" { // It is made a byte at a time.
		count *= 4
	}
	seed := uint64(crc32.ChecksumIEEE([]byte(name))) << 32
	for i := range count {
		x := seed + i
		for _, factor := range [...]uint64{0x9e3779b97f4a7c15, 0xbf58476d1ce4e5b9, 0x94d049bb133111eb} {
			x = (x ^ x>>29) * factor
		}
		noise := byte(x >> 56)
		value := t.first + t.second*(float32(noise)-127.5)/128
		switch t.DType {
		case "BF16":
			t.Data = binary.LittleEndian.AppendUint16(t.Data, half.BF16.Encode(value))
		case "F32":
			t.Data = binary.LittleEndian.AppendUint32(t.Data, math.Float32bits(value))
		default:
			t.Data = append(t.Data, byte(t.first)+noise&byte(t.second))
		}
	}
	return &t.Stored
}

// Published returns a new folder with only the config.json of a published model, such as "DeepSeek-V3".
func Published(tb testing.TB, name string) string {
	tb.Helper()
	dir := tb.TempDir()
	data, err := familyFiles.ReadFile("published/" + name + ".json")
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "config.json"), data, 0o666)
	}
	if err != nil {
		tb.Fatal(err)
	}
	return dir
}
