package trace

import (
	"hash/fnv"
	"strings"

	"github.com/tidwall/gjson"

	"radish/radix"
)

// labelsOf reads a line's conversation, turn and type, and returns nil if it has none. Any trace may have extra
// fields with these names, so a value of the wrong kind is left out and is no error.
func labelsOf(fields map[string]gjson.Result) *radix.Labels {
	labels := radix.Labels{Type: labelText(fields["type"])}
	for _, name := range []string{"conversation_id", "session_id", "chat_id"} {
		if id := labelText(fields[name]); id != "" {
			labels.Conversation = conversationHash(id)
			break
		}
	}
	labels.Turn, _ = count(fields, "turn", 1)
	if labels == (radix.Labels{}) {
		return nil
	}
	return new(labels)
}

// labelText spells a string or a number, and anything else as "". It does not keep the line's memory alive.
func labelText(v gjson.Result) string {
	if v.Type != gjson.String && v.Type != gjson.Number {
		return ""
	}
	return strings.Clone(strings.TrimSuffix(digits(v), ".0"))
}

// conversationHash is never 0, which stands for no conversation.
func conversationHash(id string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(id))
	return max(hash.Sum64(), 1)
}

// chats maps a Bailian request's chat_id to its parent_chat_id, both hashed. Each request has an id of its
// own there, and its conversation is named by the first request of its chain.
type chats map[uint64]uint64

func (c chats) add(fields map[string]gjson.Result) {
	id, parent := labelText(fields["chat_id"]), labelText(fields["parent_chat_id"])
	if id != "" && parent != "" && parent != "-1" {
		c[conversationHash(id)] = conversationHash(parent)
	}
}

// first follows a chain to its beginning, and shortens it for the next call. A chain that loops is cut.
func (c chats) first(id uint64) uint64 {
	var passed []uint64
	for parent, ok := c[id]; ok; parent, ok = c[id] {
		delete(c, id)
		passed = append(passed, id)
		id = parent
	}
	for _, later := range passed {
		if later != id {
			c[later] = id
		}
	}
	return id
}
