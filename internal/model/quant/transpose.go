package quant

import (
	"sync"

	"radish/internal/compute/weight"
)

// stripeBytes is about the size of a stripe. Wider ones need fewer reads, and more memory.
const stripeBytes = 2 << 20

// transpose returns the transpose of a matrix whose elements have 1, 2 or 4 bytes.
//
// A device asks for a few rows at a time. Here those are a few bytes from every row of the file, so
// a plain transposed view would make a tiny read for each. Instead a wide stripe of columns is read
// once, shared by the goroutines that need it, and dropped when all of it has been handed out.
func transpose(t Tensor) Tensor {
	return Tensor{t.Name, weight.NewView(t.Type, newStripes(t.View), t.Shape[1], t.Shape[0])}
}

func newStripes(stored weight.View) *stripes {
	columnBytes := stored.Shape[0] * stored.Type.Bytes()
	return &stripes{
		stored: stored, columnBytes: columnBytes, width: max(1, stripeBytes/columnBytes),
		open: map[int]*stripe{}, excessBytes: map[int]int{},
	}
}

type stripes struct {
	stored weight.View
	// width counts a stripe's columns.
	columnBytes, width int

	mu   sync.Mutex
	open map[int]*stripe
	// excessBytes has what a dropped stripe handed out beyond its size, as when several ranks each read all
	// of it. That counts as read when it opens again, or the last reader would leave it open.
	excessBytes map[int]int
	// crops has those that are shared, by their spans.
	crops sync.Map
}

type stripe struct {
	// load returns the stripe's columns, one after another.
	load        func() ([]byte, error)
	unreadBytes int
}

func (s *stripes) ReadAt(p []byte, offset int64) (n int, err error) {
	fullBytes := int64(s.width * s.columnBytes)
	for n < len(p) {
		index, start := int(offset/fullBytes), int(offset%fullBytes)
		count := min(len(p)-n, int(fullBytes)-start)
		data, err := s.take(index, count).load()
		if err != nil {
			return n, err
		}
		n += copy(p[n:], data[start:start+count])
		offset += int64(count)
	}
	return n, nil
}

// take returns a stripe, and counts some of its bytes as read.
func (s *stripes) take(index, count int) *stripe {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := s.open[index]
	if taken == nil {
		view := s.stored.Slice(1, index*s.width, min((index+1)*s.width, s.stored.Shape[1]))
		taken = &stripe{unreadBytes: view.Shape[1]*s.columnBytes - s.excessBytes[index]}
		taken.load = sync.OnceValues(func() ([]byte, error) { return readTransposed(view) })
		s.open[index] = taken
	}
	taken.unreadBytes -= count
	if taken.unreadBytes <= 0 {
		delete(s.open, index)
		s.excessBytes[index] = -taken.unreadBytes
	}
	return taken
}

func readTransposed(view weight.View) ([]byte, error) {
	// A few rows at a time stay in the processor's cache.
	const stepRows = 32
	rows, cols, size := view.Shape[0], view.Shape[1], view.Type.Bytes()
	dst := make([]byte, rows*cols*size)
	var reader weight.Reader
	for first := 0; first < rows; first += stepRows {
		count := min(stepRows, rows-first)
		src, err := reader.Bytes(view.Slice(0, first, first+count))
		if err != nil {
			return nil, err
		}
		for col := range cols {
			copyStrided(dst[(col*rows+first)*size:][:count*size], src[col*size:], cols*size, size)
		}
	}
	return dst, nil
}

// copyStrided fills dst with elements that lie strideBytes apart in src.
func copyStrided(dst, src []byte, strideBytes, size int) {
	switch size {
	case 4:
		for i := range len(dst) / 4 {
			*(*[4]byte)(dst[4*i:]) = [4]byte(src[i*strideBytes:])
		}
	case 2:
		for i := range len(dst) / 2 {
			*(*[2]byte)(dst[2*i:]) = [2]byte(src[i*strideBytes:])
		}
	default:
		for i := range dst {
			dst[i] = src[i*strideBytes]
		}
	}
}
