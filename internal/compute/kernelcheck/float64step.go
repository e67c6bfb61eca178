package kernelcheck

import (
	"cmp"
	"errors"
	"math"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/step"
	"radish/kernels"
)

// plainEngine is the float64 device's engine. It finishes each call before it returns.
type plainEngine struct {
	device   *plainDevice
	program  *program.Program
	capacity compute.Capacity
	checker  *step.Checker
	tensors  [][]float64
	// tables and sampled are by lane; pool and host by slot.
	tables     [][]int32
	sampled    []int32
	pool, host map[int32]plainSlot
	restored   int
	// windows has the first window slot of each lane and position. This device uses no other.
	windows map[[2]int32]int32

	batch   *step.Batch
	results []*step.Result
}

// plainSlot holds one token's KV in each cache.
type plainSlot map[*program.Cache][]float32

func (s plainSlot) clone() plainSlot {
	copied := plainSlot{}
	for cache, values := range s {
		copied[cache] = slices.Clone(values)
	}
	return copied
}

func (e *plainEngine) Facts() []kernels.Fact { return nil }

func (e *plainEngine) Close() error { return nil }

// The reference is never served, so no disk tier asks for its bytes.
var errNoBytes = errors.New("the float64 device keeps its slots as numbers, not as bytes")

func (e *plainEngine) Arithmetic() []string             { return []string{"float64"} }
func (e *plainEngine) Offloaded() (int, error)          { return 0, errNoBytes }
func (e *plainEngine) HostSlotBytes() int               { return int(e.program.SlotBytes()) }
func (e *plainEngine) ReadHostSlots([]byte, int) error  { return errNoBytes }
func (e *plainEngine) WriteHostSlots([]byte, int) error { return errNoBytes }

func (e *plainEngine) Write(t program.Tensor, values []float32) error {
	for i, value := range values {
		e.tensors[t][i] = float64(value)
	}
	return nil
}

func (e *plainEngine) Read(t program.Tensor, rows int) ([]float32, error) {
	values := make([]float32, rows*e.program.Cols(t))
	for i := range values {
		values[i] = float32(e.tensors[t][i])
	}
	return values, nil
}

func (e *plainEngine) Run(batch *step.Batch, ops ...program.Op) error {
	if err := e.checker.CheckBatch(batch); err != nil {
		return err
	}
	var rows []plainRow
	for _, seq := range batch.Seqs {
		if e.tables[seq.Lane] == nil {
			e.tables[seq.Lane] = make([]int32, e.capacity.ContextTokens)
		}
		copy(e.tables[seq.Lane][int(seq.Start+seq.Rows)-len(seq.Slots):], seq.Slots)
		if each := e.checker.Caches.WindowSlots; each > 0 {
			first := seq.Start + seq.Rows - int32(len(seq.WindowSlots)/each)
			for i := 0; i < len(seq.WindowSlots); i += each {
				e.windows[[2]int32{seq.Lane, first + int32(i/each)}] = seq.WindowSlots[i]
			}
		}
		for i := range seq.Rows {
			token := batch.Tokens[len(rows)]
			if token == step.LastSampled {
				token = e.sampled[seq.Lane]
			}
			rows = append(rows, plainRow{e, len(rows), token, seq.Lane, seq.Start + i, &seq})
		}
	}
	for _, op := range ops {
		for _, row := range rows {
			if err := row.apply(op); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *plainEngine) Forward(batch *step.Batch) error {
	e.batch = batch
	return e.Run(batch, e.program.Ops...)
}

func (e *plainEngine) logits(row int) []float64 {
	head := e.program.Head()
	logits := e.device.multiply(head.Head, plainRow{plainEngine: e, index: row}.of(head.Hidden))
	if limit := float64(head.Cap); limit != 0 {
		for i, logit := range logits {
			logits[i] = limit * math.Tanh(logit/limit)
		}
	}
	return logits
}

func (e *plainEngine) Sample(adjustments []step.Adjustment) error {
	result := &step.Result{Tokens: make([]int32, len(e.batch.Seqs))}
	end := 0
	for i, seq := range e.batch.Seqs {
		for j, target := range seq.Targets {
			result.Scores = append(result.Scores, plainScore(e.logits(end+int(seq.TargetRow)+j), target, seq))
		}
		end += int(seq.Rows)
		if !seq.Sample {
			continue
		}
		var adjustment step.Adjustment
		if len(adjustments) > 0 && adjustments[0].Seq == int32(i) {
			adjustment, adjustments = adjustments[0], adjustments[1:]
		}
		logits := e.logits(end - 1)
		token, _ := draw(adjust(logits, adjustment), seq.Sampling, 0)
		result.Tokens[i], e.sampled[seq.Lane] = token, token
		if seq.Logprobs {
			result.Scores = append(result.Scores, plainScore(logits, token, seq))
		}
	}
	e.results = append(e.results, result)
	return nil
}

func (e *plainEngine) Wait() (*step.Result, error) {
	result := e.results[0]
	e.results = e.results[1:]
	return result, nil
}

func (e *plainEngine) Offload(slots, hostSlots []int32) error {
	for i, slot := range slots {
		e.host[hostSlots[i]] = e.pool[slot].clone()
	}
	return nil
}

func (e *plainEngine) Restore(slots, hostSlots []int32) error {
	for i, slot := range slots {
		e.pool[slot] = e.host[hostSlots[i]].clone()
	}
	e.restored++
	return nil
}

func (e *plainEngine) Restored() (int, error) { return e.restored, nil }

func plainScore(logits []float64, token int32, seq step.Seq) step.Score {
	logprobs := logSoftmax(logits)
	score := step.Score{Logprob: step.Logprob{Token: token, Value: float32(logprobs[token])}}
	if seq.Top > 0 {
		for _, token := range rank(logits)[:min(int(seq.Top), len(logits))] {
			score.Top = append(score.Top, step.Logprob{Token: token, Value: float32(logprobs[token])})
		}
	}
	for _, token := range seq.Probes {
		score.Probes = append(score.Probes, float32(logprobs[token]))
	}
	return score
}

// rank lists the tokens best first, and lower ids first among equals.
func rank(logits []float64) []int32 {
	tokens := sequence(0, len(logits), 1)
	slices.SortFunc(tokens, func(a, b int32) int { return cmp.Or(cmp.Compare(logits[b], logits[a]), cmp.Compare(a, b)) })
	return tokens
}

func adjust(raw []float64, adjustment step.Adjustment) []float64 {
	logits := slices.Clone(raw)
	for _, edit := range adjustment.Edits {
		if logit := &logits[edit.Token]; *logit > 0 {
			*logit = *logit/float64(edit.Repetition) + float64(edit.Add)
		} else {
			*logit = *logit*float64(edit.Repetition) + float64(edit.Add)
		}
	}
	for token := range logits {
		if adjustment.Mask != nil && adjustment.Mask[token/32]>>(token%32)&1 == 0 {
			logits[token] = math.Inf(-1)
		}
	}
	return logits
}

// draw samples as step.Sampling says. It also reports whether the choice is decisive: whether the
// same token wins when logits, probabilities and noise are off by up to margin.
func draw(logits []float64, s step.Sampling, margin float64) (token int32, decisive bool) {
	tokens := rank(logits)
	best := logits[tokens[0]]
	if math.IsInf(best, -1) {
		return 0, false
	}
	if s.Temperature == 0 {
		next := slices.IndexFunc(tokens, func(t int32) bool { return logits[t] != best })
		return tokens[0], next < 0 || best-logits[tokens[next]] > margin
	}
	scaled := make([]float64, len(logits))
	for t, logit := range logits {
		scaled[t] = logit / float64(s.Temperature)
	}
	logprobs := logSoftmax(scaled)
	// kept counts the leading tokens that pass the filters, eased by slack or, if negative, tightened.
	kept := func(slack float64) int {
		ahead, last := 0.0, logits[tokens[min(int(cmp.Or(s.TopK, math.MaxInt32)), len(tokens))-1]]
		for i, t := range tokens {
			fails := s.TopK > 0 && logits[t] < last-max(0, slack) || s.FiltersByTopP() && ahead >= float64(s.TopP)+slack ||
				math.Exp(scaled[t]-scaled[tokens[0]]) < float64(s.MinP)*(1-slack)
			if fails && i > 0 && logits[t] != logits[tokens[i-1]] {
				return i
			}
			ahead += math.Exp(logprobs[t])
		}
		return len(tokens)
	}
	noisy := func(t int32) float64 { return scaled[t] - math.Log(-math.Log(float64(step.Uniform(s.Key, t)))) }
	token = slices.MaxFunc(tokens[:kept(0)], func(a, b int32) int { return cmp.Compare(noisy(a), noisy(b)) })
	if margin == 0 {
		return token, true
	}
	rivalled := slices.ContainsFunc(tokens[:kept(margin)], func(t int32) bool { return t != token && noisy(t) > noisy(token)-margin })
	return token, !rivalled && slices.Contains(tokens[:kept(-margin)], token)
}
