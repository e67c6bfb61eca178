// Package host reads what Linux says about the machine, and about this process's share of it.
package host

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

// Root is the folder that holds this machine's proc and sys. Tests pass folders of their own.
const Root = "/"

func openProc(root string) (procfs.FS, error) { return procfs.NewFS(filepath.Join(root, "proc")) }

// modelName takes the place of procfs's CPUInfo, which panics in an arm64 program under emulation.
var modelName = regexp.MustCompile(`(?m)^model name\s*: (.+)$`)

// ProcessorName returns the processor's model name, or failing that its architecture.
func ProcessorName(root string) string {
	text, _ := os.ReadFile(filepath.Join(root, "proc", "cpuinfo")) // Without the file there is no match.
	if match := modelName.FindSubmatch(text); match != nil {
		return string(match[1])
	}
	return runtime.GOARCH
}

// Threads returns how many busy threads the process can keep up, given the number of CPUs in its
// affinity mask: no more than the tightest cgroup quota on it or on a parent, to the nearest whole CPU.
//
// GOMAXPROCS follows the quota too, but rounds it up and never goes below 2, and threads beyond the
// quota get the whole group paused in the middle of a step.
func Threads(root string, cpus int) int {
	limit := float64(cpus)
	for _, group := range groupsOf(root, "cpu") {
		quota := group.read("cpu.max")
		if group.isVersion1 {
			quota = group.read("cpu.cfs_quota_us") + " " + group.read("cpu.cfs_period_us")
		}
		allowedText, periodText, _ := strings.Cut(quota, " ")
		// No limit is spelled "max" or -1.
		allowed, _ := strconv.ParseFloat(allowedText, 64)
		period, _ := strconv.ParseFloat(periodText, 64)
		if allowed > 0 && period > 0 {
			limit = min(limit, allowed/period)
		}
	}
	return max(1, int(math.Round(limit)))
}

// Memory is what this process may use: the machine's memory, or less under a cgroup limit.
// Available memory includes file cache. After one reading of the weights, most of it is that.
type Memory struct{ TotalBytes, AvailableBytes int64 }

// ReadMemory reports false where root has no Linux /proc.
func ReadMemory(root string) (Memory, bool) {
	proc, err := openProc(root)
	if err != nil {
		return Memory{}, false
	}
	info, err := proc.Meminfo()
	if err != nil || info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return Memory{}, false
	}
	memory := Memory{TotalBytes: int64(*info.MemTotalBytes), AvailableBytes: int64(*info.MemAvailableBytes)}
	for _, group := range groupsOf(root, "memory") {
		if limit, used, isLimited := group.memory(); isLimited {
			memory.TotalBytes = min(memory.TotalBytes, limit)
			memory.AvailableBytes = min(memory.AvailableBytes, max(0, limit-used))
		}
	}
	return memory, true
}
