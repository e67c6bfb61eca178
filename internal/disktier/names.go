package disktier

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"radish/internal/step"
	"radish/internal/wire"
)

// maxBlockTokens bounds what a prompt can hit less after a restart.
const maxBlockTokens = 256

// BlockTokens returns how many slots a whole block has. It is a whole number of pages.
func BlockTokens(pageSize int) int { return max(maxBlockTokens-maxBlockTokens%pageSize, pageSize) }

// name identifies a block.
type name struct {
	hash [sha256.Size]byte
	// depth is greater than that of each block without which this one is useless.
	depth int
}

// Block is a run of one sequence's slots that has a file of its own.
//
// A model that forgets also needs a save: its window and its state at some position. A save's slots are
// numbered as if they followed the KV there, and its blocks begin where the whole blocks of KV end.
type Block struct {
	// The block has the slots [Start, End).
	Start, End int
	// Save is the position of the save that the block is a part of, or 0.
	Save int

	name name
	// list is the name of the list of saves that a save's first block belongs in.
	list name
	// generation counts the calls of Clear before the block was named.
	generation int64
}

// Slots returns the block's size.
func (b Block) Slots() int { return b.End - b.Start }

func (b Block) startsSave() bool { return b.list != name{} }

// The kinds of hash. No two kinds can give the same one.
const (
	kindLink byte = iota
	kindKV
	kindSave
	kindList
)

func derive(parent [sha256.Size]byte, kind byte, part int, ids []int32) [sha256.Size]byte {
	data := append(make([]byte, 0, len(parent)+5+4*len(ids)), parent[:]...)
	data = binary.LittleEndian.AppendUint32(append(data, kind), uint32(part))
	for _, id := range ids {
		data = binary.LittleEndian.AppendUint32(data, uint32(id))
	}
	return sha256.Sum256(data)
}

// layout is how one model's sequences are cut into blocks.
type layout struct {
	// model is a hash of all that decides the bytes of a block, apart from its tokens.
	model                 [sha256.Size]byte
	blockTokens, pageSize int
	caches                step.Caches
}

func newLayout(identity []string, info wire.Info, blockTokens int) layout {
	// Only the slots of a save are in an order that depends on the size of a page.
	savePageSize := 0
	if info.Caches.Forgets() {
		savePageSize = info.PageSize
	}
	facts := fmt.Appendf(nil, "%q %v", identity, []any{formatVersion, blockTokens, info.Caches, savePageSize})
	return layout{model: sha256.Sum256(facts), blockTokens: blockTokens, pageSize: info.PageSize, caches: info.Caches}
}

// chain names the blocks of one sequence.
type chain struct {
	layout
	ids        []int32
	generation int64
	// links[i] is a hash of the model, the namespace and the ids of the first i blocks. No file is named by
	// one, so a name does not help to guess the next.
	links [][sha256.Size]byte
}

func (t *Tier) newChain(space wire.Namespace, ids []int32, generation int64) *chain {
	l := t.layout
	space.Tenant = t.config.Tenants.lastingName(space.Tenant)
	c := &chain{layout: l, ids: ids, generation: generation}
	link := sha256.Sum256(fmt.Appendf(nil, "%x %q %q %q", l.model, space.Tenant, space.Salt, space.ExtraKey))
	c.links = append(c.links, link)
	for ; len(ids) >= l.blockTokens; ids = ids[l.blockTokens:] {
		link = derive(link, kindLink, 0, ids[:l.blockTokens])
		c.links = append(c.links, link)
	}
	return c
}

func (c *chain) wholeBlocks() int { return len(c.links) - 1 }

// kv returns one of the whole blocks.
func (c *chain) kv(index int) Block {
	return Block{
		Start: index * c.blockTokens, End: (index + 1) * c.blockTokens,
		name: name{derive(c.links[index+1], kindKV, 0, nil), index + 1}, generation: c.generation,
	}
}

// save returns the blocks of the save at a page boundary.
func (c *chain) save(position int) (blocks []Block) {
	first := position / c.blockTokens
	end := position + c.caches.SavePages(position, c.pageSize)*c.pageSize
	rest := c.ids[first*c.blockTokens : position]
	for index := first; index*c.blockTokens < end; index++ {
		blocks = append(blocks, Block{
			Start: index * c.blockTokens, End: min((index+1)*c.blockTokens, end), Save: position,
			name: name{derive(c.links[first], kindSave, index, rest), index + 1}, generation: c.generation,
		})
	}
	blocks[0].list = c.list(first)
	return blocks
}

// list names the list of the saves that follow so many whole blocks. It has a byte for each position up
// to the next block, which is 1 if some sequence has been saved there. A search thus tries only those.
func (c *chain) list(wholeBlocks int) name {
	return name{derive(c.links[wholeBlocks], kindList, 0, nil), wholeBlocks}
}
