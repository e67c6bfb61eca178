package control

import (
	"errors"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"radish/api"
	"radish/internal/metrics"
	"radish/server/internal/link"
)

// maxFlushWait is where a longer timeout is cut, so that it stays a valid duration.
const maxFlushWait = 365 * 24 * time.Hour

// The bodies are SGLang's, byte for byte.
const (
	flushedBody  = "Cache flushed.\nPlease check backend logs for more details. (When there are running or waiting requests, the operation will not be performed.)\n"
	busyBody     = "Flush cache failed.\n"
	timedOutBody = "Timed out waiting for idle state."
	clearedBody  = "Hierarchical cache storage backend cleared.\n"
)

func (c *Routes) flush(w http.ResponseWriter, r *http.Request) {
	timeout, ok := flushTimeout(r.URL.Query())
	if !ok {
		api.Invalid("timeout", "must be a number of seconds, at least 0.").Write(w)
		return
	}
	flushed, epoch, err := c.Link.Flush(r.Context(), timeout)
	if err != nil {
		writeUnanswered(w, err)
		return
	}
	w.Header().Set(api.EpochHeader, epoch)
	switch {
	case flushed:
		writeText(w, http.StatusOK, flushedBody)
	case timeout == 0:
		writeText(w, http.StatusBadRequest, busyBody)
	default:
		writeText(w, http.StatusBadRequest, timedOutBody)
	}
}

// clearDisk empties the disk tier alone, and need not wait for the server to be idle.
func (c *Routes) clearDisk(w http.ResponseWriter, r *http.Request) {
	if !c.Link.HasDisk() {
		(&api.Error{Status: http.StatusBadRequest, Message: "The server has no disk tier. Start it with --hicache-storage-backend file."}).Write(w)
		return
	}
	epoch, err := c.Link.ClearDisk(r.Context())
	if err != nil {
		writeUnanswered(w, err)
		return
	}
	w.Header().Set(api.EpochHeader, epoch)
	writeText(w, http.StatusOK, clearedBody)
}

func flushTimeout(query url.Values) (timeout time.Duration, ok bool) {
	if !query.Has("timeout") {
		return 0, true
	}
	seconds, err := strconv.ParseFloat(query.Get("timeout"), 64)
	if err != nil || math.IsNaN(seconds) || seconds < 0 {
		return 0, false
	}
	seconds = min(seconds, maxFlushWait.Seconds())
	return time.Duration(seconds * float64(time.Second)), true
}

func (c *Routes) cacheInfo(w http.ResponseWriter, r *http.Request) {
	report, err := c.Link.Inspect(r.Context())
	if err != nil {
		writeUnanswered(w, err)
		return
	}
	state := &report.State
	tree := &report.Tree
	cached := state.DeviceHitTokens + state.HostHitTokens + state.DiskHitTokens
	w.Header().Set(api.EpochHeader, report.Epoch)
	writeJSON(w, map[string]any{
		"epoch":     report.Epoch,
		"page_size": state.Info.PageSize,
		"pool": map[string]int{
			"total":      state.Info.PoolTokens,
			"free":       state.FreeTokens,
			"evictable":  state.EvictableTokens,
			"used":       state.UsedTokens,
			"host_total": state.Info.HostTokens,
			"host_used":  state.HostUsedTokens,
		},
		"windows":          map[string]int{"evictable": state.Windows.Evictable, "used": state.Windows.Used},
		"states":           map[string]int{"evictable": state.States.Evictable, "used": state.States.Used},
		"disk":             diskInfo(state),
		"requests":         state.Admitted,
		"prompt_tokens":    cached + state.ComputedTokens(),
		"cached_tokens":    cached,
		"generated_tokens": c.Metrics.GeneratedTokens(),
		"retractions":      state.Retractions,
		"evicted_tokens":   state.EvictedTokens,
		"running":          state.Running,
		"waiting":          state.Waiting,
		"restarts":         state.Restarts,
		"tree": map[string]int{
			"namespaces":       tree.Namespaces,
			"nodes":            tree.Nodes,
			"leaves":           tree.Leaves,
			"max_depth_tokens": tree.MaxDepthTokens,
			"max_children":     tree.MaxChildren,
			"shared_tokens":    tree.SharedTokens,
		},
	})
}

// diskInfo is nil without a disk tier.
func diskInfo(state *metrics.State) map[string]int64 {
	if state.Info.StagingSlots == 0 {
		return nil
	}
	return map[string]int64{
		"used_bytes": state.Disk.UsedBytes, "max_bytes": state.Disk.MaxBytes,
		"pending_blocks": int64(state.Disk.PendingBlocks), "cached_tokens": state.DiskHitTokens,
	}
}

// writeUnanswered ends a request whose query the scheduler did not carry out. It never leaves the
// default status, since a client that only closed its sending side would read that as success.
func writeUnanswered(w http.ResponseWriter, err error) {
	if failure, isDisk := errors.AsType[*link.DiskError](err); isDisk {
		(&api.Error{Status: http.StatusInternalServerError, Message: "The disk tier could not be emptied: " + failure.Cause + "."}).Write(w)
		return
	}
	message := "The client closed its connection before the scheduler answered."
	if errors.Is(err, link.ErrClosed) {
		message = "The server is shutting down."
	}
	(&api.Error{Status: http.StatusServiceUnavailable, Message: message}).Write(w)
}
