package quant

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"radish/internal/compute/weight"
)

// counted counts the bytes that are read from it.
type counted struct {
	io.ReaderAt
	bytes atomic.Int64
}

func (c *counted) ReadAt(p []byte, offset int64) (int, error) {
	c.bytes.Add(int64(len(p)))
	return c.ReaderAt.ReadAt(p, offset)
}

// Each rank reads all of a matrix that is not divided, and they do so at the same time.
func TestNoStripeIsKeptAfterSeveralReadersOfAllOfIt(t *testing.T) {
	const rows, cols, readers = 8, 100, 2
	file := &counted{ReaderAt: bytes.NewReader(make([]byte, rows*cols))}
	transposed := transpose(Tensor{View: weight.NewView(weight.U8, file, rows, cols)})
	got := make([]byte, rows*cols)
	for _, block := range []weight.Span{{To: 64}, {From: 64, To: cols}} {
		for range readers {
			if err := transposed.Slice(0, block.From, block.To).Read(got); err != nil {
				t.Fatal(err)
			}
		}
	}
	file.ReaderAt = bytes.NewReader(nil)
	if err := transposed.At(0).Read(got); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the stripe is still in memory, error %v", err)
	}
}

// The matrices have three stripes, of which the last is narrow, and blocks lie across their edges.
func TestGoroutinesShareOneReadOfATransposedMatrix(t *testing.T) {
	const rows, blockRows = 1030, 48
	for element, cols := range map[weight.Element]int{weight.I32: 1100, weight.F16: 2200} {
		size := element.Bytes()
		data := make([]byte, rows*cols*size)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		file := &counted{ReaderAt: bytes.NewReader(data)}
		transposed := transpose(Tensor{View: weight.NewView(element, file, rows, cols)})

		got := make([]byte, len(data))
		var group errgroup.Group
		for first := 0; first < cols; first += blockRows {
			group.Go(func() error {
				return transposed.Slice(0, first, min(first+blockRows, cols)).Read(got[first*rows*size:])
			})
		}
		if err := group.Wait(); err != nil || file.bytes.Load() != int64(len(data)) {
			t.Errorf("%s: it read %d bytes of %d, error %v", element, file.bytes.Load(), len(data), err)
		}
		for i := range rows * cols {
			if row, col := i/cols, i%cols; !bytes.Equal(got[(col*rows+row)*size:][:size], data[i*size:][:size]) {
				t.Fatalf("%s: row %d, column %d is wrong", element, row, col)
			}
		}

		// A stripe that was kept would answer without the file.
		file.ReaderAt = bytes.NewReader(nil)
		for _, col := range []int{0, cols / 2, cols - 1} {
			if err := transposed.At(col).Read(got); !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Errorf("%s: column %d is still in memory, error %v", element, col, err)
			}
		}
	}
}
