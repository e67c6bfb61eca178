package disktier

import (
	"time"

	"radish/internal/wire"
)

// Survey is the task of finding which of a sequence's blocks have yet to be written.
type Survey struct {
	Task
	// Missing has each block before those that need it. No other survey lists them until the caller has
	// passed them to Write or to Skip, which it must unless it calls Clear first.
	Missing []Block
}

// Survey covers the whole blocks of ids and the saves at the given positions, which ascend. For those
// that exist it records a use, so long ago. The caller leaves both lists unchanged, and bounds the
// surveys that have not ended.
func (t *Tier) Survey(space wire.Namespace, ids []int32, saves []int, ago time.Duration) *Survey {
	s := &Survey{}
	if t.clearing.Load() > 0 {
		s.done.Store(true)
		return s
	}
	generation := t.generation.Load()
	usedAt := time.Now().Add(-ago).Truncate(useResolution)
	t.start(t.surveying, func(*[]byte) {
		for _, b := range t.newChain(space, ids, generation).blocksToStore(saves) {
			switch {
			case !t.claim(b, usedAt):
			case t.store.touch(b.name, t.bytesOf(b), usedAt):
				t.endClaim(b, usedAt)
			default:
				s.Missing = append(s.Missing, b)
			}
			t.store.progress.Add(1)
		}
		s.done.Store(true)
	})
	return s
}

// blocksToStore leaves out each save that is at most a block beyond the last one kept, or beyond position 0.
// A chat turn has several within a few tokens, and each is as large as many blocks.
func (c *chain) blocksToStore(saves []int) (blocks []Block) {
	kept := 0
	for whole := 0; whole <= c.wholeBlocks(); whole++ {
		for ; len(saves) > 0 && saves[0]/c.blockTokens == whole; saves = saves[1:] {
			if saves[0]-kept > c.blockTokens {
				kept = saves[0]
				blocks = append(blocks, c.save(kept)...)
			}
		}
		if whole < c.wholeBlocks() {
			blocks = append(blocks, c.kv(whole))
		}
	}
	return blocks
}

// claim reports whether a block is the caller's to deal with. If it is another's, that one records the use.
func (t *Tier) claim(b Block, usedAt time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b.generation != t.generation.Load() {
		return false
	}
	last, isClaimed := t.claims[b.name]
	if usedAt.After(last) {
		t.claims[b.name] = usedAt
	}
	return !isClaimed
}

// lastUse returns the time of a claim, which with release also ends. There is none after a Clear.
func (t *Tier) lastUse(b Block, release bool) (usedAt time.Time, isClaimed bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if b.generation != t.generation.Load() {
		return time.Time{}, false
	}
	usedAt, isClaimed = t.claims[b.name]
	if release {
		delete(t.claims, b.name)
	}
	return usedAt, isClaimed
}

// endClaim follows up a block that is on the disk, with a use recorded there.
func (t *Tier) endClaim(b Block, recorded time.Time) {
	usedAt, isClaimed := t.lastUse(b, true)
	if !isClaimed {
		return
	}
	if usedAt.After(recorded) {
		t.store.touch(b.name, t.bytesOf(b), usedAt)
	}
	if b.startsSave() {
		t.report(t.addToList(b, usedAt))
	}
}

// addToList enters a save in its list. If a replica changes the list at the same moment, one entry is
// lost until the next survey of its save.
func (t *Tier) addToList(b Block, usedAt time.Time) error {
	t.listMu.Lock()
	defer t.listMu.Unlock()
	list := make([]byte, t.layout.blockTokens)
	if t.store.read(b.list, list) != nil {
		clear(list)
	}
	if list[b.Save-b.Start] == 1 {
		t.store.touch(b.list, len(list), usedAt)
		return nil
	}
	list[b.Save-b.Start] = 1
	if last, found := t.store.find(b.list, len(list)); found && last.After(usedAt) {
		usedAt = last
	}
	return t.writeUnlessCleared(b.list, b.generation, list, usedAt)
}

func (t *Tier) writeUnlessCleared(n name, generation int64, data []byte, usedAt time.Time) error {
	t.clearMu.RLock()
	defer t.clearMu.RUnlock()
	if generation != t.generation.Load() {
		return errNoRoom
	}
	return t.store.write(n, data, usedAt)
}

// CanWrite reports whether a buffer is free for Reserve.
func (t *Tier) CanWrite() bool { return t.writeBuffers.taken() < t.writeBuffers.count }

// Writing reports whether any buffer is reserved or being written.
func (t *Tier) Writing() bool { return t.writeBuffers.taken() > 0 }

// Reserve returns the first host slot of a buffer, which the caller fills and passes to Write. It has checked CanWrite.
func (t *Tier) Reserve() (firstSlot int) {
	firstSlot, found := t.writeBuffers.take()
	if !found {
		panic("disktier: no buffer is free")
	}
	return firstSlot
}

// Write stores a missing block from a buffer, and then frees that.
func (t *Tier) Write(b Block, firstSlot int) {
	t.start(t.writing, func(scratch *[]byte) {
		defer t.writeBuffers.put(firstSlot)
		usedAt, isClaimed := t.lastUse(b, false)
		if !isClaimed {
			return
		}
		data := t.sized(scratch, b)
		err := t.useMemory(t.config.Memory.ReadHostSlots, data, firstSlot)
		if err == nil {
			err = t.writeUnlessCleared(b.name, b.generation, data, usedAt)
		}
		if err != nil {
			t.report(err)
			t.Skip(b)
			return
		}
		t.endClaim(b, usedAt)
		t.mu.Lock()
		defer t.mu.Unlock()
		t.stats.WrittenSlots += int64(b.Slots())
	})
}

// Skip gives up on a missing block.
func (t *Tier) Skip(b Block) {
	if _, wasClaimed := t.lastUse(b, true); wasClaimed {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.stats.SkippedSlots += int64(b.Slots())
	}
}
