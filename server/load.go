package server

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/go-chi/chi/v5"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"radish/internal/model/hub"
	"radish/internal/transport"
	"radish/internal/worker"
	"radish/server/internal/control"
	"radish/server/internal/link"
	"radish/server/internal/statuspage"
)

// load fetches the model, loads its tokenizer while the scheduler loads its weights, and opens the routes.
func (s *server) load(ctx context.Context) (*link.Link, error) {
	files, err := s.fetch(ctx)
	if err != nil {
		return nil, err
	}
	config, err := s.Worker.Engine.LoadConfig(files.modelDir)
	if err != nil {
		return nil, err
	}
	fetched := time.Now()

	var (
		text          = files.text
		scheduler     *link.Link
		tokenizerTime time.Duration
		schedulerTime time.Duration
	)
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		options := s.workerOptions(files)
		scheduler, err = link.Start(ctx, link.Config{
			Options:     s.Link,
			JoinTimeout: options.Engine.JoinTimeout(),
			Metrics:     s.metrics,
			Log:         s.Log,
			Spawn:       func() (transport.Peer, error) { return s.spawn(options) },
			Vocabulary:  func() [][]byte { return text.tokenizer.Vocabulary() },
		})
		schedulerTime = time.Since(fetched)
		return err
	})
	group.Go(func() (err error) {
		if text == nil {
			text, err = s.loadText(config, files.modelDir, files.tokenizerDir)
		}
		tokenizerTime = time.Since(fetched)
		return err
	})
	if err := group.Wait(); err != nil {
		if scheduler != nil {
			scheduler.Close()
		}
		return nil, err
	}

	s.warnAboutText(config, text)
	s.Settings["port"] = s.Port
	if s.events != nil {
		s.Settings["kv_events"] = s.events.Describe(scheduler.Info().PageSize)
	}
	controls := &control.Routes{
		Link:             scheduler,
		Metrics:          s.metrics,
		Log:              s.Log,
		Draining:         s.drain.Begun,
		Page:             statuspage.Handler(),
		Settings:         s.Settings,
		LaunchCommand:    s.LaunchCommand,
		SchedulerStartup: schedulerTime,
		Startup:          time.Since(s.began),
		Model: control.Model{
			Path:            s.ModelPath,
			TokenizerPath:   s.TokenizerPath,
			ServedName:      s.ServedModelName,
			Type:            config.ModelType,
			Architectures:   []string{config.Architecture},
			ReasoningParser: text.routes.Formats().Reasoning,
			ToolCallParser:  text.routes.Formats().Tools,
		},
	}
	handler := s.newHandler(controls, func(router chi.Router) { text.routes.Mount(router, scheduler) })
	s.handler.Store(&handler)
	s.Log.Info("Start-up is done.",
		phase("fetch", fetched.Sub(s.began)), phase("tokenizer", tokenizerTime), phase("scheduler", schedulerTime), phase("total", controls.Startup))
	return scheduler, nil
}

// workerOptions names the folders that the models were fetched to.
func (s *server) workerOptions(files modelFiles) worker.Options {
	options := s.Worker
	options.Engine.Dir = files.modelDir
	options.Engine.Speculation.DraftDir = files.draftDir
	return options
}

// spawn starts a scheduler, whose cache the KV events and the trace then describe.
func (s *server) spawn(options worker.Options) (transport.Peer, error) {
	options.ReportTreeChanges = s.events != nil
	peer, err := s.Spawn(options)
	if err != nil {
		return nil, err
	}
	if s.events != nil {
		peer = s.events.Watch(peer)
	}
	if s.trace != nil {
		peer = s.trace.Watch(peer, options.Scheduler)
	}
	return peer, nil
}

func phase(name string, took time.Duration) zap.Field {
	return zap.Duration(name, took.Round(time.Millisecond))
}

// modelFiles says where a model's files are.
type modelFiles struct {
	modelDir     string
	tokenizerDir string
	// draftDir is empty without a draft model.
	draftDir string
	// text is set if it had to be loaded before the weights were downloaded.
	text *textSide
}

// fetch downloads what is missing. The model's weights come last, once nothing else can refuse the model.
func (s *server) fetch(ctx context.Context) (files modelFiles, err error) {
	options := hub.Options{Dir: s.DownloadDir, Progress: os.Stderr}
	if s.Worker.Log.JSON {
		options.Progress = zap.NewStdLog(s.Log).Writer()
	}
	if s.TokenizerPath != s.ModelPath {
		// The revision is the model's, and means nothing in another repository.
		if files.tokenizerDir, err = hub.Resolve(ctx, s.TokenizerPath, options); err != nil {
			return files, fmt.Errorf("--tokenizer-path: %w", err)
		}
	}

	options.Weights = s.Worker.Engine.LoadFormat != "dummy"
	if path := s.Worker.Engine.Speculation.DraftDir; path != "" {
		// It is the smaller download, so a mistake in its name shows early.
		options.Revision = s.DraftRevision
		if files.draftDir, err = hub.Resolve(ctx, path, options); err != nil {
			return files, fmt.Errorf("--speculative-draft-model-path: %w", err)
		}
	}

	options.Revision = s.Revision
	options.BeforeWeights = func(dir string) error {
		config, err := s.Worker.Engine.LoadConfig(dir)
		if err != nil {
			return err
		}
		files.text, err = s.loadText(config, dir, cmp.Or(files.tokenizerDir, dir))
		return err
	}
	if files.modelDir, err = hub.Resolve(ctx, s.ModelPath, options); err != nil {
		return files, err
	}
	files.tokenizerDir = cmp.Or(files.tokenizerDir, files.modelDir)
	// A download that fails falls back on an older snapshot, whose tokenizer may differ.
	if files.text != nil && files.text.modelDir != files.modelDir {
		files.text = nil
	}
	return files, nil
}
