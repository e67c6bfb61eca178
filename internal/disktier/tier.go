// Package disktier keeps slots in files, where they outlive the server and serve its replicas too.
//
// A sequence is cut into blocks. Each is named by a hash of the model, the namespace and all the tokens
// up to its end, and travels between its file and the pool through a buffer of reserved host slots.
//
// Invariants:
//   - No method of a Tier touches the file system, hashes a sequence or waits. Each starts a task, whose
//     end the caller polls for. What tasks hold is bounded, even if the disk never answers.
//   - A read that succeeds gives exactly what was written under that name. Any fault is a miss.
//   - The blocks of all replicas together stay within the size limit.
//   - Only files with the tier's own kinds of name, in its own folder, are ever deleted.
//
// One goroutine calls a Tier's methods.
package disktier

import (
	"cmp"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"radish/internal/logging"
	"radish/internal/step"
	"radish/internal/wire"
)

// Config is all that a tier is made from.
type Config struct {
	Options
	// Identity lists all that decides the bytes in the model's slots.
	Identity []string
	// Info gives PageSize and Caches. The tier's buffers are the StagingSlots host slots after the first HostTokens.
	Info   wire.Info
	Memory step.HostMemory
	// Log defaults to none.
	Log *zap.Logger

	// The rest is for tests. The defaults are OS, the function BlockTokens, the real clock and a new goroutine.
	FS          FS
	BlockTokens int
	Clock       func() time.Duration
	Go          func(task func())
}

// So many tasks of each kind run at once. A kind that the disk holds up does not hold up the others.
const (
	searchers = 4
	readers   = 4
	surveyors = 2
	writers   = 2
)

// StagingSlots returns how many host slots a tier needs: half for reads, and half for writes.
func StagingSlots(slotBytes int64, pageSize int) int {
	const halfBytes, leastBuffers, mostBuffers = 192 << 20, 2, 32
	tokens := BlockTokens(pageSize)
	return 2 * tokens * min(max(int(halfBytes/(slotBytes*int64(tokens))), leastBuffers), mostBuffers)
}

// Tier is one model's view of a folder of blocks.
type Tier struct {
	config Config
	layout layout
	store  *store
	wake   chan struct{}

	// A running task holds an entry of its kind's channel. For readers and writers that is scratch memory.
	searching, reading, surveying, writing chan []byte
	readBuffers, writeBuffers              buffers
	// searchedTokens sums the sequences of the searches that have not ended.
	searchedTokens atomic.Int64

	// generation counts the calls of Clear, and clearing those that have not ended.
	generation, clearing atomic.Int64
	// clearMu is held for reading by whoever writes a block, and listMu by whoever changes a list of saves.
	clearMu sync.RWMutex
	listMu  sync.Mutex
	// memoryMu is held for reading by whoever uses the model's memory.
	memoryMu sync.RWMutex
	isClosed bool

	// mu guards the rest. Nobody holds it while waiting for the disk.
	mu sync.Mutex
	// claims has the blocks that are to be written, each with the time of its last use.
	claims   map[name]time.Time
	readRate Rate
	// readAt is when readRate got its last sample.
	readAt   time.Duration
	warnedAt time.Time
	stats    wire.DiskStats
}

// Open returns at once, and counts the folder in the background.
func Open(config Config) *Tier {
	config.Log = cmp.Or(config.Log, zap.NewNop())
	config.FS = cmp.Or(config.FS, OS)
	config.BlockTokens = cmp.Or(config.BlockTokens, BlockTokens(config.Info.PageSize))
	if config.Clock == nil {
		start := time.Now()
		config.Clock = func() time.Duration { return time.Since(start) }
	}
	if config.Go == nil {
		config.Go = func(task func()) { go task() }
	}
	t := &Tier{
		config: config, layout: newLayout(config.Identity, config.Info, config.BlockTokens),
		wake: make(chan struct{}, 1), claims: map[name]time.Time{},
		searching: places(searchers), reading: places(readers), surveying: places(surveyors), writing: places(writers),
	}
	t.store = &store{fs: config.FS, options: config.Options, model: hex.EncodeToString(t.layout.model[:16])}
	half := config.Info.StagingSlots / 2
	t.readBuffers.fill(config.Info.HostTokens, half, config.BlockTokens)
	t.writeBuffers.fill(config.Info.HostTokens+half, half, config.BlockTokens)
	t.start(t.writing, func(*[]byte) { t.report(t.store.trim()) })
	return t
}

func places(count int) chan []byte {
	free := make(chan []byte, count)
	for range count {
		free <- nil
	}
	return free
}

// start runs work once one of the places is free, and then wakes the caller.
func (t *Tier) start(places chan []byte, work func(scratch *[]byte)) {
	t.config.Go(func() {
		scratch := <-places
		work(&scratch)
		places <- scratch
		select {
		case t.wake <- struct{}{}:
		default:
		}
	})
}

// Close ends the tier's use of the model's memory. It does not wait for the disk.
func (t *Tier) Close() {
	t.memoryMu.Lock()
	defer t.memoryMu.Unlock()
	t.isClosed = true
}

var errClosed = errors.New("the tier is closed")

func (t *Tier) useMemory(use func(data []byte, first int) error, data []byte, first int) error {
	t.memoryMu.RLock()
	defer t.memoryMu.RUnlock()
	if t.isClosed {
		return errClosed
	}
	return use(data, first)
}

// Model returns the name of the folder that has this model's blocks.
func (t *Tier) Model() string { return t.store.model }

// BlockTokens returns how many slots a whole block has.
func (t *Tier) BlockTokens() int { return t.layout.blockTokens }

// Wake has a value whenever a task has ended since it was last read.
func (t *Tier) Wake() <-chan struct{} { return t.wake }

// Offloaded is that of the model's memory.
func (t *Tier) Offloaded() (int, error) { return t.config.Memory.Offloaded() }

// Progress rises for as long as the disk answers the tasks that write and delete.
func (t *Tier) Progress() int64 { return t.store.progress.Load() }

// Stats returns the counts that the tier itself knows.
func (t *Tier) Stats() wire.DiskStats {
	t.mu.Lock()
	defer t.mu.Unlock()
	stats := t.stats
	stats.UsedBytes = t.store.usedBytes.Load()
	stats.MaxBytes = t.store.maxBytes.Load()
	stats.PendingBlocks = len(t.claims)
	return stats
}

func (t *Tier) bytesOf(b Block) int { return b.Slots() * t.config.Memory.HostSlotBytes() }

// sized returns the part of a task's scratch memory that a block fills.
func (t *Tier) sized(scratch *[]byte, b Block) []byte {
	if *scratch == nil {
		*scratch = make([]byte, t.bytesOf(Block{End: t.layout.blockTokens}))
	}
	return (*scratch)[:t.bytesOf(b)]
}

// report counts a fault, and logs one now and then. A block that is absent or finds no room is none.
func (t *Tier) report(err error) {
	const warnEvery = 10 * time.Second
	if err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNoRoom) || errors.Is(err, errClosed) {
		return
	}
	t.mu.Lock()
	if errors.Is(err, errDamaged) {
		t.stats.DamagedBlocks++
	} else {
		t.stats.Errors++
	}
	warns := time.Since(t.warnedAt) > warnEvery
	if warns {
		t.warnedAt = time.Now()
	}
	t.mu.Unlock()
	if warns {
		t.config.Log.Warn(fmt.Sprintf("The disk tier met a fault, which costs only cache hits: %s", logging.OneLine(err.Error())))
	}
}

// Task is work that ends on another goroutine. The results beside it may be read once it is done.
type Task struct{ done atomic.Bool }

// Done reports whether the task has ended.
func (t *Task) Done() bool { return t.done.Load() }

// Clearing is the task of Clear.
type Clearing struct {
	Task
	Err error
}

// Clear deletes this model's blocks. Nothing that was named before it is read or written afterwards, and
// until it ends searches and surveys find nothing.
func (t *Tier) Clear() *Clearing {
	t.mu.Lock()
	t.generation.Add(1)
	clear(t.claims)
	t.mu.Unlock()
	t.clearing.Add(1)
	c := &Clearing{}
	t.start(places(1), func(*[]byte) {
		t.clearMu.Lock()
		c.Err = t.store.clear()
		t.clearMu.Unlock()
		t.report(c.Err)
		t.clearing.Add(-1)
		c.done.Store(true)
	})
	return c
}

// buffers hands out runs of host slots, each by its first. The last one returned goes out first, so
// that memory which is committed on first use stays small.
type buffers struct {
	mu    sync.Mutex
	free  []int
	count int
}

func (b *buffers) fill(first, slots, bufferSlots int) {
	b.count = slots / bufferSlots
	for i := b.count - 1; i >= 0; i-- {
		b.free = append(b.free, first+i*bufferSlots)
	}
}

func (b *buffers) take() (first int, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.free) == 0 {
		return 0, false
	}
	first = b.free[len(b.free)-1]
	b.free = b.free[:len(b.free)-1]
	return first, true
}

func (b *buffers) put(first int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free = append(b.free, first)
}

func (b *buffers) taken() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.count - len(b.free)
}
