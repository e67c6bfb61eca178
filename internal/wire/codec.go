package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// A message is a run of msgpack values. Structs are arrays, written by reflection, so a new field
// needs no code here. The things that come in bulk are lifted out and follow their struct: prompts and
// scores, as little-endian bytes, and outputs, of which those that hold one token and nothing else
// are just two integers. What a request repeats of the one before it is left out.

// Encoder encodes messages. It is for one goroutine at a time.
type Encoder struct {
	buffer bytes.Buffer
	values *msgpack.Encoder
}

// NewEncoder returns an encoder.
func NewEncoder() *Encoder {
	e := &Encoder{}
	e.values = msgpack.NewEncoder(&e.buffer)
	e.values.UseArrayEncodedStructs(true)
	e.values.UseCompactInts(true)
	return e
}

// reset empties the buffer, and lets go of one that a rare large message grew.
func (e *Encoder) reset() {
	if e.buffer.Cap() > 1<<20 {
		e.buffer = bytes.Buffer{}
	}
	e.buffer.Reset()
}

// Command encodes a command. The result is valid until the encoder's next call.
func (e *Encoder) Command(command *Command) ([]byte, error) {
	e.reset()
	head := *command
	head.Submit = slices.Clone(command.Submit)
	repeated := make([]repeats, len(head.Submit))
	for i := range head.Submit {
		if i > 0 {
			repeated[i] = dropRepeats(&head.Submit[i], &command.Submit[i-1])
		}
		head.Submit[i].Prompt = nil
	}
	if err := e.values.Encode(&head); err != nil {
		return nil, err
	}
	for i := range command.Submit {
		e.buffer.WriteByte(byte(repeated[i]))
		prompt := command.Submit[i].Prompt
		if repeated[i]&repeatsPrompt != 0 {
			prompt = nil
		}
		if err := e.values.EncodeBytesLen(4 * len(prompt)); err != nil {
			return nil, err
		}
		e.buffer.Grow(4 * len(prompt))
		raw := e.buffer.AvailableBuffer()
		for _, token := range prompt {
			raw = binary.LittleEndian.AppendUint32(raw, uint32(token))
		}
		e.buffer.Write(raw)
	}
	return e.buffer.Bytes(), nil
}

// Update encodes an update. The result is valid until the encoder's next call.
func (e *Encoder) Update(update *Update) ([]byte, error) {
	e.reset()
	head := *update
	head.Outputs = nil
	if err := e.values.Encode(&head); err != nil {
		return nil, err
	}
	if err := e.values.EncodeUint(uint64(len(update.Outputs))); err != nil {
		return nil, err
	}
	for i := range update.Outputs {
		if err := e.output(&update.Outputs[i]); err != nil {
			return nil, err
		}
	}
	return e.buffer.Bytes(), nil
}

func (e *Encoder) output(o *Output) error {
	if len(o.Tokens) != 1 || o.Drafts != 0 || o.Admission != nil || len(o.PromptScores)+len(o.Scores)+len(o.Embedding) > 0 || o.Retracted || o.Finish != nil {
		head := *o
		head.PromptScores, head.Scores = nil, nil
		return errors.Join(e.values.Encode(&head), e.scores(o.PromptScores), e.scores(o.Scores))
	}
	if err := e.values.EncodeUint(o.ID); err != nil {
		return err
	}
	return e.values.EncodeInt(int64(o.Tokens[0]))
}

// Decoder decodes messages into values that share no memory with it or with them. It is for one
// goroutine at a time.
type Decoder struct {
	reader  bytes.Reader
	values  *msgpack.Decoder
	scratch []byte
}

// NewDecoder returns a decoder.
func NewDecoder() *Decoder {
	d := &Decoder{}
	d.values = msgpack.NewDecoder(&d.reader)
	return d
}

// Command decodes what Encoder.Command made.
func (d *Decoder) Command(message []byte) (*Command, error) {
	d.reader.Reset(message)
	defer d.reader.Reset(nil) // The message may be large, and the next may be long in coming.
	command := &Command{}
	err := d.values.Decode(command)
	for i := 0; err == nil && i < len(command.Submit); i++ {
		err = d.restOfRequest(command.Submit[:i+1])
	}
	if err != nil {
		return nil, fmt.Errorf("damaged command: %w", err)
	}
	return command, nil
}

// restOfRequest reads what follows the struct for the last of the requests.
func (d *Decoder) restOfRequest(requests []Request) error {
	repeated, err := d.reader.ReadByte()
	if err != nil {
		return err
	}
	last := len(requests) - 1
	requests[last].Prompt, err = d.prompt()
	if last > 0 {
		repeats(repeated).restore(&requests[last], &requests[last-1])
	}
	return err
}

func (d *Decoder) prompt() ([]int32, error) {
	raw, err := d.values.DecodeBytes()
	if err != nil || len(raw) == 0 {
		return nil, err
	}
	prompt := make([]int32, len(raw)/4)
	for i := range prompt {
		prompt[i] = int32(binary.LittleEndian.Uint32(raw[4*i:]))
	}
	return prompt, nil
}

// Update decodes what Encoder.Update made.
func (d *Decoder) Update(message []byte) (*Update, error) {
	d.reader.Reset(message)
	defer d.reader.Reset(nil)
	update := &Update{}
	err := d.values.Decode(update)
	if err == nil {
		update.Outputs, err = d.outputs()
	}
	if err != nil {
		return nil, fmt.Errorf("damaged update: %w", err)
	}
	return update, nil
}

func (d *Decoder) outputs() ([]Output, error) {
	count, err := d.values.DecodeUint64()
	if err != nil || count == 0 {
		return nil, err
	}
	if count > uint64(d.reader.Len()) {
		return nil, fmt.Errorf("%d outputs in %d bytes", count, d.reader.Len())
	}
	outputs, tokens := make([]Output, count), make([]int32, count)
	for i := range outputs {
		if err := d.output(&outputs[i], tokens[i:i+1:i+1]); err != nil {
			return nil, err
		}
	}
	return outputs, nil
}

// output decodes one output, using room for its tokens if it is of the short kind.
func (d *Decoder) output(o *Output, room []int32) error {
	code, err := d.values.PeekCode()
	if err != nil {
		return err
	}
	if msgpcode.IsFixedArray(code) {
		return d.longOutput(o)
	}
	if o.ID, err = d.values.DecodeUint64(); err != nil {
		return err
	}
	o.Tokens = room
	room[0], err = d.values.DecodeInt32()
	return err
}

func (d *Decoder) longOutput(o *Output) (err error) {
	if err := d.values.Decode(o); err != nil {
		return err
	}
	if o.PromptScores, err = d.scores(); err != nil {
		return err
	}
	o.Scores, err = d.scores()
	return err
}
