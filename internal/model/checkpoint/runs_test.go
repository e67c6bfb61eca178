package checkpoint_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"radish/internal/model/checkpoint"
	"radish/internal/testutil/testmodel"
)

func TestColumnsOfManyRowsAreReadOrAreAnError(t *testing.T) {
	const rows, cols = 300, 100
	var values, want []float32
	for i := range rows * cols {
		values = append(values, float32(i))
		if i >= 7*cols && 25 <= i%cols && i%cols < 50 {
			want = append(want, float32(i))
		}
	}
	path := filepath.Join(t.TempDir(), "model.safetensors")
	if err := testmodel.WriteSafetensors(path, "F32", []testmodel.Tensor{{Name: "m", Shape: []int{rows, cols}, Values: values}}); err != nil {
		t.Fatal(err)
	}
	files, err := checkpoint.Open(filepath.Dir(path))
	if err != nil {
		t.Fatal(err)
	}
	defer files.Close()
	view := files.Stored("m").Slice(0, 7, rows).Slice(1, 25, 50)
	if got, err := view.Floats(); err != nil || !slices.Equal(got, want) {
		t.Errorf("it reads other elements (%v)", err)
	}
	whole, err := os.Stat(path)
	if err != nil {
		t.Fatal(err)
	}
	// The first size ends within the last run. A mapping shows zeros for the rest of that page, and does not fault.
	for _, size := range []int64{whole.Size() - 4*60, 10_000} {
		if err := os.Truncate(path, size); err != nil {
			t.Fatal(err)
		}
		if _, err := view.Floats(); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("of a file that has shrunk to %d bytes, the error is %v", size, err)
		}
	}
}
