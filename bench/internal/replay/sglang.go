package replay

import (
	"cmp"
	"container/list"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// This file is a baseline: how SGLang 1.0.1 caches a model that forgets, for one request at a time. It follows
// that release's source, and shares no code with Radish's tree.
//
//   - States and window KV each have a pool of their own, whose size a ratio fixes at the start.
//   - Every pool evicts by LRU. A hit refreshes all of its KV, but only the state or the window that it uses.
//   - A prefill can save only on a grid of 64 tokens, and decode on one of 256.
//   - At checkpoints level 2, a request saves at its end, and where its KV matched beyond the last save. A new
//     state then drops those above it, but for the ones at forks. At level 3, and with windows, each chunk
//     ends with a save too, and nothing is dropped early.
//   - KV is cached only as far as a save.

const sglangName = "sglang"

const (
	sglangPrefillGrid = 64
	sglangDecodeGrid  = 256
	// sglangRunningStates is what a running request holds: its state, and two that it saves to in turn.
	sglangRunningStates = 3
)

// sglangConfig has the names and the defaults of SGLang's flags.
type sglangConfig struct {
	StateRatio  float64 `json:"mamba_full_memory_ratio"`
	WindowRatio float64 `json:"swa_full_tokens_ratio"`
	Level       int     `json:"hybrid_cache_checkpoints_level"`
}

func parseSGLangConfig(text string) (sglangConfig, error) {
	config := sglangConfig{StateRatio: 0.9, WindowRatio: 0.8, Level: 2}
	if text == "" {
		return config, nil
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&config)
	if err != nil || config.StateRatio <= 0 || config.WindowRatio <= 0 || config.WindowRatio > 1 || config.Level != 2 && config.Level != 3 {
		return config, fmt.Errorf("the config of %s takes mamba_full_memory_ratio above 0, swa_full_tokens_ratio above 0 and up to 1, "+
			"and hybrid_cache_checkpoints_level 2 or 3, not %s", sglangName, text)
	}
	return config, nil
}

// divide returns how many tokens of KV, tokens of window KV and states SGLang makes of so many slots.
func (c sglangConfig) divide(slots int, sizes modelSizes) (tokens, windowTokens, states int) {
	if sizes.StateSlots > 0 {
		all := int(float64(slots) * c.StateRatio / (1 + c.StateRatio) / float64(sizes.StateSlots))
		slots -= all * sizes.StateSlots
		states = all - 1 // One is padding.
	}
	if sizes.WindowSlots == 0 {
		return slots, 0, states
	}
	tokens = int(float64(slots) / (1 + c.WindowRatio*float64(sizes.WindowSlots)))
	return tokens, int(float64(tokens) * c.WindowRatio), states
}

// blockPool is a set of blocks in the order of their use, the oldest first.
type blockPool struct {
	capacity int
	order    list.List
	elements map[int32]*list.Element
}

func (p *blockPool) has(block int32) bool { return p.elements[block] != nil }

// use adds a block, or makes it the latest.
func (p *blockPool) use(block int32) {
	if element := p.elements[block]; element != nil {
		p.order.MoveToBack(element)
	} else {
		p.elements[block] = p.order.PushBack(block)
	}
}

func (p *blockPool) remove(block int32) {
	if element := p.elements[block]; element != nil {
		p.order.Remove(element)
		delete(p.elements, block)
	}
}

// sglangCache holds the blocks that have KV, those that have window KV, and those that end in a state.
type sglangCache struct {
	kv, windows, states blockPool
	blocks              []sglangBlock
	// tailBlocks is how many blocks of window KV it takes to resume, and runningWindow how many a prefill holds.
	tailBlocks, runningWindow int
	hasStates                 bool
	level                     int
	// held is the path of the running request, as far as it is locked.
	held          []int32
	evictedBlocks int64
}

type sglangBlock struct {
	parent   int32
	children int
	// endsNode says that the tree has been cut after the block. SGLang evicts whole nodes.
	endsNode bool
}

const noBlock = -1

// newSGLangCache returns a cache that is yet to be flushed, or an error if a pool is too small for one request.
func (r *run) newSGLangCache() (*sglangCache, error) {
	config, err := parseSGLangConfig(r.policyConfig)
	if err != nil {
		return nil, err
	}
	size := r.blockTokens
	tokens, windowTokens, states := config.divide(cmp.Or(r.capacityTokens, boundlessTokens), r.model)
	c := &sglangCache{
		kv: blockPool{capacity: tokens / size}, windows: blockPool{capacity: windowTokens / size}, states: blockPool{capacity: states},
		tailBlocks: max(r.model.inBlocks(size).WindowTokens-1, 0), hasStates: r.model.StateSlots > 0, level: config.Level,
	}
	if c.kv.capacity == 0 || c.hasStates && states <= sglangRunningStates+1 || c.tailBlocks > 0 && c.windows.capacity <= c.tailBlocks {
		return nil, fmt.Errorf("%s divides a capacity of %s into %d tokens of KV, %d of window KV and %d states, which is too little for one request",
			sglangName, r.capacityLabel, tokens, windowTokens, max(states, 0))
	}
	c.runningWindow = min(r.serialChunkBlocks(), c.windows.capacity-c.tailBlocks)
	return c, nil
}

func (c *sglangCache) flush(distinctBlocks int) {
	for _, pool := range []*blockPool{&c.kv, &c.windows, &c.states} {
		pool.order.Init()
		pool.elements = map[int32]*list.Element{}
	}
	c.blocks = make([]sglangBlock, distinctBlocks)
}

// tail returns the blocks whose window KV it takes to resume at the end of a path.
func (c *sglangCache) tail(path []int32) []int32 { return path[max(len(path)-c.tailBlocks, 0):] }

// match returns how many blocks of a path have KV, and how many can be skipped.
func (c *sglangCache) match(path []int32) (matched, resumable int) {
	for matched < len(path) && c.kv.has(path[matched]) {
		matched++
	}
	lacksWindow := func(block int32) bool { return !c.windows.has(block) }
	for resumable = matched; resumable > 0; resumable-- {
		if (!c.hasStates || c.states.has(path[resumable-1])) && !slices.ContainsFunc(c.tail(path[:resumable]), lacksWindow) {
			break
		}
	}
	return matched, resumable
}

// hold locks a path for the running request. It adds or refreshes its KV, and what it takes to resume at its end.
func (c *sglangCache) hold(path []int32) {
	c.held = path
	if len(path) == 0 {
		return
	}
	for i, block := range path {
		if c.kv.has(block) {
			continue
		}
		c.blocks[block] = sglangBlock{parent: noBlock}
		if i > 0 {
			c.blocks[block].parent = path[i-1]
			parent := &c.blocks[path[i-1]]
			parent.children++
			parent.endsNode = parent.endsNode || parent.children > 1
		}
	}
	// Each block is then older than its parent, so the oldest is always a leaf.
	for _, block := range slices.Backward(path) {
		c.kv.use(block)
	}
	for _, block := range slices.Backward(c.tail(path)) {
		c.windows.use(block)
	}
	last := path[len(path)-1]
	c.blocks[last].endsNode = true
	if c.hasStates {
		c.states.use(last)
	}
}

// makeRoom evicts from a pool until it has room for so many more blocks. A leaf goes whole.
func (c *sglangCache) makeRoom(pool *blockPool, blocks int) {
	for pool.order.Len() > 0 && pool.order.Len()+blocks > pool.capacity {
		oldest := pool.order.Front().Value.(int32)
		if c.blocks[oldest].children == 0 && !slices.Contains(c.held, oldest) {
			c.evictLeaf(oldest)
		} else {
			pool.remove(oldest)
		}
	}
}

// evictLeaf drops the node that ends with a block, from every pool.
func (c *sglangCache) evictLeaf(block int32) {
	for {
		c.kv.remove(block)
		c.windows.remove(block)
		c.states.remove(block)
		c.evictedBlocks++
		block = c.blocks[block].parent
		if block == noBlock {
			return
		}
		c.blocks[block].children--
		if c.blocks[block].endsNode {
			return
		}
	}
}

// dropStatesAbove is SGLang's soft cap of one state for each path. It spares forks, and the state that is locked.
func (c *sglangCache) dropStatesAbove(path []int32, lockedBlocks int) {
	for i, block := range path[:len(path)-1] {
		if c.blocks[block].children == 1 && i != lockedBlocks-1 {
			c.states.remove(block)
		}
	}
}

// sglangSaves returns, in ascending order and in blocks, where a request saves.
func (r *run) sglangSaves(view serialView, matched, resumable int, everyChunk bool) (saves []int) {
	onGrid := func(blocks, gridTokens int) int {
		for blocks*r.blockTokens%gridTokens != 0 {
			blocks--
		}
		return blocks
	}
	promptEnd := onGrid(len(view.prompt), sglangPrefillGrid)
	saves = append(saves, onGrid(matched, sglangPrefillGrid), max(promptEnd, onGrid(len(view.kept), sglangDecodeGrid)))
	if everyChunk {
		saves = append(saves, promptEnd)
		for end := resumable + r.serialChunkBlocks(); end < promptEnd; end += r.serialChunkBlocks() {
			saves = append(saves, onGrid(end, sglangPrefillGrid))
		}
	}
	slices.Sort(saves)
	return slices.DeleteFunc(slices.Compact(saves), func(blocks int) bool { return blocks <= resumable })
}

// serialAsSGLang is serial under SGLang's rule.
func (r *run) serialAsSGLang(res *result) error {
	c, err := r.newSGLangCache()
	if err != nil {
		return err
	}
	size := r.blockTokens
	history := newNovelty(r.workload)
	for i := range r.requests {
		request := &r.requests[i]
		if i == 0 || request.flushed {
			c.flush(r.distinctBlocks)
			clear(history.seen)
		}
		whole := r.view(request)
		if whole.reserved > c.kv.capacity {
			res.Oversized++
		}
		view := whole.fit(c.kv.capacity)
		matched, resumable := c.match(view.matchable)
		c.hold(view.kept[:resumable])
		c.makeRoom(&c.kv, view.reserved-resumable)
		c.makeRoom(&c.windows, min(view.reserved-resumable, c.runningWindow))
		c.makeRoom(&c.states, sglangRunningStates)
		for _, end := range r.sglangSaves(view, matched, resumable, c.level == 3 || c.tailBlocks > 0) {
			c.save(view.kept[:end])
		}

		seen := min(history.visit(whole.kept), len(whole.matchable)*size)
		if !request.Repeat {
			res.count(i, resumable*size, 0, seen)
		}
	}
	res.EvictedTokens = c.evictedBlocks * int64(size)
	return nil
}

// save makes the running request resumable at the end of a path.
func (c *sglangCache) save(path []int32) {
	locked := c.held
	c.hold(path)
	if c.level == 2 {
		c.dropStatesAbove(path, len(locked))
	}
	c.makeRoom(&c.windows, 0)
	c.makeRoom(&c.states, sglangRunningStates-1) // The saved state was one of its own.
}
