package serveflags

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"radish/internal/cli/units"
	"radish/internal/disktier"
	"radish/server"
)

const onlyFiles = "the disk tier keeps its blocks in a folder"

// diskFlags returns those of the disk tier. The extra config follows the sizes, which it overrides as in SGLang.
func diskFlags(o *server.Options) []flag {
	disk := &o.Worker.Disk
	var hostMode, readPolicy string
	return []flag{
		{name: "hicache-storage-backend", value: choice(new(string), onlyFiles, "file").then(func() { disk.Enabled = true }),
			help: "Also keep the cache on disk, where it outlives the server and replicas can share it."},
		{name: "hicache-storage-dir", minor: true, value: text(&disk.Dir, "FOLDER"), env: "SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR",
			derived: "~/.cache/radish", help: "The disk tier keeps its blocks in radish-blocks within this folder."},
		{name: "hicache-storage-max-size", minor: true, value: diskSize(&disk.MaxBytes), env: "SGLANG_HICACHE_FILE_BACKEND_MAX_SIZE",
			derived: "a quarter of the disk", help: "The most bytes of blocks in the folder, for all models and replicas together, such as 200G. 0 is no limit."},
		{name: "hicache-storage-min-free-space", minor: true, value: diskSize(&disk.MinFreeBytes), env: "SGLANG_HICACHE_FILE_BACKEND_MIN_FREE_SPACE",
			derived: "1Gi, or 5% of a small disk", help: "The bytes that the blocks leave free on the disk."},
		{name: "hicache-storage-backend-extra-config", value: diskConfig(disk),
			help: `The two sizes in SGLang's form, as with {"max_size": "200G", "min_free_space": "10G"}.`},
		{name: "hicache-storage-prefetch-policy", derived: "timeout",
			value: choice(&readPolicy, "", "timeout", "best_effort", "wait_complete").then(func() { o.Worker.Scheduler.AwaitDisk = readPolicy == "wait_complete" }),
			help:  "A request computes what is on the disk if that is sooner. With wait_complete it does so only if the disk stalls."},
		{name: "hicache-host-memory-mode", initial: "cache",
			value: choice(&hostMode, "", "cache", "buffer_only").then(func() { o.Worker.Engine.HostTier = o.Worker.Engine.HostTier && hostMode == "cache" }),
			help:  "With buffer_only there is a disk tier but no host tier."},
	}
}

func diskSize(to *int64) value { return scalar(to, "SIZE", parseDiskSize) }

func parseDiskSize(text string) (int64, error) {
	if text == "0" {
		return disktier.None, nil
	}
	return units.ParseSize[int64](text)
}

func diskConfig(disk *disktier.Options) value {
	var unknown []string
	v := parsedObject(func(text string) (err error) {
		var fields map[string]json.RawMessage
		_ = json.Unmarshal([]byte(text), &fields) // It has been checked.
		sizes := map[string]*int64{"max_size": &disk.MaxBytes, "min_free_space": &disk.MinFreeBytes}
		for _, key := range slices.Sorted(maps.Keys(fields)) {
			if sizes[key] == nil {
				unknown = append(unknown, key)
				continue
			}
			size := string(fields[key])
			if size == "null" {
				continue
			}
			_ = json.Unmarshal(fields[key], &size) // A number stays as it was written.
			if *sizes[key], err = parseDiskSize(size); err != nil {
				return fmt.Errorf("has a %s that %w", key, err)
			}
		}
		return nil
	})
	v.notes = func() (notes []string) {
		for _, key := range unknown {
			notes = append(notes, fmt.Sprintf("has the key %q, which has no effect here. Its keys are max_size and min_free_space.", key))
		}
		return notes
	}
	return v
}

// checkDisk refuses flags that would silently do nothing. stored has the flags that were given.
func (p *parser) checkDisk(o *server.Options, stored map[string][]string) {
	if o.Worker.Disk.Enabled {
		if o.Worker.Scheduler.DisableCache {
			p.report(errors.New("--hicache-storage-backend conflicts with --disable-radix-cache: drop one"))
		}
		return
	}
	for _, name := range []string{"hicache-storage-dir", "hicache-storage-max-size", "hicache-storage-min-free-space"} {
		if _, isGiven := stored[name]; isGiven {
			p.report(fmt.Errorf("--%s needs --hicache-storage-backend file", name))
		}
	}
	if o.Settings["hicache_host_memory_mode"] == "buffer_only" {
		p.report(errors.New("--hicache-host-memory-mode buffer_only is not supported: it needs --hicache-storage-backend file"))
	}
}
