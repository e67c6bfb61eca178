package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"

	"radish/api"
	"radish/internal/worker"
)

// serveAsNode is serve for a node other than the head. That lends its GPUs to the head, and answers only probes.
func (s *server) serveAsNode(listener net.Listener) error {
	node := &worker.Node{Log: s.Log}
	var hasFiles atomic.Bool
	web, err := s.newWebServer(s.newNodeHandler(node, hasFiles.Load))
	if err != nil {
		return err
	}
	defer web.Close()
	serveFailed := make(chan error, 1)
	go func() { serveFailed <- web.Serve(listener) }()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var runErr error
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		var files modelFiles
		if files, runErr = s.fetch(ctx); runErr == nil {
			hasFiles.Store(true)
			runErr = node.Run(ctx, s.workerOptions(files))
		}
	}()

	select {
	case <-ended:
		return runErr
	case err = <-serveFailed:
		err = fmt.Errorf("cannot accept connections: %w", err)
	case <-s.Signals:
		s.drainNode(node, ended)
	}
	cancel()
	select {
	case <-ended:
	case <-time.After(cancelLoadTimeout): // A download is blocked.
	}
	return err
}

// drainNode stays for the head's own drain, since an orchestrator signals all nodes at once.
func (s *server) drainNode(node *worker.Node, ended <-chan struct{}) {
	node.Drain()
	if !node.IsServing() {
		s.Log.Info("Gracefully exiting...")
		return
	}
	s.Log.Info("Gracefully exiting... Waiting for the head to leave first. A second signal stops this node at once.")
	select {
	case <-ended:
	case <-time.After(s.DrainTimeout):
		s.Log.Warn("--drain-timeout has passed. Leaving the group.")
	case <-s.Signals:
		s.Log.Warn("A second signal came. Stopping at once.")
	}
}

// newNodeHandler passes /health while the node waits for the head, since restarting the node would not help.
func (s *server) newNodeHandler(node *worker.Node, hasFiles func() bool) http.Handler {
	probe := func(passes func() bool) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			if node.IsDraining() || !passes() {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}
	}
	router := chi.NewRouter()
	for _, method := range []string{http.MethodGet, http.MethodHead} {
		router.Method(method, "/health", probe(hasFiles))
		router.Method(method, "/health_generate", probe(hasFiles))
		router.Method(method, "/ready", probe(node.IsServing))
	}
	router.NotFound(func(w http.ResponseWriter, r *http.Request) {
		message := fmt.Sprintf("This is node %d of a group, and answers only /health and /ready. Send requests to node 0.", s.Worker.Engine.Nodes.Rank)
		(&api.Error{Status: http.StatusNotFound, Message: message}).Answer(w, r)
	})
	return router
}
