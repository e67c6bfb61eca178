package wire

// DiskCommand asks the disk tier for a task, which a DiskAnswer ends.
type DiskCommand struct {
	ID uint64
	// Drain asks it to write all that the pool and the host tier hold. Otherwise it deletes this model's blocks.
	Drain bool
}

// DiskAnswer answers a DiskCommand. Err is empty if it succeeded.
type DiskAnswer struct {
	ID  uint64
	Err string
}

// DiskStats is the state of the disk tier.
type DiskStats struct {
	// UsedBytes is what all models and replicas have in the folder, as last seen, and MaxBytes its limit.
	UsedBytes, MaxBytes int64
	// PendingBlocks have yet to be written.
	PendingBlocks int

	// The rest are counters. SkippedSlots were to be written, but left the pool first, were declined by
	// the policy, found no room or met a fault.
	ReadSlots, WrittenSlots, SkippedSlots int64
	// RecomputedTokens were on the disk, but were computed because that was sooner or a read failed.
	RecomputedTokens      int64
	DamagedBlocks, Errors int64
}

// AddCounters adds those of another process.
func (s *DiskStats) AddCounters(more *DiskStats) {
	s.ReadSlots += more.ReadSlots
	s.WrittenSlots += more.WrittenSlots
	s.SkippedSlots += more.SkippedSlots
	s.RecomputedTokens += more.RecomputedTokens
	s.DamagedBlocks += more.DamagedBlocks
	s.Errors += more.Errors
}
