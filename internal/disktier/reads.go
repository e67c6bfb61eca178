package disktier

import (
	"io/fs"
	"slices"
	"time"

	"radish/internal/wire"
)

const (
	// A search holds its sequence until it ends. These bound the sum, with a short one counted as longer.
	maxSearchedTokens = 1 << 25
	leastSearchTokens = 1 << 12
	// readRateLifetime is how long a measured rate holds. A disk that was too slow is then tried again.
	readRateLifetime = 30 * time.Second
)

// Search is the task of finding how far a sequence can be resumed from the disk.
type Search struct {
	Task
	// Position is a page boundary, or 0 if there is nothing.
	Position int
	// Blocks has all the slots that it takes, from position 0 on. The last may reach further.
	Blocks []Block
}

// Search looks for the longest prefix of ids, up to limit. The blocks within the first cached tokens are
// taken on trust, since they are seldom needed. The caller leaves ids unchanged.
func (t *Tier) Search(space wire.Namespace, ids []int32, cached, limit int) *Search {
	s := &Search{}
	cost := int64(max(len(ids), leastSearchTokens))
	if t.clearing.Load() > 0 || t.searchedTokens.Load() > maxSearchedTokens {
		s.done.Store(true)
		return s
	}
	t.searchedTokens.Add(cost)
	generation := t.generation.Load()
	t.start(t.searching, func(*[]byte) {
		s.Position, s.Blocks = t.search(t.newChain(space, ids, generation), cached, limit-limit%t.layout.pageSize)
		t.searchedTokens.Add(-cost)
		s.done.Store(true)
	})
	return s
}

func (t *Tier) search(c *chain, cached, limit int) (position int, blocks []Block) {
	for index := range c.wholeBlocks() {
		b := c.kv(index)
		if b.Start >= limit || b.End > cached && t.lacks(b) {
			break
		}
		blocks = append(blocks, b)
	}
	if !c.caches.Forgets() {
		return min(len(blocks)*c.blockTokens, limit), blocks
	}
	list := make([]byte, c.blockTokens)
	for whole := len(blocks); whole >= 0; whole-- {
		if err := t.store.read(c.list(whole), list); err != nil {
			t.report(err)
			continue
		}
		for offset, isListed := range slices.Backward(list) {
			position := whole*c.blockTokens + offset
			if isListed == 0 || position > limit {
				continue
			}
			if save := c.save(position); !slices.ContainsFunc(save, t.lacks) {
				return position, append(blocks[:whole], save...)
			}
		}
	}
	return 0, nil
}

func (t *Tier) lacks(b Block) bool {
	_, found := t.store.find(b.name, t.bytesOf(b))
	return !found
}

// Read is the task of bringing a block to a buffer.
type Read struct {
	Task
	// FirstSlot is the first of the buffer's host slots.
	FirstSlot int
	Failed    bool
}

// Read returns nil if no buffer is free. Otherwise the caller owns the buffer until Release.
func (t *Tier) Read(b Block) *Read {
	first, found := t.readBuffers.take()
	if !found {
		return nil
	}
	r := &Read{FirstSlot: first}
	t.start(t.reading, func(scratch *[]byte) {
		err := t.read(b, t.sized(scratch, b), first)
		t.report(err)
		r.Failed = err != nil
		r.done.Store(true)
	})
	return r
}

func (t *Tier) read(b Block, data []byte, first int) error {
	if b.generation != t.generation.Load() {
		return fs.ErrNotExist
	}
	began := t.config.Clock()
	idleAtStart := len(t.reading)
	if err := t.store.read(b.name, data); err != nil {
		return err
	}
	if err := t.useMemory(t.config.Memory.WriteHostSlots, data, first); err != nil {
		return err
	}
	// The reads that ran meanwhile have shared the disk.
	sharing := readers - min(idleAtStart, len(t.reading))
	now := t.config.Clock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if now-t.readAt > readRateLifetime {
		t.readRate = Rate{}
	}
	t.readRate.Add(b.Slots()*sharing, now-began)
	t.readAt = now
	t.stats.ReadSlots += int64(b.Slots())
	return nil
}

// Release gives back the buffer of a read that is done, once no transfer uses it.
func (t *Tier) Release(r *Read) { t.readBuffers.put(r.FirstSlot) }

// ReadTime returns how long so many slots would take to read, if any have been read lately.
func (t *Tier) ReadTime(slots int) (estimate time.Duration, isKnown bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	estimate, isKnown = t.readRate.Time(slots)
	return estimate, isKnown && t.config.Clock()-t.readAt <= readRateLifetime
}
