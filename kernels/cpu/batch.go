package cpu

import (
	"errors"
	"fmt"

	"radish/internal/step"
)

// row is what the operations need to know about one row of the batch.
type row struct{ token, lane, position, slot int32 }

// noRow marks a sequence whose rows keepOutputRows has dropped.
const noRow = -1

func (e *engine) lane(lane int32) []int32 {
	return e.table[int(lane)*e.capacity.ContextTokens:][:e.capacity.ContextTokens]
}

func (e *engine) Forward(batch *step.Batch) error {
	if o := &e.output; o.batch != nil || o.finished-o.collected == len(o.results) {
		return errors.New("cpu: Forward needs the last step sampled, and at most one step open")
	}
	if _, hasFinal := e.program.Final(); !hasFinal {
		return errors.New("cpu: the program does not end with Logits or HiddenStates")
	}
	if err := e.begin(batch); err != nil {
		return err
	}
	e.output.plan(batch)
	operations := e.operations
	if batch.StoresOnly {
		operations = e.stores
	}
	for _, operation := range operations {
		operation()
	}
	return e.member.err
}

// begin applies the batch's slot updates and lists its rows. A batch that it refuses changes nothing.
func (e *engine) begin(batch *step.Batch) error {
	if err := e.checker.CheckBatch(batch); err != nil {
		return fmt.Errorf("cpu: %w", err)
	}
	e.sharing = e.finder.Update(batch)
	e.imports = batch.Imports
	e.rows = e.rows[:0]
	e.seqRows = e.seqRows[:0]
	e.recurrence.sequences = e.recurrence.sequences[:0]
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		table := e.lane(seq.Lane)
		end := seq.Start + seq.Rows
		copy(table[int(end)-len(seq.Slots):], seq.Slots)
		e.windows.update(seq)
		if seq.States != nil {
			e.recurrence.sequences = append(e.recurrence.sequences, sequence{
				firstRow: len(e.rows), rows: int(seq.Rows), drafts: len(seq.DraftKeys), states: *seq.States,
			})
		}
		for position := seq.Start; position < end; position++ {
			token := batch.Tokens[len(e.rows)]
			if token == step.LastSampled {
				token = e.output.lastSampled[seq.Lane]
			}
			e.rows = append(e.rows, row{token, seq.Lane, position, table[position]})
		}
		e.seqRows = append(e.seqRows, len(e.rows)-1)
	}
	for _, attention := range e.attentions {
		attention.turnRows()
		attention.plan()
	}
	return nil
}

// keepOutputRows moves the rows that get logits to the front of every tensor, and forgets the rest.
func (e *engine) keepOutputRows() {
	for seq := range e.seqRows {
		e.seqRows[seq] = noRow
	}
	kept, previous := 0, -1
	for i := range e.output.outputs {
		out := &e.output.outputs[i]
		if out.row != previous {
			e.moveRow(kept, out.row)
			previous = out.row
			kept++
		}
		out.row = kept - 1
		e.seqRows[out.seq] = out.row
	}
	e.rows = e.rows[:kept]
	for _, attention := range e.attentions {
		attention.plan()
	}
}

func (e *engine) moveRow(to, from int) {
	if to == from {
		return
	}
	e.rows[to] = e.rows[from]
	for _, t := range e.tensors {
		copy(t.row(to), t.row(from))
	}
	for _, attention := range e.attentions {
		copy(attention.turns.row(to), attention.turns.row(from))
	}
}
