package link

import (
	"errors"
	"strings"
	"testing"
	"time"
)

// longJoinTimeout is above DefaultWatchdogTimeout, which must not cut the wait short.
const longJoinTimeout = 30 * time.Minute

func TestAnIdleHeadOutlivesAnyNumberOfLostNodes(t *testing.T) {
	withNodesRig(t, Options{}, longJoinTimeout, func(t *testing.T, r *rig) {
		for range 12 {
			r.crash()
		}
		if r.Status() != Up {
			t.Fatalf("status %v after %d restarts", r.Status(), r.State().Restarts)
		}

		// With work to do, the limit holds.
		for range 5 {
			r.submit(t, plain())
			r.crash()
		}
		if r.Status() != Closed {
			t.Errorf("status %v after %d restarts", r.Status(), r.State().Restarts)
		}
	})
}

func TestALostNodeHasFiveTimeOutsToComeBack(t *testing.T) {
	withNodesRig(t, Options{}, longJoinTimeout, func(t *testing.T, r *rig) {
		call := r.submit(t, plain())
		r.isNodeAway.Store(true)
		r.kill()
		pass(4*longJoinTimeout - time.Minute)
		if r.Status() != Restarting {
			t.Fatalf("status %v while the node is away", r.Status())
		}
		r.isNodeAway.Store(false)
		pass(time.Minute + 5*time.Second)
		if r.Status() != Up || len(r.submitted()) != 1 {
			t.Fatalf("status %v, or the request has not resumed", r.Status())
		}

		r.step()
		r.isNodeAway.Store(true)
		r.kill()
		pass(5*longJoinTimeout - time.Minute)
		if r.Status() != Restarting {
			t.Fatalf("status %v while the node is away again", r.Status())
		}
		if err := r.Err(); err == nil || !strings.Contains(err.Error(), "node 1 did not join") || !errors.Is(only(t, call).Err, ErrClosed) {
			t.Errorf("the link ended with %v", err)
		}
	})
}
