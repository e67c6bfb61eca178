package cuda

import (
	"math"

	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

// shape is what a step's launches depend on. A graph's is an upper bound that its bucket fixes, and
// the header on the device says how much of it is real.
//
// The rows that get logits are the step's outputs: first those that sample, then those that are
// scored against a target.
type shape struct {
	rows, samples, outputs int
	// verifications counts the sequences with drafts. It is 0 in a graph, which leaves them to Sample.
	verifications int
	// attentions has an entry for each kind of attention.
	attentions []attentionShape
	recurrent  recurrentShape
	// decodeStores is set if decode writes the rows' KV, in place of store_kv.
	decodeStores bool
	// replaysDrafts makes the recurrent layers take the inputs that they have kept.
	replaysDrafts bool
	// gathers is set unless output i is row i.
	gathers bool
	// scorings is in order of output. It is empty in a graph, which leaves them to Sample.
	scorings []source.Scoring
	// mayAdjust is set if sampling must, or may have to, wait for Sample.
	mayAdjust, isGraph bool
	at                 sections
}

// sections are the device addresses of the parts of an upload, which follow its header. Those whose
// addresses a graph holds come first, so that they depend only on its bucket. It finds the lists through work.
type sections struct{ work, recurrentWork, rows, samplers, lists, picks, verifications, scorings, probes nvidia.Ptr }

func (s sections) workOf(attention int) nvidia.Ptr {
	return s.work.Add(attention * nvidia.SizeOf[source.AttentionWork]())
}

// place lays a shape's upload out, and returns where it ends.
func (s *shape) place(start nvidia.Ptr, probes int) nvidia.Ptr {
	next := start.Add(nvidia.SizeOf[source.Header]())
	take := func(bytes int) nvidia.Ptr {
		at := next
		next = next.Add(roundUp(bytes, source.ChunkBytes))
		return at
	}
	s.at.work = take(len(s.attentions) * nvidia.SizeOf[source.AttentionWork]())
	s.at.recurrentWork = take(min(s.recurrent.runs, 1) * nvidia.SizeOf[source.RecurrentWork]())
	s.at.rows = take(s.rows * nvidia.SizeOf[source.Row]())
	s.at.samplers = take(s.samples * nvidia.SizeOf[source.Sampler]())
	s.at.lists = next
	for _, a := range s.attentions {
		take(a.bytes())
	}
	take(s.recurrent.bytes())
	s.at.picks = take(s.outputs * wordBytes)
	s.at.verifications = take(s.verifications * nvidia.SizeOf[source.Verification]())
	s.at.scorings = take(len(s.scorings) * nvidia.SizeOf[source.Scoring]())
	s.at.probes = take(probes * wordBytes)
	return next
}

// uploadBytes bounds an upload. A piece is all of a row's keys, or else fills a record.
func uploadBytes(rows, seqs, samples, records int, p *program.Program) int {
	s := shape{rows: rows, samples: samples, outputs: rows + samples, verifications: seqs, recurrent: mostRecurrentWork(p, rows, seqs)}
	for _, kind := range p.Attentions {
		s.attentions = append(s.attentions, attentionShape{
			decodePieces: (samples + records) * headsOf(kind).DecodePieces(1), members: samples,
			prefillPieces: rows + records, merges: rows,
		})
	}
	return int(s.place(0, seqs*step.MaxProbes)) + s.outputs*nvidia.SizeOf[source.Scoring]()
}

// openStep is a step between its Forward and its Wait. Its slices keep their memory for later steps.
type openStep struct {
	hostBuffers
	// Both events mark the step's end. A wait spins on the first and sleeps on the second.
	done, doneAsleep nvidia.Event
	batch            *step.Batch
	shape            shape
	// stagedWords counts the part of prefixes that is in use.
	stagedWords int
	// replayed is set if a graph runs it, or runs its layers.
	replayed bool
	// hidden is where the rows that go to the head are.
	hidden nvidia.Ptr

	// samplingRows has an entry for each output that samples, and picks maps each output to its row.
	samplingRows  []samplingRow
	picks         []int32
	verifications []source.Verification
	scorings      []source.Scoring
	// scores lists the same scorings in the order of the result, whose words end at resultWords.
	scores      []source.Scoring
	probes      []int32
	resultWords int
}

// samplingRow is the row of a sequence that follows so many of its drafts.
type samplingRow struct{ seq, drafts int32 }

func scoreWords(top, probes int) int { return 2 + 2*top + probes }

// plan works out a batch's shape, and its attention.
func (e *engine) plan(s *openStep, batch *step.Batch) {
	s.batch = batch
	s.listOutputs(e.program.Vocab)
	s.resultWords += len(s.picks) * hiddenBytes(e.program) / wordBytes
	s.shape = shape{
		rows: len(batch.Tokens), samples: len(s.samplingRows), outputs: len(s.picks), verifications: len(s.verifications),
		attentions: s.shape.attentions[:0], scorings: s.scorings, mayAdjust: batch.Adjusted,
		decodeStores: canDecodeStore(batch),
	}
	sharing := e.finder.Update(batch)
	for _, a := range e.attentions {
		a.work.Make(batch, sharing)
		s.shape.attentions = append(s.shape.attentions, shapeOf(&a.work))
	}
	for i, pick := range s.picks {
		s.shape.gathers = s.shape.gathers || pick != int32(i)
	}
}

// send queues all that the device must know of a planned batch, laid out for a graph of whole steps if one is given.
func (e *engine) send(s *openStep, decode *graph) {
	s.stagedWords = 0
	e.sendWindows(s) // It comes first, since its entries must be aligned.
	e.sendPrefixes(s)
	e.sendStates(s)
	placed := s.shape
	if decode != nil {
		placed.rows, placed.samples = decode.rows, decode.rows
	}
	end := placed.place(e.upload, len(s.probes))
	s.shape.at = placed.at
	e.fill(s)
	e.queueUpload(e.upload, s.upload[:end-e.upload])
}

// queueUpload and queueDownload copy between the device and one of a step's pinned buffers. They use
// a kernel: a copy engine would first finish the host tier's copies, of up to 32 MiB each.
func (e *engine) queueUpload(to nvidia.Ptr, from []byte) {
	e.queueCopy(to, nvidia.Mapped(from), len(from))
}

func (e *engine) queueDownload(to []byte, from nvidia.Ptr) {
	e.queueCopy(nvidia.Mapped(to), from, len(to))
}

func (e *engine) queueCopy(to, from nvidia.Ptr, bytes int) {
	k := e.movers.Copy
	words := bytes / wordBytes
	nvidia.Launch(e.stream, k, line(divideUp(words, k.Threads)), source.CopyArgs{To: to, From: from, Words: int32(words)})
}

// stage copies words to the step's pinned buffer, where a kernel can read them. If that is full, it waits
// for the kernels that read it.
func (e *engine) stage(s *openStep, words []int32) []byte {
	room := nvidia.View[int32](s.prefixes)
	if s.stagedWords+len(words) > len(room) {
		_ = e.stream.Sync() // The stream keeps the error.
		s.stagedWords = 0
	}
	staged := room[s.stagedWords:][:len(words)]
	copy(staged, words)
	s.stagedWords += len(words)
	return nvidia.Bytes(staged)
}

// sendPrefixes copies the slots of positions before the rows straight into the table.
func (e *engine) sendPrefixes(s *openStep) {
	for i := range s.batch.Seqs {
		seq := &s.batch.Seqs[i]
		prefix := seq.Slots[:len(seq.Slots)-int(seq.Rows)]
		first := int(seq.Lane)*e.tableStride + int(seq.Start) - len(prefix)
		e.queueUpload(e.table.Add(first*wordBytes), e.stage(s, prefix))
	}
}

// listOutputs decides which rows get logits, and where each score goes in the result. The result
// starts with the sampled tokens, and then the kept drafts of each verification.
func (s *openStep) listOutputs(vocab int) {
	s.samplingRows = s.samplingRows[:0]
	s.verifications = s.verifications[:0]
	s.picks = s.picks[:0]
	s.scorings = s.scorings[:0]
	s.scores = s.scores[:0]
	s.probes = s.probes[:0]
	var row int32
	for i := range s.batch.Seqs {
		seq := &s.batch.Seqs[i]
		row += seq.Rows
		drafts := int32(len(seq.DraftKeys))
		if drafts > 0 {
			s.verifications = append(s.verifications, source.Verification{
				FirstRow: row - drafts, Drafts: drafts, FirstSample: int32(len(s.samplingRows)), Lane: seq.Lane,
			})
		}
		for n := int32(0); seq.Sample && n <= drafts; n++ {
			s.samplingRows = append(s.samplingRows, samplingRow{seq: int32(i), drafts: n})
			s.picks = append(s.picks, row-1-drafts+n)
		}
		if seq.Hidden {
			s.picks = append(s.picks, row-1)
		}
	}
	s.resultWords = len(s.samplingRows) + len(s.verifications)
	var sample int32
	row = 0
	for i := range s.batch.Seqs {
		seq := &s.batch.Seqs[i]
		scoring := source.Scoring{Top: min(seq.Top, int32(vocab)), ProbeCount: int32(len(seq.Probes)), Probes: int32(len(s.probes))}
		add := func(output, token int32) {
			scoring.Output, scoring.Token, scoring.Result = output, token, int32(s.resultWords)
			s.scores = append(s.scores, scoring)
			s.resultWords += scoreWords(int(scoring.Top), len(seq.Probes))
		}
		for t, target := range seq.Targets {
			add(int32(len(s.picks)), target)
			s.picks = append(s.picks, row+seq.TargetRow+int32(t))
		}
		for n := 0; seq.Sample && n <= len(seq.DraftKeys); n++ {
			if seq.Logprobs {
				add(sample, source.SampledToken)
				s.scorings = append(s.scorings, scoring)
			}
			sample++
		}
		if seq.Logprobs || len(seq.Targets) > 0 {
			s.probes = append(s.probes, seq.Probes...)
		}
		row += seq.Rows
	}
	for _, scoring := range s.scores {
		if scoring.Token != source.SampledToken {
			s.scorings = append(s.scorings, scoring)
		}
	}
}

// fill writes a step's upload into its pinned buffer.
func (e *engine) fill(s *openStep) {
	section := func(at nvidia.Ptr) []byte { return s.upload[at-e.upload:] }
	batch, at := s.batch, s.shape.at
	header := source.Header{Rows: int32(s.shape.rows), Outputs: int32(s.shape.outputs), Samples: int32(s.shape.samples)}
	if batch.Adjusted {
		header.Adjusted = 1
	}
	nvidia.View[source.Header](s.upload)[0] = header

	rows := nvidia.View[source.Row](section(at.rows))[:0]
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		for r, slot := range seq.Slots[len(seq.Slots)-int(seq.Rows):] {
			rows = append(rows, source.Row{Token: batch.Tokens[len(rows)], Position: seq.Start + int32(r), Lane: seq.Lane, Slot: slot})
		}
	}
	samplers := nvidia.View[source.Sampler](section(at.samplers))
	for i, row := range s.samplingRows {
		samplers[i] = samplerOf(&batch.Seqs[row.seq], int(row.drafts))
	}
	next := at.lists
	// put appends a list, and returns how far it is from the record that locates it.
	var record nvidia.Ptr
	put := func(list []byte) (offset int32) {
		offset = int32(next - record)
		next = next.Add(copy(section(next), list))
		return offset
	}
	for i, a := range e.attentions {
		record = at.workOf(i)
		work := &a.work
		nvidia.View[source.AttentionWork](section(at.work))[i] = source.AttentionWork{
			DecodeCount: int32(len(work.Decode)), PrefillCount: int32(len(work.Prefill)), MergeCount: int32(len(work.Merges)),
			DecodeOffset: put(nvidia.Bytes(work.Decode)), MembersOffset: put(nvidia.Bytes(work.Members)),
			PrefillOffset: put(nvidia.Bytes(work.Prefill)), MergesOffset: put(nvidia.Bytes(work.Merges)),
		}
	}
	if r := e.recurrence; r != nil {
		record = at.recurrentWork
		nvidia.View[source.RecurrentWork](section(record))[0] = source.RecurrentWork{
			RunCount: int32(len(r.runs)), StretchCount: int32(len(r.stretches)), DraftCount: int32(len(r.drafts)),
			RunsOffset: put(nvidia.Bytes(r.runs)), StopsOffset: put(nvidia.Bytes(r.stops)), StretchesOffset: put(nvidia.Bytes(r.stretches)),
			DraftsOffset: put(nvidia.Bytes(r.drafts)),
		}
	}
	copy(section(at.picks), nvidia.Bytes(s.picks))
	copy(section(at.verifications), nvidia.Bytes(s.verifications))
	copy(section(at.scorings), nvidia.Bytes(s.scorings))
	copy(section(at.probes), nvidia.Bytes(s.probes))
}

func samplerOf(seq *step.Seq, drafts int) source.Sampler {
	sampling := seq.SamplingAfter(drafts)
	sampler := source.Sampler{Key: sampling.Key, Lane: seq.Lane, TopK: max(sampling.TopK, 0)}
	if len(seq.DraftKeys) > 0 {
		sampler.Lane = source.NoLane
	}
	if sampling.FiltersByTopP() {
		sampler.TopP = sampling.TopP
	}
	if sampling.Temperature > 0 {
		sampler.Sharpness = float32(min(max(1/float64(sampling.Temperature), 0x1p-126), math.MaxFloat32))
		sampler.LogMinP = float32(math.Log(float64(sampling.MinP)))
	}
	return sampler
}
