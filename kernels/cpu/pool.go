package cpu

import (
	"fmt"

	"radish/internal/compute/program"
	"radish/kernels/cpu/internal/offheap"
	"radish/kernels/cpu/internal/simd"
)

// slabSlots consecutive slots are stored together, for all layers.
const slabSlots = 64

// pool holds one cache's KV as [slab][layer][KV head][K or V][slot in slab][element].
//
// With the slot outermost, attention would read a few cache lines from each page. With the slot
// innermost, the first token would touch a huge page for every head of every layer. Slabs give
// attention runs of 8 KiB or more, and keep the used part of the pool in one place.
type pool struct {
	data []uint16
	// A plane is one slab's K or V of one head. headPlanes is 1 for a latent, which is both.
	kvHeads, planes, headPlanes int
	// headLength counts the elements of data that one head fills. In FP8 each holds two codes.
	headLength int
	// slotStride is the distance between neighbouring slots in a plane.
	slotStride int
	// places is set for a Window cache, which is a view of the home's data. It has each layer's KV heads in turn.
	places []program.HeadPlace
	// layerHeads counts the KV heads of a layer of places.
	layerHeads int
	// headSize is that of the heads in data.
	headSize int
	// valuePlaces gives the stored order of a value's elements, which is that of a panel's columns.
	// Keys, and so latents, are in plain order.
	valuePlaces []int
	host        hostTier
}

func (e *engine) allocatePools() {
	byCache := map[*program.Cache]*pool{}
	for _, cache := range e.program.Caches {
		if cache.Kind == program.Full {
			byCache[cache] = e.newPool(cache)
			e.pools = append(e.pools, byCache[cache])
		}
	}
	e.home = byCache[e.program.Home()]
	for _, attention := range e.attentions {
		cache := attention.kind.Cache
		attention.pool = byCache[cache]
		if cache.Kind == program.Window {
			attention.pool = e.newWindowView(cache)
		}
	}
}

func (e *engine) newPool(cache *program.Cache) *pool {
	p := &pool{
		headLength: cache.HeadBytes() / 2, slotStride: cache.HeadBytes() / 2, headSize: cache.HeadSize,
		kvHeads: cache.KVHeads, headPlanes: cache.Planes(), valuePlaces: e.valuePlacesOf(cache),
	}
	p.planes = cache.Layers * p.kvHeads * p.headPlanes
	p.data = offheap.Make[uint16](&e.dense, roundUp(e.capacity.PoolSlots, slabSlots)*p.slotLength())
	p.host = hostTier{pool: p, data: offheap.Make[uint16](&e.dense, e.capacity.HostSlots*p.slotLength())}
	return p
}

func (e *engine) newWindowView(cache *program.Cache) *pool {
	view := *e.home
	view.headLength = cache.HeadBytes() / 2
	view.valuePlaces = e.valuePlacesOf(cache)
	view.places = e.program.HeadPlaces(cache)
	view.layerHeads = cache.KVHeads
	return &view
}

func (d *device) valuePlacesOf(cache *program.Cache) (places []int) {
	k := d.kernelsOf(cache)
	width := k.PanelWidth()
	for i := range cache.HeadSize {
		places = append(places, i/width*width+k.Place(i%width))
	}
	return places
}

// kernelsOf returns the kernels that attend to a cache. FP8 is widened to F16, whatever the device's type.
func (d *device) kernelsOf(cache *program.Cache) *simd.Kernels {
	if cache.FP8 {
		return d.simdF16
	}
	return d.simd
}

func (p *pool) slotLength() int { return p.planes * p.headLength }

// head returns the arrays in which offset finds a head's keys and values.
func (p *pool) head(layer, head int) (keys, values []uint16) {
	first := 0
	if p.places != nil {
		place := p.place(layer, head)
		layer, head = place.Layer, place.Head
		first = place.FirstCol * p.slotStride / p.headSize
	}
	planeLength := slabSlots * p.slotStride
	keys = p.data[(layer*p.kvHeads+head)*p.headPlanes*planeLength+first:]
	return keys, keys[(p.headPlanes-1)*planeLength:]
}

func (p *pool) place(layer, head int) *program.HeadPlace { return &p.places[layer*p.layerHeads+head] }

func (p *pool) offset(slot int32) int {
	return (int(slot&^(slabSlots-1))*p.planes + int(slot&(slabSlots-1))) * p.slotStride
}

func (p *pool) offsets(dst []int, slots []int32) {
	for i, slot := range slots {
		dst[i] = p.offset(slot)
	}
}

// hostTier keeps each slot's planes side by side. It is also the job that moves them, a slot an item.
type hostTier struct {
	pool *pool
	data []uint16

	slots, hostSlots []int32
	restoring        bool
}

func (h *hostTier) Do(_, first, end int) {
	size := h.pool.headLength
	for plane := range h.pool.planes {
		for i := first; i < end; i++ {
			pooled := h.pool.data[plane*slabSlots*size+h.pool.offset(h.slots[i]):][:size]
			saved := h.data[(int(h.hostSlots[i])*h.pool.planes+plane)*size:][:size]
			if h.restoring {
				copy(pooled, saved)
			} else {
				copy(saved, pooled)
			}
		}
	}
}

func (e *engine) move(slots, hostSlots []int32, restoring bool) error {
	const slotGrain = 16
	if err := e.checker.CheckMove(slots, hostSlots); err != nil {
		return fmt.Errorf("cpu: %w", err)
	}
	for _, p := range e.pools {
		p.host.slots, p.host.hostSlots = slots, hostSlots
		p.host.restoring = restoring
		e.team.Run(len(slots), slotGrain, &p.host)
	}
	if restoring {
		e.restores++
	} else {
		e.offloads++
	}
	return nil
}

func (e *engine) Offload(slots, hostSlots []int32) error { return e.move(slots, hostSlots, false) }

func (e *engine) Restore(slots, hostSlots []int32) error { return e.move(slots, hostSlots, true) }

func (e *engine) Restored() (int, error) { return e.restores, nil }
