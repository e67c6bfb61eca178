package server

import (
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"radish/internal/engine"
	"radish/internal/kvevents"
	"radish/internal/testutil/testmodel"
	"radish/internal/testutil/workertest"
	"radish/internal/transport"
	"radish/internal/worker"
)

func spawnFake(worker.Options) (transport.Peer, error) { return workertest.Spawn(workertest.Options{}) }

func TestAConfigOfZerosServes(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	free.Close()
	signals := make(chan os.Signal, 1)
	config := Config{Signals: signals, Spawn: spawnFake}
	config.ModelPath = testmodel.Tiny(t, "qwen3")
	config.Port = free.Addr().(*net.TCPAddr).Port
	ended := make(chan error, 1)
	go func() { ended <- Run(config) }()

	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	post := func() int {
		reply, err := client.Post("http://"+free.Addr().String()+"/generate", "application/json", strings.NewReader(`{"input_ids": [1, 2]}`))
		if err != nil {
			return 0
		}
		reply.Body.Close()
		return reply.StatusCode
	}
	deadline := time.Now().Add(time.Minute)
	for status := post(); status != http.StatusOK; status = post() {
		if len(ended) > 0 || time.Now().After(deadline) {
			t.Errorf("the server does not generate: status %d", status)
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	signals <- syscall.SIGTERM
	if err := <-ended; err != nil {
		t.Error(err)
	}
}

func TestAConfigThatCannotServeIsAnError(t *testing.T) {
	for want, spoil := range map[string]func(*Config){
		"ModelPath":        func(c *Config) { *c = Config{} },
		"MaxConnections":   func(c *Config) { c.MaxConnections = -1 },
		"timeout":          func(c *Config) { c.Link.WatchdogTimeout = -time.Second },
		"BlockTokens":      func(c *Config) { c.Trace.BlockTokens = -1 },
		"--log-level-http": func(c *Config) { c.AccessLogLevel = "loud" },
		"endpoint must be": func(c *Config) { c.KVEvents = &kvevents.Config{} },
	} {
		config := Config{Options: Options{ModelPath: t.TempDir()}, Spawn: spawnFake}
		spoil(&config)
		if err := Run(config); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q in it", err, want)
		}
	}
}

func TestADraftModelIsFetchedAsTheModelIs(t *testing.T) {
	want := testmodel.SmolLM2(t)
	var got string
	config := Config{Spawn: func(options worker.Options) (transport.Peer, error) {
		got = options.Engine.Speculation.DraftDir
		return nil, errors.New("no scheduler is needed")
	}}
	config.ModelPath = testmodel.Tiny(t, "qwen3")
	config.Worker.Engine.Speculation = engine.Speculation{Algorithm: engine.Standalone, DraftDir: testmodel.SmolLM2ID}
	if err := Run(config); got != want {
		t.Errorf("the scheduler got the folder %q, want %q: %v", got, want, err)
	}
	config.Worker.Engine.Speculation.DraftDir = filepath.Join(t.TempDir(), "absent")
	if err := Run(config); err == nil || !strings.HasPrefix(err.Error(), "--speculative-draft-model-path: ") {
		t.Errorf("a missing draft model gives %v", err)
	}
}

func TestAnIPv4HostDoesNotOpenIPv6(t *testing.T) {
	s, err := newServer(Config{Options: Options{ModelPath: "m", Host: "0.0.0.0"}})
	if err != nil {
		t.Fatal(err)
	}
	listener, err := s.listen()
	if err != nil {
		t.Fatal(err)
	}
	listener.Close()
	// A socket that takes both versions has an IPv6 address.
	if address := listener.Addr().(*net.TCPAddr); address.IP.To4() == nil {
		t.Errorf("it listens on %s", address)
	}
}
