package childpolicy

import (
	"encoding/json"
	"fmt"
	"iter"
	"time"

	"radish/radix"
)

// version rises when a message changes its meaning. New events and new fields do not raise it.
const version = 1

// Settings tell a process what it is about to govern.
type Settings struct {
	// Config is a JSON object.
	Config      json.RawMessage `json:"config"`
	BlockTokens int             `json:"block_tokens"`
	// CapacityTokens is nil for an unlimited cache.
	CapacityTokens *int `json:"capacity_tokens"`
	HostTokens     int  `json:"host_capacity_tokens"`
}

type start struct {
	Event   string `json:"event"`
	Version int    `json:"version"`
	Settings
}

func (s start) kind() string { return s.Event }

// greeting answers start.
type greeting struct {
	Version int `json:"version"`
	// Blocks asks for the hashes of blocks, HostTier for the host tier's events and victims, and
	// ShouldStore for that question.
	Blocks      bool `json:"blocks"`
	HostTier    bool `json:"host_tier"`
	ShouldStore bool `json:"should_store"`
}

func (g *greeting) isComplete() bool { return g.Version != 0 }

// message is an event or a question.
type message struct {
	Event   string       `json:"event"`
	Now     float64      `json:"now"`
	Tier    string       `json:"tier"`
	Node    *nodeInfo    `json:"node,omitempty"`
	Request *requestInfo `json:"request,omitempty"`
	// Only evict has these two.
	Tokens int   `json:"tokens,omitempty"`
	Whole  *bool `json:"whole,omitempty"`
	// Blocks is left out if nil, but not if empty.
	Blocks []string `json:"blocks,omitzero"`
}

func (m message) kind() string { return m.Event }

var eventNames = map[radix.EventKind]string{
	radix.Admit: "admit", radix.Hit: "hit", radix.Insert: "insert", radix.Split: "split", radix.Evict: "evict",
	radix.Evictable: "evictable", radix.Locked: "locked", radix.Release: "release", radix.Promote: "promote",
}

type nodeInfo struct {
	ID       nodeID  `json:"id"`
	Parent   nodeID  `json:"parent"`
	Tokens   int     `json:"tokens"`
	Depth    int     `json:"depth"`
	Children int     `json:"children"`
	Hash     string  `json:"hash"`
	Created  float64 `json:"created"`
	LastUse  float64 `json:"last_use"`
	UseOrder int64   `json:"use_order"`
	Hits     int     `json:"hits"`
	Priority int     `json:"priority"`
	InPrompt bool    `json:"in_prompt"`
	labelInfo
}

func describeNode(n *radix.Node) *nodeInfo {
	return &nodeInfo{
		ID: idOf(n), Parent: idOf(n.Parent()), Tokens: n.Tokens(), Depth: n.Depth(), Children: n.Children(), Hash: hex(n.Hash()),
		Created: seconds(n.Created()), LastUse: seconds(n.LastUse()), UseOrder: n.UseOrder(),
		Hits: n.Hits(), Priority: n.Priority(), InPrompt: n.InPrompt(), labelInfo: describeLabels(n.Labels()),
	}
}

type requestInfo struct {
	ID            int64   `json:"id"`
	PromptTokens  int     `json:"prompt_tokens"`
	MatchedTokens int     `json:"matched_tokens"`
	OutputTokens  int     `json:"output_tokens"`
	Priority      int     `json:"priority"`
	Arrival       float64 `json:"arrival"`
	Repeat        bool    `json:"repeat"`
	labelInfo
}

func describeRequest(id int64, r *radix.Request) *requestInfo {
	return &requestInfo{
		ID: id, PromptTokens: r.PromptTokens(), MatchedTokens: r.MatchedTokens(), OutputTokens: r.OutputTokens(),
		Priority: r.Priority(), Arrival: seconds(r.Arrival()), Repeat: r.Repeat(), labelInfo: describeLabels(r.Labels()),
	}
}

type labelInfo struct {
	Conversation string `json:"conversation"`
	Turn         int    `json:"turn"`
	Type         string `json:"type"`
}

func describeLabels(labels radix.Labels) labelInfo {
	info := labelInfo{Turn: labels.Turn, Type: labels.Type}
	if labels.Conversation != 0 {
		info.Conversation = hex(labels.Conversation)
	}
	return info
}

type victimAnswer struct {
	Node      *nodeID `json:"node"`
	MaxTokens int     `json:"max_tokens"`
}

func (a *victimAnswer) isComplete() bool { return a.Node != nil }

type storeAnswer struct {
	Store *bool `json:"store"`
}

func (a *storeAnswer) isComplete() bool { return a.Store != nil }

// hex spells a hash as a string, since many languages read a number as a float.
func hex(hash uint64) string { return fmt.Sprintf("%016x", hash) }

func hexes(blocks iter.Seq2[int, uint64]) []string {
	all := []string{}
	for _, hash := range blocks {
		all = append(all, hex(hash))
	}
	return all
}

func seconds(d time.Duration) float64 { return float64(d) / 1e9 }
