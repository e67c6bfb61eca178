package server

import (
	"cmp"
	"errors"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"radish/internal/host"
	"radish/internal/kvevents"
	"radish/internal/metrics"
	"radish/internal/tracerecord"
	"radish/internal/transport"
	"radish/internal/worker"
	"radish/server/internal/link"
	"radish/server/internal/routes"
)

// The values that stand in for zero options. The flags have the same defaults.
const (
	defaultHost           = "127.0.0.1"
	defaultMaxBodyBytes   = 64 << 20
	defaultMaxConnections = 16384
	defaultReadTimeout    = 30 * time.Second
	defaultWriteTimeout   = 60 * time.Second
)

// Options are the operator's choices, as radish serve reads them from its flags. Only ModelPath is
// required. Any other zero value stands for the flag's default, except where noted.
type Options struct {
	// ModelPath and TokenizerPath are folders or hub ids.
	ModelPath, TokenizerPath, ServedModelName string
	Revision, DownloadDir                     string
	// DraftRevision is that of the draft model, whose folder in Worker may be a hub id too.
	DraftRevision string

	Host string
	// Port 0 takes any free port.
	Port            int
	TLSCert, TLSKey string

	// With no AdminKey, the server makes one and publishes it through package adminkey.
	APIKeys     []string
	AdminKey    string
	IsolateKeys bool

	// MaxRequestMemory is the bytes that all requests may hold, in both processes together.
	MaxRequestMemory          int64
	MaxBodyBytes              int64
	MaxConnections            int
	ReadTimeout, WriteTimeout time.Duration
	// A DrainTimeout of 0 ends open requests as soon as a signal comes.
	DrainTimeout time.Duration

	// AccessLogLevel is the log's level for the line that each HTTP request gets, if it is not that of Log.
	AccessLogLevel string
	// AccessLogExcluded lists prefixes of the paths that get no such line.
	AccessLogExcluded []string

	Link    link.Options
	Metrics metrics.Options
	Routes  routes.Options
	// KVEvents is nil unless events are published.
	KVEvents *kvevents.Config
	// Trace has no path unless requests are recorded.
	Trace tracerecord.Options
	// Worker's model folder is filled in from ModelPath.
	Worker worker.Options

	// Settings and LaunchCommand are what /server_info shows of the flags. They hold no key.
	Settings      map[string]any
	LaunchCommand string
}

// Config is all that a server is made from.
type Config struct {
	Options
	// Log defaults to none.
	Log *zap.Logger
	// Signals starts a drain with its first value, and cuts it short with its second. If it is nil,
	// the server runs until it fails.
	Signals <-chan os.Signal
	// Spawn starts a scheduler. The default starts this binary as a child process.
	Spawn func(worker.Options) (transport.Peer, error)
}

func (c *Config) fillDefaults() {
	c.Log = cmp.Or(c.Log, zap.NewNop())
	c.Host = cmp.Or(c.Host, defaultHost)
	c.MaxBodyBytes = cmp.Or(c.MaxBodyBytes, defaultMaxBodyBytes)
	if c.MaxRequestMemory == 0 {
		c.MaxRequestMemory = defaultRequestMemory(host.Root, c.MaxBodyBytes)
	}
	c.MaxConnections = cmp.Or(c.MaxConnections, defaultMaxConnections)
	c.ReadTimeout = cmp.Or(c.ReadTimeout, defaultReadTimeout)
	c.WriteTimeout = cmp.Or(c.WriteTimeout, defaultWriteTimeout)
	if c.Settings == nil {
		c.Settings = map[string]any{}
	}
	c.TokenizerPath = cmp.Or(c.TokenizerPath, c.ModelPath)
	c.ServedModelName = cmp.Or(c.ServedModelName, c.ModelPath)
	c.Metrics.ModelName = c.ServedModelName
	c.Routes.ServedName = c.ServedModelName
	if c.Spawn == nil {
		// Starting may well be slower than a step, so a short watchdog does not cut it off.
		starter := &worker.Starter{Log: c.Log, HangLimit: max(c.Link.WatchdogTimeout, link.DefaultWatchdogTimeout)}
		c.Spawn = starter.Start
	}
}

// defaultRequestMemory has room to work on the largest body, and on a large machine for a long queue too.
func defaultRequestMemory(root string, maxBodyBytes int64) int64 {
	const workPerBodyByte = 16
	bytes := workPerBodyByte * min(max(maxBodyBytes, defaultMaxBodyBytes), math.MaxInt64/workPerBodyByte)
	memory, isKnown := host.ReadMemory(root)
	if !isKnown {
		return bytes
	}
	return min(max(bytes, memory.TotalBytes/32), memory.TotalBytes/2)
}

// check finds the mistakes that need no model to find.
func (o *Options) check() error {
	switch {
	case o.ModelPath == "":
		return errors.New("no model is named: set ModelPath to a folder or a Hugging Face id")
	case o.MaxRequestMemory < 0 || o.MaxBodyBytes < 0 || o.MaxConnections < 0 || o.Link.MaxQueued < 0 || o.Trace.BlockTokens < 0:
		return errors.New("MaxRequestMemory, MaxBodyBytes, MaxConnections, Link.MaxQueued and Trace.BlockTokens must not be negative")
	case min(o.ReadTimeout, o.WriteTimeout, o.DrainTimeout, o.Link.StallTimeout, o.Link.WatchdogTimeout) < 0:
		return errors.New("a timeout must not be negative")
	}
	return cmp.Or(o.Worker.Validate(), o.Worker.Engine.CheckNodes(), o.Routes.Check())
}

// redactor returns a function that removes every key from a text.
func (o *Options) redactor() func(string) string {
	keys := append([]string{o.AdminKey}, o.APIKeys...)
	slices.SortFunc(keys, func(a, b string) int { return len(b) - len(a) }) // One key may start with another.
	var pairs []string
	for _, key := range keys {
		pairs = append(pairs, key, "[redacted]")
	}
	return strings.NewReplacer(pairs...).Replace
}
