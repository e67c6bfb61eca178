package cuda

import (
	"errors"
	"fmt"

	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/kernels/cuda/internal/source"
)

// hostTier keeps each host slot's KV in one piece of pinned memory.
//
// An offload gathers slots into a staging buffer on the steps' stream, at the speed of device
// memory, which frees them for the next step; the copy stream then takes its time over the bus.
// Steps wait for it only when all the offload buffers are full. A restore runs on the copy stream
// alone. That stream's order is what orders all uses of the host slots.
type hostTier struct {
	stream *nvidia.Stream
	memory []byte
	// bufferSlots is the size of each staging buffer.
	bufferSlots int
	// drained[i] is reached when offload buffer i may be filled again.
	drained    [offloadBuffers]nvidia.Event
	nextBuffer int
	// offloads counts the calls of Offload, and offloaded those known to have completed. completes[i] is
	// how many have once drained[i] is reached.
	offloads, offloaded int
	completes           [offloadBuffers]int
	// handOver passes a point of the steps' stream to the copy stream.
	handOver nvidia.Event

	// pending holds an event for each restore after the first `restored`.
	pending, spare []nvidia.Event
	restored       int
	// filledBy holds, for each pool slot, the low bits of the count of restores after its latest one.
	filledBy []uint32
}

const (
	offloadBuffers     = 8
	stagingBufferBytes = 32 << 20
)

func stagingSlots(hostSlots, slotBytes int) int {
	return max(1, min(source.MaxMoveSlots, hostSlots, stagingBufferBytes/slotBytes))
}

func (e *engine) slotBytes() int { return int(e.program.SlotBytes()) }

func (e *engine) startHostTier() error {
	if e.capacity.HostSlots == 0 {
		return nil
	}
	t := &hostTier{
		stream: e.arena.Stream(), handOver: e.arena.Event(),
		bufferSlots: stagingSlots(e.capacity.HostSlots, e.slotBytes()), filledBy: make([]uint32, e.capacity.PoolSlots),
	}
	for i := range t.drained {
		t.drained[i] = e.arena.Event()
	}
	t.memory = e.arena.Pinned(e.capacity.HostSlots * e.slotBytes())
	if e.arena.Err() != nil {
		return fmt.Errorf("%w; lower --hicache-size or --hicache-ratio", e.arena.Err())
	}
	e.tier = t
	return nil
}

func (e *engine) checkMove(slots, hostSlots []int32) error {
	if e.forwarded != e.sampled {
		return errors.New("KV cannot move between a step's Forward and its Sample")
	}
	return e.checker.CheckMove(slots, hostSlots)
}

func (e *engine) Offload(slots, hostSlots []int32) error {
	if err := e.checkMove(slots, hostSlots); err != nil {
		return err
	}
	e.device.context.Enter()
	defer e.device.context.Leave()
	defer e.device.watch()()
	t := e.tier
	for _, slot := range slots {
		if i := t.filledBy[slot] - uint32(t.restored) - 1; i < uint32(len(t.pending)) {
			e.stream.After(t.pending[len(t.pending)-1])
			break
		}
	}
	for len(slots) > 0 {
		count, buffer := min(len(slots), t.bufferSlots), e.stagingBuffer(t.nextBuffer)
		e.stream.After(t.drained[t.nextBuffer])
		e.queueMove(e.stream, buffer, slots[:count], false)
		e.stream.Record(t.handOver)
		t.stream.After(t.handOver)
		e.eachRun(buffer, hostSlots[:count], func(staged nvidia.Ptr, host []byte) { t.stream.Download(host, staged) })
		t.stream.Record(t.drained[t.nextBuffer])
		t.nextBuffer = (t.nextBuffer + 1) % offloadBuffers
		slots, hostSlots = slots[count:], hostSlots[count:]
	}
	t.offloads++
	t.completes[(t.nextBuffer+offloadBuffers-1)%offloadBuffers] = t.offloads
	return e.tierErr()
}

func (e *engine) Restore(slots, hostSlots []int32) error {
	if err := e.checkMove(slots, hostSlots); err != nil {
		return err
	}
	e.device.context.Enter()
	defer e.device.context.Leave()
	defer e.device.watch()()
	t := e.tier
	if len(t.spare) == 0 {
		t.spare = append(t.spare, e.arena.Event())
		t.stream.Fail(e.arena.Err())
	}
	done := t.spare[len(t.spare)-1]
	t.pending, t.spare = append(t.pending, done), t.spare[:len(t.spare)-1]
	for _, slot := range slots {
		t.filledBy[slot] = uint32(t.restored + len(t.pending))
	}
	e.stream.Record(t.handOver)
	t.stream.After(t.handOver)
	for buffer := e.stagingBuffer(offloadBuffers); len(slots) > 0; {
		count := min(len(slots), t.bufferSlots)
		e.eachRun(buffer, hostSlots[:count], t.stream.Upload)
		e.queueMove(t.stream, buffer, slots[:count], true)
		slots, hostSlots = slots[count:], hostSlots[count:]
	}
	t.stream.Record(done)
	return e.tierErr()
}

func (e *engine) Restored() (int, error) {
	t := e.tier
	if t == nil {
		return 0, nil
	}
	e.device.context.Enter()
	defer e.device.context.Leave()
	for len(t.pending) > 0 && t.stream.Reached(t.pending[0]) {
		t.spare, t.pending = append(t.spare, t.pending[0]), t.pending[1:]
		t.restored++
	}
	return t.restored, e.tierErr()
}

// tierErr makes a failure of the copy stream as fatal as one of the steps.
func (e *engine) tierErr() error {
	e.stream.Fail(e.tier.stream.Err())
	return e.stream.Err()
}

func (e *engine) stagingBuffer(i int) nvidia.Ptr {
	return e.staging.Add(i * e.tier.bufferSlots * e.slotBytes())
}

// eachRun pairs each run of consecutive host slots with its place in a staging buffer.
func (e *engine) eachRun(buffer nvidia.Ptr, hostSlots []int32, move func(staged nvidia.Ptr, host []byte)) {
	slotBytes := e.slotBytes()
	for first, end := 0, 1; first < len(hostSlots); end++ {
		if end == len(hostSlots) || hostSlots[end] != hostSlots[end-1]+1 {
			move(buffer.Add(first*slotBytes), e.tier.memory[int(hostSlots[first])*slotBytes:][:(end-first)*slotBytes])
			first = end
		}
	}
}

func (e *engine) queueMove(stream *nvidia.Stream, buffer nvidia.Ptr, slots []int32, toPool bool) {
	const chunksPerThread = 4
	k := e.movers.MoveKV
	args := source.MoveArgs{PoolSlots: int32(e.capacity.PoolSlots), StagingChunks: int32(e.slotBytes() / source.ChunkBytes)}
	if toPool {
		args.ToPool = 1
	}
	copy(args.Slots[:], slots)
	// In the buffer, a slot's caches follow each other.
	for i, cache := range e.program.Caches {
		if cache.Kind != program.Full {
			continue // It is in the home's slots.
		}
		slotChunks := int(cache.UnitBytes()) / source.ChunkBytes
		args.Layers = e.pools[i].layerTable
		args.Staging = buffer
		args.HeadChunks = int32(planeBytes(cache) / source.ChunkBytes)
		args.LayerChunks = int32(slotChunks / cache.Layers)
		args.SlotChunks = int32(slotChunks)
		nvidia.Launch(stream, k, nvidia.Grid{X: divideUp(slotChunks, chunksPerThread*k.Threads), Y: len(slots)}, args)
		buffer = buffer.Add(int(cache.UnitBytes()))
	}
}
