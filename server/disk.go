package server

import (
	"context"
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"time"

	"go.uber.org/zap"

	"radish/internal/disktier"
	"radish/kvpool"
	"radish/server/internal/link"
)

// leastDiskDrain is the time that the disk tier gets even if the open requests have used up --drain-timeout.
const leastDiskDrain = time.Second

// prepareDisk refuses an unusable folder. Only the front process does, so that a disk which fails later
// cannot keep a scheduler from restarting.
func (s *server) prepareDisk() error {
	disk := &s.Worker.Disk
	if !disk.Enabled || s.Worker.Engine.Nodes.Rank > 0 { // Of several machines, only the head has the files.
		return nil
	}
	space, err := disk.Prepare()
	if err != nil {
		return err
	}
	disk.Tenants = &disktier.Tenants{Names: map[string]string{}}
	for _, key := range append([]string{s.AdminKey}, s.APIKeys...) {
		tenant := s.keys.TenantOf(key)
		if tenant == "" {
			continue
		}
		disk.Tenants.Names[tenant], err = lastingTenantName(key)
		if err != nil {
			return fmt.Errorf("cannot name an API key's blocks: %w", err)
		}
	}
	s.Settings["hicache_storage_dir"] = disk.Dir
	maxBytes, minFreeBytes := disk.Limits(space)
	limit := "at most " + kvpool.FormatBytes(maxBytes)
	if maxBytes == math.MaxInt64 {
		limit = "no size limit"
	}
	s.Log.Info(fmt.Sprintf("Disk tier: %s, leaving %s of the disk free.", limit, kvpool.FormatBytes(minFreeBytes)), zap.String("folder", disk.Root()))
	if space.FreeBytes < minFreeBytes {
		s.Log.Warn(fmt.Sprintf("The disk has only %s free, so the disk tier can store a block only by evicting others.", kvpool.FormatBytes(space.FreeBytes)))
	}
	return nil
}

// lastingTenantName takes a few milliseconds. Whoever can list the blocks and knows one's tokens can test
// guesses at the key, and must spend as much on each.
func lastingTenantName(key string) (string, error) {
	const rounds = 20_000
	name, err := pbkdf2.Key(sha256.New, key, []byte("radish disk tier tenant"), rounds, sha256.Size)
	return hex.EncodeToString(name), err
}

// drainToDisk writes what the disk tier still lacks, and reports whether a second signal cut that short.
func (s *server) drainToDisk(scheduler *link.Link, deadline time.Time) (interrupted bool) {
	if !scheduler.HasDisk() {
		return false
	}
	began := time.Now()
	ctx, cancel := context.WithTimeout(context.Background(), max(time.Until(deadline), leastDiskDrain))
	defer cancel()
	drained := make(chan error, 1)
	go func() { drained <- scheduler.DrainToDisk(ctx) }()
	select {
	case err := <-drained:
		switch {
		case err == nil:
			s.Log.Info("The cache has been written to the disk tier.", phase("took", time.Since(began)))
		case ctx.Err() != nil:
			s.Log.Warn("--drain-timeout has passed before the whole cache was written to the disk tier.")
		default:
			s.Log.Warn("Not all of the cache was written to the disk tier.", zap.Error(err))
		}
		return false
	case <-s.Signals:
		s.Log.Warn("A second signal came. Stopping at once.")
		return true
	}
}
