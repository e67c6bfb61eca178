package kvpool

import (
	"cmp"
	"fmt"
	"sort"
	"strings"

	"radish/internal/step"
)

// MemoryKind says whose memory a device computes in.
type MemoryKind int

// The kinds of memory.
const (
	// Discrete memory belongs to a card.
	Discrete MemoryKind = iota
	// Integrated memory is the host's, and a GPU such as GB10 commits it at once.
	Integrated
	// CPU memory is the host's, and is committed as it is written.
	CPU
)

// Memory describes a device's memory before a model is loaded.
type Memory struct {
	Kind MemoryKind
	// AvailableBytes includes file cache, which the system gives back on demand.
	TotalBytes, AvailableBytes int64
	// The host's own figures matter only to the host tier of a Discrete device.
	HostTotalBytes, HostAvailableBytes int64
}

// ReserveBytes returns how much of the available memory is left to the driver or the rest of the host.
func (m Memory) ReserveBytes() int64 {
	switch m.Kind {
	case Integrated:
		// MemAvailable overstates what can be had, and a host that runs out of it freezes.
		return m.TotalBytes / 8
	case CPU:
		return 256*mib + m.TotalBytes/32
	}
	return max(512*mib, m.TotalBytes/64)
}

// Demand describes a model.
type Demand struct {
	WeightBytes, BytesPerSlot int64
	// Caches is what the model keeps beside KV, in the same pool.
	Caches step.Caches
	// ContextTokens is the context to aim for.
	ContextTokens int
	// WorkspaceBytes gives all other memory that a plan needs. It never falls as a limit rises.
	WorkspaceBytes func(Plan) int64
}

// Limits are the operator's choices. Zero values leave the choice to Size.
type Limits struct {
	// Fraction is the share of TotalBytes for weights and pool together.
	Fraction        float64
	MaxTotalTokens  int
	Lanes, PageSize int
	// ChunkTokens of -1 lets any prompt be one chunk.
	ChunkTokens int
	// HostTier asks for a host tier of HostBytes, or else of HostRatio times the pool.
	HostTier  bool
	HostRatio float64
	HostBytes int64
	// StagingSlots is how many more host slots the disk tier needs.
	StagingSlots int
}

// Plan is a division of memory. PoolTokens, HostTokens and ChunkTokens are multiples of PageSize,
// and neither ContextTokens nor ChunkTokens exceeds PoolTokens. PoolTokens counts all slots, whatever they
// hold, and has room for a whole context beside one request's window and states.
type Plan struct {
	PoolTokens, HostTokens     int
	StagingSlots               int
	ContextTokens, ChunkTokens int
	Lanes, PageSize            int
	WorkspaceBytes             int64
	// Notes tell the operator where the plan differs from what was asked for.
	Notes []string
}

const (
	mib = 1 << 20
	gib = 1 << 30

	// maxTokens keeps slot numbers, and sums of a few of them, within 32 bits.
	maxTokens = 1 << 28
	// usefulTokens is the smallest pool worth starting with, unless a smaller one was asked for.
	usefulTokens = 256
	// defaultCPUTokens stops a small model's cache from growing to fill a large host.
	defaultCPUTokens = 1 << 20
	defaultHostRatio = 2
)

// Size divides memory among weights, workspace and KV. It depends on free memory only where that is
// short, so the same machine gives the same pool from one start to the next.
func Size(memory Memory, demand Demand, limits Limits) (Plan, error) {
	limits.PageSize = cmp.Or(limits.PageSize, 1)
	if limits.MaxTotalTokens > 0 && limits.MaxTotalTokens < limits.PageSize {
		return Plan{}, fmt.Errorf("--max-total-tokens %d is less than one page of %d tokens; raise it or lower --page-size", limits.MaxTotalTokens, limits.PageSize)
	}
	s := sizer{memory, demand, limits}
	extra := s.extraSlots()
	mostKV := s.pages(s.mostTokens()) - extra
	if mostKV < 1 {
		return Plan{}, fmt.Errorf("--max-total-tokens %d gives a pool of %s, and %s; raise it to %d plus the longest context",
			s.mostTokens(), s.formatSlots(s.mostTokens()), s.describeExtra(), extra)
	}
	// A longer context takes more workspace and leaves less pool. Find the longest that the pool holds.
	context := sort.Search(demand.ContextTokens, func(shorter int) bool { return s.plan(shorter+1).PoolTokens-extra <= shorter })
	if least := min(usefulTokens, demand.ContextTokens, mostKV); context < max(1, least) {
		return Plan{}, s.refusal(max(least, limits.PageSize))
	}
	plan := s.plan(context)
	plan.WorkspaceBytes = demand.WorkspaceBytes(plan)
	if err := s.addHostTier(&plan); err != nil {
		return Plan{}, err
	}
	s.addNotes(&plan)
	return plan, nil
}

type sizer struct {
	Memory
	Demand
	Limits
}

// pages rounds down to whole pages.
func (s sizer) pages(tokens int) int { return tokens - tokens%s.PageSize }

// extraSlots is what one request needs beside its KV.
func (s sizer) extraSlots() int { return s.Caches.ExtraPages(s.PageSize) * s.PageSize }

func (s sizer) formatSlots(slots int) string { return FormatBytes(int64(slots) * s.BytesPerSlot) }

func (s sizer) describeExtra() string {
	var parts []string
	if c := s.Caches; c.StateSlots > 0 {
		parts = append(parts, fmt.Sprintf("two recurrent states of %s", s.formatSlots(c.StateSlots)))
	}
	if c := s.Caches; c.WindowSlots > 0 {
		parts = append(parts, fmt.Sprintf("a window of %d tokens of %s", c.WindowTokens, s.formatSlots(c.WindowSlots)))
	}
	return fmt.Sprintf("one request needs %s (%d slots) beside its KV, for %s", s.formatSlots(s.extraSlots()), s.extraSlots(), strings.Join(parts, " and "))
}

// leastRequestSlots is what the shortest running request holds: its states, and a page with at least a token
// of prompt and one of output.
func (s sizer) leastRequestSlots() int {
	return max(2, s.PageSize)*(1+s.Caches.WindowSlots) + 2*s.Caches.StatePages(s.PageSize)*s.PageSize
}

func (s sizer) tokensIn(bytes int64) int {
	return s.pages(int(min(max(0, bytes)/s.BytesPerSlot, maxTokens)))
}

// shareBytes is the pool that the fraction allows, whatever is free.
func (s sizer) shareBytes() int64 {
	switch {
	case s.Fraction > 0:
		return int64(s.Fraction*float64(s.TotalBytes)) - s.WeightBytes
	case s.Kind == Integrated:
		return s.TotalBytes/4*3 - s.WeightBytes
	case s.Kind == CPU && s.MaxTotalTokens == 0:
		return min(s.TotalBytes/4, defaultCPUTokens*s.BytesPerSlot)
	}
	return s.TotalBytes
}

// roomBytes is what is left for KV beside a workspace.
func (s sizer) roomBytes(workspaceBytes int64) int64 {
	room := s.AvailableBytes - s.ReserveBytes() - s.WeightBytes - workspaceBytes
	if s.Kind != Discrete {
		room -= s.stagingBytes()
	}
	return room
}

func (s sizer) stagingBytes() int64 { return int64(s.StagingSlots) * s.BytesPerSlot }

func (s sizer) mostTokens() int { return min(cmp.Or(s.MaxTotalTokens, maxTokens), maxTokens) }

// plan returns the largest pool that goes with a context. Its WorkspaceBytes is an upper bound.
func (s sizer) plan(contextTokens int) Plan {
	bound := s.limit(contextTokens, min(s.pages(s.mostTokens()), s.tokensIn(s.shareBytes())))
	workspace := s.WorkspaceBytes(bound)
	room := s.roomBytes(workspace)
	// Where memory is shared, a host tier comes out of the same room.
	if s.HostTier && s.Kind != Discrete && s.HostBytes > 0 {
		room -= s.HostBytes
	} else if s.HostTier && s.Kind != Discrete {
		room = int64(float64(room) / (1 + cmp.Or(s.HostRatio, defaultHostRatio)))
	}
	plan := s.limit(contextTokens, min(bound.PoolTokens, s.tokensIn(room)))
	plan.WorkspaceBytes = workspace
	return plan
}

// limit chooses the chunk and the lanes for a pool.
func (s sizer) limit(contextTokens, poolTokens int) Plan {
	chunk, lanes := 8192, 512
	switch {
	case s.Kind == CPU:
		chunk, lanes = 512, 256
	case s.TotalBytes < 20*gib:
		chunk, lanes = 2048, 256
	case s.TotalBytes < 60*gib || s.Kind == Integrated:
		chunk, lanes = 4096, 256
	}
	if s.ChunkTokens < 0 {
		chunk = max(chunk, contextTokens+s.PageSize-1)
	} else if s.ChunkTokens > 0 {
		chunk = s.ChunkTokens
	}
	chunk = min(chunk, s.Caches.MaxChunkTokens(poolTokens))
	return Plan{
		PoolTokens: poolTokens, StagingSlots: s.StagingSlots, ContextTokens: contextTokens, PageSize: s.PageSize,
		ChunkTokens: max(s.PageSize, min(s.pages(chunk), poolTokens)),
		Lanes:       max(1, min(cmp.Or(s.Lanes, lanes), poolTokens/s.leastRequestSlots())),
	}
}

func (s sizer) addHostTier(plan *Plan) error {
	if !s.HostTier {
		return nil
	}
	wanted := s.HostBytes
	if wanted == 0 {
		wanted = int64(min(cmp.Or(s.HostRatio, defaultHostRatio)*float64(plan.PoolTokens), maxTokens)) * s.BytesPerSlot
	}
	plan.HostTokens = s.tokensIn(wanted)
	// Pinned memory cannot be swapped or reclaimed, so the host keeps a generous part.
	if room := s.HostAvailableBytes - s.HostTotalBytes/8 - s.stagingBytes(); s.Kind == Discrete && wanted > room {
		plan.HostTokens = s.tokensIn(room)
		if s.HostBytes > 0 || s.HostRatio > 0 || plan.HostTokens == 0 {
			return fmt.Errorf("a host tier of %s does not fit in the %s that the host can spare; lower --hicache-size or --hicache-ratio",
				FormatBytes(wanted), FormatBytes(max(0, room)))
		}
		plan.note("The host tier is cut from %s to the %s that the host can spare.", FormatBytes(wanted), FormatBytes(room))
	}
	if plan.HostTokens == 0 {
		return fmt.Errorf("a host tier of %s holds no page of %s; raise --hicache-size or --hicache-ratio",
			FormatBytes(wanted), FormatBytes(int64(s.PageSize)*s.BytesPerSlot))
	}
	if s.Kind != Discrete {
		plan.note("The host tier adds no capacity here, because this device shares the host's memory. A larger pool without --enable-hierarchical-cache would serve better.")
	}
	return nil
}

func (s sizer) addNotes(plan *Plan) {
	if plan.PoolTokens < s.pages(s.MaxTotalTokens) {
		plan.note("--max-total-tokens %d is more than memory allows; the pool holds %d tokens.", s.MaxTotalTokens, plan.PoolTokens)
	} else if s.Fraction > 0 && s.MaxTotalTokens == 0 && plan.PoolTokens < s.tokensIn(s.shareBytes()) {
		plan.note("--mem-fraction-static %g would leave too little free memory; the pool holds %d tokens.", s.Fraction, plan.PoolTokens)
	}
	if plan.ContextTokens < s.ContextTokens {
		plan.note("The context length is cut from %d to %d tokens to fit the KV pool.", s.ContextTokens, plan.ContextTokens)
	}
	if plan.Lanes < s.Lanes {
		plan.note("--max-running-requests is cut from %d to the %d that the KV pool can hold.", s.Lanes, plan.Lanes)
	} else if wanted := s.limit(plan.ContextTokens, maxTokens).Lanes; plan.Lanes < wanted && s.Caches.StateSlots > 0 {
		plan.note("At most %d requests run at once, because each holds two recurrent states of %s in a pool of %s.",
			plan.Lanes, s.formatSlots(s.Caches.StateSlots), s.formatSlots(plan.PoolTokens))
	}
	if most := s.Caches.MaxChunkTokens(plan.PoolTokens); s.ChunkTokens > most || s.ChunkTokens < 0 && plan.ContextTokens > most {
		plan.note("--chunked-prefill-size becomes %d, because each token of a chunk has window KV in the pool until its step has run.", plan.ChunkTokens)
	} else if s.ChunkTokens > 0 && s.ChunkTokens%s.PageSize != 0 {
		plan.note("--chunked-prefill-size %d becomes %d, a whole number of pages.", s.ChunkTokens, plan.ChunkTokens)
	}
}

func (p *Plan) note(format string, arguments ...any) {
	p.Notes = append(p.Notes, fmt.Sprintf(format, arguments...))
}

// refusal explains why not even a pool of leastTokens fits.
func (s sizer) refusal(leastTokens int) error {
	workspace := s.plan(min(leastTokens, s.ContextTokens)).WorkspaceBytes
	kv := int64(leastTokens+s.extraSlots()) * s.BytesPerSlot
	if room := s.roomBytes(workspace); s.Kind != Discrete && room < kv && room+s.stagingBytes() >= kv {
		return fmt.Errorf("the disk tier's buffers of %s leave no room for the KV pool; drop --hicache-storage-backend, or free some memory",
			FormatBytes(s.stagingBytes()))
	}
	why := ""
	if s.Caches.Forgets() {
		why = ", since " + s.describeExtra()
	}
	remedy := "use a smaller model or a device with more memory, or more devices with --tp-size"
	switch {
	case s.WeightBytes+kv+s.ReserveBytes() > s.TotalBytes:
	case s.roomBytes(0) < kv:
		remedy = "stop what else is using the memory, or use a smaller model"
	case s.roomBytes(workspace) < kv:
		remedy = "lower --chunked-prefill-size and --max-running-requests, or use a smaller model"
	case s.shareBytes() < kv:
		return fmt.Errorf("the model does not fit: its weights (%s) and the smallest KV pool (%s) exceed their share of the device's %s%s; raise --mem-fraction-static",
			FormatBytes(s.WeightBytes), FormatBytes(kv), FormatBytes(s.TotalBytes), why)
	default:
		return fmt.Errorf("the host tier leaves no room for the KV pool in the %s that they share; drop --enable-hierarchical-cache, or lower --hicache-size or --hicache-ratio",
			FormatBytes(s.roomBytes(workspace)))
	}
	return fmt.Errorf("the model does not fit: it needs %s (weights %s, workspace %s, smallest KV pool %s, reserve %s) and %s of the device's %s is available%s; %s",
		FormatBytes(s.WeightBytes+workspace+kv+s.ReserveBytes()), FormatBytes(s.WeightBytes), FormatBytes(workspace), FormatBytes(kv),
		FormatBytes(s.ReserveBytes()), FormatBytes(s.AvailableBytes), FormatBytes(s.TotalBytes), why, remedy)
}

// FormatBytes writes a size in binary units.
func FormatBytes(bytes int64) string {
	switch {
	case bytes >= gib:
		return fmt.Sprintf("%.2f GiB", float64(bytes)/gib)
	case bytes >= mib:
		return fmt.Sprintf("%.1f MiB", float64(bytes)/mib)
	}
	return fmt.Sprintf("%.1f KiB", float64(bytes)/1024)
}
