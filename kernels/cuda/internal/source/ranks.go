package source

import (
	"sync"

	"radish/internal/nvidia"
)

// Parts is the kernels that follow NCCL's collectives.
type Parts struct{ Add, Join *nvidia.Kernel }

// Parts loads them.
func (l *Library) Parts() (k Parts, err error) {
	err = l.load("ranks.cu", nil, request{&k.Add, "add_parts", 256, 0}, request{&k.Join, "join_parts", 256, 0})
	return k, err
}

// AddPartsArgs is the argument of add_parts.
type AddPartsArgs struct {
	To, Parts         nvidia.Ptr
	PartChunks, Ranks int32
}

// JoinPartsArgs is the argument of join_parts.
type JoinPartsArgs struct {
	To, Parts             nvidia.Ptr
	PartChunks, RowChunks int32
}

// moduleLocks has a *sync.Mutex for each module's key.
var moduleLocks sync.Map

// lockModule has the ranks of a process take turns at a module, so that one compiles it and the others
// find it in the cache.
func lockModule(key string) (unlock func()) {
	entry, _ := moduleLocks.LoadOrStore(key, new(sync.Mutex))
	lock := entry.(*sync.Mutex)
	lock.Lock()
	return lock.Unlock
}
