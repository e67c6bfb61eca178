package quant

import (
	"math"
	"math/bits"

	"radish/internal/compute/half"
	"radish/internal/compute/minifloat"
	"radish/internal/compute/weight"
)

// The formats to which a 16-bit matrix can be rounded as it is loaded.
var (
	// RoundedFP8 scales each row so that its largest weight is E4M3's largest value.
	RoundedFP8 = weight.Format{Code: weight.FP8}
	// RoundedInt8 has the same bits as GGUF's Q8_0.
	RoundedInt8 = weight.Format{Code: weight.Int8, GroupCols: 32, ScaleType: weight.F16}
	// RoundedInt4 gives each group's largest weight the code for -8, so half of its scales are negative.
	// A search for the scale of least squared error would clip that weight, and costs more perplexity.
	RoundedInt4 = weight.Format{Code: weight.Int4, GroupCols: 64, ScaleType: weight.F16}
)

// Round returns a matrix of floating-point values in one of the rounded formats. It reads nothing yet.
func Round(values Tensor, format weight.Format) weight.Quantised {
	return rounded{values: values, format: format}
}

type rounded struct {
	values Tensor
	format weight.Format
	// firstRow counts the checkpoint's rows that a cut has left out before its own.
	firstRow int
}

func (m rounded) Format() weight.Format { return m.format }

func (m rounded) Shape() (rows, cols int) { return m.values.Shape[0], m.values.Shape[1] }

// roundElements is how many weights are widened at a time, so that they stay in the processor's cache.
const roundElements = 1 << 15

// Read takes whole rows, since a row's scale depends on all of its columns.
func (m rounded) Read(dst *weight.Block, rows, cols weight.Span) error {
	width := m.values.Shape[1]
	stepRows := max(1, roundElements/width)
	for first := 0; first < dst.Rows; first += stepRows {
		count := min(stepRows, dst.Rows-first)
		values, err := dst.Reader.Floats(m.values.Slice(0, rows.From+first, rows.From+first+count))
		if err != nil {
			return m.values.errorf("cannot be read: %w", err)
		}
		for i := range count {
			if !m.roundRow(dst, first+i, values[i*width:][:width], cols) {
				return m.values.errorf("has a weight in row %d that is not a number, or too large for %v; %s", m.firstRow+rows.From+first+i, m.format.Code, downloadAgain)
			}
		}
	}
	return nil
}

// roundRow reports whether all of the row's scales are finite.
func (m rounded) roundRow(dst *weight.Block, row int, values []float32, cols weight.Span) bool {
	codes := dst.Codes[row*dst.Cols:][:dst.Cols]
	if m.format.Code == weight.FP8 {
		dst.RowScales[row] = roundFP8(codes, values[cols.From:cols.To], largest(values))
		return isFinite(dst.RowScales[row])
	}
	roundGroup := roundInt8
	if m.format.Code == weight.Int4 {
		roundGroup = roundInt4
	}
	groups := m.format.Groups(dst.Cols)
	for group := range groups {
		from := group * m.format.GroupCols
		to := min(from+m.format.GroupCols, dst.Cols)
		scale := roundGroup(codes[from:to], values[cols.From+from:cols.From+to])
		if !isFinite(scale) {
			return false
		}
		dst.Scales[row*groups+group] = scale
	}
	return true
}

// largest returns the value of the greatest magnitude, with its sign. A NaN counts as the greatest.
// The length is a multiple of 4.
func largest(values []float32) float32 {
	// With the sign moved to the lowest bit, magnitudes compare as integers.
	key := func(x float32) uint32 { return bits.RotateLeft32(math.Float32bits(x), 1) }
	var most uint32
	for ; len(values) >= 4; values = values[4:] {
		most = max(most, max(max(key(values[0]), key(values[1])), max(key(values[2]), key(values[3]))))
	}
	return math.Float32frombits(bits.RotateLeft32(most, -1))
}

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ (1 << 31)) }

func isFinite(x float32) bool { return abs(x) <= math.MaxFloat32 }

// inverse returns 1/scale, or 0 for a scale that is too small to have an inverse.
func inverse(scale float32) float32 {
	if abs(scale) < 0x1p-120 {
		return 0
	}
	return 1 / scale
}

func roundFP8(codes []byte, values []float32, rowLargest float32) (scale float32) {
	scale = abs(rowLargest) / minifloat.MaxE4M3
	factor := inverse(scale)
	for i, value := range values {
		codes[i] = minifloat.EncodeE4M3(value * factor)
	}
	return scale
}

func roundInt8(codes []byte, values []float32) (scale float32) {
	scale = abs(largest(values)) / math.MaxInt8
	factor := 2 * inverse(scale)
	codes = codes[:len(values)]
	for i, value := range values {
		// This rounds to nearest, and halves away from zero.
		halves := int32(value * factor)
		codes[i] = byte(halves - halves/2)
	}
	return half.F16.Round(scale)
}

func roundInt4(codes []byte, values []float32) (scale float32) {
	scale = largest(values) / -weight.DefaultZero
	factor := inverse(scale)
	codes = codes[:len(values)]
	for i, value := range values {
		// The conversion keeps the product apart from the sum, so that all processors give one result.
		codes[i] = byte(min(15, int32(float32(value*factor)+(weight.DefaultZero+0.5))))
	}
	return half.F16.Round(scale)
}
