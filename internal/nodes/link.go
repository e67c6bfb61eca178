package nodes

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"radish/internal/zmtp"
)

const (
	// goodbyeTimeout is how long a link that has ended waits for its peer to take the last bytes, and then to answer.
	goodbyeTimeout = time.Second
	// maxFrameBytes bounds what is allocated for bytes that have been announced, but have not come.
	maxFrameBytes = 1 << 20
)

// link is one end of a connection past its hello. Sending never blocks: messages wait in a queue, which the
// group's open calls bound, and all that are there go out together. An empty frame is a heartbeat.
type link struct {
	// peer names the other end in errors.
	peer    string
	socket  net.Conn
	conn    *zmtp.Conn
	timeout time.Duration
	decoder *gob.Decoder
	// wake tells the writer of the queue or the cause. closed is closed after the socket.
	wake, closed chan struct{}
	// stopReading closes readEnded, and may be called again.
	readEnded   chan struct{}
	stopReading func()
	// heardGoodbye is set by receive. A peer that lives answers a goodbye with its own.
	heardGoodbye bool

	mu      sync.Mutex
	encoder *gob.Encoder
	queue   bytes.Buffer
	// cause is the first reason for the link to end.
	cause error
}

// newLink returns a link that sends nothing until write runs.
func newLink(peer string, socket net.Conn, conn *zmtp.Conn, timeout time.Duration) *link {
	l := &link{peer: peer, socket: socket, conn: conn, timeout: timeout, wake: make(chan struct{}, 1), closed: make(chan struct{})}
	l.readEnded = make(chan struct{})
	l.stopReading = sync.OnceFunc(func() { close(l.readEnded) })
	l.encoder = gob.NewEncoder(&l.queue)
	l.decoder = gob.NewDecoder(&frameReader{conn: conn})
	return l
}

// send queues a copy of a message, unless the link has ended.
func (l *link) send(m *message) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause != nil {
		return
	}
	if err := l.encoder.Encode(m); err != nil {
		l.endLocked(fmt.Errorf("cannot encode a message for %s: %w", l.peer, err))
	}
	l.wakeWriter()
}

func (l *link) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// end tells the peer the cause and has the socket closed, without waiting. It returns the first cause.
func (l *link) end(cause error) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cause == nil {
		l.endLocked(cause)
	}
	return l.cause
}

func (l *link) endLocked(cause error) {
	l.cause = cause
	// If either fails, the peer sees the socket close, and only misses the cause.
	_ = l.encoder.Encode(&message{Kind: goodbyeKind, Cause: cause.Error()})
	_ = l.socket.SetWriteDeadline(time.Now().Add(goodbyeTimeout))
	l.wakeWriter()
}

// write sends the queue and the heartbeats until the link ends, and then closes the socket.
func (l *link) write() {
	defer close(l.closed)
	defer l.socket.Close()
	heartbeat := time.NewTicker(HeartbeatPeriod(l.timeout))
	defer heartbeat.Stop()
	for hasEnded := false; !hasEnded; {
		isHeartbeat := false
		select {
		case <-l.wake:
		case <-heartbeat.C:
			isHeartbeat = true
		}
		l.mu.Lock()
		queued := l.queue.Bytes()
		l.queue = bytes.Buffer{}
		hasEnded = l.cause != nil
		l.mu.Unlock()
		// A broken connection is left to receive, which may yet read a goodbye.
		for frame := range slices.Chunk(queued, maxFrameBytes) {
			_ = l.conn.Send(frame)
		}
		if isHeartbeat {
			_ = l.conn.Send(nil)
		}
	}
	select {
	case <-l.readEnded:
	case <-time.After(goodbyeTimeout):
	}
}

// lossError is the end of a link that was the peer's doing, or the network's.
type lossError struct{ error }

// receive returns the next message, or the cause of the link's end. It is for one goroutine.
func (l *link) receive() (*message, error) {
	m := &message{}
	err := l.decoder.Decode(m)
	switch {
	case err == nil && m.Kind != goodbyeKind:
		return m, nil
	case err == nil:
		l.heardGoodbye = true
		err = fmt.Errorf("%s has left: %s", l.peer, m.Cause)
	case errors.Is(err, os.ErrDeadlineExceeded):
		err = fmt.Errorf("%s has been silent for %v", l.peer, SilenceLimit(l.timeout))
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		err = fmt.Errorf("%s closed its connection", l.peer)
	default:
		err = fmt.Errorf("the connection to %s failed: %w", l.peer, err)
	}
	l.stopReading()
	return nil, l.end(lossError{err})
}

// reject ends the link because of a message that makes no sense.
func (l *link) reject(m *message) error {
	l.stopReading()
	return l.end(lossError{fmt.Errorf("%s sent an unexpected message (kind %d, id %d, rank %d)", l.peer, m.Kind, m.ID, m.Rank)})
}

// frameReader joins frames into a stream.
type frameReader struct {
	conn   *zmtp.Conn
	unread []byte
}

func (r *frameReader) Read(data []byte) (int, error) {
	for len(r.unread) == 0 {
		frames, err := r.conn.Receive()
		if err != nil {
			return 0, err
		}
		r.unread = frames[0]
	}
	read := copy(data, r.unread)
	r.unread = r.unread[read:]
	return read, nil
}
