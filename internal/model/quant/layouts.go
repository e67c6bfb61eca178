package quant

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"radish/internal/compute/weight"
)

// opener finds the parts of a packed matrix among a module's tensors. It removes each tensor that it
// takes, and keeps the first error.
type opener struct {
	Module
	*packed
	method string
	scheme scheme
	err    error
}

func (o *opener) fail(errs ...error) { o.err = cmp.Or(o.err, cmp.Or(errs...)) }

func (o *opener) has(name string) bool {
	_, found := o.Tensors[name]
	return found
}

// take returns the first of these tensors that the module has.
func (o *opener) take(names ...string) Tensor {
	for _, name := range names {
		if tensor, found := o.first(name); found {
			delete(o.Tensors, name)
			return tensor
		}
	}
	o.fail(lacks(o.Module, names[0]))
	return Tensor{}
}

func (o *opener) takeAs(name string, element weight.Element, shape ...int) Tensor {
	tensor := o.take(name)
	o.fail(tensor.checkType(element), tensor.checkShape(shape...))
	return tensor
}

func (o *opener) open() {
	code := o.scheme.code
	isGPTQOrAWQ := o.method == methodGPTQ || o.method == methodAWQ
	switch {
	case o.has("qweight") && isGPTQOrAWQ:
		o.openTransposed()
	case o.has("weight_packed") && (code == weight.Int4 || code == weight.Int8) && !isGPTQOrAWQ:
		o.openPackedIntegers()
	case o.has("weight_packed") && code == weight.FP4:
		o.openFP4("weight_packed", "weight_global_scale")
		o.factor = 1 / o.factor
	case o.has("weight_blocks") && o.method == methodMXFP4:
		o.openBlocks()
	case o.has("weight") && code == weight.FP4:
		o.openFP4("weight", "weight_scale_2")
	case o.has("weight") && !o.scheme.hasZeros && !isGPTQOrAWQ:
		o.openBytes()
	default:
		o.fail(o.take(matrixNames...).errorf("is not in the layout of %s in %v, which the config describes; %s", o.method, code, useOwnConfig))
	}
}

// groups returns the number of scales that the checkpoint has for a row.
func (o *opener) groups() int { return ceilDiv(o.cols, cmp.Or(o.scheme.groupCols, o.cols)) }

// setScales takes a tensor with a row of scales for each block of rows.
func (o *opener) setScales(scales Tensor) {
	if scales.Type == weight.U8 {
		scales.Type = weight.E8M0
	}
	switch s := o.scheme; {
	case s.scaleType == weight.E4M3 || s.scaleType == weight.E8M0:
		o.fail(scales.checkType(s.scaleType))
	case o.method != methodFP8 || scales.Type != weight.E8M0:
		o.fail(scales.checkType(floatTypes...))
	}
	o.blockRows = cmp.Or(o.scheme.blockRows, o.rows)
	if o.scheme.mayScaleRows && scales.Len() == int64(o.rows) {
		o.blockRows = 1
	}
	var err error
	o.scales, err = scales.asGrid(ceilDiv(o.rows, o.blockRows), o.groups())
	o.fail(err)
	o.format = o.scheme.format(scales.Type)
}

// openBytes reads a byte for each weight: FP8, or integers that are not packed.
func (o *opener) openBytes() {
	element := weight.E4M3
	if o.scheme.code != weight.FP8 {
		element = weight.I8
		o.scheme.code = weight.Int8
	}
	o.codes = plane{Tensor: o.takeAs("weight", element, o.rows, o.cols), bits: 8}
	// Despite its name, weight_scale_inv multiplies.
	names := []string{"weight_scale", "weight_scale_inv"}
	if o.method == methodFP8 && o.scheme.groupCols > 0 {
		slices.Reverse(names)
	}
	o.setScales(o.take(names...))
	o.takeOrder("weight_g_idx")
}

// openFP4 reads two codes to a byte. NVFP4 also has a scale for the whole tensor.
func (o *opener) openFP4(codes, tensorScale string) {
	o.codes = plane{Tensor: o.takeAs(codes, weight.U8, o.rows, o.cols/2), bits: 4}
	o.setScales(o.take("weight_scale"))
	if o.scheme.scaleType == weight.E4M3 {
		var err error
		o.factor, err = o.take(tensorScale).positiveScalar()
		o.fail(err)
	}
}

// openBlocks reads MXFP4 as transformers saves it, with an axis for the groups.
func (o *opener) openBlocks() {
	groupBytes := o.scheme.groupCols / 2
	o.codes = plane{Tensor: o.takeAs("weight_blocks", weight.U8, o.rows, o.groups(), groupBytes), bits: 4}
	if o.err == nil {
		o.codes.View = o.codes.Reshaped(o.rows, o.groups()*groupBytes)
	}
	o.setScales(o.take("weight_scales"))
}

// signBit turns an 8-bit code that is stored with an offset of 128 into two's complement.
const signBit = 0x80

// setPackedCodes takes integers that are packed into words along the rows.
func (o *opener) setPackedCodes(codes Tensor) {
	o.codes = plane{Tensor: codes, bits: o.scheme.code.Bits()}
	if o.scheme.code == weight.Int8 {
		o.codes.offset = signBit
	}
}

func (o *opener) perWord() int { return 32 / o.scheme.code.Bits() }

// openPackedIntegers reads compressed-tensors' pack-quantized.
func (o *opener) openPackedIntegers() {
	o.setPackedCodes(o.takeAs("weight_packed", weight.I32, o.rows, ceilDiv(o.cols, o.perWord())))
	o.setScales(o.take("weight_scale"))
	if o.scheme.hasZeros {
		zeros := o.takeAs("weight_zero_point", weight.I32, ceilDiv(o.rows, o.perWord()), o.groups())
		o.zeros = plane{Tensor: zeros, bits: 4, rowsInWord: &inOrder}
	}
	if o.has("weight_shape") {
		tensor := o.take("weight_shape")
		if shape := o.readIntegers(tensor, 2); o.err == nil && (shape[0] != int64(o.rows) || shape[1] != int64(o.cols)) {
			o.fail(tensor.errorf("holds %v where the config implies [%d %d]; %s", shape, o.rows, o.cols, useOwnConfig))
		}
	}
	o.takeOrder("weight_g_idx")
}

// openTransposed reads AWQ and GPTQ, whose tensors have a column for each output.
func (o *opener) openTransposed() {
	bits, rowWords := o.scheme.code.Bits(), ceilDiv(o.rows, o.perWord())
	codesShape := []int{ceilDiv(o.cols, o.perWord()), o.rows}
	if o.method == methodAWQ {
		codesShape = []int{o.cols, rowWords}
	}
	codes := o.takeAs("qweight", weight.I32, codesShape...)
	zeros := o.takeAs("qzeros", weight.I32, o.groups(), rowWords)
	scales := o.take("scales")
	o.fail(scales.checkType(floatTypes...), scales.checkShape(o.groups(), o.rows))
	if o.err != nil {
		return
	}
	o.setPackedCodes(transpose(codes))
	o.setScales(transpose(scales))
	o.zeros = plane{Tensor: transpose(zeros), bits: bits, rowsInWord: &inOrder, offset: o.scheme.zeroOffset}
	if o.method == methodAWQ {
		o.codes.rowsInWord = &awqOrder
		o.zeros.rowsInWord = &awqOrder
		return
	}
	o.takeOrder("g_idx")
}

// takeOrder reads each column's group. If the groups are shuffled, it sorts the columns by group.
func (o *opener) takeOrder(name string) {
	if !o.has(name) && !o.scheme.isShuffled {
		return
	}
	tensor := o.take(name)
	groups := o.readIntegers(tensor, o.cols)
	// compressed-tensors fills the tensor with -1 if it is not used.
	if o.err != nil || slices.Max(groups) == -1 && !o.scheme.isShuffled {
		return
	}
	order := make([]int32, o.cols)
	for col := range order {
		order[col] = int32(col)
	}
	slices.SortStableFunc(order, func(a, b int32) int { return cmp.Compare(groups[a], groups[b]) })
	groupCols := cmp.Or(o.scheme.groupCols, o.cols)
	for place, col := range order {
		if groups[col] != int64(place/groupCols) {
			o.fail(tensor.errorf("does not put %d columns in each of %d groups; %s", groupCols, o.groups(), useOwnConfig))
			return
		}
	}
	if slices.IsSorted(order) {
		return
	}
	if o.Role == Embedding {
		o.fail(tensor.errorf("shuffles the columns of the embeddings, which is not supported; %s", useAnother))
	}
	o.order = order
}

func (o *opener) readIntegers(t Tensor, length int) []int64 {
	if o.fail(t.checkType(weight.I32, weight.I64), t.checkShape(length)); o.err != nil {
		return nil
	}
	data, err := new(weight.Reader).Bytes(t.View)
	if err != nil {
		o.fail(t.errorf("cannot be read: %w", err))
	}
	values := make([]int64, length)
	for i := range values {
		if t.Type == weight.I32 {
			values[i] = int64(int32(binary.LittleEndian.Uint32(data[4*i:])))
		} else {
			values[i] = int64(binary.LittleEndian.Uint64(data[8*i:]))
		}
	}
	return values
}

// checkRest goes through the tensors that the matrix is not made of. An unknown one might change what
// the module computes, as ModelOpt's pre_quant_scale does. format describes the matrix.
func (o *opener) checkRest(format string) {
	for _, name := range slices.Sorted(maps.Keys(o.Tensors)) {
		tensor := o.take(name)
		switch name {
		case "bias", "input_zero_point", "output_zero_point", "k_bias", "v_bias", "e_score_correction_bias":
		case "input_scale", "input_global_scale", "activation_scale", "input_scale_ub", "output_scale", "q_scale", "k_scale", "v_scale":
			// No activation is rounded by a saved scale, but a damaged one is a sign of damaged weights.
			if tensor.Type.DType() != "" && (name != "input_global_scale" || !tensor.isUncalibrated()) {
				_, err := tensor.readScales(new(weight.Reader), tensor.View)
				o.fail(err)
			}
		case "weight_zero_point":
			isZero, err := tensor.isAllZero()
			if o.fail(err); !isZero {
				o.fail(tensor.errorf("is not all zeros, though the config says symmetric; %s", useOwnConfig))
			}
		default:
			o.fail(tensor.errorf("has no place beside %s, so the layer cannot be computed as it was meant to be; %s", format, useAnother))
		}
	}
}

// isUncalibrated reports whether a scale is infinite, as compressed-tensors makes it for the inputs of an expert
// that calibration never reached.
func (t Tensor) isUncalibrated() bool {
	scales, err := t.Floats()
	return err == nil && len(scales) == 1 && math.IsInf(float64(scales[0]), 1)
}
