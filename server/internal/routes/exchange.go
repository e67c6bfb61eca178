package routes

import (
	"context"
	"errors"
	"net/http"
	"time"

	"go.uber.org/zap"

	"radish/api"
	"radish/internal/metrics"
	"radish/internal/wire"
	"radish/server/internal/auth"
	"radish/server/internal/detok"
	"radish/server/internal/link"
	"radish/server/internal/prepare"
	"radish/server/internal/render"
)

// errGone says that the client has closed its connection or stopped reading.
var errGone = errors.New("the client is gone")

// exchange is one generation request from its submission to its last byte.
type exchange struct {
	*plan
	call    *link.Call
	prompts []*detok.Prompt
	choices []*detok.Choice
	// open counts the choices that the scheduler has not released.
	open int
	// failure is why the reply will be an error.
	failure error
	// sse is nil unless the reply is streamed.
	sse *eventStream
	// events is the plan's format, if the reply is streamed.
	events render.Format
}

// generation makes the handler of a route that generates.
func (rt *Routes) generation(makePlan planner) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		arrival := time.Now()
		tenant := auth.From(r.Context()).Tenant
		x := &exchange{}
		account := rt.budget.Open()
		defer account.Close()
		err := rt.withBody(r, account, func(body []byte, caller prepare.Caller) (err error) {
			x.plan, err = makePlan(r.Context(), body, caller)
			return err
		})
		if err == nil {
			x.call, err = rt.live.open(tenant, x.aliases, func() (*link.Call, error) {
				return rt.link.Submit(x.batch.Requests, link.Meta{
					Arrival: arrival, Streaming: x.stream,
					Account: account, PrepaidBytes: x.batch.PrepaidBytes, TokenText: rt.tokenizer.TokenBytes,
				})
			})
		}
		if err != nil {
			w.Header().Set(api.EpochHeader, rt.link.Epoch())
			writeError(w, r, err)
			return
		}
		if isHeaderSafe(x.id) {
			w.Header().Set("X-Request-Id", x.id)
		}
		if api.SpeaksAnthropic(r) {
			w.Header().Set("Request-Id", x.id)
		}
		rt.warn(w, x.batch.Warnings)
		err = rt.run(r.Context(), w, x, tenant, arrival)
		x.writeRest(w, r, err)
	}
}

// run follows a submitted request until nothing of it is left, and accounts for it.
func (rt *Routes) run(ctx context.Context, w http.ResponseWriter, x *exchange, tenant string, arrival time.Time) error {
	defer rt.live.release(tenant, x.aliases)
	defer x.call.Close()

	x.prompts = detok.Start(rt.tokenizer, x.batch, arrival)
	for _, prompt := range x.prompts {
		x.choices = append(x.choices, prompt.Choices...)
	}
	x.open = len(x.choices)
	if x.stream {
		x.sse = newEventStream(w, x.call.Epoch, rt.options.KeepAlive)
		x.events = x.format.(render.Format)
		x.out.Write = x.sse.write
	}
	rt.logReceived(x)

	err := x.receive(ctx)
	if err == nil && x.finish != nil {
		err = x.finish(x.prompts)
	}
	if errors.Is(err, errGone) {
		rt.metrics.Aborted()
	}
	if errors.Is(err, link.ErrCrashed) {
		// OpenAI's clients repeat a 503 unless told not to, and the same crashes again could end the server.
		w.Header().Set("X-Should-Retry", "false")
		rt.log.Error("A request met three crashes, and may be their cause.", zap.String("request_id", w.Header().Get("X-Request-Id")))
	}
	for _, prompt := range x.prompts {
		rt.metrics.Finished(metrics.Reply{
			Streaming:       x.stream,
			Arrival:         arrival,
			FirstToken:      prompt.FirstToken(),
			PromptTokens:    len(prompt.IDs),
			CachedTokens:    prompt.Cache.CachedTokens,
			HostTokens:      prompt.Cache.HostTokens,
			DiskTokens:      prompt.Cache.DiskTokens,
			GeneratedTokens: prompt.CompletionTokens(),
			Choices:         len(prompt.Choices),
		})
	}
	rt.logFinished(x, err)
	return err
}

// receive gives the scheduler's news to the choices, and streams their progress, until all are released.
// What the last news brought is left for writeRest.
func (x *exchange) receive(ctx context.Context) error {
	var keepAliveDue <-chan time.Time
	if x.sse != nil {
		keepAliveDue = x.sse.keepAliveDue()
	}
	for {
		select {
		case <-ctx.Done():
			return errGone
		case <-keepAliveDue:
			if !x.sse.keepAlive() {
				return errGone
			}
			continue
		case <-x.call.Ready():
		}
		// However much piled up while the last write blocked, each choice has one item of news.
		news := x.call.Take()
		for i := range news {
			x.apply(&news[i])
		}
		if x.open == 0 {
			return x.failure
		}
		if x.sse == nil || x.failure != nil {
			continue
		}
		buffer := x.sse.buffer[:0]
		for i := range news {
			buffer = x.appendProgress(buffer, &news[i])
		}
		if x.out.Gone() || !x.sse.send(buffer) {
			return errGone
		}
	}
}

// appendProgress appends the stream's events for one item of news.
func (x *exchange) appendProgress(buffer []byte, news *link.Event) []byte {
	choices := x.choices[news.Index : news.Index+1]
	if len(news.PromptScores) > 0 {
		choices = choices[0].Prompt.Choices // The others may have been waiting for those.
	}
	for _, choice := range choices {
		if choice.ShouldSend() {
			buffer = x.events.Progress(buffer, choice)
		}
	}
	return buffer
}

func (x *exchange) apply(event *link.Event) {
	choice := x.choices[event.Index]
	metStopString := choice.Apply(event)
	if metStopString && !choice.Done {
		x.call.Abort(event.Index)
	}
	failure := event.Err
	if event.Finish != nil && event.Finish.Reason == wire.FinishRefused {
		failure = &api.Error{Status: http.StatusBadRequest, Message: event.Finish.Message}
	}
	if failure != nil && x.failure == nil {
		x.failure = failure
		x.call.Close()
	}
	if event.Finish != nil || event.Err != nil {
		x.open--
	}
}

// writeRest writes the end of a stream, or all of any other reply.
func (x *exchange) writeRest(w http.ResponseWriter, r *http.Request, err error) {
	begun := x.sse != nil && x.sse.begun
	if !begun {
		w.Header().Set(api.EpochHeader, x.call.Epoch())
	}
	switch {
	case errors.Is(err, errGone):
		if !begun {
			w.WriteHeader(statusClientClosed)
		}
	case err != nil && begun:
		x.endStream(x.events.Fail(x.sse.buffer[:0], clientError(err)))
	case err != nil:
		clientError(err).Answer(w, r)
	case x.stream:
		x.endStream(x.events.End(x.sse.buffer[:0], x.prompts))
	default:
		body := &jsonBody{w: w}
		x.out.Write = body.write
		body.end(x.out, x.format.Whole(nil, x.prompts))
	}
}

// endStream writes the last events. They are flushed, with the end of the body, when the handler returns.
func (x *exchange) endStream(rest []byte) {
	if !x.out.Gone() {
		x.sse.write(rest)
	}
}

// statusClientClosed is nginx's status for a client that left first. Only logs and metrics see it.
const statusClientClosed = 499

func isHeaderSafe(id string) bool {
	for i := range len(id) {
		if id[i] <= ' ' || id[i] > '~' {
			return false
		}
	}
	return len(id) <= 128
}
