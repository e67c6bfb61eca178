package client

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"
)

// Result is what came of one request.
type Result struct {
	// Err is nil only if the whole reply arrived.
	Err       error
	Sent, End time.Time
	// Chunks lists the events that brought tokens. An unstreamed reply has none.
	Chunks []Chunk
	Text   string
	// OutputIDs come only from /generate.
	OutputIDs []int32
	Epoch     string

	// These are the server's own counts.
	PromptTokens, OutputTokens, CachedTokens, HostTokens, Retractions *int
	// StorageTokens and StorageBackend are set only by a server with a storage tier.
	StorageTokens  *int
	StorageBackend string

	// counted is set if the server gave a running count with every chunk.
	counted bool
}

// Chunk is one stream event.
type Chunk struct {
	// After counts from Result.Sent.
	After  time.Duration
	Tokens int32
	bytes  int32
}

// Spread shares out a reply's tokens among its chunks, if the server did not count them as it went:
// one to each chunk, and the rest by the length of its text.
func (r *Result) Spread(tokens int) {
	if r.counted || len(r.Chunks) == 0 {
		return
	}
	var size, seen, given int
	for _, c := range r.Chunks {
		size += int(c.bytes)
	}
	spare := max(tokens-len(r.Chunks), 0)
	for i := range r.Chunks {
		seen += int(r.Chunks[i].bytes)
		due := (spare*seen + size/2) / max(size, 1)
		r.Chunks[i].Tokens, given = int32(1+due-given), due
	}
}

// Generate sends p and reads the reply to its end.
func (c *Client) Generate(ctx context.Context, p Prepared) *Result {
	limited, cancel := context.WithTimeout(ctx, c.options.RequestTimeout)
	defer cancel()
	r := &Result{}
	if r.Err = c.exchange(limited, p, r); r.Err != nil {
		r.End = time.Now()
		if limited.Err() != nil && ctx.Err() == nil {
			r.Err = fmt.Errorf("no whole reply within --request-timeout-sec (%v)", c.options.RequestTimeout)
		}
	}
	return r
}

func (c *Client) exchange(ctx context.Context, p Prepared, r *Result) error {
	route := c.options.Backend.Route
	request, err := c.newRequest(ctx, http.MethodPost, route, c.inference.header(), p.body)
	r.Sent = time.Now()
	if err != nil {
		return err
	}
	if p.request.RoutingKey != "" {
		request.Header.Set("X-SMG-Routing-Key", p.request.RoutingKey)
	}
	for name, value := range p.request.Headers {
		if request.Header.Get(name) == "" {
			request.Header.Set(name, value)
		}
	}
	response, err := c.http.Do(request)
	if err != nil {
		return unwrapURL(err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return refusal(route, response)
	}
	r.Epoch = response.Header.Get(epochHeader)

	d := &decoder{result: r, route: route}
	if c.options.Stream {
		r.Chunks = make([]Chunk, 0, min(p.request.OutputTokens, 4096))
		err = d.readStream(response.Body)
	} else {
		err = d.readWhole(response.Body)
	}
	r.Text = string(d.text)
	switch {
	case err != nil:
		return err
	case d.finished:
		return nil
	case !d.done:
		return fmt.Errorf("the reply broke off after %d tokens, with no finish reason", d.tokens)
	}
	// A server that gives no finish reasons must at least have produced what was asked.
	got := d.tokens
	if r.OutputTokens != nil {
		got = *r.OutputTokens
	}
	if got == 0 || c.ignoresEOS(p.request) && got < p.request.OutputTokens {
		return fmt.Errorf("the stream ended after %d of %d tokens, with no finish reason", got, p.request.OutputTokens)
	}
	return nil
}

func (d *decoder) readWhole(body io.Reader) error {
	reply, err := io.ReadAll(io.LimitReader(body, maxReplyBytes))
	if err != nil {
		return fmt.Errorf("the reply broke off: %w", err)
	}
	d.result.End = time.Now()
	err = d.event(reply, 0)
	d.result.Chunks = nil
	return err
}

// readStream reads server-sent events. It reads on after [DONE], so that the connection can be reused.
func (d *decoder) readStream(body io.Reader) error {
	r := d.result
	lines := bufio.NewScanner(body)
	lines.Buffer(make([]byte, 4096), maxReplyBytes)
	var pending []byte // The lines so far of an event that has several.
	var after time.Duration
	for lines.Scan() && lines.Err() == nil {
		line := lines.Bytes()
		data, isData := bytes.CutPrefix(line, []byte("data:"))
		data = bytes.TrimSpace(data)
		switch {
		case d.done:
			continue
		case len(line) == 0 && len(pending) > 0:
			data, pending = pending, pending[:0]
		case !isData && bytes.HasPrefix(line, []byte("{")):
			return fmt.Errorf("the server sent a plain reply to a streamed request (try --disable-stream): %s", errorMessage(line))
		case !isData || len(data) == 0:
			continue
		case string(data) == "[DONE]":
			d.done, after = true, time.Since(r.Sent)
			continue
		case len(pending) > 0 || data[len(data)-1] != '}':
			pending = append(pending, data...)
			continue
		}
		after = time.Since(r.Sent)
		if err := d.event(data, after); err != nil {
			return err
		}
	}
	r.End = r.Sent.Add(after)
	switch err := lines.Err(); {
	case d.done:
		return nil
	case err != nil:
		return fmt.Errorf("the stream broke off after %d tokens: %w", d.tokens, err)
	case len(pending) > 0:
		return errors.New("the stream broke off inside an event")
	}
	return nil
}
