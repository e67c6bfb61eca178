package weight

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// View is a tensor, or a part of one, that has not been read yet. Its elements are little-endian.
// Making a view from another reads nothing and changes neither. Views may be read from several
// goroutines at once. The zero value stands for a tensor that is absent.
type View struct {
	Type  Element
	Shape []int

	data io.ReaderAt
	// offset and strides count elements.
	offset  int64
	strides []int64
}

// NewView returns a view of all of a row-major tensor.
func NewView(element Element, data io.ReaderAt, shape ...int) View {
	return View{Type: element, Shape: shape, data: data, strides: rowMajor(shape)}
}

func rowMajor(shape []int) []int64 {
	strides := make([]int64, len(shape))
	stride := int64(1)
	for axis := len(shape) - 1; axis >= 0; axis-- {
		strides[axis] = stride
		stride *= int64(shape[axis])
	}
	return strides
}

// Exists is false for the zero value.
func (v View) Exists() bool { return v.data != nil }

// Len returns the number of elements.
func (v View) Len() int64 {
	if !v.Exists() {
		return 0
	}
	count := int64(1)
	for _, size := range v.Shape {
		count *= int64(size)
	}
	return count
}

// Slice keeps the indexes [from, to) of an axis.
func (v View) Slice(axis, from, to int) View {
	if from < 0 || from > to || to > v.Shape[axis] {
		panic(fmt.Sprintf("weight: [%d, %d) is outside axis %d of %v", from, to, axis, v.Shape))
	}
	v.Shape = slices.Clone(v.Shape)
	v.Shape[axis] = to - from
	v.offset += int64(from) * v.strides[axis]
	return v
}

// Every keeps the indexes first, first+step, first+2*step and so on of an axis.
func (v View) Every(axis, first, step int) View {
	v = v.Slice(axis, first, v.Shape[axis])
	v.Shape[axis] = (v.Shape[axis] + step - 1) / step
	v.strides = slices.Clone(v.strides)
	v.strides[axis] *= int64(step)
	return v
}

// At keeps one index of the first axis, and drops that axis.
func (v View) At(index int) View {
	v = v.Slice(0, index, index+1)
	v.Shape, v.strides = v.Shape[1:], v.strides[1:]
	return v
}

// Transposed swaps the last two axes.
func (v View) Transposed() View {
	last := len(v.Shape) - 1
	v.Shape, v.strides = slices.Clone(v.Shape), slices.Clone(v.strides)
	v.Shape[last-1], v.Shape[last] = v.Shape[last], v.Shape[last-1]
	v.strides[last-1], v.strides[last] = v.strides[last], v.strides[last-1]
	return v
}

// Reshaped gives another shape to the elements of a view that is row-major.
func (v View) Reshaped(shape ...int) View {
	reshaped := NewView(v.Type, v.data, shape...)
	reshaped.offset = v.offset
	if reshaped.Len() != v.Len() || !slices.Equal(v.strides, rowMajor(v.Shape)) {
		panic(fmt.Sprintf("weight: a view of shape %v with strides %v cannot take the shape %v", v.Shape, v.strides, shape))
	}
	return reshaped
}

// Read fills the start of dst with the elements' bytes, in row-major order.
func (v View) Read(dst []byte) error {
	if v.Len() == 0 {
		return nil
	}
	if err := v.readInto(dst, rowMajor(v.Shape)); err != nil {
		return fmt.Errorf("cannot read weights of shape %v: %w", v.Shape, err)
	}
	return nil
}

// gatherBytes is the most that is read at once in order to pick scattered elements from it.
const gatherBytes = 64 << 10

// Rows are read one by one if the gaps between them are so large that this costs less, or are such a share of a
// row that a rank would read much of the others' columns.
const gapBytes, gapShare = 2 << 10, 16

// hasWideGaps is for a matrix whose rows lie apart.
func (v View) hasWideGaps() bool {
	cols := int64(v.Shape[1])
	gap := v.strides[0] - cols
	return gap*int64(v.Type.Bytes()) >= gapBytes || gap*gapShare > cols
}

// readInto puts each element at the place in dst that strides give it.
func (v View) readInto(dst []byte, strides []int64) error {
	size := int64(v.Type.Bytes())
	span, widest, inOrder := int64(1), 0, true
	for axis, count := range v.Shape {
		if count == 1 {
			continue
		}
		span += int64(count-1) * v.strides[axis]
		inOrder = inOrder && v.strides[axis] == strides[axis]
		if v.Shape[widest] == 1 || v.strides[axis] > v.strides[widest] {
			widest = axis
		}
	}
	if inOrder && span == v.Len() {
		return v.readRun(dst[:span*size])
	}
	if len(v.Shape) == 2 && v.strides[1] == 1 && strides[1] == 1 && v.hasWideGaps() {
		return v.readRows(dst, strides[0]*size)
	}
	if span*size <= gatherBytes {
		run := make([]byte, span*size)
		if err := v.readRun(run); err != nil {
			return err
		}
		gather(dst, run, v.Shape, strides, v.strides, size)
		return nil
	}
	half := v.Shape[widest] / 2
	if err := v.Slice(widest, 0, half).readInto(dst, strides); err != nil {
		return err
	}
	return v.Slice(widest, half, v.Shape[widest]).readInto(dst[int64(half)*strides[widest]*size:], strides)
}

// Runs are Count runs of Bytes each, from Offset on. Their starts are Stride bytes apart in the data, and
// DstStride where they are read to.
type Runs struct{ Offset, Bytes, Count, Stride, DstStride int64 }

// RunReader is data that may have a faster way to read many runs than one by one.
type RunReader interface {
	// ReadRuns reports whether it has read them.
	ReadRuns(dst []byte, runs Runs) bool
}

// readRows reads the rows of a matrix, and nothing between them.
func (v View) readRows(dst []byte, dstRowBytes int64) error {
	size := int64(v.Type.Bytes())
	runs := Runs{Offset: v.offset * size, Bytes: int64(v.Shape[1]) * size, Count: int64(v.Shape[0]), Stride: v.strides[0] * size, DstStride: dstRowBytes}
	if reader, readsRuns := v.data.(RunReader); readsRuns && reader.ReadRuns(dst, runs) {
		return nil
	}
	for row := range int64(v.Shape[0]) {
		if err := v.readRun(dst[row*dstRowBytes:][:runs.Bytes]); err != nil {
			return err
		}
		v.offset += v.strides[0]
	}
	return nil
}

// readRun reads consecutive bytes from the view's first element on.
func (v View) readRun(dst []byte) error {
	n, err := v.data.ReadAt(dst, v.offset*int64(v.Type.Bytes()))
	if n == len(dst) {
		return nil
	}
	if err == nil || errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func gather(dst, src []byte, shape []int, dstStrides, srcStrides []int64, size int64) {
	if len(shape) == 1 && dstStrides[0] == 1 && srcStrides[0] == 1 {
		copy(dst, src[:int64(shape[0])*size])
		return
	}
	for i := range int64(shape[0]) {
		to, from := dst[i*dstStrides[0]*size:], src[i*srcStrides[0]*size:]
		if len(shape) == 1 {
			copy(to, from[:size])
		} else {
			gather(to, from, shape[1:], dstStrides[1:], srcStrides[1:], size)
		}
	}
}
