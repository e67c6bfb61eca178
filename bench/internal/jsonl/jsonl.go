// Package jsonl reads files of JSON objects the way people save them: one object a line, one array
// of objects, or indented; gzipped or not; in UTF-8 or UTF-16; with any line ending and blank lines.
package jsonl

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxLineBytes = 1 << 31
	// headBytes is how much of the text decides its layout.
	headBytes = 4096
)

// Visit receives one object and the line, counted from 1, on which it starts. The bytes are valid only
// during the call, and may be malformed: whoever decodes them reports that.
type Visit func(line int, object []byte) error

// ReadFile is Read on the file at path.
func ReadFile(path string, visit Visit) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	return Read(f, path, visit)
}

// Read calls visit for each object in r. Errors, visit's included, begin with name and the line.
func Read(r io.Reader, name string, visit Visit) error {
	text, err := decode(r)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	read := readLines
	if isDocument(text) {
		read = readDocument
	}
	if line, err := read(text, visit); err != nil {
		return fmt.Errorf("%s, line %d: %w", name, line, err)
	}
	return nil
}

// Unmarshal is json.Unmarshal with errors that speak of the file's fields and not of Go's types.
func Unmarshal(object []byte, v any) error {
	// The json package would put U+FFFD in place of each such byte, and change a prompt without a word.
	if !utf8.Valid(object) {
		return errors.New("the text is not UTF-8: save the file in that encoding")
	}
	err := json.Unmarshal(object, v)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			return fmt.Errorf("want a JSON object, found %s", wrong.Value)
		}
		return fmt.Errorf("field %q cannot be a JSON %s", wrong.Field, wrong.Value)
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON: %w", err)
	}
	return err
}

// Decompress undoes gzip, if r is gzipped.
func Decompress(r io.Reader) (*bufio.Reader, error) {
	raw := bufio.NewReaderSize(r, 1<<16)
	magic, err := raw.Peek(2)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if !bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		return raw, nil
	}
	unzipped, err := gzip.NewReader(raw)
	if err != nil {
		return nil, fmt.Errorf("damaged gzip file: %w", err)
	}
	return bufio.NewReaderSize(unzipped, 1<<16), nil
}

// decode undoes gzip and the encoding that a byte order mark names.
func decode(r io.Reader) (*bufio.Reader, error) {
	plain, err := Decompress(r)
	if err != nil {
		return nil, err
	}
	return bufio.NewReaderSize(transform.NewReader(plain, unicode.BOMOverride(transform.Nop)), 1<<16), nil
}

// isDocument reports whether the text opens an array or an indented object.
func isDocument(text *bufio.Reader) bool {
	head, _ := text.Peek(headBytes) // A read error comes up again when the text is consumed.
	head = bytes.TrimSpace(head)
	first, _, _ := bytes.Cut(head, []byte("\n"))
	return bytes.HasPrefix(head, []byte("[")) || string(bytes.TrimSpace(first)) == "{"
}

func readLines(text *bufio.Reader, visit Visit) (line int, err error) {
	scanner := bufio.NewScanner(text)
	scanner.Buffer(make([]byte, 1<<16), maxLineBytes)
	for scanner.Scan() {
		// A failed read ends in a partial line, whose syntax error would hide the cause.
		if scanner.Err() != nil {
			break
		}
		for piece := range bytes.SplitSeq(bytes.TrimRight(scanner.Bytes(), "\r"), []byte("\r")) {
			line++
			// Files that were joined with cat have a byte order mark in the middle.
			object := bytes.TrimSpace(bytes.TrimPrefix(piece, []byte("\ufeff")))
			if len(object) == 0 {
				continue
			}
			if err := visit(line, object); err != nil {
				return line, err
			}
		}
	}
	if err := scanner.Err(); err != nil {
		return line + 1, fmt.Errorf("the file is cut short or unreadable: %w", err)
	}
	return line, nil
}

// readDocument reads an array, or a series of indented objects. It holds one object at a time.
func readDocument(text *bufio.Reader, visit Visit) (line int, err error) {
	head, _ := text.Peek(headBytes)
	isArray := bytes.HasPrefix(bytes.TrimSpace(head), []byte("["))
	lines := &lineCounter{reader: text, line: 1}
	decoder := json.NewDecoder(lines)
	if isArray {
		_, _ = decoder.Token() // The bracket just seen.
	}
	var object json.RawMessage
	for decoder.More() {
		if err := decoder.Decode(&object); err != nil {
			return lines.explain(decoder, err)
		}
		line = lines.lineAt(decoder.InputOffset() - int64(len(object)))
		if err := visit(line, object); err != nil {
			return line, err
		}
	}
	ending := errors.New("the list is cut short, or text follows it")
	if isArray {
		if token, _ := decoder.Token(); token != json.Delim(']') {
			return lines.explain(decoder, ending)
		}
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return lines.explain(decoder, ending)
	}
	return line, nil
}

// lineCounter finds the lines of offsets in the text that has passed through it.
type lineCounter struct {
	reader io.Reader
	// err is the reader's failure, if it had one.
	err error
	// read counts the bytes so far, and newlines holds the offsets of those beyond the last lineAt.
	read     int64
	newlines []int64
	line     int
}

func (c *lineCounter) Read(p []byte) (int, error) {
	n, err := c.reader.Read(p)
	for piece := range bytes.Lines(p[:n]) {
		c.read += int64(len(piece))
		if piece[len(piece)-1] == '\n' {
			c.newlines = append(c.newlines, c.read-1)
		}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		c.err = err
	}
	return n, err
}

// lineAt takes offsets in rising order.
func (c *lineCounter) lineAt(offset int64) int {
	passed, _ := slices.BinarySearch(c.newlines, offset)
	c.newlines = c.newlines[passed:]
	c.line += passed
	return c.line
}

// explain returns the line at which a decoder stopped, and why.
func (c *lineCounter) explain(decoder *json.Decoder, cause error) (line int, err error) {
	if c.err != nil {
		return c.lineAt(c.read), fmt.Errorf("the file is cut short or unreadable: %w", c.err)
	}
	unread, _ := io.ReadAll(decoder.Buffered()) // It is in memory.
	unread = bytes.TrimLeft(unread, ", \t\r\n")
	return c.lineAt(c.read - int64(len(unread))), fmt.Errorf("not valid JSON: %w", cause)
}
