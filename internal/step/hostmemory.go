package step

// HostMemory gives the contents of a HostTier's slots as plain bytes, which is how the disk tier gets at
// them. Only a model with the same arithmetic can make sense of those bytes.
type HostMemory interface {
	// Offloaded reports, without blocking, how many calls of HostTier.Offload have completed so far.
	// It is called like the methods of HostTier.
	Offloaded() (int, error)

	// The other methods may be called from any goroutines, also at once and during a step. Their host
	// slots are consecutive, and no other call or unfinished move uses them meanwhile. The order of the
	// bytes may depend on the number of slots, but not on the first one. So a model that is made of
	// parts gives each part's bytes in turn. An error costs only a miss.

	// HostSlotBytes returns the size of one host slot.
	HostSlotBytes() int
	// ReadHostSlots fills dst, whose size is that of a whole number of slots, from the slot first on.
	ReadHostSlots(dst []byte, first int) error
	// WriteHostSlots sets as many slots as ReadHostSlots gave src for. A later Restore sees them.
	WriteHostSlots(src []byte, first int) error
}
