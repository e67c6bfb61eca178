// Package server is the front process: it serves HTTP, tokenizes, and supervises the scheduler.
//
// It connects Radish's own parts, and is run through the command line in package cli.
//
// A server goes through three phases. While loading, its port is already open, so that a busy one is
// found at once, and every answer is 503. Then it serves. At a signal it drains: probes fail and new
// work is refused, while open requests finish.
package server

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"radish/internal/cli/adminkey"
	"radish/internal/kvevents"
	"radish/internal/logging"
	"radish/internal/metrics"
	"radish/internal/tracerecord"
	"radish/internal/worker"
	"radish/server/internal/auth"
	"radish/server/internal/budget"
	"radish/server/internal/edge"
	"radish/server/internal/link"
)

const (
	// idleTimeout is above that of common load balancers and clients, so that they close first.
	idleTimeout    = 620 * time.Second
	maxHeaderBytes = 64 << 10
	// closeTimeout is how long ended requests have to send their last bytes before the process exits.
	closeTimeout = 2 * time.Second
	// cancelLoadTimeout is how long a signal waits for the loading of the model to stop.
	cancelLoadTimeout = 5 * time.Second
)

type server struct {
	Config
	began   time.Time
	keys    *auth.Keys
	metrics *metrics.Metrics
	budget  *budget.Budget
	drain   edge.Drain
	// accessLog gets a line for each HTTP request.
	accessLog *zap.Logger
	// events is nil unless KV events are published.
	events *kvevents.Publisher
	// trace is nil unless requests are recorded.
	trace *tracerecord.Recorder
	// handler is replaced once, when the model is loaded.
	handler atomic.Pointer[http.Handler]
}

// Run serves until a signal has drained the server, and then returns nil. Any other end is an
// error that names its cause in one line. Either way, the scheduler is gone when it returns.
//
// The default Spawn runs this binary again. If that copy reaches Run, it becomes the scheduler there,
// and Run does not return.
func Run(config Config) error {
	if config.Spawn == nil && len(os.Args) == 2 && os.Args[1] == worker.Command {
		return worker.Main(worker.OpenEngine)
	}
	defer logging.Stderr.Sync() //nolint:errcheck // It has the scheduler's last lines, and never fails.
	s, err := newServer(config)
	if err != nil {
		return err
	}
	if err := s.prepareDisk(); err != nil {
		return err
	}
	listener, err := s.listen()
	if err != nil {
		return err
	}
	defer listener.Close()
	if s.Worker.Engine.Nodes.Rank > 0 {
		return s.serveAsNode(listener)
	}
	if s.KVEvents != nil {
		s.events, err = kvevents.Open(s.KVEvents, s.Log)
		if err != nil {
			return fmt.Errorf("--kv-events-config: %w", err)
		}
		defer s.events.Close()
	}
	if s.Trace.Path != "" {
		s.trace, err = tracerecord.Open(s.Trace, s.Worker.Engine.PageSize, s.Log)
		if err != nil {
			return fmt.Errorf("--record-trace: %w", err)
		}
		defer s.trace.Close()
	}
	if config.AdminKey == "" {
		path, err := adminkey.Publish(s.Port, s.AdminKey)
		if err != nil {
			return err
		}
		defer adminkey.Withdraw(path, s.AdminKey)
		s.Log.Info("No --admin-api-key was given, so one was made.", zap.String("file", path))
	}
	return s.serve(listener)
}

// newServer checks the config, and makes the parts that hold no file or socket.
func newServer(config Config) (*server, error) {
	config.fillDefaults()
	if err := config.check(); err != nil {
		return nil, err
	}
	s := &server{Config: config, began: time.Now(), accessLog: config.Log}
	if s.AccessLogLevel != "" {
		level, err := logging.ParseLevel(s.AccessLogLevel)
		if err != nil {
			return nil, fmt.Errorf("--log-level-http: %w", err)
		}
		s.accessLog = logging.WithLevel(s.Log, level)
	}
	if s.AdminKey == "" {
		s.AdminKey = adminkey.Generate()
	}
	var err error
	s.keys, err = auth.NewKeys(s.APIKeys, s.AdminKey, s.IsolateKeys)
	if err != nil {
		return nil, err
	}
	if slices.Contains(s.APIKeys, s.AdminKey) {
		s.Log.Warn("--admin-api-key is also an --api-key, so every client that has that key can flush the cache and abort all requests.")
	}
	s.budget = budget.New(s.MaxRequestMemory)
	s.Metrics.RequestMemory = func() metrics.RequestMemory { return metrics.RequestMemory(s.budget.Usage()) }
	s.metrics, err = metrics.New(s.Metrics)
	if err != nil {
		return nil, err
	}
	return s, nil
}

// listen opens the port, and sets Port to its number.
func (s *server) listen() (net.Listener, error) {
	secure, err := s.tlsConfig()
	if err != nil {
		return nil, err
	}
	address := net.JoinHostPort(s.Host, strconv.Itoa(s.Port))
	network := "tcp"
	if net.ParseIP(s.Host).To4() != nil {
		network = "tcp4" // Otherwise 0.0.0.0 would open IPv6 too, past a firewall for IPv4.
	}
	tcp, err := net.Listen(network, address)
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return nil, fmt.Errorf("%s is already in use: stop the program that has it, or choose another --port", address)
	case errors.Is(err, syscall.EACCES):
		return nil, fmt.Errorf("this user may not listen on %s: choose a --port above 1023", address)
	case err != nil:
		return nil, fmt.Errorf("%w: --host must be an address of this machine, such as 127.0.0.1 or 0.0.0.0", err)
	}
	s.Port = tcp.Addr().(*net.TCPAddr).Port
	limited := edge.NewListener(tcp.(*net.TCPListener), s.MaxConnections, s.WriteTimeout)
	if limited.Limit() < s.MaxConnections {
		s.Log.Warn(fmt.Sprintf("The limit on open files lowers --max-connections to %d. Raise it with ulimit -n.", limited.Limit()))
	}
	var listener net.Listener = limited
	scheme := "http"
	if secure != nil {
		listener = tls.NewListener(limited, secure)
		scheme = "https"
	}
	s.Log.Info(fmt.Sprintf("Listening on %s://%s", scheme, net.JoinHostPort(s.Host, strconv.Itoa(s.Port))))
	return listener, nil
}

func (s *server) newWebServer(handler http.Handler) (*http.Server, error) {
	// All that net/http logs itself is about one client's broken connection.
	httpLog, err := zap.NewStdLogAt(s.Log, zap.DebugLevel)
	if err != nil {
		return nil, err
	}
	return &http.Server{
		Handler:        handler,
		ConnContext:    edge.ConnContext,
		ReadTimeout:    s.ReadTimeout, // edge.LimitBody extends it for a body that keeps coming.
		IdleTimeout:    idleTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       httpLog,
	}, nil
}

func (s *server) serve(listener net.Listener) error {
	loading := s.newLoadingHandler()
	s.handler.Store(&loading)
	web, err := s.newWebServer(s)
	if err != nil {
		return err
	}
	defer web.Close()
	serveFailed := make(chan error, 1)
	go func() { serveFailed <- web.Serve(listener) }()

	scheduler, err := s.loadUnlessSignalled()
	if scheduler == nil {
		return err
	}
	s.Log.Info("The server is fired up and ready to roll!")

	stopAtOnce := false
	select {
	case <-s.Signals:
		deadline := time.Now().Add(s.DrainTimeout)
		stopAtOnce = s.drainRequests() || s.drainToDisk(scheduler, deadline)
	case <-scheduler.Done():
	case err = <-serveFailed:
		err = fmt.Errorf("cannot accept connections: %w", err)
	}
	scheduler.Close()
	if !stopAtOnce {
		ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
		defer cancel()
		_ = web.Shutdown(ctx) // Whoever is still there has stopped reading, and is cut off.
	}
	return errors.Join(err, scheduler.Err())
}

// ServeHTTP implements http.Handler.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	handler := *s.handler.Load()
	handler.ServeHTTP(w, r)
}

// loadUnlessSignalled returns neither a link nor an error if a signal comes first.
func (s *server) loadUnlessSignalled() (*link.Link, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var scheduler *link.Link
	loaded := make(chan error, 1)
	go func() {
		var err error
		scheduler, err = s.load(ctx)
		loaded <- err
	}()
	select {
	case err := <-loaded:
		return scheduler, err
	case <-s.Signals:
	}
	s.Log.Info("Gracefully exiting... Remaining number of requests 0.")
	cancel()
	select {
	case err := <-loaded:
		if err == nil {
			scheduler.Close()
		}
	case <-time.After(cancelLoadTimeout):
		// It is blocked, as on a dead mount or in printing its progress. A scheduler exits with this process.
	}
	return nil, nil
}

// drainRequests waits for the open requests, and reports whether a second signal cut that short.
func (s *server) drainRequests() (interrupted bool) {
	active, finished := s.drain.Begin()
	s.Log.Info(fmt.Sprintf("Gracefully exiting... Remaining number of requests %d.", active))
	select {
	case <-finished:
	case <-time.After(s.DrainTimeout):
		active, _ = s.drain.Begin()
		s.Log.Warn("--drain-timeout has passed. Ending the remaining requests with an error.", zap.Int("requests", active))
	case <-s.Signals:
		s.Log.Warn("A second signal came. Stopping at once.")
		return true
	}
	return false
}
