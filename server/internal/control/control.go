// Package control serves the routes that monitor and control a server: probes, information, load and
// the cache. None of them queues a request or touches the cache's contents, except to empty it.
package control

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"
	"go.uber.org/zap"

	"radish/internal/metrics"
	"radish/server/internal/auth"
	"radish/server/internal/link"
)

// Routes serves the control routes. Its fields are set before the first request, and stay unchanged.
type Routes struct {
	Link    *link.Link
	Metrics *metrics.Metrics
	Log     *zap.Logger
	// Draining reports whether the server is shutting down.
	Draining func() bool

	// Page, if set, is what a browser gets at "/". A browser cannot send a key with that request, so
	// the page is open to all and must hold no data of its own.
	Page http.Handler

	Model Model
	// Settings has every flag by its snake_case name, and LaunchCommand the command line. Neither
	// holds a key.
	Settings      map[string]any
	LaunchCommand string
	// SchedulerStartup and Startup are how long the scheduler and the whole server took to be ready.
	SchedulerStartup, Startup time.Duration
}

// MountProbes adds the routes that need no key.
func (c *Routes) MountProbes(router chi.Router) {
	for _, method := range []string{http.MethodGet, http.MethodHead} {
		router.MethodFunc(method, "/health", c.health)
		router.MethodFunc(method, "/health_generate", c.health)
		router.MethodFunc(method, "/ready", c.ready)
	}
	router.Method(http.MethodGet, "/metrics", c.Metrics.Handler())
}

// Mount adds the other routes to a router that has identified the caller.
func (c *Routes) Mount(router chi.Router) {
	router.Get("/", root)
	router.Head("/", root)
	router.Get("/ping", func(http.ResponseWriter, *http.Request) {})
	router.Get("/model_info", c.modelInfo)
	router.Get("/get_model_info", c.oldName("/model_info", c.modelInfo))
	router.Get("/server_info", c.serverInfo)
	router.Get("/get_server_info", c.oldName("/server_info", c.serverInfo))
	router.Get("/v1/loads", c.loads)
	router.Get("/get_load", c.routerLoad)

	admin := router.With(auth.RequireAdmin)
	admin.Get("/flush_cache", c.flush)
	admin.Post("/flush_cache", c.flush)
	admin.Post("/hicache/storage-backend/clear", c.clearDisk)
	admin.Get("/cache_info", c.cacheInfo)
}

// OfferPage serves Page to a request for "/" that accepts HTML. It goes before the check of keys.
func (c *Routes) OfferPage(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c.Page != nil && r.URL.Path == "/" {
			w.Header().Set("Vary", "Accept")
			if strings.Contains(r.Header.Get("Accept"), "text/html") {
				c.Page.ServeHTTP(w, r)
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// health fails when restarting the whole server would help. It passes while the scheduler restarts,
// since killing the server then would lose the requests that it is about to resume.
func (c *Routes) health(w http.ResponseWriter, _ *http.Request) {
	status := c.Link.Status()
	isAlive := status == link.Up || status == link.Restarting
	if c.Draining() || !isAlive {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// ready fails when a router should send new requests elsewhere.
func (c *Routes) ready(w http.ResponseWriter, _ *http.Request) {
	if c.Draining() || c.Link.Status() != link.Up {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// root answers in SGLang's words, which start-up scripts wait for.
func root(w http.ResponseWriter, _ *http.Request) { writeJSON(w, "SGLang is running") }

// oldName serves a route under a name that SGLang has deprecated, with a warning that gives the current one.
func (c *Routes) oldName(current string, handler http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		c.Log.Warn("A client used the old name of " + current + ".")
		handler(w, r)
	}
}

func writeJSON(w http.ResponseWriter, value any) {
	body, err := json.Marshal(value)
	if err != nil {
		panic(err) // Every value here is the server's own, and finite.
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // A failed write means that the client is gone.
}

func writeText(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, text) // A failed write means that the client is gone.
}
