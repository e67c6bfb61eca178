package api

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
)

// Labels is what a client says of a request for the eviction policy. It never changes a reply.
type Labels struct {
	// Session names the conversation. CacheKey stands in for it, although several conversations may share one.
	Session, CacheKey string
	// Turn counts the conversation's requests from 1, and is 0 if unknown.
	Turn int
	Type string
}

const (
	turnHeader = "X-Radish-Turn"
	typeHeader = "X-Radish-Request-Type"
	// maxTypeBytes bounds the one label that the scheduler keeps as text.
	maxTypeBytes = 64
)

// HeaderLabels reads the labels among a request's headers.
func HeaderLabels(header http.Header) (Labels, error) {
	labels := Labels{
		Session: cmp.Or(header.Get("X-Session-Id"), header.Get("Session-Id"), header.Get("Session_id")),
		Type:    header.Get(typeHeader),
	}
	// Each of Claude Code's sub-agents has a conversation of its own.
	if session := header.Get("X-Claude-Code-Session-Id"); labels.Session == "" && session != "" {
		labels.Session = session + " " + header.Get("X-Claude-Code-Agent-Id")
	}
	if len(labels.Type) > maxTypeBytes {
		return Labels{}, badHeader("The header %s may be at most %d bytes long", typeHeader, maxTypeBytes)
	}
	if text := header.Get(turnHeader); text != "" {
		turn, err := strconv.ParseInt(text, 10, 32)
		if err != nil || turn < 1 {
			return Labels{}, badHeader("The header %s must be a whole number from 1 to %d", turnHeader, math.MaxInt32)
		}
		labels.Turn = int(turn)
	}
	return labels, nil
}

func badHeader(format string, args ...any) error {
	return &Error{Status: http.StatusBadRequest, Message: fmt.Sprintf(format, args...)}
}

const labelDescription = "Names the conversation for the eviction policy. Any value is accepted."

// label binds a member that names a conversation. Other servers' clients send these with any value, so
// none is refused.
func label(name string, to *string) fields {
	return inspected([]string{name}, labelDescription, func(d *decoder, raw []byte) error {
		switch {
		case len(raw) > maxNameBytes:
			d.warn("%s is ignored: it is longer than %d bytes", d.field(), maxNameBytes)
		case raw[0] == '"':
			_ = json.Unmarshal(raw, to) // The decoder has checked it.
		case !switchedOff(raw):
			*to = string(raw)
		}
		return nil
	})
}

// anthropicMetadata takes the user_id if it names a session too, as Claude Code's does.
func anthropicMetadata(to *string) fields {
	return inspected([]string{"metadata"}, labelDescription, func(_ *decoder, raw []byte) error {
		var metadata struct {
			UserID string `json:"user_id"`
		}
		if len(raw) <= maxNameBytes && json.Unmarshal(raw, &metadata) == nil && strings.Contains(metadata.UserID, "session") {
			*to = metadata.UserID
		}
		return nil
	})
}

// turnOf counts the replies that a conversation has had, and the one asked for. A last message from the
// assistant is the beginning of that one.
func turnOf(messages []Message) int {
	if len(messages) == 0 {
		return 0
	}
	turn := 1
	for _, message := range messages[:len(messages)-1] {
		if message.Role == "assistant" {
			turn++
		}
	}
	return turn
}
