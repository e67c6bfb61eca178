// Package tracerecord writes the trace of radish serve --record-trace: Mooncake's format, with keyed
// hashes for ids and a few more fields, which bench/internal/trace reads.
//
// It listens to the messages between the two processes, not to the tree. The front process outlives
// a scheduler, so one key and one file serve a whole run, no step pays for hashing, and a retracted
// request stays one line.
//
// Invariants:
//   - No request waits for the disk. What cannot be written is counted, and the next line says so.
//   - The file holds whole lines only.
//   - No token, namespace, conversation or type reaches the file but through the key, which is never stored.
package tracerecord

import (
	"cmp"
	"encoding/json"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"
)

const (
	// defaultBlockTokens is for pages of one token, where a hash for each would outweigh the text.
	defaultBlockTokens = 16
	// maxBacklogBytes bounds the memory that a slow disk can hold on to.
	maxBacklogBytes = 128 << 20
	// closePatience is how long a stopping server waits for the disk.
	closePatience = 5 * time.Second
)

var errBehind = errors.New("the disk does not keep up")

// Options are the operator's choices.
type Options struct {
	Path string
	// BlockTokens of 0 follows the page size.
	BlockTokens int
}

// sink takes whole lines.
type sink interface {
	append(line []byte) error
	Close() error
}

// Recorder appends to one file for the life of a server.
type Recorder struct {
	log     *zap.Logger
	hasher  hasher
	began   time.Time
	maxSize int
	done    chan struct{}

	// mu guards the rest, and the state of every watched peer.
	mu      sync.Mutex
	changed *sync.Cond
	backlog []*entry
	size    int
	closed  bool
	// dropped counts the entries refused since the last that was queued.
	dropped int
}

// Open starts recording. It continues an earlier recording, and refuses any other file that is not empty.
func Open(options Options, pageSize int, log *zap.Logger) (*Recorder, error) {
	blockTokens := options.BlockTokens
	if pageSize > 1 {
		blockTokens = cmp.Or(blockTokens, pageSize)
	}
	blockTokens = cmp.Or(blockTokens, defaultBlockTokens)
	to, err := openFile(options.Path, blockTokens)
	if err != nil {
		return nil, err
	}
	log.Info("Recording a trace.", zap.String("file", options.Path), zap.Int("block_size", blockTokens))
	return start(to, blockTokens, maxBacklogBytes, log), nil
}

func start(to sink, blockTokens, maxSize int, log *zap.Logger) *Recorder {
	r := &Recorder{log: log, hasher: newHasher(blockTokens), began: time.Now(), maxSize: maxSize, done: make(chan struct{})}
	r.changed = sync.NewCond(&r.mu)
	go r.write(to)
	return r
}

// now returns Unix microseconds that a change of the system's clock cannot turn back.
func (r *Recorder) now() int64 { return r.began.Add(time.Since(r.began)).UnixMicro() }

// enqueue hands an ended request to the writer. The caller holds mu.
func (r *Recorder) enqueue(e *entry) {
	if r.size > 0 && r.size+e.size() > r.maxSize {
		if r.dropped++; r.dropped == 1 {
			r.warn(errBehind)
		}
		return
	}
	e.lostBefore, r.dropped = r.dropped, 0
	r.backlog, r.size = append(r.backlog, e), r.size+e.size()
	r.changed.Signal()
}

// next waits for an entry, and returns nil once the recorder is closed and has none.
func (r *Recorder) next() *entry {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.backlog) == 0 {
		if r.closed {
			return nil
		}
		r.changed.Wait()
	}
	e := r.backlog[0]
	r.backlog[0], r.backlog, r.size = nil, r.backlog[1:], r.size-e.size()
	return e
}

func (r *Recorder) write(to sink) {
	defer close(r.done)
	lost, failing := 0, false
	for e := r.next(); e != nil; e = r.next() {
		lost += e.lostBefore
		text, err := json.Marshal(e.line(r.hasher, lost))
		if err == nil {
			err = to.append(append(text, '\n'))
		}
		if err != nil {
			if !failing {
				r.warn(err)
			}
			lost, failing = lost+1, true
			continue
		}
		if lost > 0 {
			r.log.Info("The trace is being written again.", zap.Int("lost_requests", lost))
		}
		lost, failing = 0, false
	}
	if err := to.Close(); err != nil {
		r.warn(err)
	}
	if lost > 0 {
		r.log.Warn("The trace lacks its last requests.", zap.Int("lost_requests", lost))
	}
}

func (r *Recorder) warn(cause error) {
	r.log.Warn("--record-trace cannot write. Requests are served as usual, and are left out of the trace.", zap.Error(cause))
}

// Close writes what is left, unless the disk hangs.
func (r *Recorder) Close() {
	r.mu.Lock()
	r.closed = true
	r.changed.Signal()
	r.mu.Unlock()
	select {
	case <-r.done:
	case <-time.After(closePatience):
		r.warn(errBehind)
	}
}
