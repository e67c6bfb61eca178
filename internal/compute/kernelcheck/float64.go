package kernelcheck

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/minifloat"
	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/internal/step"
	"radish/kernels"
)

// Float64 returns a device that follows the text of package program in the plainest way: scalar
// float64 loops, rounding only weights and KV. It is slow, and shares no arithmetic with the back ends.
func Float64(dtype kernels.DType) compute.Device {
	return &plainDevice{dtype: dtype, values: map[weight.Weight][]float32{}, biases: map[*weight.Matrix][]float32{}}
}

type plainDevice struct {
	dtype kernels.DType
	// values are row-major.
	values map[weight.Weight][]float32
	biases map[*weight.Matrix][]float32
}

func (d *plainDevice) Info() kernels.Info {
	return kernels.Info{Kind: "float64", Name: "float64 arithmetic", DType: d.dtype, SharesHostMemory: true}
}

func (*plainDevice) Memory() (kernels.Memory, error) { return kernels.Memory{}, errors.ErrUnsupported }

func (*plainDevice) Ceilings() (kernels.Ceilings, error) {
	return kernels.Ceilings{}, errors.ErrUnsupported
}

func (*plainDevice) Check(p *program.Program) error { return compute.Check(p) }

func (*plainDevice) WorkspaceBytes(p *program.Program, capacity compute.Capacity) (bytes int64) {
	for _, tensor := range p.Tensors {
		bytes += 8 * int64(tensor.Cols) * int64(capacity.MaxRows)
	}
	return bytes
}

func (*plainDevice) Close() error { return nil }

func (*plainDevice) InputRounding(weight.Format) float64 { return 0 }

func (d *plainDevice) Load(w weight.Weight) (err error) {
	switch w := w.(type) {
	case *weight.Vector:
		d.values[w], err = w.Floats()
	case *weight.Matrix:
		err = d.loadMatrix(w)
	case *weight.Stack:
		for _, m := range w.Matrices {
			err = cmp.Or(err, d.loadMatrix(m))
		}
	}
	return err
}

func (d *plainDevice) loadMatrix(m *weight.Matrix) (err error) {
	if d.values[m] != nil {
		return nil
	}
	var stacked []float32
	for _, part := range m.Parts {
		values, err := part.Floats()
		if err != nil {
			return err
		}
		for _, value := range values {
			if part.Quantised == nil {
				value = d.round(value)
			}
			stacked = append(stacked, value)
		}
	}
	d.values[m] = stacked
	d.biases[m], err = m.Bias()
	return err
}

func (d *plainDevice) round(value float32) float32 { return weight.HalfFormat(d.dtype).Round(value) }

func (d *plainDevice) Start(p *program.Program, capacity compute.Capacity) (compute.Engine, error) {
	e := &plainEngine{
		device: d, program: p, capacity: capacity, checker: capacity.NewChecker(p),
		tables: make([][]int32, capacity.Lanes), sampled: make([]int32, capacity.Lanes),
		windows: map[[2]int32]int32{}, pool: map[int32]plainSlot{}, host: map[int32]plainSlot{},
	}
	for _, tensor := range p.Tensors {
		e.tensors = append(e.tensors, make([]float64, tensor.Cols*capacity.MaxRows))
	}
	return e, nil
}

// plainRow is one row of a batch. It applies operations to itself.
type plainRow struct {
	*plainEngine
	index                 int
	token, lane, position int32
	seq                   *step.Seq
}

func (r plainRow) apply(op program.Op) error {
	switch op := op.(type) {
	case *program.Embed:
		for j := range op.Table.Cols() {
			r.of(op.Residual)[j] = float64(r.device.values[op.Table][int(r.token)*op.Table.Cols()+j]) * float64(op.Scale.Value())
		}
	case *program.Norm:
		r.norm(r.of(op.Dst), r.of(op.Residual), op.Weight, op.Epsilon)
	case *program.AddNorm:
		residual := r.of(op.Residual)
		for j, value := range r.of(op.Delta) {
			residual[j] = residual[j]*float64(op.ResidualScale.Value()) + value*float64(op.DeltaScale.Value())
		}
		return r.apply(&op.Norm)
	case *program.InnerNorm:
		normed := make([]float64, op.Weight.Len())
		r.norm(normed, r.of(op.Src)[:len(normed)], op.Weight, op.Epsilon)
		r.store(op.Dst, normed, op.Adds)
	case *program.Linear:
		copy(r.of(op.Dst), r.device.project(op.Matrix, r.of(op.Src), op.Activation))
	case *program.HeadLinear:
		for h, m := range op.Heads.Matrices {
			copy(r.of(op.Dst)[h*m.Rows():], r.device.multiply(m, r.of(op.Src)[h*m.Cols():][:m.Cols()]))
		}
	case *program.Experts:
		r.store(op.Dst, r.experts(op), op.Adds)
	case *program.Gather:
		for j, col := range op.Columns.Indexes {
			r.of(op.Dst)[op.FirstCol+j] = r.of(op.Src)[col]
		}
	case *program.Gate:
		copy(r.of(op.Dst), activate(op.Activation, r.of(op.Gate), r.of(op.Up)))
	case *program.StoreKV:
		r.storeKV(op)
	case *program.Attend:
		r.attend(op)
	case *program.Convolve:
		r.convolve(op)
	case *program.Recur:
		r.recur(op)
	case *program.GatedNorm:
		r.gatedNorm(op)
	case *program.Pointwise:
		pointwise(op.Function, r.of(op.Dst), r.of(op.Src))
	case *program.Tap:
		copy(r.of(op.Dst)[op.FirstCol:], r.of(op.Residual))
	case *program.OutputRowsOnly, *program.Logits:
	default:
		return fmt.Errorf("float64 arithmetic has no operation %s", op.Name())
	}
	return nil
}

// of returns the row's values in a tensor.
func (r plainRow) of(t program.Tensor) []float64 {
	cols := r.program.Cols(t)
	return r.tensors[t][r.index*cols:][:cols]
}

func dot(x []float64, y []float32) (sum float64) {
	for i, value := range x {
		sum += value * float64(y[i])
	}
	return sum
}

func (d *plainDevice) multiply(m *weight.Matrix, x []float64) []float64 {
	values, bias := d.values[m], d.biases[m]
	y := make([]float64, m.Rows())
	for i := range y {
		y[i] = dot(x, values[i*len(x):])
		if bias != nil {
			y[i] += float64(bias[i])
		}
	}
	return y
}

// project is multiply, and for a gated matrix its activation.
func (d *plainDevice) project(m *weight.Matrix, x []float64, activation program.Activation) []float64 {
	y := d.multiply(m, x)
	if m.Gated {
		return activate(activation, y[:len(y)/2], y[len(y)/2:])
	}
	return y
}

func activate(activation program.Activation, gates, ups []float64) (y []float64) {
	for j, gate := range gates {
		y = append(y, activation.Apply(gate, ups[j]))
	}
	return y
}

// store sets the row's leading columns of a tensor, or adds to them.
func (r plainRow) store(t program.Tensor, values []float64, adds bool) {
	for j, value := range values {
		if adds {
			value += r.of(t)[j]
		}
		r.of(t)[j] = value
	}
}

// norm takes nil for weights of 1.
func (r plainRow) norm(dst, src []float64, weights *weight.Vector, epsilon float32) {
	var squares float64
	for _, value := range src {
		squares += value * value
	}
	rms := math.Sqrt(squares/float64(len(src)) + float64(epsilon))
	for i, value := range src {
		dst[i] = value / rms
		if weights != nil {
			dst[i] *= float64(r.device.values[weights][i])
		}
	}
}

// kv returns a layer's K heads and then any V heads at one of the lane's positions.
func (r plainRow) kv(layer program.AttentionLayer, position int32) []float32 {
	cache := layer.Attention.Cache
	slot := r.tables[r.lane][position]
	if cache.Kind == program.Window {
		slot = r.windows[[2]int32{r.lane, position}]
	}
	return r.stored(slot, cache, cache.Planes()*cache.KVHeads*cache.HeadSize, layer.Layer)
}

// stored returns a layer's values in a slot. Each layer has so many, and they are NaN until they are written.
func (r plainRow) stored(slot int32, cache *program.Cache, size, layer int) []float32 {
	if r.pool[slot] == nil {
		r.pool[slot] = plainSlot{}
	}
	if r.pool[slot][cache] == nil {
		r.pool[slot][cache] = slices.Repeat([]float32{float32(math.NaN())}, cache.Layers*size)
	}
	return r.pool[slot][cache][layer*size:][:size]
}

func (r plainRow) storeKV(op *program.StoreKV) {
	a := op.Attention
	size := a.Cache.HeadSize
	heads := r.of(op.QKV)
	for h := range a.Heads + a.Cache.KVHeads {
		head := heads[h*size:][:size]
		weights := op.QNorm
		if h >= a.Heads {
			weights = op.KNorm
		}
		if weights != nil {
			r.norm(head, head, weights, op.Epsilon)
		}
		for j, frequency := range a.Rope.InvFreq {
			if frequency == 0 {
				continue
			}
			sin, cos := math.Sincos(float64(float32(float32(r.position) * frequency)))
			x, y := head[j]*float64(a.Rope.Scale), head[j+size/2]*float64(a.Rope.Scale)
			head[j], head[j+size/2] = x*cos-y*sin, y*cos+x*sin
		}
	}
	for j := range a.QueryCols() {
		heads[j] *= a.Growth.At(r.position)
	}
	if op.NormsValues {
		for value := range slices.Chunk(heads[(a.Heads+a.Cache.KVHeads)*size:], size) {
			r.norm(value, value, nil, op.Epsilon)
		}
	}
	stored := r.kv(op.AttentionLayer, r.position)
	for j, value := range heads[a.QueryCols():] {
		scale := op.KeyScale
		if j >= a.Cache.KVHeads*size {
			scale = op.ValueScale
		}
		stored[j] = r.device.round(float32(value))
		if a.Cache.FP8 {
			stored[j] = scale * minifloat.DecodeE4M3(minifloat.EncodeE4M3(float32(value)/scale))
		}
	}
}

func (r plainRow) attend(op *program.Attend) {
	a := op.Attention
	size := a.Cache.HeadSize
	var context [][]float32
	for position := int32(a.FirstKey(int(r.position))); position <= r.position; position++ {
		context = append(context, r.kv(op.AttentionLayer, position))
	}
	scores := make([]float64, len(context), len(context)+1)
	clear(r.of(op.Dst))
	for h := range a.Heads {
		query := r.of(op.QKV)[h*size:][:size]
		out := r.of(op.Dst)[h*size:][:size]
		keyAt := h / a.Group() * size
		valueAt := keyAt + (a.Cache.Planes()-1)*a.Cache.KVHeads*size
		for position, stored := range context {
			scores[position] = dot(query, stored[keyAt:]) * a.Scale
		}
		withSink := scores
		if op.Sinks != nil {
			withSink = append(withSink, float64(r.device.values[op.Sinks][h]))
		}
		for position, logprob := range logSoftmax(withSink)[:len(context)] {
			p := math.Exp(logprob)
			for j := range out {
				out[j] += p * float64(context[position][valueAt+j])
			}
		}
	}
}

func logSoftmax(x []float64) []float64 {
	most := slices.Max(x)
	var sum float64
	for _, value := range x {
		sum += math.Exp(value - most)
	}
	total := most + math.Log(sum)
	y := make([]float64, len(x))
	for i, value := range x {
		y[i] = value - total
	}
	return y
}
