package routes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"os"
	"strings"

	"radish/api"
	"radish/server/internal/auth"
	"radish/server/internal/budget"
	"radish/server/internal/prepare"
)

const (
	// largeBodyBytes is the size from which only a few bodies are worked on at once, so that a burst of huge
	// prompts leaves cores for the streams that are running.
	largeBodyBytes = 256 << 10
	// pieceBytes is about the most of a body that is read at once.
	pieceBytes = 64 << 10
	// decodingBytesPerByte covers a body's joined pieces and the most that decoding makes of it, as when
	// two bytes spell an id of four in a list that is growing.
	decodingBytesPerByte = 5
)

// withBody reads a JSON request's body and hands it to work. By then the account is charged for decoding it.
func (rt *Routes) withBody(r *http.Request, account *budget.Account, work func(body []byte, caller prepare.Caller) error) error {
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind != "application/json" && !strings.HasSuffix(kind, "+json") {
		return &api.Error{Status: http.StatusBadRequest, Message: "The header Content-Type must be application/json"}
	}
	labels, err := api.HeaderLabels(r.Header)
	if err != nil {
		return err
	}
	if err := account.TakeFixed(headerBytes(r)); err != nil {
		return err
	}
	pieces, size, err := readPieces(r.Body, r.ContentLength, account)
	if _, isSpent := errors.AsType[*budget.SpentError](err); isSpent {
		// Most clients read no reply until they have sent all, and would see a broken connection instead of this one.
		account.Close()
		_, _ = io.Copy(io.Discard, r.Body)
		return err
	}
	if err != nil {
		return readError(err)
	}

	caller := prepare.Caller{Tenant: auth.From(r.Context()).Tenant, Labels: labels, Account: account}
	if size >= largeBodyBytes {
		turn := &turn{ctx: r.Context(), slots: rt.largeBodies}
		defer turn.leave()
		if err := turn.await(); err != nil {
			return err
		}
		caller.Yield = turn.await
	}
	if err := account.Take(decodingBytesPerByte * size); err != nil {
		return err
	}
	if len(pieces) == 1 {
		return work(pieces[0], caller)
	}
	return work(bytes.Join(pieces, nil), caller)
}

// headerBytes returns what net/http keeps of a request's head. Thousands of short fields take far more than their text.
func headerBytes(r *http.Request) int {
	const fieldBytes = 96
	size := len(r.RequestURI) + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			size += fieldBytes + len(name) + len(value)
		}
	}
	return size
}

// turn is one request's use of a semaphore.
type turn struct {
	ctx    context.Context
	slots  chan struct{}
	isHeld bool
}

// await waits for a slot. If it has one, it first lets those that are waiting go ahead.
func (t *turn) await() error {
	t.leave()
	select {
	case t.slots <- struct{}{}:
		t.isHeld = true
	case <-t.ctx.Done():
	}
	return t.ctx.Err()
}

func (t *turn) leave() {
	if t.isHeld {
		t.isHeld = false
		<-t.slots
	}
}

// readPieces reads a body whose length is announced, or is -1, and charges each piece as it comes. One
// growing buffer would take up to three times the memory, and copying it cannot be preempted, which holds
// up every goroutine at the next garbage collection.
func readPieces(body io.Reader, announced int64, account *budget.Account) (pieces [][]byte, size int, err error) {
	room := min(bytes.MinRead+int(min(max(announced, 0), pieceBytes)), pieceBytes)
	for err == nil {
		if err := account.TakeBody(room); err != nil {
			return nil, 0, err
		}
		piece := make([]byte, room)
		filled := 0
		// Unlike io.ReadFull, this keeps a body that ends early apart from one that ends within the piece.
		for filled < room && err == nil {
			var n int
			n, err = body.Read(piece[filled:])
			filled += n
		}
		pieces = append(pieces, piece[:filled])
		size += filled
		room = min(2*room, pieceBytes)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return pieces, size, err
}

func readError(err error) error {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return &api.Error{
			Status:  http.StatusRequestEntityTooLarge,
			Message: fmt.Sprintf("The request body may be at most %d bytes long", tooLarge.Limit),
		}
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return &api.Error{Status: http.StatusRequestTimeout, Message: "The request body did not arrive in time"}
	}
	return api.Invalid("", "could not be read to its end")
}
