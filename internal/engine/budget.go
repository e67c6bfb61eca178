package engine

import (
	"fmt"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/ranks"
	"radish/internal/draft"
	"radish/internal/host"
	"radish/internal/model"
	"radish/internal/step"
	"radish/internal/wire"
	"radish/kernels"
	"radish/kvpool"
)

// hostRoot is where /proc and /sys are. Tests put other machines there.
var hostRoot = host.Root

// Budget is how a model would divide a device's memory.
type Budget struct {
	kvpool.Plan
	Memory                 kvpool.Memory
	WeightBytes, SlotBytes int64
	Caches                 step.Caches
	// MaxDrafts bounds a request's drafts in one step. It is 0 without speculation.
	MaxDrafts int
	// DrafterWeightBytes and DrafterSlotBytes are the parts of WeightBytes and SlotBytes that a model that drafts takes.
	DrafterWeightBytes, DrafterSlotBytes int64
}

// ReadMemory returns what a model could use of a device now, or of each of a group's.
func ReadMemory(device compute.Device) (kvpool.Memory, error) {
	if group, isGroup := device.(*ranks.Group); isGroup {
		return poorestMemory(group)
	}
	own, err := device.Memory()
	if err != nil {
		return kvpool.Memory{}, fmt.Errorf("cannot read the device's memory: %w", err)
	}
	return usableMemory(device.Info(), own, readHostMemory(1)), nil
}

func readHostMemory(sharingRanks int) ranks.HostMemory {
	memory, known := host.ReadMemory(hostRoot)
	if !known {
		return ranks.HostMemory{Ranks: sharingRanks}
	}
	return ranks.HostMemory{TotalBytes: memory.TotalBytes, AvailableBytes: memory.AvailableBytes, Ranks: sharingRanks}
}

// usableMemory gives a device an equal share of whatever its machine's ranks have in common.
func usableMemory(info kernels.Info, own kernels.Memory, hostMemory ranks.HostMemory) kvpool.Memory {
	shares := int64(max(1, hostMemory.Ranks))
	memory := kvpool.Memory{
		TotalBytes: own.TotalBytes, AvailableBytes: own.FreeBytes,
		HostTotalBytes: hostMemory.TotalBytes / shares, HostAvailableBytes: hostMemory.AvailableBytes / shares,
	}
	if !info.SharesHostMemory {
		return memory
	}
	memory.Kind = kvpool.Integrated
	if info.Kind == "cpu" {
		memory.Kind = kvpool.CPU
	}
	// The device's own figure counts file cache as used, and knows of no cgroup.
	if hostMemory.TotalBytes > 0 {
		memory.TotalBytes = min(own.TotalBytes, hostMemory.TotalBytes)
		memory.AvailableBytes = min(memory.TotalBytes, hostMemory.AvailableBytes)
	}
	memory.TotalBytes /= shares
	memory.AvailableBytes /= shares
	return memory
}

// PlanBudget sizes the pool and the limits for a program that is not loaded yet. modelTokens is the
// context that the model is made for.
func PlanBudget(device compute.Sizer, memory kvpool.Memory, p *program.Program, modelTokens int, options Options) (Budget, error) {
	return planBudget(device, memory, p, nil, modelTokens, options)
}

// planBudget also counts a model that drafts, unless that is nil.
func planBudget(device compute.Sizer, memory kvpool.Memory, p *program.Program, drafter *draft.Model, modelTokens int, options Options) (Budget, error) {
	contextTokens, err := options.contextTokens(modelTokens)
	if err != nil {
		return Budget{}, err
	}
	budget := Budget{Memory: memory, WeightBytes: p.WeightBytes(), SlotBytes: p.SlotBytes(), Caches: p.StepCaches()}
	budget.DrafterWeightBytes, budget.DrafterSlotBytes = drafter.WeightBytes(p), drafter.SlotBytes()
	budget.WeightBytes += budget.DrafterWeightBytes
	budget.SlotBytes += budget.DrafterSlotBytes
	budget.MaxDrafts = options.Speculation.maxDrafts()
	budget.Plan, err = kvpool.Size(memory, kvpool.Demand{
		WeightBytes: budget.WeightBytes, BytesPerSlot: budget.SlotBytes, Caches: budget.Caches, ContextTokens: contextTokens,
		WorkspaceBytes: func(plan kvpool.Plan) int64 {
			capacity := budget.capacityOf(plan)
			bytes := device.WorkspaceBytes(p, capacity) + drafter.WorkspaceBytes(device, capacity)
			if memory.Kind != kvpool.Discrete {
				bytes += drafter.HostBytes(capacity)
			}
			return bytes
		},
	}, options.limitsFor(memory.Kind, budget.SlotBytes))
	if err != nil && drafter != nil {
		err = fmt.Errorf("with its drafter, which adds %s of weights and %s to each slot, %w",
			kvpool.FormatBytes(budget.DrafterWeightBytes), kvpool.FormatBytes(budget.DrafterSlotBytes), err)
	}
	return budget, err
}

// capacity returns the size of the engine that the budget pays for.
func (b Budget) capacity() compute.Capacity { return b.capacityOf(b.Plan) }

func (b Budget) capacityOf(plan kvpool.Plan) compute.Capacity {
	drafts := draftRows(b.Memory.Kind, plan.Lanes, b.MaxDrafts)
	return compute.Capacity{
		MaxRows: plan.ChunkTokens + plan.Lanes + drafts, DraftRows: drafts, Lanes: plan.Lanes, ContextTokens: plan.ContextTokens,
		PoolSlots: plan.PoolTokens, HostSlots: plan.HostTokens + plan.StagingSlots,
	}
}

// PoolBytes returns the size of the KV pool.
func (b Budget) PoolBytes() int64 { return int64(b.PoolTokens) * b.SlotBytes }

// Sharing says, in a fact each, what windows and states take of the pool. It is empty for a model with neither.
func (b Budget) Sharing() (facts []kernels.Fact) {
	c := b.Caches
	if !c.Forgets() {
		return nil
	}
	size := func(slots int) string { return kvpool.FormatBytes(int64(slots) * b.SlotBytes) }
	add := func(label, format string, arguments ...any) {
		facts = append(facts, kernels.Fact{Label: label, Value: fmt.Sprintf(format, arguments...)})
	}
	if c.WindowSlots > 0 {
		add("Window", "%s (%d tokens of %s, or %d slots each)", size(c.WindowTokens*c.WindowSlots), c.WindowTokens, size(c.WindowSlots), c.WindowSlots)
	}
	if c.StateSlots > 0 {
		add("Recurrent state", "%s (%d slots); a running request holds two", size(c.StateSlots), c.StateSlots)
	}
	const usualTokens = 4096
	tokens := min(usualTokens, b.ContextTokens)
	running := tokens + min(tokens, c.WindowTokens)*c.WindowSlots + 2*c.StateSlots
	add("Shared pool", "no fixed division; it holds %d running requests of %d tokens, at %s each", b.PoolTokens/running, tokens, size(running))
	return facts
}

// SpareBytes returns what stays available once the pool is full.
func (b Budget) SpareBytes() int64 {
	spare := b.Memory.AvailableBytes - b.WeightBytes - b.WorkspaceBytes - b.PoolBytes()
	if b.Memory.Kind != kvpool.Discrete {
		spare -= int64(b.HostTokens+b.StagingSlots) * b.SlotBytes
	}
	return spare
}

func (b Budget) info(device kernels.Info, m *model.Model) wire.Info {
	return wire.Info{
		Device: device.Kind, DeviceName: device.Name, DType: string(device.DType), Vocab: m.Vocab,
		Quantization: m.Quantization, KVCacheDType: m.KVCacheDType(), EmbeddingSize: m.EmbeddingSize(),
		ContextTokens: b.ContextTokens, PoolTokens: b.PoolTokens, HostTokens: b.HostTokens, PageSize: b.PageSize,
		ChunkTokens: b.ChunkTokens, MaxRunning: b.Lanes, Caches: b.Caches, StagingSlots: b.StagingSlots,
		DraftRows: b.capacity().DraftRows, MaxDrafts: b.MaxDrafts,
		MemFraction:  float64(1000*(b.WeightBytes+b.PoolBytes())/b.Memory.TotalBytes) / 1000,
		BytesPerSlot: b.SlotBytes, WeightBytes: b.WeightBytes, WorkspaceBytes: b.WorkspaceBytes,
		AvailableBytes: b.SpareBytes(),
	}
}
